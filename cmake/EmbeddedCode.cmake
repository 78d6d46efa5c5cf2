# longwave_embedded_code(NAME KEY...): embeds each NAME.KEY.hsaco of the current build folder in the
# static library NAME, which defines
#   std::span<const std::byte> longwave::hip::NAME(std::string_view key);
# That gives nothing for any other key.
function(longwave_embedded_code name)
  foreach(key ${ARGN})
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.${key}.hsaco)
    string(MAKE_C_IDENTIFIER ${name}_${key} symbol)
    list(APPEND embedded_objects ${object})
    string(APPEND embeddings "LONGWAVE_EMBED(${symbol}, \"${object}\");\n")
    string(APPEND choices "  if (key == \"${key}\") return {${symbol}, ${symbol}_end};\n")
  endforeach()
  set(embedder ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embedded_code.cc.in ${embedder} @ONLY)
  set_source_files_properties(${embedder} PROPERTIES OBJECT_DEPENDS "${embedded_objects}")
  add_library(${name} STATIC ${embedder} ${embedded_objects})
  # A unit would not take on that dependence.
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
endfunction()
