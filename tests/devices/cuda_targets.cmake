cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/CudaTargets.cmake)

# `listed` is what a stand-in for nvidia-smi prints.
function(expect_cards listed wanted)
  set(program ${CMAKE_CURRENT_BINARY_DIR}/nvidia-smi)
  file(WRITE ${program} "#!/bin/sh\nprintf '${listed}'\n")
  file(CHMOD ${program} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  longwave_present_capabilities(${program} found)
  if(NOT found STREQUAL wanted)
    message(FATAL_ERROR "Of ${listed} it kept '${found}'.")
  endif()
endfunction()

expect_cards("8.9\n8.9\n" 89)
expect_cards("7.5\n12.0\n9.0\n" "120;90")
expect_cards("No devices were found\n" "")

longwave_cuda_flags("sm_80 sm_89 sm_90" 86 89 120)
if(LONGWAVE_CUDA_FLAGS_hopper OR NOT LONGWAVE_CUDA_FLAGS_portable MATCHES "code=compute_80;[^;]*code=sm_80$")
  message(FATAL_ERROR "Those of 8.x should share sm_80's code, and one that nvcc does not know "
    "should get PTX: ${LONGWAVE_CUDA_FLAGS_portable}")
endif()
longwave_cuda_flags("sm_80 sm_89 sm_90" 90)
if(LONGWAVE_CUDA_FLAGS_portable OR NOT LONGWAVE_CUDA_FLAGS_hopper MATCHES "sm_90a")
  message(FATAL_ERROR "Hopper should get only its own kernels.")
endif()
