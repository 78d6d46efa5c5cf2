# Sets LONGWAVE_HAVE_CUDA, and enables the language if so. A build that names cuda gets it or fails;
# one that names no back end gets it where the machine has both a card and a toolkit.
set(LONGWAVE_HAVE_CUDA OFF)
set(LONGWAVE_CUDA_TARGETS "" CACHE STRING
    "The compute capabilities to compile for, as in 80;90; empty is the machine's, and those two if a back end is named")
if(DEFINED ENV{LONGWAVE_CUDA_TARGETS})
  set_property(CACHE LONGWAVE_CUDA_TARGETS PROPERTY VALUE "$ENV{LONGWAVE_CUDA_TARGETS}")
endif()

if(LONGWAVE_BACKENDS MATCHES "cuda")
  set(cuda_trouble FATAL_ERROR)
elseif(NOT LONGWAVE_BACKENDS AND (EXISTS /dev/nvidiactl OR EXISTS /usr/lib/wsl/lib/libcuda.so.1))
  set(cuda_trouble WARNING)
else()
  return()
endif()

find_program(LONGWAVE_NVCC nvcc HINTS "$ENV{CUDA_HOME}/bin" PATHS /usr/local/cuda/bin)
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX} AND LONGWAVE_NVCC)
  set(CMAKE_CUDA_COMPILER ${LONGWAVE_NVCC})
endif()
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  message(${cuda_trouble} "The CUDA back end needs nvcc: install CUDA 12 or 13, or set CUDA_HOME.")
  return()
endif()

# enable_language() cannot fail softly, so ask first whether nvcc can compile what we need.
if(cuda_trouble STREQUAL "WARNING" AND CMAKE_CUDA_COMPILER)
  file(WRITE ${PROJECT_BINARY_DIR}/probe.cu "__global__ void probe() {}\n")
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 -arch=sm_90a -c probe.cu
    WORKING_DIRECTORY ${PROJECT_BINARY_DIR} RESULT_VARIABLE failed ERROR_VARIABLE complaint)
  if(failed)
    message(WARNING "The CUDA back end needs CUDA 12 or 13; ${CMAKE_CUDA_COMPILER}: ${complaint}")
    return()
  endif()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/CudaTargets.cmake)
set(capabilities ${LONGWAVE_CUDA_TARGETS})
if(NOT capabilities)
  longwave_present_capabilities(nvidia-smi capabilities)
  if(LONGWAVE_BACKENDS OR NOT capabilities)
    list(PREPEND capabilities 80 90)
    list(REMOVE_DUPLICATES capabilities)
  endif()
endif()

# For code that any card can run. The kernels have flags of their own.
set(CMAKE_CUDA_ARCHITECTURES 80)
set(CMAKE_CUDA_STANDARD 20)
enable_language(CUDA)
# CMake learnt this flag only in 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit 12 REQUIRED)
set(LONGWAVE_HAVE_CUDA ON)

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known_codes)
longwave_cuda_flags("${known_codes}" ${capabilities})
set(LONGWAVE_CUDA_ARCHS "")
foreach(arch hopper portable)
  if(LONGWAVE_CUDA_FLAGS_${arch})
    list(APPEND LONGWAVE_CUDA_ARCHS ${arch})
  endif()
endforeach()

# longwave_cuda_layer(NAME ARCH source...): a layer of kernels for hopper or portable.
function(longwave_cuda_layer name arch)
  longwave_layer(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES OFF UNITY_BUILD OFF)
  target_compile_options(${name} PRIVATE ${LONGWAVE_CUDA_FLAGS_${arch}})
  target_link_libraries(${name} PRIVATE CUDA::cudart_static)
endfunction()
