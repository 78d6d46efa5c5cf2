longwave_layer(longwave_gpu backend.cpp megakernel.cpp prefill.cpp uploader.cpp weights.cpp)
target_link_libraries(longwave_gpu PUBLIC longwave_model longwave_plan Threads::Threads)
