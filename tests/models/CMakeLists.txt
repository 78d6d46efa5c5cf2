longwave_test(models_test SOURCES config_test.cpp model_test.cpp quantisation_test.cpp
  LIBRARIES longwave_models)
