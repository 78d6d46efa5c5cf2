find_package(GTest REQUIRED)
include(GoogleTest)

# longwave_test(NAME SOURCES ... LIBRARIES ...): one GoogleTest program.
function(longwave_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(${name} PRIVATE LONGWAVE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

foreach(part model plan kv kernels backends engine package wave emulator schedule compiler)
  add_subdirectory(${part})
endforeach()
