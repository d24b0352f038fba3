// Each family of kernels past 2^31 elements. A test takes up to 13 GB of the engine's memory.

#include "large.hpp"

namespace treadle::test {
namespace {

using enum DType;
constexpr auto channels_last = Layout::channels_last;
/// One step of bf16.
constexpr float ulp = 0x1p-7F;

/// From 0 to 250. The period is prime, so an offset that wraps around finds another value.
constexpr auto saw = [](std::int64_t i) { return static_cast<int>(std::uint64_t(i) % 251); };

// 1 or -1. Over each four neighbours both add up to 0, and so does their product. So they have the
// mean 0 and the variance 1, and a norm's gradient at the first lets the second through.
constexpr auto flip = [](std::int64_t i) { return ((saw(i >> 2) ^ i) & 1) != 0 ? 1 : -1; };
constexpr auto flop = [](std::int64_t i) { return ((saw(i >> 2) ^ i) & 2) != 0 ? 1 : -1; };

TEST_P(Large, MapOfOneAxis) {
  check_unary(
      Eltwise{.src = {{rows_of(1) + 1}, bf16}, .function = relu()},
      [](Index i) { return saw(i) - 100; }, [](Index i) { return std::max(saw(i) - 100, 0); });
}

TEST_P(Large, MapThatConvertsPast2To32) {
  const Dims dims{2 * rows_of(1)};
  check_unary(Reorder{.src = {dims, u8}, .dst = {dims, s8}}, saw,
              [](Index i) { return std::min(saw(i), 127); });
}

TEST_P(Large, MapThatBroadcasts) {
  const Binary op{.src0 = {{rows_of(1000), 1000}, u8}, .src1 = {{1, 1000}, u8}};
  const Buffer src0 = make(op.src0, saw);
  const Buffer src1 = make(op.src1, [](Index i) { return i % 4; });
  const auto call = [&](const Plan<Binary>& add, void* dst) {
    add(stream(), {.src0 = src0.data(), .src1 = src1.data(), .dst = dst});
  };
  check(op, &Binary::dst, call, [](Index i) { return saw(i) + i % 4; });
}

TEST_P(Large, MapThatTransposes) {
  const Index rows = rows_of(1032);
  check_unary(Reorder{.src = {{rows, 1032}, bf16, "ba"}, .dst = {{rows, 1032}, bf16}}, saw,
              [=](Index i) { return saw(i % 1032 * rows + i / 1032); });
}

TEST_P(Large, MapThatShuffles) {
  check_unary(Shuffle{.src = {{rows_of(6), 6}, u8}, .group_size = 3}, saw,
              [](Index i) { return saw(i / 6 * 6 + i % 2 * 3 + i % 6 / 2); });
}

TEST_P(Large, GroupNormOfManySamples) {
  check_unary(
      GroupNorm{.src = {{rows_of(32 * 1028), 32, 1028}, bf16}, .groups = 8},
      [](Index i) { return i / (4 * 1028) % 13 + flip(i); }, flip, ulp);
}

TEST_P(Large, GroupNormOfOneSampleWithChannelsLast) {
  check_unary(
      GroupNorm{.src = {{1, 32, rows_of(32)}, bf16, channels_last}, .groups = 4},
      [](Index i) { return i / 8 % 4 + flip(i); }, flip, ulp);
}

TEST_P(Large, GroupNormOfOneGroup) {
  check_unary(
      GroupNorm{.src = {{1, 1, rows_of(1)}, bf16}}, [](Index i) { return 3 + flip(i); }, flip, ulp);
}

/// For the gradients of norms whose statistics are over `count` runs of memory.
class LargeNorm : public Large {
 protected:
  template <class Op>
  void check_gradient(const Op& op, Index count) const {
    const Buffer src = make(op.src, [](Index i) { return 3 + flip(i); });
    const Buffer diff_dst = make(op.src, flop);
    const Buffer mean = upload(std::vector(count, 3.0F));
    const Buffer variance = upload(std::vector(count, 1.0F));
    const auto call = [&](const Plan<Op>& gradient, void* diff_src) {
      gradient(stream(), {.src = src.data(),
                          .mean = mean.data<float>(),
                          .variance = variance.data<float>(),
                          .diff_dst = diff_dst.data(),
                          .diff_src = diff_src});
    };
    check(op, &Op::diff_src, call, flop, ulp);
  }
};

TEST_P(LargeNorm, GroupNormGradient) {
  check_gradient(GroupNormBackward{.src = {{1, 32, rows_of(32)}, bf16}, .groups = 4}, 4);
}

TEST_P(LargeNorm, LinesOfLayerNormGradient) {
  check_gradient(LayerNormBackward{.src = {{rows_of(1032), 1032}, bf16}}, rows_of(1032));
}

TEST_P(Large, LinesOfSoftmax) {
  check_unary(
      Softmax{.src = {{rows_of(1032), 1032}, bf16}},
      [](Index i) { return flip(i) > 0 ? 5.0F : -INFINITY; },
      [](Index i) { return flip(i) > 0 ? 2.0F / 1032 : 0; }, ulp);
}

TEST_P(Large, LinesOfOneLayerNorm) {
  check_unary(
      LayerNorm{.src = {{1, rows_of(1)}, bf16}}, [](Index i) { return 3 + flip(i); }, flip, ulp);
}

TEST_P(Large, LinesAlongColumns) {
  check_unary(
      BatchNorm{.src = {{rows_of(40), 40}, bf16}}, [](Index i) { return i % 40 + flip(i / 40); },
      [](Index i) { return flip(i / 40); }, ulp);
}

TEST_P(Large, LinesSummedExactly) {
  const Index count = rows_of(1);
  // So few ones that the comparison, which is in f32, is exact.
  check_unary(
      Reduction{.src = {{count}, u8}, .dst = {{1}, s32}}, [](Index i) { return i % 1021 == 0; },
      [=](Index) { return (count + 1020) / 1021; });
}

TEST_P(Large, LinesThatAreMany) {
  check_unary(
      Reduction{.src = {{rows_of(1), 2}, u8}, .alg = ReductionAlg::max, .axes = per_axis(1)}, saw,
      [](Index i) { return std::max(saw(2 * i), saw(2 * i + 1)); });
}

// At full size this is the contract's example: 33 channels of 1024 by 1024, by 8.
TEST_P(Large, WindowsThatUpsample) {
  const Index height = rows_of(32 * 64 * 1024) - 4;
  check_unary(Resampling{.src = {{1, 33, std::max<Index>(height, 1), 1024}, u8},
                         .size = {8 * std::max<Index>(height, 1), 8192}},
              saw, [](Index i) { return saw(i / 65536 * 1024 + i % 8192 / 8); });
}

TEST_P(Large, WindowsAlongOneAxis) {
  check_unary(Pooling{.src = {{1, 1, rows_of(1)}, u8}, .kernel = {2}}, saw,
              [](Index i) { return std::max(saw(i), saw(i + 1)); });
}

TEST_P(Large, WindowsWithChannelsLast) {
  constexpr Index row = 16 * 1024;
  const auto window = [](Index i) {
    const Index corner = i / (row / 2) * 2 * row + i % (row / 2) / 16 * 32 + i % 16;
    return std::max({saw(corner), saw(corner + 16), saw(corner + row), saw(corner + row + 16)});
  };
  check_unary(Pooling{.src = {{1, 16, rows_of(row), 1024}, bf16, channels_last},
                      .kernel = {2, 2},
                      .strides = {2, 2}},
              saw, window);
}

TEST_P(Large, WindowsGoingBackward) {
  const PoolingBackward op{.diff_src = {{rows_of(6 * 64 * 64), 6, 64, 64}, bf16},
                           .alg = PoolingAlg::average,
                           .kernel = {2, 2},
                           .strides = {2, 2}};
  const Buffer diff_dst = make(plan(engine(), op).op().diff_dst, saw);
  const auto call = [&](const Plan<PoolingBackward>& gradient, void* diff_src) {
    gradient(stream(), {.diff_dst = diff_dst.data(), .diff_src = diff_src});
  };
  check(op, &PoolingBackward::diff_src, call,
        [](Index i) { return 0.25F * saw(i / 128 * 32 + i % 64 / 2); });
}

TEST_P(Large, WindowsAcrossChannels) {
  // k and the squares add up to 4, or to 3 in the first and the last channel.
  check_unary(
      Lrn{.src = {{rows_of(8 * 1000), 8, 1000}, bf16}, .size = 3, .alpha = 3, .beta = 1}, flip,
      [](Index i) { return flip(i) / (i / 1000 % 8 % 7 == 0 ? 3.0F : 4.0F); }, ulp);
}

/// For two sources, of which the second counts down.
class LargeConcat : public Large {
 protected:
  static int second(Index i) { return 250 - saw(i); }

