# Sets LONGWAVE_HAVE_CUDA, and enables the language if so.
set(LONGWAVE_HAVE_CUDA OFF)
if(LONGWAVE_BACKENDS MATCHES "cuda")
  set(CMAKE_CUDA_ARCHITECTURES 90a-real)
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
  set(LONGWAVE_HAVE_CUDA ON)
endif()
