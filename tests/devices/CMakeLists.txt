add_library(longwave_test_references STATIC ../kernels/scalar_model.cpp sorted_draw.cpp)
target_include_directories(longwave_test_references PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(longwave_test_references PUBLIC longwave_models)

longwave_test(cpu_test
  SOURCES cpu/backend_test.cpp cpu/executor_test.cpp cpu/host_test.cpp cpu/kernels_test.cpp
          cpu/experts_test.cpp cpu/gemma4_test.cpp cpu/packed_test.cpp cpu/quantised_test.cpp cpu/recurrent_test.cpp
          cpu/sampler_test.cpp
  LIBRARIES longwave_engine_core longwave_test_references)

# What every back end must do. It can be copied to another machine: the environment variable
# LONGWAVE_TEST_DATA then names the data folder, and --gtest_filter='*cuda*' picks a device.
longwave_test(device_test
  SOURCES batching_test.cpp data_folder.cpp failure_test.cpp families_test.cpp kv_test.cpp
          logits_test.cpp quantised_test.cpp sampling_test.cpp serving_test.cpp
  LIBRARIES longwave_engine_core longwave_test_references)
set_property(TARGET device_test PROPERTY COMPILE_DEFINITIONS
  LONGWAVE_TEST_DATA="." LONGWAVE_DEFAULT_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
add_test(NAME cuda_build_takes_the_cards_present
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/cuda_targets.cmake)
add_subdirectory(hip)
