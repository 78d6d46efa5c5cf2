# Installs the C++ package, then builds and runs the example against it as a user's project would.
set(prefix "${CMAKE_CURRENT_BINARY_DIR}/a prefix")

add_test(NAME Package.Installs
  COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
add_test(NAME Package.BuildsAndRunsTheExample
  COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${PROJECT_SOURCE_DIR}/examples ${CMAKE_CURRENT_BINARY_DIR}/example
    --build-generator ${CMAKE_GENERATOR}
    --build-makeprogram ${CMAKE_MAKE_PROGRAM}
    --build-options -DCMAKE_PREFIX_PATH=${prefix} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
      -DCMAKE_CXX_FLAGS=${CMAKE_CXX_FLAGS}
    --test-command generate_ids ${PROJECT_SOURCE_DIR}/tests/data/qwen3 1 2 3)

string(REPEAT "[0-9]+ " 16 sixteen_ids)
set_tests_properties(Package.Installs PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(Package.BuildsAndRunsTheExample PROPERTIES
  FIXTURES_REQUIRED installed PASS_REGULAR_EXPRESSION "\n${sixteen_ids}\n")
