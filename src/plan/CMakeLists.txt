longwave_layer(longwave_plan placement.cpp plan.cpp policy.cpp signals.cpp stages.cpp
  task_graph.cpp topology.cpp traffic.cpp verifier.cpp)
target_link_libraries(longwave_plan PRIVATE longwave_schedule)
