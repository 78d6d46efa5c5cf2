longwave_test(checkpoint_test SOURCES quantised_test.cpp safetensors_test.cpp tensor_test.cpp
  LIBRARIES longwave_checkpoint)
