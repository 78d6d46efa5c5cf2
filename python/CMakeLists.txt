find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind 3 CONFIG REQUIRED HINTS ${nanobind_folder})

# The stable ABI is slower, so only a wheel that asks for it gets it.
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
nanobind_add_module(_core ${abi} NB_SUPPRESS_WARNINGS binding.cpp attention_binding.cpp
  grammar_binding.cpp inspect_binding.cpp kernel_binding.cpp kv_binding.cpp tile_binding.cpp)
target_link_libraries(_core PRIVATE longwave_engine_core longwave_attention longwave_schedule longwave_selftest ${CMAKE_DL_LIBS})
if(LONGWAVE_HAVE_COMPILER)
  add_dependencies(_core longwave-compile longwave-opt)
endif()
target_compile_definitions(_core PRIVATE LONGWAVE_VERSION="${PROJECT_VERSION}")
# Keeps our CUDA runtime apart from PyTorch's in one process.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(_core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/longwave
  INSTALL_RPATH_USE_LINK_PATH ON)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION longwave COMPONENT python EXCLUDE_FROM_ALL)
else()
  add_custom_target(longwave_python ALL
    COMMAND ${CMAKE_COMMAND} -E copy_directory
      ${CMAKE_CURRENT_SOURCE_DIR}/longwave ${CMAKE_CURRENT_BINARY_DIR}/longwave
    VERBATIM)
  add_dependencies(longwave_python _core)
endif()
