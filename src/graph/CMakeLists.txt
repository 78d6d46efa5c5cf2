longwave_layer(longwave_graph draft.cpp fused_matrix.cpp fusion.cpp graph.cpp heads.cpp program.cpp shard.cpp)
target_link_libraries(longwave_graph PUBLIC longwave_checkpoint)
