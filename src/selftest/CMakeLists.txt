longwave_layer(longwave_selftest checks.cpp device_checks.cpp)

if(LONGWAVE_HAVE_CUDA)
  target_sources(longwave_selftest PRIVATE wave_cuda.cu)
  target_compile_definitions(longwave_selftest PUBLIC LONGWAVE_HAVE_CUDA_RIG)
  target_link_libraries(longwave_selftest PRIVATE CUDA::cudart_static)
endif()

if(LONGWAVE_HAVE_HIP)
  longwave_amd_kernels(longwave_check_code wave_cdna.hip)
  target_sources(longwave_selftest PRIVATE amd_rig.cpp)
  target_link_libraries(longwave_selftest PUBLIC longwave_hip_runtime PRIVATE longwave_check_code)
endif()

if(LONGWAVE_HAVE_EMULATOR)
  target_link_libraries(longwave_selftest PUBLIC longwave_emulator)
endif()
