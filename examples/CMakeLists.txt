# Builds alone against an installed Longwave: cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(longwave_examples LANGUAGES CXX)

if(NOT TARGET longwave::engine)
  find_package(longwave 0.1 REQUIRED)
endif()

add_executable(generate_ids generate_ids.cpp)
target_link_libraries(generate_ids PRIVATE longwave::engine)
