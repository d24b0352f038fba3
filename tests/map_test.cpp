// The contract's examples for sum, eltwise, binary and reorder, and bulk conversions bit by bit.

#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "benchdnn/reader.hpp"
#include "engines.hpp"
#include "math/random.hpp"
#include "trial.hpp"

namespace treadle::test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

template <class T>
TensorDesc row_of(const std::vector<T>& values, DType type) {
  return TensorDesc({std::ssize(values)}, type);
}

class Map : public OnEachEngine {
 protected:
  /// Every implementation of a one-input operation gives exactly `expected`.
  template <class Op, class From, class To>
  void expect_bits(const Op& op, const std::vector<From>& input, const std::vector<To>& expected,
                   typename Op::Args args = {}) const {
    const Buffer src = upload(input);
    const std::vector<unsigned char> wanted = bytes_of(expected);
    for_each_plan(op, [&](const auto& planned) {
      // The reference passes through double, which keeps no NaN's payload.
      if (planned.implementation() == "cpu:reference") return;
      const Buffer dst = poisoned<To>(expected.size());
      args.src = src.data();
      args.dst = dst.data();
      planned(stream(), args);
      const auto got = download<unsigned char>(dst);
      const auto at = std::ranges::mismatch(got, wanted).in1 - got.begin();
      EXPECT_EQ(at, std::ssize(got)) << "element " << at / sizeof(To) << " differs";
    });
  }

  template <class To, class From>
  void expect_convert(const std::vector<From>& input, DType from, DType to, Rounding rounding,
                      Overflow overflow) const {
    SCOPED_TRACE(std::string(name(from)) + " to " + std::string(name(to)) + " in mode " +
                 std::to_string(static_cast<int>(rounding)));
    constexpr std::uint64_t seed = 0x123456789abcdef;
    const Buffer seed_buffer = upload(std::vector{seed});
    std::vector<To> expected(input.size());
    for (std::size_t i = 0; i < input.size(); ++i) {
      expected[i] = convert<To>(input[i], rounding, overflow, detail::random_bits(seed, i));
    }
    expect_bits(
        Reorder{.src = row_of(input, from),
                .dst = row_of(input, to),
                .rounding = rounding,
                .overflow = overflow},
        input, expected,
        {.seed = rounding == Rounding::stochastic ? seed_buffer.data<std::uint64_t>() : nullptr});
  }

  template <class From>
  void expect_widening(DType from) const {
    std::vector<From> all(1 << 8 * sizeof(From));
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = From::from_bits(i);
    expect_convert<float>(all, from, DType::f32, Rounding::nearest_even, Overflow::standard);
  }

  std::vector<float> apply(Activation function, const std::vector<float>& input,
                           const PostOps& post_ops = {}) const {
    const Buffer data = upload(input);
    plan(engine(),
         Eltwise{.src = row_of(input, DType::f32), .function = function, .post_ops = post_ops})(
        stream(), {.src = data.data(), .dst = data.data()});
    return download<float>(data);
  }
};

TEST_P(Map, NarrowsWithTheBitsOfConvert) {
  // Every sign, exponent and leading fraction, with tails at and around each format's ties.
  std::vector<float> input;
  for (std::uint32_t top = 0; top < 1 << 13; ++top) {
    for (const std::uint32_t tail :
         {0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0x18000, 0x40000, 0x7ffff}) {
      input.push_back(std::bit_cast<float>(top << 19 | tail));
    }
  }
  for (const Rounding rounding : {Rounding::nearest_even, Rounding::toward_zero, Rounding::up,
                                  Rounding::down, Rounding::stochastic}) {
    for (const Overflow overflow : {Overflow::standard, Overflow::saturate}) {
      expect_convert<bfloat16>(input, DType::f32, DType::bf16, rounding, overflow);
      expect_convert<half>(input, DType::f32, DType::f16, rounding, overflow);
      expect_convert<e4m3>(input, DType::f32, DType::e4m3, rounding, overflow);
      expect_convert<e5m2>(input, DType::f32, DType::e5m2, rounding, overflow);
    }
    expect_convert<std::int32_t>(input, DType::f32, DType::s32, rounding, Overflow::standard);
    expect_convert<std::int8_t>(input, DType::f32, DType::s8, rounding, Overflow::standard);
    expect_convert<std::uint8_t>(input, DType::f32, DType::u8, rounding, Overflow::standard);
  }
}

TEST_P(Map, WidensWithTheBitsOfConvert) {
  expect_widening<bfloat16>(DType::bf16);
  expect_widening<half>(DType::f16);
  expect_widening<e4m3>(DType::e4m3);
  expect_widening<e5m2>(DType::e5m2);
}

