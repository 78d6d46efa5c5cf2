longwave_layer(longwave_plan placement.cpp plan.cpp policy.cpp signals.cpp stages.cpp
  task_graph.cpp topology.cpp traffic.cpp verifier.cpp)
