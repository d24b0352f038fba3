// `convert` between every pair of types, in every mode.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <typeinfo>
#include <vector>

#include "golden.hpp"
#include "modes.hpp"
#include "oracle.hpp"

namespace treadle::golden {
namespace {

using oracle::Real;
using Reader = Real (*)(u64 bits);

// The small formats are read through float; the digests check that step for all their values.
template <class T>
Real read(u64 bits) {
  return static_cast<Real>(value_of<T>(bits));
}

void expect_oracle(const std::vector<u64>& inputs, Reader read_input, Converter converter,
                   Reader read_result, const oracle::Grid& grid) {
  for (const u64 input : inputs) {
    const oracle::Position position(read_input(input), grid);
    // The two random values between which the result must change.
    const auto threshold = static_cast<std::uint32_t>(position.threshold());
    for (int mode = 0; mode < mode_count; ++mode) {
      for (const std::uint32_t random : {threshold - 1, threshold}) {
        const Real expected = position.round(rounding_at(mode), overflow_at(mode), random);
        const Real got = read_result(converter(input, mode, random));
        const bool same_sign = grid.is_integer() || std::signbit(got) == std::signbit(expected);
        ASSERT_TRUE(std::isnan(expected) ? std::isnan(got) : got == expected && same_sign)
            << "mode " << mode << ", random " << random << std::hexfloat << ": "
            << read_input(input) << " gave " << got << ", not " << expected;
      }
    }
  }
}

template <class To, class From>
void check_pair(const std::vector<u64>& inputs) {
  SCOPED_TRACE(typeid(To(From)).name());
  expect_oracle(inputs, read<From>, convert_bits<To, From>, read<To>, oracle::grid_of<To>());
}

template <class From, class... Tos>
void check_source() {
  const std::vector<u64> inputs = sample_inputs(type_of<From>(), 2000);
  (check_pair<Tos, From>(inputs), ...);
}

template <class... Types>
void check_every_pair() {
  (check_source<Types, Types...>(), ...);
}

TEST(Convert, MatchesTheOracle) {
  if (std::numeric_limits<Real>::digits < 64) GTEST_SKIP() << "long double is too narrow";
  check_every_pair<double, float, bfloat16, half, e4m3, e5m2, e2m1, e8m0, std::int8_t, std::uint8_t,
                   std::int16_t, std::uint16_t, std::int32_t, std::uint32_t, std::int64_t,
                   std::uint64_t>();
}

template <class To, class From>
void check_forms_agree() {
  SCOPED_TRACE(typeid(To(From)).name());
  const std::vector<u64> inputs = sample_inputs(type_of<From>(), 2000);
  std::vector<ModeResults> results(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    convert_in_every_mode<To, From>(inputs[i], results[i]);
  }
  expect_host_bits(convert_bits<To, From>, inputs, results.data());
}

TEST(Convert, CompileTimeModesMatchRunTimeModes) {
  check_forms_agree<e4m3, float>();
  check_forms_agree<half, bfloat16>();
  check_forms_agree<half, half>();
  check_forms_agree<int, double>();
}

TEST(Convert, NanBitsAreTheSameInEveryMode) {
  for (int mode = 0; mode < mode_count; ++mode) {
    SCOPED_TRACE(mode);
    EXPECT_EQ((convert_bits<bfloat16, float>(0xff800001, mode, ~0U)), 0x7fffU);
    EXPECT_EQ((convert_bits<half, float>(0xffffffff, mode, ~0U)), 0x7fffU);
    EXPECT_EQ((convert_bits<e4m3, float>(0xffc00000, mode, ~0U)), 0x7fU);
    EXPECT_EQ((convert_bits<e5m2, double>(0xfff8000000000000, mode, ~0U)), 0x7fU);
    EXPECT_EQ((convert_bits<float, half>(0xfc01, mode, ~0U)), 0x7fffffffU);
    EXPECT_EQ((convert_bits<float, bfloat16>(0xff81, mode, ~0U)), 0xff810000U);
    EXPECT_EQ((convert_bits<half, half>(0xfc01, mode, ~0U)), 0xfc01U);
    EXPECT_EQ((convert_bits<double, float>(0xff800001, mode, ~0U)), 0xfff8000020000000U);
  }
}

TEST(Convert, StochasticRoundingIsUnbiased) {
  constexpr std::uint32_t draws = 1 << 16;
  double small = 0, whole = 0;
  for (std::uint32_t i = 0; i < draws; ++i) {  // Evenly spread, so the means are exact.
    small += convert<e4m3, Rounding::stochastic>(1.03125f, i << 16);
    whole += convert<int, Rounding::stochastic>(-2.125, i << 16);
  }
  EXPECT_EQ(small / draws, 1.03125);
  EXPECT_EQ(whole / draws, -2.125);
}

static_assert(convert<half>(0.1).bits() == 0x2e66);
static_assert(convert<bfloat16, Rounding::toward_zero>(0.1f).bits() == 0x3dcc);
static_assert(convert<e4m3, Rounding::up, Overflow::saturate>(1000) == 448);
static_assert(convert<e8m0>(3.0f) == 2 && convert<e8m0>(6.0f) == 8);
static_assert(convert<std::uint8_t>(-3.5f) == 0 && convert<char>(65.5) == 'B');
static_assert(convert<long long>(2.5f, Rounding::stochastic, Overflow::standard, 1U << 31) == 3);

}  // namespace
}  // namespace treadle::golden
