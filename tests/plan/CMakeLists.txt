longwave_test(plan_test SOURCES plan_test.cpp verifier_test.cpp LIBRARIES longwave_plan)
