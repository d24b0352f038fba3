// CUDA's scalar conversions, under CUDA's names less the leading underscores, with the bits that an
// NVIDIA GPU gives. Header-only and constexpr, for host, SYCL and CUDA code alike.
// docs/conversions.md lists the names and the rules for NaN and overflow.
#pragma once

#include <cstdint>
#include <type_traits>

#include "treadle/numeric/types.hpp"

namespace treadle {
namespace numeric {

/// `convert`, except for NaN to an integer: there the GPU sets the top bit alone if either type has
/// 64 bits.
template <class To, Rounding R, Overflow O, class From>
TREADLE_HOST_DEVICE constexpr To convert_as_cuda(From x) {
  if constexpr (Floating<From> && Integer<To> && (sizeof(From) == 8 || sizeof(To) == 8)) {
    if (is_nan(x)) return static_cast<To>(integer_min<std::make_signed_t<To>>);
  }
  return convert<To, R, O>(x);
}

template <class To, class From>
TREADLE_HOST_DEVICE constexpr To same_bits(From x) {
  if constexpr (Floating<To>) {
    return from_bits<To>(static_cast<typename FormatOf<To>::Bits>(x));
  } else {
    return static_cast<To>(to_bits(x));
  }
}

}  // namespace numeric

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types.
#define TREADLE_FUNCTION(name, From, To, rounding, overflow)                        \
  TREADLE_HOST_DEVICE constexpr To name(From x) {                                   \
    return numeric::convert_as_cuda<To, Rounding::rounding, Overflow::overflow>(x); \
  }

// Defines name_rn, name_rz, name_ru and name_rd.
#define TREADLE_FOUR_MODES(name, From, To)                      \
  TREADLE_FUNCTION(name##_rn, From, To, nearest_even, standard) \
  TREADLE_FUNCTION(name##_rz, From, To, toward_zero, standard)  \
  TREADLE_FUNCTION(name##_ru, From, To, up, standard)           \
  TREADLE_FUNCTION(name##_rd, From, To, down, standard)

#define TREADLE_BIT_CAST(name, From, To) \
  TREADLE_HOST_DEVICE constexpr To name(From x) { return numeric::same_bits<To>(x); }
// NOLINTEND(bugprone-macro-parentheses)

// Float and the integers.
TREADLE_FOUR_MODES(float2int, float, int)
TREADLE_FOUR_MODES(int2float, int, float)
TREADLE_FOUR_MODES(float2uint, float, unsigned)
TREADLE_FOUR_MODES(uint2float, unsigned, float)
TREADLE_FOUR_MODES(float2ll, float, long long)
TREADLE_FOUR_MODES(ll2float, long long, float)
TREADLE_FOUR_MODES(float2ull, float, unsigned long long)
TREADLE_FOUR_MODES(ull2float, unsigned long long, float)
TREADLE_BIT_CAST(float_as_int, float, int)
TREADLE_BIT_CAST(int_as_float, int, float)
TREADLE_BIT_CAST(float_as_uint, float, unsigned)
TREADLE_BIT_CAST(uint_as_float, unsigned, float)

// Double.
TREADLE_FOUR_MODES(double2float, double, float)
TREADLE_FOUR_MODES(double2int, double, int)
TREADLE_FOUR_MODES(double2uint, double, unsigned)
TREADLE_FUNCTION(int2double_rn, int, double, nearest_even, standard)
TREADLE_FUNCTION(uint2double_rn, unsigned, double, nearest_even, standard)
TREADLE_FOUR_MODES(double2ll, double, long long)
TREADLE_FOUR_MODES(ll2double, long long, double)
TREADLE_FOUR_MODES(double2ull, double, unsigned long long)
TREADLE_FOUR_MODES(ull2double, unsigned long long, double)
TREADLE_BIT_CAST(double_as_longlong, double, long long)
TREADLE_BIT_CAST(longlong_as_double, long long, double)

// Half.
TREADLE_FUNCTION(half2float, half, float, nearest_even, standard)
TREADLE_FUNCTION(float2half, float, half, nearest_even, standard)
TREADLE_FOUR_MODES(float2half, float, half)
TREADLE_FUNCTION(double2half, double, half, nearest_even, standard)
TREADLE_FUNCTION(half2char_rz, half, signed char, toward_zero, standard)
TREADLE_FUNCTION(half2uchar_rz, half, unsigned char, toward_zero, standard)
TREADLE_FOUR_MODES(half2short, half, short)
TREADLE_FOUR_MODES(short2half, short, half)
TREADLE_FOUR_MODES(half2ushort, half, unsigned short)
TREADLE_FOUR_MODES(ushort2half, unsigned short, half)
TREADLE_FOUR_MODES(half2int, half, int)
TREADLE_FOUR_MODES(int2half, int, half)
TREADLE_FOUR_MODES(half2uint, half, unsigned)
TREADLE_FOUR_MODES(uint2half, unsigned, half)
TREADLE_FOUR_MODES(half2ll, half, long long)
TREADLE_FOUR_MODES(ll2half, long long, half)
TREADLE_FOUR_MODES(half2ull, half, unsigned long long)
TREADLE_FOUR_MODES(ull2half, unsigned long long, half)
TREADLE_BIT_CAST(half_as_short, half, short)
TREADLE_BIT_CAST(short_as_half, short, half)
TREADLE_BIT_CAST(half_as_ushort, half, unsigned short)
TREADLE_BIT_CAST(ushort_as_half, unsigned short, half)

// Bfloat16.
TREADLE_FUNCTION(bfloat162float, bfloat16, float, nearest_even, standard)
TREADLE_FUNCTION(float2bfloat16, float, bfloat16, nearest_even, standard)
TREADLE_FOUR_MODES(float2bfloat16, float, bfloat16)
TREADLE_FUNCTION(double2bfloat16, double, bfloat16, nearest_even, standard)
TREADLE_FUNCTION(bfloat162char_rz, bfloat16, signed char, toward_zero, standard)
TREADLE_FUNCTION(bfloat162uchar_rz, bfloat16, unsigned char, toward_zero, standard)
TREADLE_FOUR_MODES(bfloat162short, bfloat16, short)
TREADLE_FOUR_MODES(short2bfloat16, short, bfloat16)
TREADLE_FOUR_MODES(bfloat162ushort, bfloat16, unsigned short)
TREADLE_FOUR_MODES(ushort2bfloat16, unsigned short, bfloat16)
TREADLE_FOUR_MODES(bfloat162int, bfloat16, int)
TREADLE_FOUR_MODES(int2bfloat16, int, bfloat16)
TREADLE_FOUR_MODES(bfloat162uint, bfloat16, unsigned)
TREADLE_FOUR_MODES(uint2bfloat16, unsigned, bfloat16)
TREADLE_FOUR_MODES(bfloat162ll, bfloat16, long long)
TREADLE_FOUR_MODES(ll2bfloat16, long long, bfloat16)
TREADLE_FOUR_MODES(bfloat162ull, bfloat16, unsigned long long)
TREADLE_FOUR_MODES(ull2bfloat16, unsigned long long, bfloat16)
TREADLE_BIT_CAST(bfloat16_as_short, bfloat16, short)
TREADLE_BIT_CAST(short_as_bfloat16, short, bfloat16)
TREADLE_BIT_CAST(bfloat16_as_ushort, bfloat16, unsigned short)
TREADLE_BIT_CAST(ushort_as_bfloat16, unsigned short, bfloat16)

// The 8-bit and 4-bit formats.
TREADLE_FUNCTION(float2e4m3_rn, float, e4m3, nearest_even, standard)
TREADLE_FUNCTION(float2e4m3_rn_sat, float, e4m3, nearest_even, saturate)
TREADLE_FUNCTION(float2e5m2_rn, float, e5m2, nearest_even, standard)
TREADLE_FUNCTION(float2e5m2_rn_sat, float, e5m2, nearest_even, saturate)
TREADLE_FUNCTION(float2e2m1_rn_sat, float, e2m1, nearest_even, saturate)
TREADLE_FUNCTION(float2e8m0_rz, float, e8m0, toward_zero, standard)
TREADLE_FUNCTION(float2e8m0_ru, float, e8m0, up, standard)
TREADLE_FUNCTION(e4m32float, e4m3, float, nearest_even, standard)
TREADLE_FUNCTION(e5m22float, e5m2, float, nearest_even, standard)
TREADLE_FUNCTION(e2m12float, e2m1, float, nearest_even, standard)
TREADLE_FUNCTION(e8m02float, e8m0, float, nearest_even, standard)

#undef TREADLE_BIT_CAST
#undef TREADLE_FOUR_MODES
#undef TREADLE_FUNCTION

// The two halves of a double's bits.
TREADLE_HOST_DEVICE constexpr int double2hiint(double x) {
  return static_cast<int>(numeric::to_bits(x) >> 32);
}

TREADLE_HOST_DEVICE constexpr int double2loint(double x) {
  return static_cast<int>(numeric::to_bits(x));
}

TREADLE_HOST_DEVICE constexpr double hiloint2double(int hi, int lo) {
  return numeric::from_bits<double>(static_cast<std::uint64_t>(hi) << 32 |
                                    static_cast<std::uint32_t>(lo));
}

}  // namespace treadle
