# Sets LONGWAVE_STEP_VARIANTS to the rows of the table of step kernels, as they are spelt there.
set(variant_table ${PROJECT_SOURCE_DIR}/src/abi/variants.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${variant_table})
file(STRINGS ${variant_table} LONGWAVE_STEP_VARIANTS REGEX "^ *{[0-9]+, Batch::")

set(LONGWAVE_SAMPLED_TARGETS "" CACHE STRING
    "AMD processors, or nvidia, that get only a sample of the step kernels, to save a test build's time")
if(DEFINED ENV{LONGWAVE_SAMPLED_TARGETS})
  set_property(CACHE LONGWAVE_SAMPLED_TARGETS PROPERTY VALUE "$ENV{LONGWAVE_SAMPLED_TARGETS}")
endif()
