# The system's copy, or the one that pip puts in site-packages, which has no CMake package.
find_path(NLOHMANN_JSON_INCLUDE nlohmann/json.hpp PATH_SUFFIXES nlohmann_json/include REQUIRED)

longwave_layer(longwave_checkpoint
  checkpoint.cpp gaussian.cpp json.cpp mapped_file.cpp quantised_view.cpp rounded_matrix.cpp
  safetensors.cpp stored_matrix.cpp tensor.cpp)
# Nothing traps, and without this g++ vectorises no loop that selects between floats.
target_compile_options(longwave_checkpoint PRIVATE -fno-trapping-math)
target_include_directories(longwave_checkpoint SYSTEM PUBLIC ${NLOHMANN_JSON_INCLUDE})
