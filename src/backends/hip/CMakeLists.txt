if(NOT LONGWAVE_HAVE_HIP)
  return()
endif()

longwave_layer(longwave_hip_runtime hip_library.cpp hip_runtime.cpp)
target_compile_definitions(longwave_hip_runtime PUBLIC LONGWAVE_HAVE_HIP)
target_link_libraries(longwave_hip_runtime PRIVATE ${CMAKE_DL_LIBS})
