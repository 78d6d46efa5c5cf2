find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the code under test, so more optimisation would only slow their build.
add_library(longwave_test_basics INTERFACE)
target_compile_options(longwave_test_basics INTERFACE $<$<CONFIG:Release>:-O1>)
target_link_libraries(longwave_test_basics INTERFACE GTest::gmock GTest::gtest_main)

# The precompiled header's owner. It is a program so that it has the flags of the others.
file(CONFIGURE OUTPUT no_tests.cpp CONTENT "")
add_executable(no_tests ${CMAKE_CURRENT_BINARY_DIR}/no_tests.cpp)
target_link_libraries(no_tests PRIVATE longwave_test_basics)
target_precompile_headers(no_tests PRIVATE support/precompiled.hpp)

# longwave_test(NAME SOURCES ... LIBRARIES ...): one GoogleTest program.
function(longwave_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} longwave_test_basics)
  target_precompile_headers(${name} REUSE_FROM no_tests)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(${name} PRIVATE LONGWAVE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

# .ci/sanitize has two builds to make, so it optimises only where its tests spend their time.
foreach(hot longwave_checkpoint longwave_cpu)
  target_compile_options(${hot} PRIVATE $<$<CONFIG:Sanitize>:-O1>)
endforeach()

foreach(part checkpoint formats models plan kv kernels devices distributed engine fuzz package wave emulator
    schedule compiler)
  add_subdirectory(${part})
endforeach()
