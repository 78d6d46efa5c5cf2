longwave_test(plan_test SOURCES experts_test.cpp nvidia_cards_test.cpp placement_test.cpp plan_test.cpp recurrent_test.cpp
  verifier_test.cpp LIBRARIES longwave_models longwave_plan)
