# longwave_keep_known_targets(CLANG VARIABLE): takes from the list the processors that CLANG lacks,
# as ROCm 6's lacks gfx950, so that one of them does not fail the whole build.
function(longwave_keep_known_targets clang variable)
  set(known "")
  foreach(target ${${variable}})
    execute_process(COMMAND ${clang} -x hip --offload-arch=${target} --cuda-device-only -nogpulib
      -nogpuinc -fsyntax-only /dev/null RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
    if(failed)
      message(WARNING "${clang} cannot compile for ${target}, so this build leaves it out. "
        "clang-22 and ROCm 7 have gfx90a, gfx942 and gfx950.")
    else()
      list(APPEND known ${target})
    endif()
  endforeach()
  set(${variable} "${known}" PARENT_SCOPE)
endfunction()

# longwave_keep_present_targets(NODES VARIABLE): takes from the list the processors that are not in
# the kernel driver's folder of nodes. Where that shows no GPU, the list stays whole.
function(longwave_keep_present_targets nodes variable)
  file(GLOB files ${nodes}/*/properties)
  # A container may not read the nodes of cards that it was not given, which would stop file(READ).
  execute_process(COMMAND cat /dev/null ${files} OUTPUT_VARIABLE properties ERROR_QUIET)
  string(REGEX MATCHALL "gfx_target_version [1-9][0-9]*" versions "${properties}")
  list(TRANSFORM versions REPLACE ".* " "")
  set(present "")
  foreach(version ${versions})
    # Two decimal digits for each of the name's last two, which are hexadecimal.
    math(EXPR major "${version} / 10000")
    math(EXPR rest "256 + ${version} / 100 % 100 * 16 + ${version} % 100" OUTPUT_FORMAT HEXADECIMAL)
    string(REPLACE 0x1 gfx${major} name ${rest})
    list(APPEND present ${name})
  endforeach()
  if(NOT present)
    return()
  endif()
  set(kept "")
  foreach(target ${${variable}})
    if(target IN_LIST present)
      list(APPEND kept ${target})
    endif()
  endforeach()
  if(NOT kept)
    message(WARNING "The AMD GPUs here (${present}) are none of ${${variable}}, so this build "
      "leaves the AMD back end out.")
  endif()
  set(${variable} "${kept}" PARENT_SCOPE)
endfunction()
