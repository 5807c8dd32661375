// Which vector instructions the kernel uses. The choice is made as the library loads, so one binary
// suits every processor. Each vector function has a plain version with the same result.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
// GCC 12 warns about the undefined values that its own intrinsics start from.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#define TFPP_AVX2 __attribute__((target("avx2")))
#define TFPP_AVX512 \
  __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2,popcnt")))
#endif

namespace tfpp {

// kAvx512 includes the byte permutations of Ice Lake and Zen 4.
enum class Vectors { kNone, kAvx2, kAvx512 };

inline Vectors best_vectors() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
      __builtin_cpu_supports("avx512vbmi2")) {
    return Vectors::kAvx512;
  }
  if (__builtin_cpu_supports("avx2")) return Vectors::kAvx2;
#endif
  return Vectors::kNone;
}

// Only tests change it.
inline Vectors vectors_in_use = best_vectors();

// Plain x86-64 has no instruction for this, and GCC would call a library function.
inline uint32_t count_bits(uint64_t bits) {
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  return ((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56;
}

}  // namespace tfpp
