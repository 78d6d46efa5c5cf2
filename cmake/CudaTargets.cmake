# longwave_present_capabilities(NVIDIA_SMI VARIABLE): the compute capabilities, such as 89, of the
# cards that NVIDIA_SMI lists and the kernels can use.
function(longwave_present_capabilities nvidia_smi variable)
  execute_process(COMMAND ${nvidia_smi} --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE listed RESULT_VARIABLE failed ERROR_QUIET)
  set(present "")
  if(NOT failed)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" present "${listed}")
  endif()
  list(TRANSFORM present REPLACE "\\." "")
  list(FILTER present INCLUDE REGEX "^([89].|...)$")
  list(REMOVE_DUPLICATES present)
  set(${variable} "${present}" PARENT_SCOPE)
endfunction()

# longwave_cuda_flags(KNOWN CAPABILITY...): sets LONGWAVE_CUDA_FLAGS_hopper and _portable to nvcc's
# flags for those cards, or to nothing. KNOWN is what `nvcc --list-gpu-code` printed.
# Every portable kernel comes from the one compute_80 PTX, which is the code that has been tested.
# That is kept too, for the driver to compile for a card that this nvcc does not know.
function(longwave_cuda_flags known)
  set(hopper "")
  set(portable "")
  foreach(capability ${ARGN})
    if(NOT capability MATCHES "^([89]|[1-9][0-9])[0-9]$")
      message(FATAL_ERROR "LONGWAVE_CUDA_TARGETS has '${capability}'; list compute capabilities "
        "from 80 on, as in 80;89;90.")
    elseif(capability EQUAL 90)
      set(hopper --generate-code=arch=compute_90a,code=sm_90a)
      continue()
    elseif(NOT portable)
      set(portable -DLONGWAVE_PORTABLE --generate-code=arch=compute_80,code=compute_80)
    endif()
    # These cards run sm_80's code, and in their own nvcc would spill registers.
    string(REGEX REPLACE "^8.$" 80 capability ${capability})
    if(known MATCHES "sm_${capability}")
      list(APPEND portable --generate-code=arch=compute_80,code=sm_${capability})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES portable)
  set(LONGWAVE_CUDA_FLAGS_hopper "${hopper}" PARENT_SCOPE)
  set(LONGWAVE_CUDA_FLAGS_portable "${portable}" PARENT_SCOPE)
endfunction()
