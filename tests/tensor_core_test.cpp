// NVIDIA's entries for contractions. The plans are tested here with no GPU.

#include <cmath>

#include "gpu/hopper_tiling.hpp"
#include "gpu/tile_chain.hpp"
#include "gpu/vendor_rules.hpp"
#include "ops/traits.hpp"
#include "problems.hpp"

namespace treadle::test {
namespace {

using namespace detail;
using namespace detail::gpu;

constexpr tensor::Facts h100{.multiprocessors = 132, .local_bytes = 232448, .has_wgmma = true};

ContractionProblem problem_of(const cli::Case& given) {
  return std::visit(
      []<class Op>(const Op& op) -> ContractionProblem {
        if constexpr (std::is_base_of_v<ContractionSlots, Traits<Op>>) {
          Op whole = Traits<Op>::complete(op);
          return Traits<Op>::problem(whole, Traits<Op>::arguments(whole));
        }
        throw std::logic_error("no contraction");
      },
      given.op);
}

ContractionProblem problem_of(const std::string& line) {
  return problem_of(cli::read_line(line).at(0));
}

// The GPU runs that file, so this shows that it meets every kind of tiling.
TEST(HopperTiling, FitsTheDeviceAndTheProblemsReachEachKind) {
  std::set<std::string> kinds;
  for (const cli::Case& given :
       cli::read_suite(std::filesystem::path(TREADLE_PROBLEMS) / "tensor_cores.txt")) {
    SCOPED_TRACE(given.line);
    const ContractionProblem problem = problem_of(given);
    if (product_obstacle(problem) != nullptr) continue;
    for (const Product& product : lower(problem)) {
      if (product.is_bias_gradient() || count(product.terms) == 0 ||
          tensor::tensor_obstacle(problem, product) != nullptr) {
        continue;
      }
      const tensor::TileChain chain(problem, product);
      const bool usual = chain.usual.has_value();
      const auto tiling = tensor::choose_hopper_tiling(h100, problem, product, chain);
      if (!tiling) continue;
      const auto& [boxed, cut, dst] = *tiling;
      EXPECT_LE(cut.rings[1].end + tensor::hopper_fixed_bytes, h100.local_bytes);
      EXPECT_TRUE(usual || !cut.turned);
      EXPECT_LE(cut.parts.count, tensor::most_parts(problem, product));
      EXPECT_GE(cut.parts.count * cut.parts.steps, boxed.steps);
      EXPECT_LT((cut.parts.count - 1) * cut.parts.steps, boxed.steps);
      for (int side = 0; side < 2; ++side) {
        const std::int64_t tail = side * cut.tail_tiles * cut.tail.tile_lines;
        EXPECT_GE(
            (cut.tiles[side] * cut.rings[side].tile_lines + tail) * cut.rings[1 - side].sharers,
            boxed.sides[side].lines.count);
        EXPECT_EQ(cut.parts.steps % boxed.sides[side].reuse, 0);
        if (boxed.sides[side].reuse > 1) kinds.insert("shared taps");
      }
      if (cut.packs)
        kinds.insert(dst ? "stored by boxes" : cut.turned ? "packed turned" : "packed");
      if (cut.tail_tiles > 0) kinds.insert(cut.cluster() > 1 ? "tail of clusters" : "tail");
      kinds.insert({std::to_string(cut.rings[1].tile_lines), cut.turned ? "turned" : "straight",
                    cut.alternate ? "alternate" : "together",
                    cut.cluster() > 1 ? "cluster" : "alone",
                    cut.parts.count > 1 ? "parts" : "whole", usual ? "usual" : "general"});
    }
  }
  EXPECT_EQ(kinds, (std::set<std::string>{"64",
                                          "128",
                                          "192",
                                          "256",
                                          "turned",
                                          "straight",
                                          "alternate",
                                          "together",
                                          "cluster",
                                          "alone",
                                          "parts",
                                          "whole",
                                          "usual",
                                          "general",
                                          "shared taps",
                                          "packed",
                                          "packed turned",
                                          "stored by boxes",
                                          "tail",
                                          "tail of clusters"}));
}

TEST(HopperTiling, NeighbouringLinesShareTheirPadding) {
  const auto problem =
      problem_of("--conv --dt=f16 --stag=axb --wtag=axb --dtag=axb mb2ic64ih7oc64kh3ph1");
  const auto boxed = tensor::find_boxes(problem, lower(problem).at(0), true);
  const tensor::Boxes pixels = boxed.value_or(tensor::BoxedProduct{}).sides[0];
  EXPECT_EQ(pixels.lines.used, 7);
  EXPECT_EQ(pixels.lines.count, 2 * 7 * 8);
  EXPECT_EQ(pixels.lower, (std::array{-1, -1, 0}));
  EXPECT_EQ(pixels.upper, (std::array{0, -1, 0}));
}

TEST(TensorCores, TakeF32OnlyWhereMathAllowsIt) {
  EXPECT_EQ(tensor::operands_of(DType::f32, DType::f32, MathMode::strict), std::nullopt);
  EXPECT_EQ(tensor::operands_of(DType::f32, DType::f32, MathMode::tf32), tensor::Operands::tf32);
  EXPECT_EQ(tensor::operands_of(DType::f16, DType::bf16, MathMode::any), std::nullopt);
  EXPECT_EQ(tensor::operands_of(DType::u8, DType::s8, MathMode::strict), tensor::Operands::u8_s8);
}

TEST(VendorRules, LeaveChainsAndSmallOrOddProductsToOurKernels) {
  const auto prefers = [](const std::string& words) {
    return vendor::prefers_cublaslt(problem_of("--matmul " + words));
  };
  EXPECT_TRUE(prefers("1024x1024:1024x1024"));
  EXPECT_TRUE(prefers("--dt=bf16 --bia-dt=bf16 1024x1024:1024x1024"));
  EXPECT_FALSE(prefers("--dt=bf16 --attr-post-ops=gelu_erf 1024x1024:1024x1024"));
  EXPECT_FALSE(prefers("--dt=bf16 1024x1023:1023x1024"));
  EXPECT_FALSE(prefers("64x64:64x64"));
}

TEST(VendorRules, SplitLongSumsFurtherOnlyWithinOneWave) {
  const auto prefers = [](const std::string& words, int parts) {
    return vendor::prefers_square_tiles(h100, lower(problem_of("--matmul --dt=bf16 " + words))[0],
                                        parts);
  };
  EXPECT_TRUE(prefers("896x12000:12000x1152", 1));
  EXPECT_TRUE(prefers("512x40000:40000x512", 4));
  EXPECT_FALSE(prefers("512x30000:30000x512", 4));
  EXPECT_FALSE(prefers("960x12000:12000x1088", 1));
  EXPECT_FALSE(prefers("16x12000:12000x4096", 1));
}

class TensorCores : public Problems {};

TEST_P(TensorCores, Problems) {
  std::set<std::string> entries{"few_channels", "staged", "mma"};
  if (engine().description().find("sm_90") != std::string::npos) entries.insert("wgmma");
  check_hard("tensor_cores.txt", entries, {});
}

// Kernels read whole boxes and patches, and multiply what lies beyond a window by nothing.
TEST_P(TensorCores, ANaNReachesOnlyTheOutputsWhoseWindowsHoldIt) {
  constexpr std::int64_t size = 9;
  constexpr std::int64_t outputs = 16;
  for (const std::int64_t channels : {3, 40}) {
    const auto desc = [](const Dims& dims) {
      return TensorDesc(dims, DType::f16, Layout::channels_last);
    };
    const Convolution op{.src = desc({1, channels, size, size}),
                         .weights = desc({outputs, channels, 3, 3}),
                         .padding_begin = {1, 1},
                         .padding_end = {1, 1}};
    std::vector<half> image(op.src.elements(), convert<half>(1.0F));
    image[(4 * size + size - 1) * channels] =
        convert<half>(std::nanf(""));  // At the end of line 4.
    const Buffer src = upload(image);
    const Buffer weights = upload(std::vector(op.weights.elements(), convert<half>(1.0F)));
    for_each_plan(op, [&](const auto& run) {
      const Buffer dst = poisoned<half>(size * size * outputs);
      run(stream(), {.src = src.data(), .weights = weights.data(), .dst = dst.data()});
      const std::vector<half> got = download<half>(dst);
      for (std::int64_t i = 0; i < std::ssize(got); ++i) {
        const std::int64_t y = i / outputs / size;
        const std::int64_t x = i / outputs % size;
        const auto taps = [&](std::int64_t at) { return at % (size - 1) == 0 ? 2 : 3; };
        if (std::abs(y - 4) <= 1 && x >= size - 2) {
          ASSERT_TRUE(std::isnan(static_cast<float>(got[i]))) << i;
        } else {
          ASSERT_EQ(static_cast<float>(got[i]), taps(y) * taps(x) * channels) << i;
        }
      }
    });
  }
}

TEST_P(TensorCores, ActivationsGiveTheirLimitsAndKeepANaN) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const std::vector<float> biases{-infinity, -3e38F, -200,     -95,
                                  200,       3e38F,  infinity, std::nanf("")};
  const Buffer zeros = upload(std::vector<bfloat16>(64));
  const Buffer bias = upload(biases);
  for (const Activation& function : {swish(), gelu_tanh(), gelu_erf(), relu()}) {
    const TensorDesc square({8, 8}, DType::bf16);
    const Matmul op{.src = square,
                    .weights = square,
                    .bias = {{8}, DType::f32},
                    .dst = {{8, 8}, DType::f32},
                    .post_ops = {function}};
    for_each_plan(op, [&](const auto& run) {
      const Buffer dst = poisoned<float>(64);
      run(stream(),
          {.src = zeros.data(), .weights = zeros.data(), .bias = bias.data(), .dst = dst.data()});
      const std::vector<float> got = download<float>(dst);
      for (const int i : {0, 1, 2}) EXPECT_EQ(got[i], 0) << i;
      EXPECT_NEAR(got[3], function.alg == EltwiseAlg::swish ? -95 * std::exp(-95.0) : 0, 1e-42);
      for (const int i : {4, 5, 6}) EXPECT_EQ(got[i], biases[i]) << i;
      EXPECT_TRUE(std::isnan(got[7]));
    });
  }
}

INSTANTIATE_TEST_SUITE_P(On, TensorCores, testing::Values("cuda"), engine_label);

}  // namespace
}  // namespace treadle::test
