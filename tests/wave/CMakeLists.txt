longwave_test(wave_test SOURCES checks_test.cpp LIBRARIES longwave_selftest)

if(LONGWAVE_HAVE_CUDA)
  foreach(code sm_80 sm_89 sm_90 sm_100 sm_120)
    if(NOT known_codes MATCHES ${code})
      continue()
    endif()
    add_test(NAME wave_needs_only_its_headers.${code} COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20
      -arch=${code} -Werror=all-warnings -I${PROJECT_SOURCE_DIR}/include -o plain_user.${code}.o
      -c ${CMAKE_CURRENT_SOURCE_DIR}/plain_user.cu)
  endforeach()
endif()

if(LONGWAVE_HAVE_EMULATOR)
  longwave_amd_kernels(wave_probes probes.hip)
  get_property(code_objects GLOBAL PROPERTY LONGWAVE_CODE_OBJECTS)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  find_program(LONGWAVE_OBJDUMP NAMES llvm-objdump-22 llvm-objdump HINTS "$ENV{LLVM_ROOT}/bin" REQUIRED)
  add_test(NAME amd_disassembly COMMAND Python::Interpreter
    ${CMAKE_CURRENT_SOURCE_DIR}/check_disassembly.py ${LONGWAVE_OBJDUMP} ${code_objects})
endif()
