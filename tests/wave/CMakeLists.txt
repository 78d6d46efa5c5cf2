longwave_test(wave_test SOURCES checks_test.cpp LIBRARIES longwave_selftest)

if(LONGWAVE_HAVE_CUDA)
  add_test(NAME wave_needs_only_its_headers COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 -arch=sm_90
    -Werror=all-warnings -I${PROJECT_SOURCE_DIR}/include -c ${CMAKE_CURRENT_SOURCE_DIR}/plain_user.cu)
endif()

if(LONGWAVE_HAVE_EMULATOR)
  longwave_amd_kernels(wave_probes probes.hip)
  get_property(code_objects GLOBAL PROPERTY LONGWAVE_CODE_OBJECTS)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  find_program(LONGWAVE_OBJDUMP NAMES llvm-objdump-22 llvm-objdump HINTS "$ENV{LLVM_ROOT}/bin" REQUIRED)
  add_test(NAME amd_disassembly COMMAND Python::Interpreter
    ${CMAKE_CURRENT_SOURCE_DIR}/check_disassembly.py ${LONGWAVE_OBJDUMP} ${code_objects})
endif()
