find_package(nlohmann_json 3.11 REQUIRED)

longwave_layer(longwave_model
  checkpoint.cpp config.cpp gaussian.cpp json.cpp mapped_file.cpp model.cpp rope.cpp
  safetensors.cpp synthetic.cpp tensor.cpp)
target_link_libraries(longwave_model PRIVATE nlohmann_json::nlohmann_json)
