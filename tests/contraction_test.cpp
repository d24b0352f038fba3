// Matmul, inner product, convolution and deconvolution: problem files, and values worked out by
// hand.

#include <cmath>
#include <limits>
#include <numeric>

#include "problems.hpp"

namespace treadle::test {
namespace {

using enum DType;

class ContractionProblems : public Problems {};

TEST_P(ContractionProblems, Matmul) {
  check_hard("matmul.txt", {"gemm", "direct", "composed"}, {"few_rows", "gemm", "composed"});
}

TEST_P(ContractionProblems, InnerProduct) {
  check_hard("inner_product.txt", {"gemm", "direct", "composed"}, {"gemm", "composed"});
}

TEST_P(ContractionProblems, Convolution) {
  check_hard("convolution.txt", {"depthwise", "gemm", "direct", "composed"},
             {"depthwise", "few_rows", "gemm", "composed"});
}

TEST_P(ContractionProblems, Deconvolution) {
  check_hard("deconvolution.txt", {"gemm", "direct", "composed"},
             {"depthwise", "gemm", "composed"});
}

TEST_P(ContractionProblems, FewChannelsOnTheCpu) {
  if (engine().kind() != EngineKind::cpu) GTEST_SKIP() << "these shapes are for the CPU's kernels";
  check_hard("few_channels.txt", {}, {"depthwise", "gemm"});
}

TEST_P(ContractionProblems, OnAmx) {
  const Matmul large{.src = {{64, 64}, bf16}, .weights = {{64, 64}, bf16}};
  if (plan(engine(), large).implementation() != "cpu:amx") GTEST_SKIP() << "there is no AMX";
  check_hard("amx.txt", {}, {"amx", "gemm"});
}

INSTANTIATE_TEST_SUITE_P(On, ContractionProblems, all_engines(), engine_label);

class ContractionData : public OnEachEngine {
 protected:
  /// Every implementation of a forward pass gives `expected`.
  template <class Op, class Src, class Weights, class Dst>
  void expect(const Op& op, const std::vector<Src>& src, const std::vector<Weights>& weights,
              const std::vector<Dst>& expected) const {
    const Buffer x = upload(src);
    const Buffer w = upload(weights);
    for_each_plan(op, [&](const auto& run) {
      const Buffer y = poisoned<Dst>(expected.size());
      run(stream(), {.src = x.data(), .weights = w.data(), .dst = y.data()});
      EXPECT_EQ(download<Dst>(y), expected);
    });
  }

