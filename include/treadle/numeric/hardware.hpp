// Device instructions that give the same bits as software.hpp. On the host there are none: its
// instructions follow the floating-point environment.
#pragma once

#include <cstdint>
#include <type_traits>

#include "treadle/numeric/format.hpp"
#include "treadle/numeric/rounding.hpp"
#include "treadle/numeric/software.hpp"

namespace treadle::numeric {

/// A specialisation has `run<R, O>(From)`, which returns To, for the modes that it can do.
template <class To, class From>
struct Instruction {};

/// long and long long, or char and one of its signed and unsigned forms, share their instructions.
template <class T>
struct Canonical {
  using type = T;
};
template <Integer T>
struct Canonical<T> {
  using Signed = std::conditional_t<
      sizeof(T) == 1, std::int8_t,
      std::conditional_t<sizeof(T) == 2, std::int16_t,
                         std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>>>;
  using type = std::conditional_t<std::is_signed_v<T>, Signed, std::make_unsigned_t<Signed>>;
};

/// No instruction reads an integer of under 32 bits any faster, so those are promoted.
template <class To, class From>
using InstructionFor =
    Instruction<typename Canonical<To>::type,
                typename Canonical<std::conditional_t<Integer<From> && sizeof(From) < 4,
                                                      std::int32_t, From>>::type>;

template <class To, class From, Rounding R, Overflow O>
concept HasInstruction = requires(From x) { InstructionFor<To, From>::template run<R, O>(x); };

/// A specialisation has `run(From low, From high)`, which rounds both to nearest even and returns
/// their bits in one word.
template <class To, class From>
struct PairInstruction {};

template <class To, class From>
concept HasPairInstruction = requires(From x) { PairInstruction<To, From>::run(x, x); };

#if defined(__CUDACC__) && defined(__CUDA_ARCH__)
#define TREADLE_PTX_ARCH __CUDA_ARCH__
#define TREADLE_PTX __device__
#elif defined(__SYCL_DEVICE_ONLY__) && defined(__SYCL_CUDA_ARCH__)
#define TREADLE_PTX_ARCH __SYCL_CUDA_ARCH__
#define TREADLE_PTX
#endif

#ifdef TREADLE_PTX_ARCH

// PTX, because nvcc turns its intrinsics into the flushing forms under --use_fast_math.

/// Turns the result register of a `cvt` into the result.
template <class To, Overflow O, class Register, class From>
TREADLE_PTX To finish_cvt(Register result, [[maybe_unused]] From x) {
  if constexpr (Small<To>) {
    return clamp_infinity(from_bits<To>(result), O);
  } else if constexpr (Floating<To>) {
    return clamp_infinity(result, O);
  } else if constexpr (sizeof(To) == 8 || sizeof(From) == 8) {
    return is_nan(x) ? To{0} : static_cast<To>(result);  // These forms give NaN the top bit.
  } else {
    return static_cast<To>(result);
  }
}

// `types` is the instruction's text after the rounding mode, and asm takes only literals.
// `Result` puts off the use of types that are not complete yet.
#define TREADLE_CVT(To, From, Register, types, out, in)       \
  template <>                                                 \
  struct Instruction<To, From> {                              \
    template <Rounding R, Overflow O, class Result = To>      \
      requires(R != Rounding::stochastic)                     \
    static TREADLE_PTX Result run(From x) {                   \
      Register result;                                        \
      if constexpr (R == Rounding::nearest_even) {            \
        asm("cvt.rn" types " %0, %1;" : out(result) : in(x)); \
      } else if constexpr (R == Rounding::toward_zero) {      \
        asm("cvt.rz" types " %0, %1;" : out(result) : in(x)); \
      } else if constexpr (R == Rounding::up) {               \
        asm("cvt.rp" types " %0, %1;" : out(result) : in(x)); \
      } else {                                                \
        asm("cvt.rm" types " %0, %1;" : out(result) : in(x)); \
      }                                                       \
      return finish_cvt<Result, O>(result, x);                \
    }                                                         \
  };

#define TREADLE_CVT_TO_INTEGERS(From, type, in)                           \
  TREADLE_CVT(std::int32_t, From, std::int32_t, "i.s32" type, "=r", in)   \
  TREADLE_CVT(std::uint32_t, From, std::uint32_t, "i.u32" type, "=r", in) \
  TREADLE_CVT(std::int64_t, From, std::int64_t, "i.s64" type, "=l", in)   \
  TREADLE_CVT(std::uint64_t, From, std::uint64_t, "i.u64" type, "=l", in)

#define TREADLE_CVT_FROM_INTEGERS(To, Register, type, out)        \
  TREADLE_CVT(To, std::int32_t, Register, type ".s32", out, "r")  \
  TREADLE_CVT(To, std::uint32_t, Register, type ".u32", out, "r") \
  TREADLE_CVT(To, std::int64_t, Register, type ".s64", out, "l")  \
  TREADLE_CVT(To, std::uint64_t, Register, type ".u64", out, "l")

TREADLE_CVT_TO_INTEGERS(float, ".f32", "f")
TREADLE_CVT_TO_INTEGERS(double, ".f64", "d")
TREADLE_CVT(std::int8_t, float, std::int32_t, "i.s8.f32", "=r", "f")
TREADLE_CVT(std::uint8_t, float, std::uint32_t, "i.u8.f32", "=r", "f")
TREADLE_CVT(std::int16_t, float, std::int16_t, "i.s16.f32", "=h", "f")
TREADLE_CVT(std::uint16_t, float, std::uint16_t, "i.u16.f32", "=h", "f")
TREADLE_CVT_FROM_INTEGERS(float, float, ".f32", "=f")
TREADLE_CVT_FROM_INTEGERS(double, double, ".f64", "=d")
TREADLE_CVT_FROM_INTEGERS(SmallFloat<F16>, std::uint16_t, ".f16", "=h")
TREADLE_CVT(float, double, float, ".f32.f64", "=f", "d")
TREADLE_CVT(SmallFloat<F16>, float, std::uint16_t, ".f16.f32", "=h", "f")
TREADLE_CVT(SmallFloat<F16>, double, std::uint16_t, ".f16.f64", "=h", "d")

#if TREADLE_PTX_ARCH >= 900
TREADLE_CVT_FROM_INTEGERS(SmallFloat<BF16>, std::uint16_t, ".bf16", "=h")
TREADLE_CVT(SmallFloat<BF16>, float, std::uint16_t, ".bf16.f32", "=h", "f")
TREADLE_CVT(SmallFloat<BF16>, double, std::uint16_t, ".bf16.f64", "=h", "d")
#elif TREADLE_PTX_ARCH >= 800
template <>
struct Instruction<SmallFloat<BF16>, float> {
  template <Rounding R, Overflow O, class To = SmallFloat<BF16>>
    requires(R == Rounding::nearest_even || R == Rounding::toward_zero)
  static TREADLE_PTX To run(float x) {
    std::uint16_t result;
    if constexpr (R == Rounding::nearest_even) {
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(x));
    } else {
      asm("cvt.rz.bf16.f32 %0, %1;" : "=h"(result) : "f"(x));
    }
    return finish_cvt<To, O>(result, x);
  }
};
#endif

