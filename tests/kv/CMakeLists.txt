longwave_test(kv_test SOURCES codec_test.cpp pages_test.cpp pools_test.cpp scheme_test.cpp state_pool_test.cpp
  LIBRARIES longwave_kv longwave_models)
