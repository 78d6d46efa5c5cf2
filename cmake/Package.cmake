# longwave::engine, and what `cmake --install` gives to find_package(longwave).
include(CMakePackageConfigHelpers)

# One shared library that exports the public API alone, so its users need none of our dependencies.
set(exported_symbols ${PROJECT_SOURCE_DIR}/cmake/engine.map)
add_library(longwave_engine SHARED $<TARGET_OBJECTS:longwave_engine_core>
  $<TARGET_OBJECTS:longwave_attention>)
add_library(longwave::engine ALIAS longwave_engine)
target_link_libraries(longwave_engine PRIVATE longwave_engine_core longwave_attention PUBLIC longwave_wave)
target_link_options(longwave_engine PRIVATE
  "LINKER:--version-script=${exported_symbols}" LINKER:--no-undefined)
set_target_properties(longwave_engine PROPERTIES
  EXPORT_NAME engine
  LINKER_LANGUAGE CXX
  LINK_DEPENDS ${exported_symbols}
  INSTALL_RPATH_USE_LINK_PATH ON
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set_target_properties(longwave_wave PROPERTIES EXPORT_NAME wave)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/longwave)
write_basic_package_version_file(longwave-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS longwave_engine longwave_wave EXPORT longwave)
install(DIRECTORY include/longwave TYPE INCLUDE)
install(EXPORT longwave NAMESPACE longwave:: FILE longwave-config.cmake
  DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/longwave-config-version.cmake DESTINATION ${package_folder})