#undef TREADLE_CVT_FROM_INTEGERS
#undef TREADLE_CVT_TO_INTEGERS
#undef TREADLE_CVT

#if TREADLE_PTX_ARCH >= 800
template <class F>
  requires(std::is_same_v<F, F16> || std::is_same_v<F, BF16>)
struct PairInstruction<SmallFloat<F>, float> {
  static TREADLE_PTX std::uint32_t run(float low, float high) {
    std::uint32_t pair;
    if constexpr (std::is_same_v<F, F16>) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    }
    return pair;
  }
};
#endif

template <>
struct Instruction<double, float> {
  template <Rounding, Overflow O>
  static TREADLE_PTX double run(float x) {
    double result;
    asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(x));
    return clamp_infinity(result, O);
  }
};

template <class F>
inline constexpr bool has_fp8_instruction =
    TREADLE_PTX_ARCH >= 890 && (std::is_same_v<F, E4M3> || std::is_same_v<F, E5M2>);

/// Widening goes through half, of which an e5m2 is the upper byte.
template <class F>
  requires(std::is_same_v<F, F16> || std::is_same_v<F, E5M2> || has_fp8_instruction<F>)
struct Instruction<float, SmallFloat<F>> {
  template <Rounding, Overflow O>
  static TREADLE_PTX float run(SmallFloat<F> x) {
    std::uint16_t bits = x.bits();
    if constexpr (std::is_same_v<F, E4M3>) {
      std::uint32_t pair;
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bits));
      bits = static_cast<std::uint16_t>(pair);
    } else {
      bits = static_cast<std::uint16_t>(bits << (F16::width - F::width));
    }
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return clamp_infinity(result, O);
  }
};

