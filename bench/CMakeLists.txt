if(LONGWAVE_HAVE_CUDA)
  add_executable(step_profile step_profile.cpp)
  target_link_libraries(step_profile PRIVATE longwave_cuda)
endif()
