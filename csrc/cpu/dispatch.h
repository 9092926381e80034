// Which builds of the kernels this processor can run. Include it only from code built without
// instruction-set flags.
#pragma once

#include <string>
#include <vector>

#include "api.h"

namespace genfast {

struct InstructionSet {
  std::string name;
  const KernelSet* kernels;
};

// Slowest first. __builtin_cpu_supports also asks whether the operating system saves the registers.
inline std::vector<InstructionSet> supported_instruction_sets() {
  std::vector<InstructionSet> sets{{"baseline", &baseline_kernels}};
#ifdef GENFAST_X86_KERNELS
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back({"avx2", &avx2_kernels});
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
      sets.push_back({"avx512", &avx512_kernels});
    }
  }
#endif
  return sets;
}

// Whether the processor multiplies bfloat16, which the AVX-512 kernels and torch's library can use.
inline bool has_bfloat16() {
#ifdef GENFAST_X86_KERNELS
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

// Intel's vector units are no faster in bfloat16 than in float32. Only their matrix units are.
inline bool vectors_gain_by_bfloat16() {
#ifdef GENFAST_X86_KERNELS
  return has_bfloat16() && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace genfast
