# A module of its own, so that nothing about CUDA can keep the CPU kernels from loading.
set(GENFAST_CUDA_EMULATOR "" CACHE PATH "A folder whose cuda_runtime.h runs kernels on the host")

if(GENFAST_CUDA_EMULATOR)
  pybind11_add_module(_cuda NO_EXTRAS bindings.cpp launch.cu)
  set_source_files_properties(launch.cu PROPERTIES LANGUAGE CXX)
  target_include_directories(_cuda PRIVATE ${GENFAST_CUDA_EMULATOR})
  target_compile_definitions(_cuda PRIVATE GENFAST_EMULATED=1)
  return()
endif()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No working nvcc: building without the cuda back end")
  return()
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 11.8)
  message(STATUS "nvcc is older than 11.8: building without the cuda back end")
  return()
endif()

pybind11_add_module(_cuda NO_EXTRAS bindings.cpp launch.cu)
target_compile_definitions(_cuda PRIVATE GENFAST_EMULATED=0)
# The architectures are compiled side by side.
target_compile_options(_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--threads=0>)
# Named architectures need no visible GPU, and PTX serves later ones. A static runtime lets the
# module load without a driver.
set_target_properties(_cuda PROPERTIES CUDA_ARCHITECTURES "75-real;80-real;90" CUDA_STANDARD 17
                                       CUDA_RUNTIME_LIBRARY Static)
