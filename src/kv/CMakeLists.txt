longwave_layer(longwave_kv codec.cpp key_means.cpp page_pool.cpp pools.cpp prefix_cache.cpp scheme.cpp
  state_pool.cpp)
target_link_libraries(longwave_kv PUBLIC longwave_graph)
