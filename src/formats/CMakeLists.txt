longwave_layer(longwave_formats choice.cpp packed.cpp quantised.cpp)
target_link_libraries(longwave_formats PUBLIC longwave_graph)