TEST_P(Map, CopiesKeepEveryBit) {
  std::vector<std::uint16_t> rows(1 << 16);
  std::vector<std::uint16_t> columns(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = columns[i % 256 * 256 + i / 256] = i;
  for (const DType type : {DType::f16, DType::bf16}) {
    const TensorDesc square({256, 256}, type);
    expect_bits(Reorder{.src = square, .dst = square}, rows, rows);
    expect_bits(Reorder{.src = square, .dst = TensorDesc({256, 256}, type, "ba")}, rows, columns);
  }
  const std::vector<std::uint32_t> words{0x7f800001, 0xffc12345, 0x80000000, 0x7fffffff};
  for (const DType type : {DType::f32, DType::s32}) {
    expect_bits(Reorder{.src = TensorDesc({2, 2}, type), .dst = TensorDesc({2, 2}, type, "ba")},
                words, std::vector{words[0], words[2], words[1], words[3]});
  }
}

TEST_P(Map, StochasticRoundingIsUnbiased) {
  const std::vector<float> input(1 << 16, 1 + 0x1p-9F);  // A quarter of the way to the next bf16.
  const Buffer src = upload(input);
  const Buffer dst = poisoned<bfloat16>(input.size());
  const auto reorder = plan(engine(), Reorder{.src = row_of(input, DType::f32),
                                              .dst = row_of(input, DType::bf16),
                                              .rounding = Rounding::stochastic});
  std::vector<std::vector<bfloat16>> results;
  for (const std::uint64_t seed : {0ULL, 1ULL, 1ULL << 32}) {
    const Buffer key = upload(std::vector{seed});
    reorder(stream(), {.src = src.data(), .dst = dst.data(), .seed = key.data<std::uint64_t>()});
    const auto result = download<bfloat16>(dst);
    const auto up = std::ranges::count_if(result, [](bfloat16 x) { return x > 1; });
    EXPECT_NEAR(static_cast<double>(up), 1 << 14, 555);  // Five deviations.
    EXPECT_EQ(std::ranges::count(results, result), 0);
    results.push_back(result);
  }
}

TEST_P(Map, ConversionsRoundOnceAndSaturate) {
  const std::vector<float> floats{200, 3e9, -3e9, 2.5, 3.5, nan, infinity};
  expect_bits(Reorder{.src = row_of(floats, DType::f32), .dst = row_of(floats, DType::s8)}, floats,
              std::vector<std::int8_t>{127, 127, -128, 2, 4, 0, 127});
  constexpr std::int32_t most = 2147483647;
  expect_bits(Reorder{.src = row_of(floats, DType::f32), .dst = row_of(floats, DType::s32)}, floats,
              std::vector<std::int32_t>{200, most, -most - 1, 2, 4, 0, most});
  const TensorDesc one({1}, DType::bf16);
  expect_bits(Reorder{.src = one.dense(DType::s32), .dst = one}, std::vector{67371009},
              std::vector<std::uint16_t>{0x4c81});
  expect_bits(Reorder{.src = one.dense(DType::f32), .dst = one}, std::vector{0x00400000},
              std::vector<std::uint16_t>{0x0040});
}

TEST_P(Map, NanGoesThroughFunctionsAndPostOps) {
  for (int alg = 0; alg <= static_cast<int>(EltwiseAlg::tanh); ++alg) {
    const Activation function{static_cast<EltwiseAlg>(alg), 0.5, 1.5};
    for (const auto& y : {apply(function, {1, nan, 1}), apply(relu(), {1, nan, 1}, {function})}) {
      EXPECT_TRUE(std::isnan(y[1]) && std::isfinite(y[0]) && y[2] == y[0]) << name(function.alg);
    }
  }
}

TEST_P(Map, HugeInputsGiveTheLimit) {
  using V = std::vector<float>;
  EXPECT_EQ(apply(soft_relu(), {150, infinity, -infinity}), (V{150, infinity, 0}));
  for (const Activation gate :
       {relu(), swish(), gelu_erf(), gelu_tanh(), hardswish(), Activation{EltwiseAlg::mish}}) {
    EXPECT_EQ(apply(gate, {3e38, infinity, -3e38, -infinity}), (V{3e38, infinity, 0, 0}))
        << name(gate.alg);
  }
  EXPECT_EQ(apply({EltwiseAlg::tanh}, {infinity, -1e30}), (V{1, -1}));
  EXPECT_EQ(apply({EltwiseAlg::logistic}, {infinity, -infinity}), (V{1, 0}));
  EXPECT_EQ(apply({EltwiseAlg::exp}, {200, -200}), (V{infinity, 0}));
  EXPECT_EQ(apply({EltwiseAlg::log}, {0, infinity}), (V{-infinity, infinity}));
}

TEST_P(Map, GatesAreAccurateForEvery16BitValue) {
  for (cli::Case problem : cli::read_line("--eltwise --dir=FWD_I,BWD_D --dt=bf16,f16,f32 "
                                          "--alg=swish,gelu_erf,gelu_tanh --alpha=1 65536")) {
    const bool is_bf16 = problem.line.find("bf16") != std::string::npos;
    problem.draws["src"] = [=](const Dims& at, std::uint64_t) -> double {
      return is_bf16 ? float{bfloat16::from_bits(at[0])} : float{half::from_bits(at[0])};
    };
    EXPECT_EQ(cli::Trial(problem, stream()).check().failure, "") << problem.line;
  }
}

TEST_P(Map, ProductsRoundTiesToEven) {
  std::vector<bfloat16> x(1 << 16);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = bfloat16::from_bits(i);
  const Buffer src = upload(x);
  const Binary op{.src0 = row_of(x, DType::bf16),
                  .src1 = {{1}, DType::f32},
                  .dst = row_of(x, DType::bf16),
                  .alg = BinaryAlg::mul};
  // The last two are the NaNs that rounding could carry into the sign, or past it.
  for (const std::uint32_t bits : {0x3fc00000U, 0x3f808000U, 0x7fffffffU, 0xffffffffU}) {
    const auto factor = std::bit_cast<float>(bits);
    const Buffer other = upload(std::vector{factor});
    const Buffer dst = poisoned<bfloat16>(x.size());
    plan(engine(), op)(stream(), {.src0 = src.data(), .src1 = other.data(), .dst = dst.data()});
    const std::vector<bfloat16> y = download<bfloat16>(dst);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const bfloat16 want = x[i] * factor;
      ASSERT_TRUE(std::isnan(float{want}) ? std::isnan(float{y[i]}) : y[i].bits() == want.bits())
          << i << " times " << factor;
    }
  }
}

