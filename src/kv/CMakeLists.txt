longwave_layer(longwave_kv page_pool.cpp)
