longwave_test(engine_test
  SOURCES constraint_test.cpp device_choice_test.cpp drafts_test.cpp engine_test.cpp engine_thread_test.cpp
          gpu_drafts_test.cpp scheduler_test.cpp speculation_test.cpp states_test.cpp trained_drafts_test.cpp
  LIBRARIES longwave_engine_core)

# A program of its own, since it replaces operator new.
longwave_test(allocation_test SOURCES allocation_test.cpp LIBRARIES longwave_engine_core)
