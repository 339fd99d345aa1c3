// Compiles the kernels for each instruction set, and finds out which of those the processor has.

// The standard library comes first, so that none of it is compiled for instructions that a processor may lack.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels.h"

#define PRAGMA(text) _Pragma(#text)
#define UNROLLED PRAGMA(GCC unroll 16)
#ifdef __clang__
#define BEGIN_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

namespace drnn {
namespace {

// Every x86-64 processor has 16 registers of four floats, and every 64-bit ARM has 32.
namespace portable {
constexpr char kName[] = "portable";
constexpr int kLanes = 4;
#ifdef __aarch64__
constexpr int kSums = 20;
#else
constexpr int kSums = 8;
#endif
#include "kernels.inc"
}  // namespace portable

#ifdef __x86_64__
BEGIN_TARGET("avx2,fma")
namespace avx2 {
constexpr char kName[] = "avx2";
constexpr int kLanes = 8;
constexpr int kSums = 12;
#include "kernels.inc"
}  // namespace avx2
END_TARGET

BEGIN_TARGET("avx512f,avx2,fma")
namespace avx512 {
constexpr char kName[] = "avx512";
constexpr int kLanes = 16;
constexpr int kSums = 24;
#include "kernels.inc"
}  // namespace avx512
END_TARGET
#endif

}  // namespace

const Kernels* supported_kernels(int index) {
#ifdef __x86_64__
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && index-- == 0) return &avx512::kKernels;
  if (has_avx2 && index-- == 0) return &avx2::kKernels;
#endif
  return index == 0 ? &portable::kKernels : nullptr;
}

}  // namespace drnn
