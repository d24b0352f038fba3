// The window family where no engine matters: shapes, errors, geometry and the reference's
// gradients.

#include <cmath>
#include <map>
#include <numeric>

#include "benchdnn/reader.hpp"
#include "engines.hpp"
#include "ops/traits.hpp"
#include "reference/reference.hpp"

namespace treadle::test {
namespace {

using detail::Traits;

const TensorDesc image({2, 3, 7, 5}, DType::f32);

template <class Op>
std::string plan_refusal(const Op& op, ErrorCode code = ErrorCode::invalid_argument) {
  return refusal([&] { plan(Engine::cpu(), op); }, code);
}

TEST(WindowRules, OutputsAreInferred) {
  const TensorDesc last({2, 3, 17, 16}, DType::f16, Layout::channels_last);
  const auto complete = [](const auto& op) { return plan(Engine::cpu(), op).op(); };
  EXPECT_EQ(complete(Pooling{.src = last}).dst.dims(), (Dims{2, 3, 1, 1}));
  const Pooling small = complete(
      Pooling{.src = last, .kernel = {16, 16}, .padding_end = {0, 2}, .save_indices = true});
  EXPECT_EQ(small.dst, TensorDesc({2, 3, 2, 3}, DType::f16, Layout::channels_last));
  EXPECT_EQ(small.indices, small.dst.dense(DType::u8));
  EXPECT_EQ(complete(Pooling{.src = last, .save_indices = true}).indices.dtype(), DType::s32);
  EXPECT_EQ(complete(Resampling{.src = last, .size = {4, 40}}).dst,
            TensorDesc({2, 3, 4, 40}, DType::f16, Layout::channels_last));
}

TEST(WindowRules, BackwardPassesNeedNoScratch) {
  const TensorDesc large({8, 64, 112, 112}, DType::bf16, Layout::channels_last);
  EXPECT_EQ(
      plan(Engine::cpu(), PoolingBackward{.diff_src = large, .kernel = {3, 3}}).scratch_bytes(),
      0U);
  EXPECT_EQ(
      plan(Engine::cpu(), ResamplingBackward{.diff_src = large, .size = {9, 300}}).scratch_bytes(),
      0U);
  EXPECT_EQ(plan(Engine::cpu(), LrnBackward{.src = large}).scratch_bytes(), 0U);
}

TEST(WindowRules, ErrorsNameTheArgumentAndTheRule) {
  EXPECT_EQ(plan_refusal(Pooling{.src = image, .kernel = {2, 2}, .strides = {1, 0}}),
            "pooling: strides[1] is 0; it must be at least 1");
  EXPECT_EQ(
      plan_refusal(Pooling{.src = image, .kernel = {2}}),
      "pooling: kernel has 1 values; it must have one for each of src's 2 spatial axes, or none");
  EXPECT_EQ(
      plan_refusal(Pooling{.src = image, .kernel = {2, 3}, .dilations = {1, 3}}),
      "pooling: kernel[1] spans 7 positions; it must fit the 5 that src has with its padding");
  EXPECT_EQ(plan_refusal(Pooling{.src = image, .dst = image, .kernel = {2, 2}}),
            "pooling: dst has the shape 2x3x7x5; it must have that of the result, 2x3x6x4");
  EXPECT_EQ(plan_refusal(Pooling{.src = image, .strides = {2, 2}}),
            "pooling: kernel is empty; it must be given with strides, dilations or padding");
  EXPECT_EQ(plan_refusal(Pooling{.src = image, .alg = PoolingAlg::average, .save_indices = true}),
            "pooling: save_indices is true; it must be false for an average");
  EXPECT_EQ(
      plan_refusal(Pooling{.src = image, .kernel = {1, 1LL << 40}}, ErrorCode::limit_exceeded),
      "pooling: kernel[1] is 1099511627776; the limit is 2147483647");
  EXPECT_EQ(plan_refusal(PoolingBackward{.diff_src = {{1, 1, 257}, DType::f32},
                                         .indices = {{1, 1, 1}, DType::u8}}),
            "pooling_backward: indices is of type u8; it must be s32 for windows of 257 elements");
  EXPECT_EQ(plan_refusal(PoolingBackward{.diff_dst = image}),
            "pooling_backward: diff_src is missing; it must be given");
  EXPECT_EQ(plan_refusal(Resampling{.src = image}),
            "resampling: dst and size are missing; one must be given");
  EXPECT_EQ(plan_refusal(Resampling{.src = {{2, 3, 0}, DType::f32}, .size = {4}}),
            "resampling: src has the shape 2x3x0; axis 2 must not be empty, since dst's is not");
  EXPECT_EQ(plan_refusal(ResamplingBackward{.diff_src = image.dense(DType::u8), .size = {1, 1}}),
            "resampling_backward: diff_src is of type u8; it must be f32, bf16 or f16");
  EXPECT_EQ(plan_refusal(Lrn{.src = image, .size = 0}), "lrn: size is 0; it must be at least 1");
  EXPECT_EQ(plan_refusal(LrnBackward{.src = image, .beta = INFINITY}),
            "lrn_backward: beta is inf; it must be finite");
  EXPECT_EQ(plan_refusal(Lrn{.src = {{4}, DType::f32}}),
            "lrn: src has 1 axes; it must have 2 to 5: batch, channels and space");

  const Engine cpu = Engine::cpu();
  std::vector<float> x(image.elements());
  EXPECT_EQ(refusal([&] { plan(cpu, Lrn{.src = image})(Stream(cpu), {x.data(), x.data()}); }),
            "lrn: dst overlaps src; they must be apart");
}

TEST(WindowRules, DescriptorsAreReadAsBenchdnnReadsThem) {
  const auto read = [](const char* line) {
    return std::get<Pooling>(cli::read_line(line).at(0).op);
  };
  const Pooling square = read("--pool ic4ih112oh56kh3sh2");
  EXPECT_EQ(square.dst.dims(), (Dims{2, 4, 56, 56}));
  EXPECT_EQ(square.padding_begin, (Dims{0, 0}));
  EXPECT_EQ(square.padding_end, (Dims{1, 1}));
  EXPECT_TRUE(square.save_indices);
  const Pooling dilated = read("--pool --dir=FWD_I ic4ih9iw8kh2kw3dh2pw1");
  EXPECT_EQ(dilated.dst.dims(), (Dims{2, 4, 6, 8}));
  EXPECT_EQ(dilated.dilations, (Dims{3, 1}));
  EXPECT_FALSE(dilated.save_indices);
}

// Tiles rely on these bounds for the size of their buffers.
TEST(WindowRules, BackwardTapsMirrorForwardTapsWithinTheirBounds) {
  namespace window = detail::window;
  for (int code = 0; code < 4 * 4 * 4 * 6; ++code) {
    const int kernel = code % 4 + 1;
    const int dilation = code / 4 % 4 + 1;
    window::Mapping forward{
        .src_size = 13, .dst_size = 9, .scale = code / 16 % 4 + 1, .low = 1 - code / 64};
    forward.high = forward.low + (kernel - 1) * dilation;
    forward.dilation = dilation;
    if (dilation == 1) forward.divisor = kernel;
    window::Mapping backward = forward;
    backward.backward = true;

    std::map<std::pair<std::int64_t, std::int64_t>, int> balance;
    for (const window::Mapping& axis : {forward, backward}) {
      for (std::int64_t out = 0; out < axis.outputs(); ++out) {
        const window::Range taps = axis.taps(out);
        EXPECT_LE(taps.count, window::most_taps(axis)) << code;
        EXPECT_LE(axis.reach(out, 3).count, window::span(axis, 3)) << code;
        for (std::int64_t in = taps.start, k = 0; k < taps.count; ++k, in += taps.step) {
          axis.backward ? --balance[{in, out}] : ++balance[{out, in}];
        }
      }
    }
    for (const auto& [link, excess] : balance) EXPECT_EQ(excess, 0) << code;
  }
}

/// The reference's exact values of an output. Outputs that are wanted point anywhere.
template <class Op>
std::vector<double> exactly(const Op& given, std::vector<void*> slots, int output) {
  static const detail::cpu::Threads one_thread({.threads = 1});
  const Op op = Traits<Op>::complete(given);
  const detail::Arguments arguments = Traits<Op>::arguments(op);
  std::vector<double> values;
  const auto keep = [&](int slot, const Dims&, std::int64_t, auto estimate) {
    if (slot == output) values.push_back(estimate.value);
  };
  detail::reference::compute(op, {arguments, slots, one_thread, keep});
  return values;
}

class WindowGradients : public testing::Test {
 protected:
  WindowGradients() {
    // No two of x are within a step of each other, so a maximum stays where it is.
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i * 89 % 211) / 64 - 1;
    for (std::size_t i = 0; i < dy.size(); ++i) dy[i] = std::cos(static_cast<float>(3 * i));
  }

