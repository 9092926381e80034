cmake_minimum_required(VERSION 3.24)
project(genfast LANGUAGES CXX)

option(GENFAST_SELF_CHECK "Build the kernels' stand-alone test instead of the Python module" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(OpenMP)

add_library(cpu_kernels INTERFACE)
target_include_directories(cpu_kernels INTERFACE csrc)
target_compile_definitions(cpu_kernels INTERFACE GENFAST_THREADED=$<BOOL:${OpenMP_CXX_FOUND}>)

# One source, compiled once for each instruction set; csrc/cpu/dispatch.h chooses at run time.
function(add_instruction_set name)
  add_library(${name} OBJECT csrc/cpu/kernels.cpp)
  target_compile_definitions(${name} PRIVATE GENFAST_KERNEL_SET=${name}_kernels)
  # The kernels say where to fuse, so results do not depend on the optimiser. GCC's expression
  # replacement would undo their interleaving of independent vectors.
  target_compile_options(${name} PRIVATE ${ARGN} -Wall -Wextra -ffp-contract=off -fno-math-errno
                         $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(${name} PUBLIC OpenMP::OpenMP_CXX)
  endif()
  target_link_libraries(cpu_kernels INTERFACE ${name} $<TARGET_OBJECTS:${name}>)
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma)
  # The compiler never chooses a bfloat16 instruction, so those run only where a kernel asks.
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mavx512bf16 -mfma)
  target_compile_definitions(cpu_kernels INTERFACE GENFAST_X86_KERNELS)
endif()

if(GENFAST_SELF_CHECK)
  add_executable(self_check tests/backends/native/self_check.cpp)
  target_link_libraries(self_check PRIVATE cpu_kernels)
else()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_C NO_EXTRAS csrc/bindings.cpp)
  target_link_libraries(_C PRIVATE cpu_kernels)
  add_subdirectory(csrc/cuda)
endif()
