if(LONGWAVE_HAVE_CUDA)
  add_executable(step_profile step_profile.cpp)
  target_link_libraries(step_profile PRIVATE longwave_cuda longwave_models)
endif()

if(LONGWAVE_HAVE_CUDA)
  add_executable(wave_vs_cub wave_vs_cub.cu)
  target_link_libraries(wave_vs_cub PRIVATE longwave_wave)

  add_executable(all_reduce_latency all_reduce_latency.cu)
  target_link_libraries(all_reduce_latency PRIVATE longwave_wave)
endif()

if(LONGWAVE_HAVE_EMULATOR)
  add_executable(layer_traffic layer_traffic.cpp)
  target_link_libraries(layer_traffic PRIVATE longwave_emulator longwave_hip longwave_models)

  longwave_amd_kernels(flash_steps_code flash_steps.hip)
  add_executable(flash_steps flash_steps.cpp)
  target_include_directories(flash_steps PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(flash_steps PRIVATE flash_steps_code longwave_emulator)
endif()

add_executable(draft_cost draft_cost.cpp)
target_link_libraries(draft_cost PRIVATE longwave_engine_core)

add_executable(draft_round draft_round.cpp)
target_link_libraries(draft_round PRIVATE longwave_engine_core)

add_executable(tile_fit tile_fit.cpp)
target_link_libraries(tile_fit PRIVATE longwave_schedule)

add_executable(schedule_time schedule_time.cpp)
target_include_directories(schedule_time PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(schedule_time PRIVATE longwave_schedule)
