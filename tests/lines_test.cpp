// Batch and layer normalization, softmax, reduction and PReLU.

#include <cmath>
#include <functional>
#include <limits>

#include "problems.hpp"

namespace treadle::test {
namespace {

constexpr float inf = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

using Floats = std::vector<float>;

class Lines : public Problems {
 protected:
  std::int64_t copies = 4;

  /// The operation on `copies` of `x`, as rows and as columns, gives `want` from every
  /// implementation. `make(src)` is given a tensor whose last axis is `x`.
  template <class Make>
  void expect(const Floats& x, const Floats& want, double tolerance, const Make& make) const {
    for (const bool rows : {true, false}) {
      const auto at = [&](std::int64_t copy, std::int64_t i, const Floats& line) {
        return rows ? copy * std::ssize(line) + i : i * copies + copy;
      };
      Floats all(copies * x.size());
      for (std::int64_t i = 0; i < std::ssize(all); ++i)
        all[at(i % copies, i / copies, x)] = x[i / copies];
      const Buffer src = upload(all);
      const TensorDesc desc({copies, std::ssize(x)}, DType::f32, rows ? "ab" : "ba");
      for_each_plan(make(desc), [&](const auto& planned) {
        const Buffer dst = poisoned<float>(copies * want.size());
        planned(stream(), {.src = src.data(), .dst = dst.data()});
        const Floats y = download<float>(dst);
        for (std::int64_t i = 0; i < std::ssize(y); ++i) {
          const float got = y[at(i % copies, i / copies, want)];
          const float wanted = want[i / copies];
          const bool right =
              got == wanted || (std::isnan(got) && std::isnan(wanted)) ||
              std::abs(got - wanted) <= tolerance * std::abs(std::isinf(wanted) ? 0 : wanted);
          ASSERT_TRUE(right) << desc.tag() << " " << x.size() << " at " << i / copies << ": " << got
                             << " for " << wanted;
        }
      });
    }
  }

  /// Of layer normalization, and of batch normalization with the copies as its channels.
  void expect_normalized(const Floats& x, const Floats& want, double tolerance) const {
    expect(x, want, tolerance, [](const TensorDesc& src) { return LayerNorm{.src = src}; });
    expect(x, want, tolerance, [](const TensorDesc& src) {
      const Dims& d = src.dims();
      const Dims& s = src.strides();
      return BatchNorm{.src = TensorDesc::strided({d[1], d[0]}, DType::f32, {s[1], s[0]})};
    });
  }

  void expect_reduced(ReductionAlg alg, const Floats& x, float want, double tolerance = 0,
                      float p = 2) const {
    expect(x, {want}, tolerance, [&](const TensorDesc& src) {
      return Reduction{.src = src, .alg = alg, .axes = per_axis(1), .p = p};
    });
  }

