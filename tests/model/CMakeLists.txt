longwave_test(model_test
  SOURCES config_test.cpp model_test.cpp safetensors_test.cpp tensor_test.cpp
  LIBRARIES longwave_model)
