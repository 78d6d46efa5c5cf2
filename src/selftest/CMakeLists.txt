longwave_layer(longwave_selftest checks.cpp device_checks.cpp)

if(LONGWAVE_HAVE_CUDA)
  foreach(arch ${LONGWAVE_CUDA_ARCHS})
    longwave_cuda_layer(longwave_${arch}_checks ${arch} wave_cuda.cu)
    target_compile_options(longwave_${arch}_checks PRIVATE --expt-relaxed-constexpr)
    target_link_libraries(longwave_selftest PRIVATE longwave_${arch}_checks)
  endforeach()
  target_sources(longwave_selftest PRIVATE cuda_rig.cpp)
  target_compile_definitions(longwave_selftest PUBLIC LONGWAVE_HAVE_CUDA_RIG
    PRIVATE $<TARGET_PROPERTY:longwave_cuda_kernels,INTERFACE_COMPILE_DEFINITIONS>)
  target_link_libraries(longwave_selftest PRIVATE longwave_cards CUDA::cudart_static)
endif()

if(LONGWAVE_HAVE_HIP)
  longwave_amd_kernels(longwave_check_code wave_cdna.hip)
  target_sources(longwave_selftest PRIVATE amd_rig.cpp)
  target_link_libraries(longwave_selftest PUBLIC longwave_hip_runtime PRIVATE longwave_check_code)
endif()

if(LONGWAVE_HAVE_EMULATOR)
  target_link_libraries(longwave_selftest PUBLIC longwave_emulator)
endif()