  template <class T>
  void expect_whole(ReductionAlg alg, DType type, const std::vector<T>& x,
                    std::int32_t want) const {
    const Buffer src = upload(x);
    const Reduction op{TensorDesc({std::ssize(x)}, type), TensorDesc({1}, DType::s32), alg};
    for_each_plan(op, [&](const auto& reduce) {
      const Buffer dst = poisoned<std::int32_t>(1);
      reduce(stream(), {.src = src.data(), .dst = dst.data()});
      EXPECT_EQ(download<std::int32_t>(dst)[0], want);
    });
  }
};

Floats alternating(std::size_t count, double even, double odd) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(i % 2 == 0 ? even : odd);
  return values;
}

TEST_P(Lines, BatchNorm) {
  check_hard("batch_norm.txt", {"resident", "split", "composed"}, {"lines", "composed"});
}
TEST_P(Lines, LayerNorm) {
  check_hard("layer_norm.txt", {"fused", "resident", "split", "composed"}, {"lines", "composed"});
}
TEST_P(Lines, Softmax) {
  check_hard("softmax.txt", {"resident", "split", "composed"}, {"lines", "composed"});
}
TEST_P(Lines, Reduction) {
  check_hard("reduction.txt", {"resident", "split", "composed"}, {"lines", "integers", "composed"});
}
TEST_P(Lines, PRelu) {
  check_hard("prelu.txt", {"map", "resident", "split", "composed"}, {"map", "lines", "composed"});
}

TEST_P(Lines, StatisticsSurviveHardData) {
  for (const std::size_t count : {2, 30, 78, 778, 4096, 100002}) {
    const double one = 1 / std::sqrt(1 + 1e-5);
    expect_normalized(alternating(count, 30000, 30002), alternating(count, -one, one), 2e-6);
    expect_normalized(Floats(count - 1, 3000.7F), Floats(count - 1, 0), 0);
    expect_normalized(alternating(count, -1e30, 3e30), alternating(count, -1, 1), 2e-6);

    // One outlier among n has the variance (n - 1) / n^2 of its square.
    Floats x(count, 0);
    x[0] = 1e6;
    const double root = std::sqrt(static_cast<double>(count - 1));
    Floats want(count, static_cast<float>(-1 / root));
    want[0] = static_cast<float>(root);
    expect_normalized(x, want, 1e-5);

    x.back() = nan;
    expect_normalized(x, Floats(count, nan), 0);
  }
}

TEST_P(Lines, RmsHasNoMean) {
  const auto rms = [](const TensorDesc& src) {
    return LayerNorm{.src = src, .epsilon = 0, .rms = true};
  };
  expect({1, 7}, {0.2F, 1.4F}, 1e-6, rms);
  for (const std::size_t count : {100, 5000})
    expect(alternating(count, 1e30, 7e30), alternating(count, 0.2, 1.4), 2e-6, rms);
}

TEST_P(Lines, SoftmaxHasItsLimits) {
  const auto with = [](bool log, MaskedRows masked = MaskedRows::nan) {
    return [=](const TensorDesc& src) {
      return Softmax{.src = src, .log = log, .masked_rows = masked};
    };
  };
  expect({0, -inf, 0}, {0.5, 0, 0.5}, 1e-6, with(false));
  expect({0, inf, -3e38F}, {0, 1, 0}, 1e-6, with(false));
  expect({0, inf, -inf}, {-inf, 0, -inf}, 0, with(true));
  expect({1000, 1000, 1000, 1000}, Floats(4, 0.25), 1e-6, with(false));
  expect({0, -100}, {1, 3.7835e-44F}, 0.04, with(false));
  for (const std::size_t count : {3, 64, 70000}) {
    const Floats masked(count, -inf);
    expect(masked, Floats(count, nan), 0, with(false));
    expect(masked, Floats(count, nan), 0, with(true));
    expect(masked, Floats(count, 0), 0, with(false, MaskedRows::zero));
    expect(masked, masked, 0, with(true, MaskedRows::zero));
    Floats x = masked;
    Floats want(count, 0);
    x.back() = -1e30F;
    want.back() = 1;
    expect(x, want, 1e-6, with(false));
    x.back() = nan;
    expect(x, Floats(count, nan), 0, with(false, MaskedRows::zero));
  }
}

// The CPU leaves out the shift by the largest element where a line's sum shows that it can.
TEST_P(Lines, SoftmaxIsTheSameAtAnyOffset) {
  constexpr std::int64_t lines = 16;
  constexpr std::int64_t length = 64;
  for (const float offset : {-200.0F, -31.0F, -29.0F, 0.0F, 37.0F, 39.0F, 44.0F, 90.0F, 1e4F}) {
    for (const char* tag : {"ab", "ba"}) {
      const TensorDesc desc({lines, length}, DType::f32, tag);
      // All are at the offset but two, which are 90 and infinitely far below it.
      Floats x(lines * length, offset);
      for (std::int64_t line = 0; line < lines; ++line) {
        x[desc.offset({line, 3})] -= 90;
        x[desc.offset({line, 5})] = -inf;
      }
      const Buffer src = upload(x);
      for_each_plan(Softmax{.src = desc}, [&](const auto& softmax) {
        const Buffer dst = poisoned<float>(x.size());
        softmax(stream(), {.src = src.data(), .dst = dst.data()});
        const Floats y = download<float>(dst);
        EXPECT_NEAR(y[desc.offset({9, 63})], 1.0 / 62, 2e-8) << offset << tag;
        EXPECT_NEAR(y[desc.offset({9, 3})], 8.194e-40 / 62, 3e-45) << offset << tag;
        EXPECT_EQ(y[desc.offset({9, 5})], 0) << offset << tag;
      });
    }
  }
}

TEST_P(Lines, ReductionsDontOverflowOnTheWay) {
  using enum ReductionAlg;
  expect_reduced(mean, Floats(1000, 3e38F), 3e38F, 1e-5);
  expect_reduced(mul, {1e30F, 1e30F, 1e-30F, -2e-30F}, -2, 1e-6);
  expect_reduced(mul, {1e30F, 1e30F, 0}, 0);
  expect_reduced(norm_lp_sum, {3, -4}, 5);
  expect_reduced(norm_lp_sum, {3e30F, -4e30F}, 5e30F, 1e-6);
  expect_reduced(norm_lp_max, {3e-30F, -4e-30F}, 5e-30F, 1e-6);
  expect_reduced(norm_lp_sum, {3e20F, 4e20F, 5e20F}, 6e20F, 1e-6, 3);
  expect_reduced(max, {1, nan, 2}, nan);
  expect_reduced(min, {1, 2, nan}, nan);
  expect_reduced(sum, Floats(1 << 20, 0.1F), 0.1F * (1 << 20), 1e-5);
}

TEST_P(Lines, ProductsOfEqualFactorsDontDrift) {
  constexpr int count = 1 << 18;
  for (const float x : {1.0001F, 0.99993F, 1 + 0x1p-23F})
    expect_reduced(ReductionAlg::mul, Floats(count, x), std::pow(x, float{count}), 1e-6);
}

// The CPU's quick loops leave the stretch that holds it to the careful ones.
TEST_P(Lines, ReductionsMeetAHardValueAnywhere) {
  using enum ReductionAlg;
  copies = 21;
  for (const std::size_t count : {17, 203, 20001}) {
    for (const std::size_t place : {std::size_t{0}, count / 2, count - 2}) {
      const auto with = [&](float usual, float first, float second) {
        Floats x(count, usual);
        x[place] = first;
        x[place + 1] = second;
        return x;
      };
      expect_reduced(max, with(-3, nan, -3), nan);
      expect_reduced(min, with(3, 3, nan), nan);
      expect_reduced(max, with(-3, -inf, -2), -2);
      expect_reduced(mean, with(1, 3e38F, 3e38F), 3e38F / static_cast<float>(count) * 2, 1e-6);
      expect_reduced(norm_lp_sum, with(1, 3e30F, -4e30F), 5e30F, 1e-6);
      expect_reduced(norm_lp_sum, with(0, 3e-30F, -4e-30F), 5e-30F, 1e-6);
      expect_reduced(norm_lp_sum, with(1e-30F, 3, -4), 5, 1e-6);
    }
  }
}

TEST_P(Lines, IntegerReductionsAreExact) {
  using Ints = std::vector<std::int32_t>;
  expect_whole(ReductionAlg::sum, DType::u8, std::vector<std::uint8_t>(100001, 251), 25100251);
  expect_whole(ReductionAlg::sum, DType::s32, Ints{2000000001, 2000000001, -2100000001},
               1900000001);
  expect_whole(ReductionAlg::max, DType::s32, Ints{16777216, 16777217}, 16777217);
  expect_whole(ReductionAlg::mul, DType::s8, std::vector<std::int8_t>(4, 127), 260144641);
  expect_whole(ReductionAlg::mul, DType::s8, std::vector<std::int8_t>(101, -127), INT32_MIN);
}

INSTANTIATE_TEST_SUITE_P(On, Lines, all_engines(), engine_label);

template <class Op>
std::string why_not(const Op& op) {
  return refusal([&] { plan(Engine::cpu(), op); });
}

TEST(LineErrors, NameTheArgumentAndTheRule) {
  const TensorDesc x({2, 6}, DType::f32);
  EXPECT_EQ(why_not(Softmax{.src = x, .axis = 2}),
            "softmax: axis is 2; it must be one of the tensor's 2 axes");
  EXPECT_EQ(why_not(LayerNorm{.src = x, .normalized_axes = 3}),
            "layer_norm: normalized_axes is 3; it must be at least 1 and at most src's 2 axes");
  EXPECT_EQ(why_not(LayerNorm{.src = x, .sum = x}),
            "layer_norm: residual is missing; it must be given with sum");
  EXPECT_EQ(why_not(BatchNormBackward{.src = x, .diff_residual = x}),
            "batch_norm_backward: dst is missing; it must be given with diff_residual");
  EXPECT_EQ(why_not(Reduction{.src = x, .alg = ReductionAlg::norm_lp_sum, .p = 0.5}),
            "reduction: p is 0.5; it must be finite and at least 1");
  EXPECT_EQ(
      why_not(Reduction{.src = x, .dst = TensorDesc({2, 3}, DType::f32)}),
      "reduction: dst has the shape 2x3; it must have the axes of 2x6, each at that size or 1");
  EXPECT_EQ(why_not(PRelu{.src = x}), "prelu: slope is missing; it must be given");
}

TEST(LineErrors, TwoOutputsMustBeApart) {
  const TensorDesc row({1, 2}, DType::f32);
  const Stream stream(Engine::cpu());
  const auto norm = plan(stream.engine(), LayerNorm{.src = row, .residual = row});
  Floats x{1, 2};
  Floats residual{3, 4};
  EXPECT_EQ(refusal([&] {
              norm(
                  stream,
                  {.src = x.data(), .dst = x.data(), .residual = residual.data(), .sum = x.data()});
            }),
            "layer_norm: dst overlaps sum; they must be apart");
  norm(stream,
       {.src = x.data(), .dst = x.data(), .residual = residual.data(), .sum = residual.data()});
  EXPECT_EQ(residual, (Floats{4, 6}));
  EXPECT_NEAR(x[1], 1, 1e-5);
}

TEST(LineScratch, IsASmallShareOfTheTensors) {
  const TensorDesc image({8, 64, 56, 56}, DType::bf16, Layout::channels_last);
  const TensorDesc rows({4096, 768}, DType::bf16);
  const TensorDesc slope({1, 64, 1, 1}, DType::bf16);
  const Engine cpu = Engine::cpu();
  EXPECT_LT(plan(cpu, BatchNormBackward{.src = image}).scratch_bytes(), image.bytes() / 10);
  EXPECT_LT(plan(cpu, PReluBackward{image, slope}).scratch_bytes(), image.bytes() / 10);
  EXPECT_LT(plan(cpu, LayerNormBackward{.src = rows}).scratch_bytes(), rows.bytes() / 10);
  EXPECT_EQ(plan(cpu, SoftmaxBackward{.dst = rows}).scratch_bytes(), 0U);
}

}  // namespace
}  // namespace treadle::test
