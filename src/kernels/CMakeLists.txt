# Kernels view one piece of shared memory as several types, and call the plan's constexpr functions.
if(LONGWAVE_HAVE_CUDA)
  add_library(longwave_cuda_kernels INTERFACE)
  set(hopper_variants 0)
  set(portable_variants 0)
  foreach(arch ${LONGWAVE_CUDA_ARCHS})
    set(sources attention/flash_cuda.cu prefill/large_gemm_${arch}.cu prefill/prefill_cuda.cu
      prefill/split_attention_cuda.cu side/side_cuda.cu)
    set(variant 0)
    foreach(row ${LONGWAVE_STEP_VARIANTS})
      if((arch STREQUAL "hopper" OR (row MATCHES "kFull" AND NOT row MATCHES "kDouble")) AND
         (row MATCHES "Sample::kNvidia" OR NOT LONGWAVE_SAMPLED_TARGETS MATCHES "nvidia"))
        set(crowded 0)
        if(arch STREQUAL "portable" OR row MATCHES "kWide|kGrouped|kQuantised, Extent::kFull")
          set(crowded 1)
        endif()
        file(CONFIGURE OUTPUT step_${arch}_${variant}.cu CONTENT "#define LONGWAVE_VARIANT ${variant}
#define LONGWAVE_CROWDED ${crowded}
#include \"kernels/step/step_cuda.cu\"
")
        list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/step_${arch}_${variant}.cu)
        math(EXPR ${arch}_variants "${${arch}_variants} | 1 << ${variant}")
      endif()
      math(EXPR variant "${variant} + 1")
    endforeach()
    longwave_cuda_layer(longwave_${arch}_kernels ${arch} ${sources})
    target_compile_options(longwave_${arch}_kernels PRIVATE
      --expt-relaxed-constexpr -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
    target_link_libraries(longwave_cuda_kernels INTERFACE longwave_${arch}_kernels)
  endforeach()
  target_compile_definitions(longwave_cuda_kernels INTERFACE
    LONGWAVE_HOPPER_VARIANTS=${hopper_variants} LONGWAVE_PORTABLE_VARIANTS=${portable_variants})
endif()

if(LONGWAVE_HAVE_HIP)
  # A step is one long function, and clang would stop inlining into it. The rest keep values from
  # being worked out long before their use, since they would not fit in the scalar registers.
  # -structurizecfg-skip-uniform-regions would spare a few more, but LLVM 22 then branches a whole
  # wave one way after a loop that its lanes left for different reasons.
  set(long_kernel -mllvm=-amdgpu-inline-max-bb=0 -mllvm=-disable-machine-licm
    -mllvm=-enable-pre=false -mllvm=-enable-load-pre=false -mllvm=-disable-machine-cse)
  set(keys "")
  foreach(target ${LONGWAVE_AMD_TARGETS})
    set(variant 0)
    foreach(row ${LONGWAVE_STEP_VARIANTS})
      if(row MATCHES "kFull" AND NOT row MATCHES "kDouble" AND
         (row MATCHES "Sample::kAmd" OR NOT LONGWAVE_SAMPLED_TARGETS MATCHES ${target}))
        longwave_amd_object(longwave_step_code ${target}.${variant} ${target} step/step_cdna.hip
          ${long_kernel} -DLONGWAVE_VARIANT=${variant})
        list(APPEND keys ${target}.${variant})
      endif()
      math(EXPR variant "${variant} + 1")
    endforeach()
  endforeach()
  longwave_embedded_code(longwave_step_code ${keys})
  longwave_amd_kernels(longwave_prefill_code prefill/prefill_cdna.hip OPTIONS ${long_kernel})
  longwave_amd_kernels(longwave_side_code side/side_cdna.hip OPTIONS ${long_kernel})
  longwave_amd_kernels(longwave_probe_code side/probe_cdna.hip)
endif()
