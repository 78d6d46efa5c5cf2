if(NOT LONGWAVE_HAVE_EMULATOR)
  return()
endif()

# They take the real libraries' names, so that dlopen finds them in the test that links them.
add_library(stand_in_hip SHARED stand_in_hip.cpp)
set_target_properties(stand_in_hip PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 7)
target_link_libraries(stand_in_hip PRIVATE longwave_emulator)
target_link_options(stand_in_hip PRIVATE LINKER:--exclude-libs,ALL)
add_library(stand_in_rccl SHARED stand_in_rccl.cpp)
set_target_properties(stand_in_rccl PROPERTIES OUTPUT_NAME rccl SOVERSION 1)
foreach(library stand_in_hip stand_in_rccl)
  target_include_directories(${library} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${library} PRIVATE -O1)
  set_target_properties(${library} PROPERTIES CXX_VISIBILITY_PRESET default)
endforeach()

longwave_test(hip_runtime_test SOURCES hip_runtime_test.cpp
  LIBRARIES longwave_engine_core stand_in_hip stand_in_rccl)

add_test(NAME amd_build_leaves_out_unknown_targets COMMAND ${CMAKE_COMMAND}
  -DCLANG=${LONGWAVE_AMD_CLANG} -P ${CMAKE_CURRENT_SOURCE_DIR}/known_targets.cmake)
add_test(NAME amd_build_is_for_the_cards_that_it_finds
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/present_targets.cmake)
