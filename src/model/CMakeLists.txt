# The system's copy, or the one that pip puts in site-packages, which has no CMake package.
find_path(NLOHMANN_JSON_INCLUDE nlohmann/json.hpp PATH_SUFFIXES nlohmann_json/include REQUIRED)

longwave_layer(longwave_model
  checkpoint.cpp config.cpp gaussian.cpp json.cpp mapped_file.cpp model.cpp rope.cpp
  safetensors.cpp shard.cpp synthetic.cpp tensor.cpp weight_format.cpp)
target_include_directories(longwave_model SYSTEM PRIVATE ${NLOHMANN_JSON_INCLUDE})
