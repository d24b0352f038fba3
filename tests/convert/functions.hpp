// The named conversions behind one entry point, bits to bits, so that one kernel runs them all.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "digest.hpp"
#include "treadle/convert.hpp"

// clang-format off
#define TREADLE_MODES(X, name) X(name##_rd) X(name##_rn) X(name##_ru) X(name##_rz)
#define TREADLE_BOTH_WAYS(X, a, b) TREADLE_MODES(X, a##2##b) TREADLE_MODES(X, b##2##a)
#define TREADLE_CASTS(X, a, b) X(a##_as_##b) X(b##_as_##a)
#define TREADLE_SIXTEEN_BIT(X, h) \
  X(h##2##float) X(float2##h) TREADLE_MODES(X, float2##h) X(double2##h) \
  X(h##2##char_rz) X(h##2##uchar_rz) TREADLE_CASTS(X, h, short) TREADLE_CASTS(X, h, ushort) \
  TREADLE_BOTH_WAYS(X, h, short) TREADLE_BOTH_WAYS(X, h, ushort) TREADLE_BOTH_WAYS(X, h, int) \
  TREADLE_BOTH_WAYS(X, h, uint) TREADLE_BOTH_WAYS(X, h, ll) TREADLE_BOTH_WAYS(X, h, ull)
#define TREADLE_FUNCTIONS(X) \
  TREADLE_BOTH_WAYS(X, float, int) TREADLE_BOTH_WAYS(X, float, uint) \
  TREADLE_BOTH_WAYS(X, float, ll) TREADLE_BOTH_WAYS(X, float, ull) \
  TREADLE_CASTS(X, float, int) TREADLE_CASTS(X, float, uint) \
  TREADLE_MODES(X, double2float) TREADLE_MODES(X, double2int) TREADLE_MODES(X, double2uint) \
  X(int2double_rn) X(uint2double_rn) \
  TREADLE_BOTH_WAYS(X, double, ll) TREADLE_BOTH_WAYS(X, double, ull) \
  TREADLE_CASTS(X, double, longlong) X(double2hiint) X(double2loint) X(hiloint2double) \
  TREADLE_SIXTEEN_BIT(X, half) TREADLE_SIXTEEN_BIT(X, bfloat16) \
  X(float2e4m3_rn) X(float2e4m3_rn_sat) X(float2e5m2_rn) X(float2e5m2_rn_sat) \
  X(float2e2m1_rn_sat) X(float2e8m0_rz) X(float2e8m0_ru) \
  X(e4m32float) X(e5m22float) X(e2m12float) X(e8m02float)
// clang-format on

namespace treadle::golden {

template <class T>
using Unsigned = std::conditional_t<
    sizeof(T) == 1, std::uint8_t,
    std::conditional_t<sizeof(T) == 2, std::uint16_t,
                       std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>>;

template <class T>
TREADLE_HOST_DEVICE constexpr T value_of(u64 bits) {
  return __builtin_bit_cast(T, static_cast<Unsigned<T>>(bits));
}

template <class T>
TREADLE_HOST_DEVICE constexpr u64 bits_of(T value) {
  return __builtin_bit_cast(Unsigned<T>, value);
}

template <class T>
constexpr Type type_of() {
  if constexpr (std::is_integral_v<T>) {
    return {std::is_signed_v<T> ? Kind::signed_integer : Kind::unsigned_integer, 8 * sizeof(T)};
  } else {
    return {Kind::floating, numeric::FormatOf<T>::width};
  }
}

/// Hides the one function with two arguments behind the data's form of it.
TREADLE_HOST_DEVICE constexpr double hiloint2double(u64 both) {
  return treadle::hiloint2double(static_cast<int>(both >> 32), static_cast<int>(both));
}

template <class Pointer>
struct Signature;
template <class Result, class Source>
struct Signature<Result (*)(Source)> {
  using To = Result;
  using From = Source;
  static constexpr bool uses_double = std::is_same_v<To, double> || std::is_same_v<From, double>;
};

enum class Id : std::uint8_t {
#define TREADLE_ID(name) name,
  TREADLE_FUNCTIONS(TREADLE_ID)
#undef TREADLE_ID
};

struct Declaration {
  Id id;
  std::string_view name;
  Type source;
  Type result;
  bool uses_double;
};

template <class Pointer, class S = Signature<Pointer>>
constexpr Declaration declare(Id id, std::string_view name) {
  return {id, name, type_of<typename S::From>(), type_of<typename S::To>(), S::uses_double};
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
inline constexpr Declaration declarations[] = {
#define TREADLE_DECLARE(name) declare<decltype(&name)>(Id::name, #name),
    TREADLE_FUNCTIONS(TREADLE_DECLARE)
#undef TREADLE_DECLARE
};

/// Lets a kernel leave out the functions that use double, which a SYCL device may lack.
enum class Subset : std::uint8_t { all, with_double, without_double };

/// Returns `use(f)`, where f is the function as a callable from bits to bits.
template <Subset Wanted = Subset::all, class Use>
TREADLE_HOST_DEVICE constexpr u64 with_function(Id id, Use use) {
#define TREADLE_CASE(name)                                                                     \
  case Id::name: {                                                                             \
    using S = Signature<decltype(&name)>;                                                      \
    if constexpr (Wanted != (S::uses_double ? Subset::without_double : Subset::with_double)) { \
      return use([](u64 input) { return bits_of(name(value_of<S::From>(input))); });           \
    }                                                                                          \
    break;                                                                                     \
  }
  switch (id) { TREADLE_FUNCTIONS(TREADLE_CASE) }
#undef TREADLE_CASE
  return 0;
}
// NOLINTEND(bugprone-macro-parentheses)

template <Subset Wanted = Subset::all>
TREADLE_HOST_DEVICE constexpr u64 evaluate(Id id, u64 input) {
  return with_function<Wanted>(id, [input](auto function) { return function(input); });
}

}  // namespace treadle::golden

#undef TREADLE_FUNCTIONS
#undef TREADLE_SIXTEEN_BIT
#undef TREADLE_CASTS
#undef TREADLE_BOTH_WAYS
#undef TREADLE_MODES
