cmake_minimum_required(VERSION 3.25)
project(longwave VERSION 0.1.0 LANGUAGES CXX)

option(LONGWAVE_TESTS "Build the tests" OFF)
option(LONGWAVE_PYTHON "Build the Python package, importable from the build's python/" OFF)
set(LONGWAVE_BACKENDS "" CACHE STRING
    "Back ends that must be built, such as cuda; cpu builds no other; empty follows the machine")
if(DEFINED ENV{LONGWAVE_BACKENDS})
  set_property(CACHE LONGWAVE_BACKENDS PROPERTY VALUE "$ENV{LONGWAVE_BACKENDS}")
endif()
if(NOT LONGWAVE_BACKENDS MATCHES "^((cpu|cuda|hip|emu)[,;]?)*$")
  message(FATAL_ERROR
    "LONGWAVE_BACKENDS is '${LONGWAVE_BACKENDS}'; the back ends are cpu, cuda, hip and emu.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a file's time goes in its headers, so a target's files are compiled several to a unit.
option(CMAKE_UNITY_BUILD "Compile several source files as one" ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # g++ 12 gives this warning falsely for "text" + std::string.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
include(cmake/Variants.cmake)
include(cmake/Cuda.cmake)
include(cmake/EmbeddedCode.cmake)
include(cmake/Amd.cmake)
include(cmake/Compiler.cmake)

add_library(longwave_wave INTERFACE)
add_library(longwave::wave ALIAS longwave_wave)
target_include_directories(longwave_wave INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(longwave_wave INTERFACE cxx_std_20)

# One layer of the engine, as a static library.
function(longwave_layer name)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
endfunction()

add_subdirectory(src/cards)
add_subdirectory(emulator)
add_subdirectory(src/schedule)
add_subdirectory(compiler)
foreach(layer checkpoint models formats graph plan kv distributed/collective kernels devices
    distributed/ranks attention engine)
  add_subdirectory(src/${layer})
endforeach()

add_subdirectory(src/selftest)

include(cmake/Package.cmake)

if(LONGWAVE_PYTHON)
  add_subdirectory(python)
endif()

if(LONGWAVE_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
