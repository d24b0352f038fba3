// The value types.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <iomanip>
#include <limits>
#include <sstream>
#include <type_traits>
#include <unordered_set>

#include "digest.hpp"
#include "treadle/numeric/types.hpp"

namespace treadle {
namespace {

template <class T>
class ValueType : public testing::Test {
 protected:
  static constexpr unsigned codes = 1U << numeric::FormatOf<T>::width;
  static T at(unsigned code) { return T::from_bits(static_cast<typename T::Bits>(code)); }

  static_assert(std::is_trivially_copyable_v<T> && std::is_trivially_default_constructible_v<T>);
  static_assert(std::is_standard_layout_v<T> && sizeof(T) == sizeof(typename T::Bits));
  static_assert(T{}.bits() == 0 && T(2) == 2.0f);
};
using ValueTypes = testing::Types<bfloat16, half, e4m3, e5m2, e2m1, e8m0>;
TYPED_TEST_SUITE(ValueType, ValueTypes);

TYPED_TEST(ValueType, EveryCodeSurvivesFloatAndDouble) {
  for (unsigned code = 0; code < this->codes; ++code) {
    const TypeParam x = this->at(code);
    ASSERT_EQ(x.bits(), code);
    if (std::isnan(static_cast<float>(x))) continue;
    ASSERT_EQ(TypeParam(static_cast<float>(x)).bits(), code);
    ASSERT_EQ(TypeParam(static_cast<double>(x)).bits(), code);
  }
}

TYPED_TEST(ValueType, LimitsDescribeTheValues) {
  using Limits = std::numeric_limits<TypeParam>;
  float lowest = INFINITY, max = 0, tiniest = INFINITY, after_one = INFINITY;
  bool has_infinity = false, has_nan = false;
  for (unsigned code = 0; code < this->codes; ++code) {
    const float x = this->at(code);
    has_infinity |= std::isinf(x);
    has_nan |= std::isnan(x);
    if (!std::isfinite(x)) continue;
    lowest = std::fmin(lowest, x);
    max = std::fmax(max, x);
    if (x > 0) tiniest = std::fmin(tiniest, x);
    if (x > 1) after_one = std::fmin(after_one, x);
  }
  EXPECT_EQ(Limits::lowest(), lowest);
  EXPECT_EQ(Limits::max(), max);
  EXPECT_EQ(Limits::denorm_min(), tiniest);
  EXPECT_EQ(Limits::epsilon(), after_one - 1);
  EXPECT_EQ(Limits::epsilon(), std::ldexp(1.0f, 1 - Limits::digits));
  EXPECT_EQ(Limits::min(), tiniest / Limits::epsilon());
  EXPECT_EQ(Limits::min_exponent, std::ilogb(static_cast<float>(Limits::min())) + 1);
  EXPECT_EQ(Limits::max_exponent, std::ilogb(max) + 1);
  EXPECT_EQ(Limits::min_exponent10, std::ceil(std::log10(static_cast<float>(Limits::min()))));
  EXPECT_EQ(Limits::max_exponent10, std::floor(std::log10(max)));
  EXPECT_EQ(Limits::is_signed, lowest < 0);
  EXPECT_EQ(Limits::has_infinity, has_infinity);
  EXPECT_EQ(Limits::has_quiet_NaN, has_nan);
  EXPECT_EQ(Limits::infinity() == INFINITY, has_infinity);
  EXPECT_EQ(std::isnan(static_cast<float>(Limits::quiet_NaN())), has_nan);
  EXPECT_EQ(std::isnan(static_cast<float>(Limits::signaling_NaN())), Limits::has_signaling_NaN);
}

TYPED_TEST(ValueType, ComparesByValue) {
  const TypeParam one = 1, two = 2.0;
  EXPECT_TRUE(one < two && two > one && one <= 1 && two >= 1.5 && one != two && one == 1.0f);
  EXPECT_TRUE(TypeParam(0.0f) == TypeParam(-0.0f));
  if (std::numeric_limits<TypeParam>::has_quiet_NaN) {
    const TypeParam nan = NAN, same_nan = nan;
    EXPECT_FALSE(nan == same_nan || nan < one || nan >= one);
  }
}

TYPED_TEST(ValueType, EqualValuesHashAlike) {
  const std::hash<TypeParam> hash;
  EXPECT_EQ(hash(0.0f), hash(-0.0f));
  EXPECT_NE(hash(1.0f), hash(2.0f));
  EXPECT_EQ((std::unordered_set<TypeParam>{0.0f, -0.0f, 1.0f, 1, 2.0}.size()), 3U);
}

TEST(ValueTypes, RoundOnceFromDoubleAndIntegers) {
  // Just above a tie, by less than float can hold.
  EXPECT_EQ(half(1 + 0x1p-11 + 0x1p-40), 1 + 0x1p-10);
  EXPECT_EQ(bfloat16((1 << 30) + (1 << 22) + 1), 0x1.02p30f);
}

TEST(ValueTypes, PrintAsFloatsDo) {
  std::ostringstream out;
  out << half(1.5f) << ' ' << e4m3(-448) << ' ' << std::setprecision(3) << bfloat16(3.14159);
  EXPECT_EQ(out.str(), "1.5 -448 3.14");
}

TEST(ValueTypes, MixedExpressionsAreUnambiguous) {
  bfloat16 b = 1.5f;
  const half h = 1;
  static_assert(std::is_same_v<decltype(b + b), bfloat16> && std::is_same_v<decltype(-h), half>);
  static_assert(std::is_same_v<decltype(b * 2.0f), float>);
  static_assert(std::is_same_v<decltype(2.0 * b), double>);
  static_assert(std::is_same_v<decltype(b + h), float>);
  static_assert(std::is_same_v<decltype(b / 2), float>);
  static_assert(!std::is_convertible_v<half, bfloat16> && std::is_constructible_v<bfloat16, half>);
  EXPECT_TRUE(h < b);
  EXPECT_EQ(b += h, 2.5f);
  EXPECT_EQ(b *= 2, 5);
  EXPECT_EQ(b -= 0.5, 4.5);
  EXPECT_EQ(b /= b, 1);
  EXPECT_EQ((-half(0)).bits(), 0x8000);
  EXPECT_EQ(+h, 1);
}

template <class T>
void check_arithmetic() {
  const auto same = [](T got, double wide) {
    return std::isnan(wide) ? std::isnan(static_cast<float>(got)) : got.bits() == T(wide).bits();
  };
  for (golden::u64 i = 0; i < 100000; ++i) {
    const T a = T::from_bits(static_cast<std::uint16_t>(golden::mix(i)));
    const T b = T::from_bits(static_cast<std::uint16_t>(golden::mix(i) >> 16));
    const double x = a, y = b;
    ASSERT_TRUE(same(a + b, x + y) && same(a - b, x - y) && same(a * b, x * y) &&
                same(a / b, x / y))
        << a << ", " << b;
  }
}

TEST(ValueTypes, ArithmeticMatchesRoundedDouble) {
  check_arithmetic<half>();
  check_arithmetic<bfloat16>();
}

}  // namespace
}  // namespace treadle