  /// Row-major values, in the layout of `desc`.
  template <class T>
  Buffer packed(const std::vector<T>& values, const TensorDesc& desc) const {
    const Buffer plain = upload(values);
    Buffer result(engine(), desc.bytes());
    plan(engine(), Reorder{.src = TensorDesc(desc.dims(), desc.dtype()), .dst = desc})(
        stream(), {.src = plain.data(), .dst = result.data()});
    stream().wait();
    return result;
  }
};

using Floats = std::vector<float>;

TEST_P(ContractionData, BytesDoNotSaturate) {
  expect(Matmul{.src = {{4, 4}, u8}, .weights = {{4, 4}, s8}, .dst = {{4, 4}, s32}},
         std::vector<std::uint8_t>(16, 250), std::vector<std::int8_t>(16, 120),
         std::vector<std::int32_t>(16, 120000));
}

TEST_P(ContractionData, S32DoesNotPassThroughF32) {
  const std::vector<std::int8_t> values(1041, 127);
  Convolution op{
      .src = {{1, 1041, 1, 1}, s8}, .weights = {{1, 1041, 1, 1}, s8}, .dst = {{1, 1, 1, 1}, s32}};
  expect(op, values, values, std::vector<std::int32_t>{16790289});

  op.bias = {{1}, s32};
  const Buffer x = upload(values);
  const Buffer bias = upload<std::int32_t>({100000002});
  for_each_plan(op, [&](const auto& run) {
    const Buffer y = poisoned<std::int32_t>(1);
    run(stream(), {.src = x.data(), .weights = x.data(), .bias = bias.data(), .dst = y.data()});
    EXPECT_EQ(download<std::int32_t>(y)[0], 116790291);
  });
}

TEST_P(ContractionData, AnEmptySumIsZero) {
  for_each_plan(Matmul{.src = {{3, 0}, f32}, .weights = {{0, 5}, f32}}, [&](const auto& run) {
    const Buffer y = poisoned<float>(15);
    run(stream(), {.dst = y.data()});
    EXPECT_EQ(download<float>(y), Floats(15, 0));
  });
}

TEST_P(ContractionData, Bf16IsSummedInF32) {
  // A sum in bf16 would stop at 256.
  const std::vector<bfloat16> ones(1000, 1);
  expect(Matmul{.src = {{1, 1000}, bf16}, .weights = {{1000, 1}, bf16}, .dst = {{1, 1}, f32}}, ones,
         ones, Floats{1000});
}

TEST_P(ContractionData, F32KeepsAllItsBits) {
  const float x = 1 + 0x1p-23F;
  expect(Matmul{.src = {{1, 1}, f32}, .weights = {{1, 1}, f32}}, Floats{x}, Floats{2},
         Floats{2 * x});
}

TEST_P(ContractionData, NanReachesOnlyWhatDependsOnIt) {
  const Convolution op{.src = {{1, 1, 6}, f32},
                       .weights = {{1, 1, 3}, f32},
                       .padding_begin = {1},
                       .padding_end = {1},
                       .post_ops = {relu()}};
  const Buffer x = upload<float>({1, 2, 3, 4, 5, std::numeric_limits<float>::quiet_NaN()});
  const Buffer w = upload<float>({1, 10, 100});
  for_each_plan(op, [&](const auto& run) {
    const Buffer y = poisoned<float>(6);
    run(stream(), {.src = x.data(), .weights = w.data(), .dst = y.data()});
    const Floats got = download<float>(y);
    EXPECT_EQ(Floats(got.begin(), got.begin() + 4), (Floats{210, 321, 432, 543}));
    EXPECT_TRUE(std::isnan(got[4]) && std::isnan(got[5]));
  });
}

TEST_P(ContractionData, WindowsAreAsInPyTorch) {
  expect(Convolution{.src = {{1, 1, 5}, f32},
                     .weights = {{1, 1, 2}, f32},
                     .strides = {2},
                     .dilations = {3},
                     .padding_begin = {1},
                     .padding_end = {2}},
         Floats{1, 2, 3, 4, 5}, Floats{1, 10}, Floats{30, 52, 4});
  // Unpadded it is 1, 10, 102, 20, 200. An output padding of 2 is so much less padding at the end.
  expect(Deconvolution{.src = {{1, 1, 2}, f32},
                       .weights = {{1, 1, 3}, f32},
                       .strides = {2},
                       .padding_begin = {1},
                       .padding_end = {-1}},
         Floats{1, 2}, Floats{1, 10, 100}, Floats{10, 102, 20, 200, 0});
  expect(Convolution{.src = {{1, 4, 1}, f32}, .weights = {{2, 2, 1}, f32}, .groups = 2},
         Floats{1, 2, 3, 4}, Floats{1, 10, 100, 1000}, Floats{21, 4300});
  expect(InnerProduct{.src = {{1, 2, 2}, f32}, .weights = {{2, 2, 2}, f32}}, Floats{1, 2, 3, 4},
         Floats{1, 10, 100, 1000, 1, 0, 0, -1}, Floats{4321, -3});
}

TEST_P(ContractionData, DepthwiseWeightGradient) {
  for (const std::int64_t c : {23, 24, 25}) {
    for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
      const ConvolutionBackwardWeights op{.src = {{1, c, 6, 6}, f32, layout},
                                          .diff_weights = {{c, 1, 3, 3}, f32},
                                          .diff_bias = {{c}, f32},
                                          .diff_dst = {{1, c, 3, 3}, f32, layout},
                                          .strides = {2, 2},
                                          .padding_begin = {1, 1},
                                          .padding_end = {1, 1},
                                          .groups = c};
      Floats expected;
      for (int i = 0; i < c; ++i) expected.insert(expected.end(), {4, 6, 6, 6, 9, 9, 6, 9, 9});
      const Buffer ones = upload(Floats(c * 36, 1));
      for_each_plan(op, [&](const auto& run) {
        const Buffer weights = poisoned<float>(c * 9);
        const Buffer bias = poisoned<float>(c);
        run(stream(), {.src = ones.data(),
                       .diff_weights = weights.data(),
                       .diff_bias = bias.data(),
                       .diff_dst = ones.data()});
        EXPECT_EQ(download<float>(weights), expected);
        EXPECT_EQ(download<float>(bias), Floats(c, 9));
      });
    }
  }
}

TEST_P(ContractionData, OnePlanWithPackedWeightsServesAnyRows) {
  constexpr int k = 3;
  constexpr int n = 21;
  const auto product = plan(engine(), Matmul{.src = {{8, k}, f32},
                                             .weights = TensorDesc::any({k, n}, f32),
                                             .bias = {{n}, f32},
                                             .runtime_rows = true});
  ASSERT_FALSE(product.op().weights.is_any());
  Floats values(k * n);
  std::iota(values.begin(), values.end(), 0);
  const Buffer weights = packed(values, product.op().weights);
  const Buffer bias = upload(Floats(n, 0.5F));
  for (const int rows : {1, 8, 9, 700}) {
    Floats src;
    Floats expected;
    for (int row = 0; row < rows; ++row) {
      src.insert(src.end(), {static_cast<float>(row), 0, 1});
      for (int j = 0; j < n; ++j) expected.push_back(row * j + 2 * n + j + 0.5F);
    }
    const Buffer x = upload(src);
    const Buffer y = poisoned<float>(expected.size());
    product(stream(), {.src = x.data(),
                       .weights = weights.data(),
                       .bias = bias.data(),
                       .dst = y.data(),
                       .rows = rows});
    EXPECT_EQ(download<float>(y), expected) << rows;
  }
}

INSTANTIATE_TEST_SUITE_P(On, ContractionData, all_engines(), engine_label);

}  // namespace
}  // namespace treadle::test
