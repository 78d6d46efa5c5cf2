longwave_layer(longwave_engine_core checks.cpp device.cpp engine.cpp inspect.cpp load.cpp
  page_tables.cpp processes.cpp ranks.cpp request.cpp scheduler.cpp shared_buffer.cpp system.cpp warm_up.cpp)
target_sources(longwave_engine_core PRIVATE drafts/model_drafter.cpp drafts/ngram_drafter.cpp
  drafts/speculation.cpp drafts/speculator.cpp)
target_link_libraries(longwave_engine_core PUBLIC longwave_cpu longwave_gpu longwave_hybrid longwave_kv longwave_model longwave_parallel)
if(LONGWAVE_HAVE_CUDA)
  target_link_libraries(longwave_engine_core PUBLIC longwave_cuda)
endif()
if(LONGWAVE_HAVE_HIP)
  target_link_libraries(longwave_engine_core PUBLIC longwave_hip)
endif()
if(LONGWAVE_HAVE_EMULATOR)
  target_link_libraries(longwave_engine_core PUBLIC longwave_emulator)
endif()