template <class F>
  requires has_fp8_instruction<F>
struct Instruction<SmallFloat<F>, float> {
  template <Rounding R, Overflow O>
    requires(R == Rounding::nearest_even)
  static TREADLE_PTX SmallFloat<F> run(float x) {
    std::uint16_t pair;
    if constexpr (std::is_same_v<F, E4M3>) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(x));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(x));
    }
    // The instruction always saturates. Overflow is the next code, and starts at the tie between
    // the two, or just after it if the tie goes to the finite one.
    constexpr float first_overflow = std::is_same_v<F, E4M3> ? 0x1.d00002p8f : 0x1.ep15f;
    const bool overflows = O == Overflow::standard && __builtin_fabsf(x) >= first_overflow;
    return from_bits<SmallFloat<F>>(pair + (overflows ? 1 : 0));
  }

  /// Rounding twice in one direction is rounding once, and a code is the top of an f16 (e4m3's
  /// after scaling).
  template <Rounding R, Overflow O>
    requires(R != Rounding::nearest_even && R != Rounding::stochastic)
  static TREADLE_PTX SmallFloat<F> run(float x) {
    constexpr int dropped = F16::fraction_bits - F::fraction_bits;
    if constexpr (std::is_same_v<F, E4M3>) {
      // In the same direction, so that the smallest floats don't vanish.
      if constexpr (R == Rounding::down) {
        asm("mul.rm.f32 %0, %0, 0f3b800000;" : "+f"(x));
      } else {
        asm("mul.rp.f32 %0, %0, 0f3b800000;" : "+f"(x));
      }
    }
    const std::uint32_t bits =
        Instruction<SmallFloat<F16>, float>::template run<R, Overflow::standard>(x).bits();
    const std::uint32_t magnitude = bits & F16::magnitude_mask;
    const bool away = R != Rounding::toward_zero && (R == Rounding::up) == (bits == magnitude);
    const bool may_overflow = O == Overflow::standard && (away || magnitude == F16::overflow);
    const std::uint32_t code = smaller((magnitude + (away ? (1U << dropped) - 1 : 0)) >> dropped,
                                       may_overflow ? F::overflow : F::max_finite);
    return from_bits<SmallFloat<F>>(magnitude > F16::overflow ? F::magnitude_mask
                                                              : code | (bits >> 8 & F::sign_mask));
  }
};

#undef TREADLE_PTX
#undef TREADLE_PTX_ARCH

#elif defined(__SYCL_DEVICE_ONLY__)

/// A SYCL device's rint always rounds to nearest even, and flushing a subnormal doesn't change it.
template <Integer To>
  requires(sizeof(To) <= 4)
struct Instruction<To, float> {
  template <Rounding R, Overflow>
    requires(R == Rounding::nearest_even)
  static To run(float x) {
    constexpr auto lowest = static_cast<float>(integer_min<To>);
    constexpr auto past_max = static_cast<float>(std::uint64_t{integer_max<To>} + 1);
    const float whole = __builtin_rintf(is_nan(x) ? 0.0f : larger(x, lowest));
    return whole >= past_max ? integer_max<To> : static_cast<To>(whole);
  }
};

#endif

}  // namespace treadle::numeric
