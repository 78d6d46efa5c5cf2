longwave_test(kernels_test
  SOURCES quantised_test.cpp quantised_weights_test.cpp dies_test.cpp experts_test.cpp recurrent_test.cpp flash_test.cpp halved_heads_test.cpp invariance_test.cpp large_gemm_test.cpp packed_test.cpp scalar_model.cpp scalar_model_test.cpp step_test.cpp
  LIBRARIES longwave_engine_core)
