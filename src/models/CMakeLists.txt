# By pattern, so that a new family is its file and its line in families.cpp.
file(GLOB families CONFIGURE_DEPENDS families/*.cpp)
longwave_layer(longwave_models adapter.cpp builder.cpp config.cpp families.cpp model.cpp rope.cpp
  delta_net_tensors.cpp expert_tensors.cpp rounding.cpp synthetic.cpp text_tensors.cpp quantisation/tensors.cpp)
target_link_libraries(longwave_models PUBLIC longwave_checkpoint longwave_graph PRIVATE longwave_families)

# They run once, so optimising them would only slow the build.
add_library(longwave_families OBJECT ${families} quantisation/config.cpp quantisation/module_pattern.cpp
  drafts/draft_model.cpp drafts/formulas.cpp drafts/layout.cpp drafts/tensors.cpp)
target_link_libraries(longwave_families PRIVATE longwave_checkpoint)
target_compile_options(longwave_families PRIVATE -O0)
# Families have the same private names, so they are never compiled as one file.
set_source_files_properties(${families} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_precompile_headers(longwave_families PRIVATE builder.hpp)
