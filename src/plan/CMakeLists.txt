longwave_layer(longwave_plan plan.cpp task_graph.cpp placement.cpp verifier.cpp)
