longwave_layer(longwave_attention attention.cpp problem.cpp)
if(LONGWAVE_HAVE_CUDA)
  target_link_libraries(longwave_attention PUBLIC longwave_cuda)
endif()
