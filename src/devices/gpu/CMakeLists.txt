longwave_layer(longwave_gpu backend.cpp kv_cache.cpp matrix_stack.cpp lowering.cpp megakernel.cpp step_descriptor.cpp prefill.cpp prefill_attention.cpp prefill_experts.cpp prefill_recurrence.cpp row_splits.cpp logits_processing.cpp tuning.cpp uploader.cpp weights.cpp)
target_link_libraries(longwave_gpu PUBLIC longwave_collective longwave_kv longwave_formats longwave_plan Threads::Threads)
