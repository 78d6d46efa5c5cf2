# The optional scheduling compiler. Sets LONGWAVE_HAVE_COMPILER. A build that asks for it gets it or
# fails; AUTO takes it where there is MLIR and the AMD kernels, whose GEMMs it then generates.
set(LONGWAVE_COMPILER AUTO CACHE STRING
    "Build the scheduling compiler: ON, OFF or AUTO; or the path of one that is built already")
if(DEFINED ENV{LONGWAVE_COMPILER})
  set_property(CACHE LONGWAVE_COMPILER PROPERTY VALUE "$ENV{LONGWAVE_COMPILER}")
endif()
set(LONGWAVE_HAVE_COMPILER OFF)

# longwave_generated_kernels(NAME SOURCE TILE...): compiles a wave kernel for each AMD target and
# each tile, such as 64x64x32, and embeds the code objects in the static library NAME, which defines
#   std::span<const std::byte> longwave::hip::NAME(std::string_view target_and_tile);
# for names such as "gfx942.64x64x32". Without the compiler, that finds nothing.
function(longwave_generated_kernels name source)
  cmake_path(ABSOLUTE_PATH source)
  set(keys "")
  set(tiles "")
  if(IS_ABSOLUTE "${LONGWAVE_COMPILER}")
    set(compiler ${LONGWAVE_COMPILER})
    set(tiles ${ARGN})
  elseif(LONGWAVE_HAVE_COMPILER)
    set(compiler longwave-compile)
    set(tiles ${ARGN})
  endif()
  foreach(target ${LONGWAVE_AMD_TARGETS})
    foreach(tile ${tiles})
      set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.${target}.${tile}.hsaco)
      string(REGEX REPLACE "(.+)x(.+)x(.+)" "--set=BLOCK_M=\\1;--set=BLOCK_N=\\2;--set=BLOCK_K=\\3"
        sizes ${tile})
      add_custom_command(OUTPUT ${object}
        COMMAND ${compiler} ${source} --target=${target} --schedule=prefetch ${sizes}
          -o ${object} > ${object}.json
        DEPENDS ${source} ${compiler}
        COMMENT "Generating ${name} for ${target}, ${tile}"
        VERBATIM)
      list(APPEND keys ${target}.${tile})
    endforeach()
  endforeach()
  longwave_embedded_code(${name} ${keys})
endfunction()

if(NOT LONGWAVE_COMPILER OR IS_ABSOLUTE "${LONGWAVE_COMPILER}" OR
   (LONGWAVE_COMPILER STREQUAL "AUTO" AND NOT LONGWAVE_HAVE_HIP))
  return()
endif()

# MLIR's own CMake package needs C, and the headers of every library that LLVM can use.
set(llvm_roots "$ENV{LLVM_ROOT}" /usr/lib/llvm-22)
set(only_there HINTS ${llvm_roots} NO_DEFAULT_PATH PATH_SUFFIXES)
find_path(LONGWAVE_MLIR_HEADERS mlir/IR/OpBase.td ${only_there} include)
find_library(LONGWAVE_MLIR_LIBRARY MLIR ${only_there} lib)
find_library(LONGWAVE_LLVM_LIBRARY LLVM-22 ${only_there} lib)
find_program(LONGWAVE_TABLEGEN mlir-tblgen ${only_there} bin)
find_program(LONGWAVE_LLD ld.lld ${only_there} bin)
if(LONGWAVE_MLIR_HEADERS AND LONGWAVE_MLIR_LIBRARY AND LONGWAVE_LLVM_LIBRARY AND LONGWAVE_TABLEGEN
   AND LONGWAVE_LLD)
  set(LONGWAVE_HAVE_COMPILER ON)
elseif(NOT LONGWAVE_COMPILER STREQUAL "AUTO")
  message(FATAL_ERROR "The compiler needs MLIR 22: install libmlir-22-dev, mlir-22-tools, "
    "llvm-22-dev and lld-22, or set LLVM_ROOT.")
endif()