  template <class Op>
  void expect_slopes(const Op& forward, const std::vector<double>& gradient) {
    constexpr float step = 0x1p-12F;
    ASSERT_EQ(gradient.size(), x.size());
    for (std::size_t i = 0; i < x.size(); ++i) {
      const auto loss = [&](float change) {
        x[i] += change;
        const std::vector<double> y =
            exactly(forward, {x.data(), wanted, nullptr}, Traits<Op>::dst);
        x[i] -= change;
        return std::inner_product(y.begin(), y.end(), dy.begin(), 0.0);
      };
      EXPECT_NEAR(gradient[i], (loss(step) - loss(-step)) / (2 * step), 1e-5) << i;
    }
  }

  std::vector<float> x = std::vector<float>(image.elements());
  std::vector<float> dy = std::vector<float>(2 * image.elements());
  void* wanted = &x;
};

TEST_F(WindowGradients, Pooling) {
  using enum PoolingAlg;
  for (const PoolingAlg alg : {max, average, average_with_padding}) {
    const Pooling op{image, {}, alg, {3, 2}, {2, 1}, {1, 2}, {1, 2}, {1, 0}, true, alg == max};
    const std::vector<double> saved =
        exactly(op, {x.data(), wanted, alg == max ? wanted : nullptr}, Traits<Pooling>::indices);
    std::vector<std::uint8_t> indices(saved.begin(), saved.end());
    const PoolingBackward backward{
        image,          {},  alg, op.kernel, op.strides, op.dilations, op.padding_begin,
        op.padding_end, true};
    expect_slopes(op, exactly(backward, {dy.data(), indices.data(), wanted}, 2));
  }
}

TEST_F(WindowGradients, Resampling) {
  using enum Coordinates;
  for (const ResamplingAlg alg : {ResamplingAlg::nearest, ResamplingAlg::linear}) {
    for (const Coordinates coordinates : {half_pixel, align_corners, asymmetric}) {
      expect_slopes(Resampling{image, {}, {4, 12}, alg, coordinates},
                    exactly(ResamplingBackward{image, {}, {4, 12}, alg, coordinates},
                            {dy.data(), wanted}, 1));
    }
  }
}

TEST_F(WindowGradients, Lrn) {
  for (const LrnAlg alg : {LrnAlg::across_channels, LrnAlg::within_channel}) {
    for (const bool full : {false, true}) {
      expect_slopes(Lrn{image, {}, alg, 4, 3, 0.6F, 2, full},
                    exactly(LrnBackward{image, {}, {}, alg, 4, 3, 0.6F, 2, full},
                            {dy.data(), x.data(), wanted}, 2));
    }
  }
}

}  // namespace
}  // namespace treadle::test
