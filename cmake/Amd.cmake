# The optional AMD parts. Sets LONGWAVE_HAVE_HIP where kernels for CDNA are compiled, and
# LONGWAVE_HAVE_EMULATOR where the emulator is too. A build that names hip or emu gets it or fails;
# one that names no back end gets hip where the machine has both a card and a compiler.
set(LONGWAVE_HAVE_HIP OFF)
set(LONGWAVE_HAVE_EMULATOR OFF)
set(LONGWAVE_AMD_TARGETS "" CACHE STRING
    "The AMD processors to compile for; empty is all, or the machine's if no back end is named")

if(LONGWAVE_BACKENDS MATCHES "hip|emu")
  set(amd_trouble FATAL_ERROR)
elseif(NOT LONGWAVE_BACKENDS AND EXISTS /dev/kfd)
  set(amd_trouble WARNING)
else()
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/AmdTargets.cmake)
if(NOT LONGWAVE_AMD_TARGETS)
  set(LONGWAVE_AMD_TARGETS gfx90a gfx942 gfx950)
  if(NOT LONGWAVE_BACKENDS)
    longwave_keep_present_targets(/sys/class/kfd/kfd/topology/nodes LONGWAVE_AMD_TARGETS)
  endif()
  if(NOT LONGWAVE_AMD_TARGETS)
    return()
  endif()
endif()

find_program(LONGWAVE_AMD_CLANG NAMES clang++-22 amdclang++
  HINTS "$ENV{ROCM_PATH}/bin" PATHS /opt/rocm/bin)
if(NOT LONGWAVE_AMD_CLANG)
  message(${amd_trouble} "AMD kernels need clang-22 and lld-22, or ROCm 7 (set ROCM_PATH).")
  return()
endif()
longwave_keep_known_targets(${LONGWAVE_AMD_CLANG} LONGWAVE_AMD_TARGETS)
if(NOT LONGWAVE_AMD_TARGETS)
  message(${amd_trouble} "${LONGWAVE_AMD_CLANG} has none of the AMD targets.")
  return()
endif()
set(LONGWAVE_HAVE_HIP ON)

if(LONGWAVE_BACKENDS MATCHES "emu")
  find_path(LONGWAVE_LLVM_HEADERS llvm-c/Disassembler.h
    HINTS "$ENV{LLVM_ROOT}/include" /usr/lib/llvm-22/include)
  find_library(LONGWAVE_LLVM_LIBRARY LLVM-22 HINTS "$ENV{LLVM_ROOT}/lib" /usr/lib/llvm-22/lib)
  if(NOT LONGWAVE_LLVM_HEADERS OR NOT LONGWAVE_LLVM_LIBRARY)
    message(FATAL_ERROR "The emulator needs LLVM 22: install llvm-22-dev, or set LLVM_ROOT.")
  endif()
  set(LONGWAVE_HAVE_EMULATOR ON)
endif()

# longwave_amd_object(NAME KEY TARGET SOURCE flag...): compiles SOURCE to NAME.KEY.hsaco in the current
# build folder. The global property LONGWAVE_CODE_OBJECTS lists every such file.
function(longwave_amd_object name key target source)
  cmake_path(ABSOLUTE_PATH source)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.${key}.hsaco)
  # Kernels view one piece of shared memory as several types. Code object 6 would need ROCm 6.3.
  add_custom_command(OUTPUT ${object}
    COMMAND ${LONGWAVE_AMD_CLANG} -x hip -std=c++20 -O3 --offload-arch=${target}
      --cuda-device-only -nogpulib -nogpuinc --no-gpu-bundle-output -fno-strict-aliasing
      -mcode-object-version=5
      -Wall -Wextra -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include ${ARGN}
      -Xclang -dependency-file -Xclang ${object}.d -Xclang -MT -Xclang ${object}
      ${source} -o ${object}
    DEPENDS ${source}
    DEPFILE ${object}.d
    COMMENT "Compiling ${name} for ${key}"
    VERBATIM)
  set_property(GLOBAL APPEND PROPERTY LONGWAVE_CODE_OBJECTS ${object})
endfunction()

# longwave_amd_kernels(NAME SOURCE [OPTIONS flag...]): compiles SOURCE for each target, and embeds
# the code objects in the static library NAME, which defines
#   std::span<const std::byte> longwave::hip::NAME(std::string_view target);
function(longwave_amd_kernels name source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" OPTIONS)
  foreach(target ${LONGWAVE_AMD_TARGETS})
    longwave_amd_object(${name} ${target} ${target} ${source} ${arg_OPTIONS})
  endforeach()
  longwave_embedded_code(${name} ${LONGWAVE_AMD_TARGETS})
endfunction()
