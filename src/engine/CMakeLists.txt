longwave_layer(longwave_engine_core checks.cpp engine.cpp inspect.cpp load.cpp masks.cpp page_tables.cpp
  processes.cpp ranks.cpp request.cpp scheduler.cpp scheduler_results.cpp slot_states.cpp step_budget.cpp shared_buffer.cpp warm_up.cpp)
target_sources(longwave_engine_core PRIVATE drafts/model_drafter.cpp drafts/ngram_drafter.cpp
  drafts/speculation.cpp drafts/speculator.cpp drafts/trained_drafter.cpp)
target_link_libraries(longwave_engine_core PUBLIC longwave_devices longwave_models longwave_parallel)