  template <class Expected>
  void check_concat(const Concat& op, const Expected& expected) const {
    const Buffer a = make(op.srcs[0], saw);
    const Buffer b = make(op.srcs[1], [](Index i) { return second(i); });
    const auto call = [&](const Plan<Concat>& concat, void* dst) {
      concat(stream(), {.srcs = {a.data(), b.data()}, .dst = dst});
    };
    check(op, &Concat::dst, call, expected);
  }
};

TEST_P(LargeConcat, ConcatOfRows) {
  const Index rows = rows_of(1000);
  check_concat({.srcs = {{{rows, 1000}, u8}, {{rows, 24}, u8}}}, [](Index i) {
    const Index column = i % 1024;
    return column < 1000 ? saw(i / 1024 * 1000 + column) : second(i / 1024 * 24 + column - 1000);
  });
}

TEST_P(LargeConcat, ConcatOfOneAxisPast2To32) {
  const Index count = rows_of(1) + 1;
  check_concat({.srcs = {{{count}, u8}, {{count}, u8}}, .axis = 0},
               [=](Index i) { return i < count ? saw(i) : second(i - count); });
}

/// One factor of each product picks elements of the other, so that no sum is rounded.
class LargeContraction : public Large {
 protected:
  template <class Op, class Src, class Weights, class Expected>
  void check_forward(const Op& op, const Src& src_value, const Weights& weights_value,
                     const Expected& expected) const {
    const Buffer src = make(op.src, src_value);
    const Buffer weights = make(op.weights, weights_value);
    const auto call = [&](const Plan<Op>& product, void* dst) {
      product(stream(), {.src = src.data(), .weights = weights.data(), .dst = dst});
    };
    check(op, &Op::dst, call, expected);
  }