TEST_P(Map, SumsIntoItsSecondInput) {
  const TensorDesc desc({100}, DType::f32);
  for_each_plan(Sum{.srcs = {desc, desc}}, [&](const auto& sum) {
    const Buffer threes = upload(std::vector<float>(100, 3));
    const Buffer tens = upload(std::vector<float>(100, 10));
    sum(stream(), {.srcs = {threes.data(), tens.data()}, .dst = tens.data()});
    EXPECT_EQ(download<float>(tens), std::vector<float>(100, 13));
  });
}

TEST_P(Map, SumRoundsOnce) {
  // In bf16, 256 + 1 is 256.
  const TensorDesc desc({9}, DType::bf16);
  Sum op{.srcs = std::vector(40, desc), .scales = std::vector<float>(40, 1)};
  op.scales[0] = 257;
  const Buffer ones = upload(std::vector<bfloat16>(9, 1));
  for_each_plan(op, [&](const auto& sum) {
    const Buffer dst = poisoned<bfloat16>(9);
    sum(stream(), {.srcs = std::vector<const void*>(40, ones.data()), .dst = dst.data()});
    EXPECT_EQ(download<bfloat16>(dst), std::vector<bfloat16>(9, 296));
  });
}

TEST_P(Map, SumsTheMostInputsWithoutDrift) {
  const auto total = [&](auto value, DType type) {
    const Buffer src = upload(std::vector(5, value));
    const Buffer dst = poisoned<decltype(value)>(5);
    plan(engine(), Sum{.srcs = std::vector(max_inputs, TensorDesc({5}, type))})(
        stream(), {.srcs = std::vector<const void*>(max_inputs, src.data()), .dst = dst.data()});
    return download<decltype(value)>(dst)[4];
  };
  EXPECT_NEAR(total(0.1F, DType::f32), 4096 * double{0.1F}, 4 * 64 * 0x1p-24 * 409.6);
  EXPECT_EQ(total(524287, DType::s32), 524287 * 4096);
}

TEST_P(Map, WritesASliceBesideItsInput) {
  const Buffer data = upload<float>({-1, 2, 0, 0, 3, -4, 0, 0});
  const TensorDesc slice = TensorDesc::strided({2, 2}, DType::f32, {4, 1});
  plan(engine(), Eltwise{.src = slice, .dst = slice, .function = relu()})(
      stream(), {.src = data.data(), .dst = data.data<float>() + 2});
  EXPECT_EQ(download<float>(data), (std::vector<float>{-1, 2, 0, 2, 3, -4, 3, 0}));
}

// Large enough for the CPU to store past its cache.
TEST(LargeMap, AddsABroadcastOperand) {
  constexpr std::int64_t rows = 1200;
  constexpr std::int64_t columns = 4001;
  const Stream stream(Engine::cpu());
  std::vector<float> src(rows * columns);
  std::vector<float> bias(rows);
  std::vector<float> dst(src.size());
  std::iota(src.begin(), src.end(), 0.0F);
  std::iota(bias.begin(), bias.end(), 1.0F);
  const Binary op{.src0 = {{rows, columns}, DType::f32}, .src1 = {{rows, 1}, DType::f32}};
  plan(stream.engine(), op)(stream, {.src0 = src.data(), .src1 = bias.data(), .dst = dst.data()});
  std::int64_t wrong = 0;
  for (std::int64_t i = 0; i < rows * columns; ++i) wrong += dst[i] != src[i] + bias[i / columns];
  EXPECT_EQ(wrong, 0);
}

INSTANTIATE_TEST_SUITE_P(On, Map, all_engines(), engine_label);

}  // namespace
}  // namespace treadle::test
