if(NOT LONGWAVE_HAVE_HIP)
  return()
endif()

longwave_layer(longwave_hip_runtime hip_library.cpp hip_runtime.cpp)
target_compile_definitions(longwave_hip_runtime PUBLIC LONGWAVE_HAVE_HIP)
target_link_libraries(longwave_hip_runtime PRIVATE ${CMAKE_DL_LIBS})

longwave_layer(longwave_hip driver.cpp prefill_kernels.cpp probes.cpp)
target_link_libraries(longwave_hip PUBLIC longwave_gpu longwave_hip_runtime
  PRIVATE longwave_step_code longwave_coded_step_code longwave_prefill_code longwave_probe_code
          longwave_side_code)