  /// The weights have a 1 at the last tap of a 2 by 2 window, from a channel to itself.
  template <class Weights>
  void check_shift(Index groups, const Weights& weights_value) const {
    constexpr Index row = 16 * 1024;
    const Index height = rows_of(row);
    const Convolution op{.src = {{1, 16, height, 1024}, bf16, channels_last},
                         .weights = {{16, 16 / groups, 2, 2}, bf16, channels_last},
                         .padding_end = {1, 1},
                         .groups = groups};
    check_forward(op, saw, weights_value, [=](Index i) {
      return i / row + 1 < height && i % row + 16 < row ? saw(i + row + 16) : 0;
    });
  }
};

TEST_P(LargeContraction, ContractionOfManyRows) {
  check_forward(
      Matmul{.src = {{rows_of(32), 32}, bf16}, .weights = {{32, 32}, bf16}}, saw,
      [](Index i) { return i / 32 == (i % 32 ^ 5); }, [](Index i) { return saw(i ^ 5); });
}

TEST_P(LargeContraction, ContractionOfLargeWeights) {
  const Index terms = rows_of(40000);
  const auto picked = [=](Index row) { return (terms - 1) * row / 3; };
  check_forward(
      Matmul{.src = {{4, terms}, bf16}, .weights = {{terms, 40000}, bf16}},
      [=](Index i) { return i % terms == picked(i / terms); }, saw,
      [=](Index i) { return saw(picked(i / 40000) * 40000 + i % 40000); });
}

TEST_P(LargeContraction, ContractionOverWindows) {
  check_shift(1, [](Index i) { return i % 64 == 48 + i / 64; });
}

TEST_P(LargeContraction, ContractionThatIsDepthwise) {
  check_shift(16, [](Index i) { return i % 4 == 3; });
}

TEST_P(LargeContraction, ContractionForTheGradientOfWeights) {
  const Index rows = rows_of(64);
  const InnerProductBackwardWeights op{.src = {{rows, 64}, bf16}, .diff_dst = {{rows, 8}, bf16}};
  const auto picked = [=](Index output) { return (rows - 1) * output / 7; };
  const Buffer src = make(op.src, saw);
  const Buffer diff_dst = make(op.diff_dst, [=](Index i) { return i / 8 == picked(i % 8); });
  const auto call = [&](const Plan<InnerProductBackwardWeights>& gradient, void* diff_weights) {
    gradient(stream(),
             {.src = src.data(), .diff_weights = diff_weights, .diff_dst = diff_dst.data()});
  };
  check(op, &InnerProductBackwardWeights::diff_weights, call,
        [=](Index i) { return saw(picked(i / 64) * 64 + i % 64); });
}

const auto engines = testing::Values("cpu", "cuda");
INSTANTIATE_TEST_SUITE_P(On, Large, engines, engine_label);
INSTANTIATE_TEST_SUITE_P(On, LargeNorm, engines, engine_label);
INSTANTIATE_TEST_SUITE_P(On, LargeConcat, engines, engine_label);
INSTANTIATE_TEST_SUITE_P(On, LargeContraction, engines, engine_label);

}  // namespace
}  // namespace treadle::test
