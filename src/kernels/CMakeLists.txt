# Kernels view one piece of shared memory as several types, and call the plan's constexpr functions.
if(LONGWAVE_HAVE_CUDA)
  longwave_layer(longwave_cuda_kernels flash_cuda.cu prefill_cuda.cu step_cuda.cu)
  target_compile_options(longwave_cuda_kernels PRIVATE
    --expt-relaxed-constexpr -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
  target_link_libraries(longwave_cuda_kernels PRIVATE CUDA::cudart_static)
endif()
