longwave_layer(longwave_cpu
  attention_tasks.cpp buffer.cpp cpu.cpp executor.cpp host.cpp kv_cache.cpp packed_matrix.cpp gemm_tasks.cpp read_rate.cpp
  expert_tasks.cpp host_experts.cpp input_task.cpp panels.cpp recurrent_layer.cpp recurrent_tasks.cpp routes.cpp runner.cpp
  sample_task.cpp sampler.cpp strip_matrix.cpp team.cpp weights.cpp workspace.cpp kernels/kernels.cpp kernels/plain.cpp)
target_link_libraries(longwave_cpu PUBLIC longwave_collective longwave_kv longwave_plan longwave_formats longwave_graph Threads::Threads)
# A compiler that fused some multiply-adds and not others would make bits depend on the batch.
target_compile_options(longwave_cpu PRIVATE -ffp-contract=off)

# Optional: -DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON builds the plain kernels alone.
find_package(hwy 1.0.3 CONFIG QUIET)
if(hwy_FOUND)
  target_sources(longwave_cpu PRIVATE kernels/highway.cpp)
  # Both include the same kernels, and Highway's also includes itself.
  set_source_files_properties(kernels/highway.cpp kernels/plain.cpp
    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(longwave_cpu PRIVATE hwy::hwy)
  # Without the second, Highway 1.0 takes g++ 12 to have no usable baseline target.
  target_compile_definitions(longwave_cpu PRIVATE LONGWAVE_HAVE_HIGHWAY HWY_BROKEN_EMU128=0)
  message(STATUS "CPU kernels: Highway ${hwy_VERSION}")
else()
  message(STATUS "CPU kernels: plain, and slower; install libhwy-dev for AVX2, AVX-512 and NEON")
endif()
