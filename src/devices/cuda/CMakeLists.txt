if(NOT LONGWAVE_HAVE_CUDA)
  return()
endif()

longwave_layer(longwave_cuda cuda.cpp driver.cpp flash.cpp large_gemms.cpp prefill_kernels.cpp
  read_rate.cu target.cpp tensor_map.cpp)
target_compile_definitions(longwave_cuda PUBLIC LONGWAVE_HAVE_CUDA)
# The static runtime opens the driver only when it is first used.
target_link_libraries(longwave_cuda PUBLIC longwave_gpu PRIVATE longwave_cards longwave_cuda_kernels CUDA::cudart_static ${CMAKE_DL_LIBS})
