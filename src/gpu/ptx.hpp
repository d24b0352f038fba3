#pragma once

// The layer's functions that CUDA, and SYCL for NVIDIA's GPUs, both write in PTX. The platform
// defines TREADLE_DEVICE first.

#include <cstdint>
#include <type_traits>

namespace treadle::detail::gpu {

TREADLE_DEVICE float at_most(float x, float limit) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  return x;
}

TREADLE_DEVICE float at_least(float x, float limit) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  return x;
}

/// The larger, or a NaN if either is one.
TREADLE_DEVICE float larger(float a, float b) { return at_least(a, b); }

/// Asks the second-level cache for an address, and does not wait.
TREADLE_DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Byte number `i` of a word, as an 8-bit T. It becomes the last of 2^23, since the instruction
/// that converts has an eighth of an addition's rate.
template <class T>
TREADLE_DEVICE float byte_value(std::uint32_t word, int i) {
  constexpr std::uint32_t bias = std::is_signed_v<T> ? 0x80 : 0;
  std::uint32_t bits = 0;
  asm("prmt.b32 %0, %1, 0x4b000000, %2;"
      : "=r"(bits)
      : "r"(word ^ bias * 0x01010101), "r"(0x7440 + i));
  return __builtin_bit_cast(float, bits) - (0x1p23F + bias);
}

/// Four values, rounded to an 8-bit T, in a word. This makes two instructions on an H100.
template <class T>
TREADLE_DEVICE std::uint32_t rounded_bytes(const float* x) {
  std::uint32_t word = 0;
#pragma unroll
  for (int i = 2; i >= 0; i -= 2) {
    int low = 0;
    int high = 0;
    asm("cvt.rni.s32.f32 %0, %1;" : "=r"(low) : "f"(x[i]));
    asm("cvt.rni.s32.f32 %0, %1;" : "=r"(high) : "f"(x[i + 1]));
    if constexpr (std::is_signed_v<T>) {
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
    } else {
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
    }
  }
  return word;
}

}  // namespace treadle::detail::gpu
