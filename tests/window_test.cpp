// Pooling, resampling and LRN: problem files, and hard inputs against values worked out by hand.

#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "problems.hpp"

namespace treadle::test {
namespace {

using Floats = std::vector<float>;
using Ints = std::vector<std::int32_t>;
using Bytes = std::vector<std::uint8_t>;

constexpr float inf = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

TensorDesc row(std::int64_t size, DType type = DType::f32) { return {{1, 1, size}, type}; }

class WindowFamily : public Problems {
 protected:
  /// The operation turns the one row `in` into `expected`: as it is, and in each of 8 channels
  /// that come last.
  template <class Op, class T>
  void expect(Op op, const std::vector<T>& in, const std::vector<T>& expected,
              DType type = DType::f32) const {
    for (const std::int64_t channels : {1, 8}) {
      const auto desc = [&](const std::vector<T>& values) {
        return TensorDesc({1, channels, std::ssize(values)}, type, Layout::channels_last);
      };
      constexpr bool forward = requires { op.dst; };
      if constexpr (forward) {
        op.src = desc(in);
        op.dst = desc(expected);
      } else {
        op.diff_dst = desc(in);
        op.diff_src = desc(expected);
      }
      std::vector<T> repeated;
      for (const T value : in) repeated.insert(repeated.end(), channels, value);
      const Buffer from = upload(repeated);
      for_each_plan(op, [&](const auto& planned) {
        const Buffer to = poisoned<T>(expected.size() * channels);
        if constexpr (forward) {
          planned(stream(), {.src = from.data(), .dst = to.data()});
        } else {
          planned(stream(), {.diff_dst = from.data(), .diff_src = to.data()});
        }
        const std::vector<T> got = download<T>(to);
        for (std::size_t i = 0; i < got.size(); ++i) {
          if constexpr (std::is_integral_v<T>) {
            EXPECT_EQ(got[i], expected[i / channels]) << i;
          } else if (std::isnan(static_cast<float>(expected[i / channels]))) {
            EXPECT_TRUE(std::isnan(static_cast<float>(got[i]))) << i;
          } else {
            EXPECT_FLOAT_EQ(static_cast<float>(got[i]), static_cast<float>(expected[i / channels]))
                << i;
          }
        }
      });
    }
  }
};

TEST_P(WindowFamily, PoolingProblems) {
  check_hard("pooling.txt", {"global", "sliding", "direct", "staged", "general", "composed"},
             {"raw", "global", "tiled", "general", "composed", "reference"});
}

TEST_P(WindowFamily, ResamplingProblems) {
  check_hard("resampling.txt", {"sliding", "direct", "staged", "general", "composed"},
             {"raw", "rows", "tiled", "general", "composed", "reference"});
}

TEST_P(WindowFamily, LrnProblems) {
  check_hard("lrn.txt", {"short", "staged", "general", "composed"},
             {"short", "tiled", "general", "composed", "reference"});
}

TEST_P(WindowFamily, MaxPoolingKeepsNaN) {
  expect(Pooling{.kernel = {2}, .strides = {2}}, Floats{nan, nan, 4, nan, nan, 4, -inf, -inf},
         {nan, nan, nan, -inf});
}

TEST_P(WindowFamily, MaxPoolingOf16BitsKeepsNaNOfEitherSign) {
  const auto check = [&]<class T>(T, DType type) {
    const auto of = [](const Floats& values) {
      std::vector<T> narrow;
      for (const float value : values) {
        narrow.push_back(std::isnan(value) ? std::bit_cast<T>(std::uint16_t(
                                                 std::signbit(value) ? 0xffff : 0x7fff))
                                           : T(value));
      }
      return narrow;
    };
    expect(Pooling{.kernel = {2}, .strides = {2}},
           of({-nan, 4, -4, -nan, nan, -4, inf, nan, -2, -3, -inf, -3, -inf, -inf, -5, 1}),
           of({nan, nan, nan, nan, -2, -3, -inf, 1}), type);
  };
  check(bfloat16{}, DType::bf16);
  check(half{}, DType::f16);
}

// On the CPU a NaN, like another cut into tiles, sends its neighbours through other loops.
TEST_P(WindowFamily, MaxPoolingKeepsTheSameZeroBesideANaN) {
  const TensorDesc image({1, 40, 9, 14}, DType::f32, Layout::channels_last);
  Floats zeros(image.elements());
  std::mt19937 random(1);
  for (float& zero : zeros) zero = random() % 2 == 0 ? 0.0F : -0.0F;
  Floats with_nans = zeros;
  for (std::size_t i = 0; i < zeros.size(); i += 40) with_nans[i] = nan;
  const Buffer inputs[] = {upload(zeros), upload(with_nans)};
  for (const auto& [side, stride] : {std::pair{2, 2}, {3, 2}, {3, 1}, {5, 1}}) {
    const TensorDesc pooled({1, 40, (9 - side) / stride + 1, (14 - side) / stride + 1}, DType::f32,
                            Layout::channels_last);
    const Pooling op{
        .src = image, .dst = pooled, .kernel = {side, side}, .strides = {stride, stride}};
    for_each_plan(op, [&](const auto& planned) {
      const auto pool = [&](const Buffer& src) {
        const Buffer dst = poisoned<float>(pooled.elements());
        planned(stream(), {.src = src.data(), .dst = dst.data()});
        return download<std::int32_t>(dst);
      };
      Ints alone = pool(inputs[0]);
      const Ints beside = pool(inputs[1]);
      for (std::size_t i = 0; i < alone.size(); i += 40) alone[i] = beside[i];
      EXPECT_EQ(alone, beside) << side << ' ' << stride;
    });
  }
}

TEST_P(WindowFamily, IndicesNameTheFirstOfTheLargestAndRouteTheGradient) {
  // The first window starts in the padding, where its index must not point.
  const Buffer src = upload(Floats{-inf, nan, nan, 4, nan, nan, 4, 7, 7});
  const Buffer diff_dst = upload(Floats{1, 2, 3, 4, 5});
  const Pooling op{
      .src = row(9), .kernel = {2}, .strides = {2}, .padding_begin = {1}, .save_indices = true};
  const Buffer indices = poisoned<std::uint8_t>(5);
  for_each_plan(op, [&](const auto& pool) {
    const Buffer dst = poisoned<float>(5);
    const Buffer own = poisoned<std::uint8_t>(5);
    pool(stream(), {.src = src.data(), .dst = dst.data(), .indices = own.data()});
    EXPECT_EQ(download<std::uint8_t>(own), (Bytes{1, 0, 1, 0, 0}));
    stream().copy(indices.data(), own.data(), 5);
  });
  for_each_plan(
      PoolingBackward{.diff_src = row(9), .kernel = {2}, .strides = {2}, .padding_begin = {1}},
      [&](const auto& gradient) {
        const Buffer diff_src = poisoned<float>(9);
        gradient(stream(), {diff_dst.data(), indices.data(), diff_src.data()});
        EXPECT_EQ(download<float>(diff_src), (Floats{1, 2, 0, 0, 3, 4, 0, 5, 0}));
      });
}

TEST_P(WindowFamily, WindowsOfNothingButPadding) {
  Pooling op{.kernel = {2}, .strides = {2}, .padding_begin = {3}, .padding_end = {3}};
  expect(op, Floats{-6, -2}, {-inf, -6, -2, -inf});
  expect(op, std::vector<std::int8_t>{-6, -2}, {-128, -6, -2, -128}, DType::s8);
  constexpr std::int32_t lowest = std::numeric_limits<std::int32_t>::min();
  expect(op, Ints{-6, -2}, {lowest, -6, -2, lowest}, DType::s32);
  op.alg = PoolingAlg::average;
  expect(op, Floats{-6, -2}, {0, -6, -2, 0});
  op.alg = PoolingAlg::average_with_padding;
  expect(op, Floats{-6, -2}, {0, -3, -1, 0});
}

TEST_P(WindowFamily, CeilModeCountsNothingPastThePadding) {
  Pooling op{.alg = PoolingAlg::average_with_padding,
             .kernel = {3},
             .strides = {2},
             .padding_begin = {1},
             .padding_end = {1},
             .ceil_mode = true};
  expect(op, Floats{3, 6, 9, 12}, {3, 9, 6});
  // A third window would start in the padding.
  op.kernel = {2};
  expect(op, Floats{2, 4, 6}, {1, 5});
}

TEST_P(WindowFamily, DilatedAndAdaptiveWindows) {
  expect(Pooling{.kernel = {2}, .dilations = {3}}, Floats{1, 9, nan, 2, 3}, {2, 9});
  expect(Pooling{.alg = PoolingAlg::average}, Floats{1, 3, 5, 10, 20}, {2, 6, 15});
  expect(PoolingBackward{.alg = PoolingAlg::average}, Floats{2, 6, 8}, {1, 3, 2, 6, 4});
}

TEST_P(WindowFamily, IntegersAreExact) {
  constexpr std::int32_t odd = (1 << 24) + 1;
  expect(Pooling{.kernel = {2}}, Ints{odd, odd - 1, 2147483647}, {odd, 2147483647}, DType::s32);
  expect(Pooling{.alg = PoolingAlg::average}, Ints{odd - 2, odd, odd + 2}, {odd}, DType::s32);
  expect(Resampling{}, Ints{odd}, {odd, odd}, DType::s32);
  // Means of 2.5 and 3.5 go to the even neighbour.
  expect(Pooling{.alg = PoolingAlg::average, .kernel = {6}}, Bytes{0, 3, 3, 3, 3, 3, 6}, {2, 4},
         DType::u8);
}

TEST_P(WindowFamily, TheMeanOfALongConstantRow) {
  const Floats x(300001, 3000.7F);
  const Buffer src = upload(x);
  for_each_plan(
      Pooling{.src = row(std::ssize(x)), .alg = PoolingAlg::average}, [&](const auto& pool) {
        const Buffer dst = poisoned<float>(1);
        pool(stream(), {.src = src.data(), .dst = dst.data()});
        EXPECT_NEAR(download<float>(dst)[0], 3000.7F, 4 * std::sqrt(300001) * 0x1p-24 * 3000.7);
      });
}

TEST_P(WindowFamily, Coordinates) {
  using enum Coordinates;
  const Floats x{0, 12, 24};
  expect(Resampling{}, x, {0, 24});
  expect(Resampling{.coordinates = asymmetric}, x, {0, 12});
  expect(Resampling{.coordinates = align_corners}, x, {0, 12, 12, 24, 24});
  constexpr ResamplingAlg linear = ResamplingAlg::linear;
  expect(Resampling{.alg = linear}, x, {0, 3, 9, 15, 21, 24});
  expect(Resampling{.alg = linear, .coordinates = align_corners}, x, {0, 8, 16, 24});
  expect(Resampling{.alg = linear, .coordinates = asymmetric}, x, {0, 6, 12, 18, 24, 24});
  expect(ResamplingBackward{.alg = linear}, Floats{1, 4, 8, 16}, {6, 23});
}

TEST_P(WindowFamily, AnInputOfWeightZeroIsNotRead) {
  constexpr ResamplingAlg linear = ResamplingAlg::linear;
  expect(Resampling{.alg = linear, .coordinates = Coordinates::align_corners}, Floats{1, nan, inf},
         {1, nan, nan, nan, inf});
  expect(ResamplingBackward{.alg = linear}, Floats{nan, 4, 8, inf}, {nan, inf});
  expect(ResamplingBackward{.alg = linear}, Floats{1, 4, 8, nan}, {6, nan});
}

TEST_P(WindowFamily, NearestIndicesComeFromIntegers) {
  // A ratio in f32 misses some of these by one.
  constexpr std::int64_t in = 10007;
  constexpr std::int64_t out = 8191;
  Floats x(in);
  Floats expected(out);
  for (std::int64_t i = 0; i < in; ++i) x[i] = static_cast<float>(i);
  for (std::int64_t o = 0; o < out; ++o) expected[o] = x[(2 * o + 1) * in / (2 * out)];
  expect(Resampling{}, x, expected);
}

TEST_P(WindowFamily, Lrn) {
  // The bases are 11 + 1 + 4 = 16 at the ends, and 17 in the middle.
  constexpr LrnAlg within = LrnAlg::within_channel;
  expect(Lrn{.alg = within, .size = 3, .alpha = 3, .k = 11}, Floats{1, 2, -1},
         {0.125F, 2 * std::pow(17.0F, -0.75F), -0.125F});
  expect(Lrn{.alg = within, .size = 3, .alpha = 3, .k = 0}, Floats{4, 0, 0, nan, 0, 0, 0, 4},
         {0.5, 0, nan, nan, nan, nan, 0, 0.5});
  Lrn even{.alg = within, .size = 2, .alpha = 2, .beta = 1, .k = 0};
  expect(even, Floats{1, 2}, {1, 0.5});
  even.full_window = true;
  expect(even, Floats{1, 2}, {1, 0.4F});
}

TEST_P(WindowFamily, LrnGradientDoesntOverflowOnTheWay) {
  cli::Case problem = cli::read_line("--lrn --dir=BWD_D mb3ic5iw40ls3alpha1beta-2").at(0);
  for (const std::string& name : accepting(problem)) {
    problem.plan_options.only = {name};
    EXPECT_EQ(cli::Trial(problem, stream(), {.range = {{-1e9, 1e9}}}).check().failure, "") << name;
  }
}

TEST_P(WindowFamily, PixelsStoredPastTheCache) {
  if (engine().kind() != EngineKind::cpu) GTEST_SKIP() << "only the CPU has such stores";
  for (const char* line :
       {"--resampling --tag=axb mb1ic20ih300oh600 mb1ic32ih240oh480",
        "--pool --dir=FWD_I --dt=bf16 --tag=axb --alg=max,avg_p mb1ic64ih480kh2sh2"}) {
    for (const cli::Case& problem : cli::read_line(line)) {
      EXPECT_EQ(cli::Trial(problem, stream()).check().failure, "") << problem.line;
    }
  }
}

TEST_P(WindowFamily, OffsetsPast32Bits) {
  if (engine().kind() == EngineKind::sycl || GetParam() == "cpu:baseline") {
    GTEST_SKIP() << "two billion outputs take too long here";
  }
  constexpr std::int64_t channels = 33;
  constexpr std::int64_t plane = 1024 * 1024;
  Bytes x;
  for (std::uint8_t c = 1; c <= channels; ++c) x.insert(x.end(), plane, c);
  const Buffer src = upload(x);
  const Buffer dst(engine(), channels * plane * 64);
  const TensorDesc desc({1, channels, 1024, 1024}, DType::u8);
  plan(engine(), Resampling{.src = desc, .size = {8192, 8192}})(stream(), {src.data(), dst.data()});
  Bytes last(plane * 64);
  stream().copy(last.data(), dst.data<std::uint8_t>() + dst.bytes() - last.size(), last.size());
  EXPECT_EQ(std::ranges::count(last, 33), plane * 64);
}

INSTANTIATE_TEST_SUITE_P(On, WindowFamily, all_engines(), engine_label);

}  // namespace
}  // namespace treadle::test
