#pragma once

// The layer's functions that are single instructions on NVIDIA's GPUs. platform.hpp includes this
// in place of its portable forms, when DPC++ compiles for them.

#include <cstdint>

#include "gpu/ptx.hpp"

namespace treadle::detail::gpu {

inline std::uint32_t multiply_high(std::uint32_t a, std::uint32_t b) {
  return __nvvm_mulhi_ui(a, b);
}
inline std::uint64_t multiply_high(std::uint64_t a, std::uint64_t b) {
  return __nvvm_mulhi_ull(a, b);
}

// Accesses of 8 or 16 bytes that the cache should forget first.
template <class Vector>
struct StreamedWords {
  std::uint32_t w[sizeof(Vector) / 4];
};

template <class Vector>
Vector load_streaming(const Vector* from) {
  StreamedWords<Vector> v;
  if constexpr (sizeof(Vector) == 8) {
    asm volatile("ld.global.cs.v2.u32 {%0, %1}, [%2];" : "=r"(v.w[0]), "=r"(v.w[1]) : "l"(from));
  } else {
    asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.w[0]), "=r"(v.w[1]), "=r"(v.w[2]), "=r"(v.w[3])
                 : "l"(from));
  }
  return __builtin_bit_cast(Vector, v);
}
template <class Vector>
void store_streaming(Vector* to, const Vector& value) {
  const auto v = __builtin_bit_cast(StreamedWords<Vector>, value);
  if constexpr (sizeof(Vector) == 8) {
    asm volatile("st.global.cs.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(v.w[0]), "r"(v.w[1])
                 : "memory");
  } else {
    asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.w[0]), "r"(v.w[1]),
                 "r"(v.w[2]), "r"(v.w[3])
                 : "memory");
  }
}

inline float sqrt(float x) { return __nvvm_sqrt_rn_f(x); }
inline float quick_exp2(float x) { return __nvvm_ex2_approx_ftz_f(x); }
inline float quick_reciprocal(float x) { return __nvvm_rcp_approx_ftz_f(x); }
inline float quick_reciprocal_root(float x) { return __nvvm_rsqrt_approx_f(x); }

}  // namespace treadle::detail::gpu
