// What is tested of contractions on the host alone: refusals, the reference, threads and tiles.

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <numeric>

#include "engines.hpp"
#include "gpu/contraction_tiling.hpp"
#include "ops/traits.hpp"

namespace treadle::test {
namespace {

using enum DType;
using Floats = std::vector<float>;

template <class Op>
std::string refusal_of(const Op& op, ErrorCode code = ErrorCode::invalid_argument) {
  return refusal([&] { plan(Engine::cpu(), op); }, code);
}

TEST(ContractionErrors, NameTheArgumentItsValueAndTheRule) {
  const auto changed = [](const auto& change, ErrorCode code = ErrorCode::invalid_argument) {
    Convolution op{.src = {{1, 6, 5, 5}, f32}, .weights = {{4, 6, 3, 3}, f32}};
    change(op);
    return refusal_of(op, code);
  };
  EXPECT_EQ(changed([](auto& op) { op.strides = {1, 0}; }),
            "convolution: strides[1] is 0; it must be at least 1");
  EXPECT_EQ(changed([](auto& op) { op.groups = 0; }),
            "convolution: groups is 0; it must be at least 1");
  EXPECT_EQ(changed([](auto& op) { op.groups = 4; }),
            "convolution: groups is 4; it must divide the 6 channels of src");
  EXPECT_EQ(
      changed([](auto& op) { op.groups = 2; }),
      "convolution: weights has the shape 4x6x3x3; it must fit the 6 channels of src in 2 groups");
  EXPECT_EQ(
      changed([](auto& op) { op.dilations = {2}; }),
      "convolution: dilations has 1 values; it must have 2, one for each spatial axis, or none");
  EXPECT_EQ(
      changed([](auto& op) { op.dilations = {1, 3}; }),
      "convolution: axis 3 of src has the size 5; with a window of 7 and 0 of padding in all, "
      "it must leave a result");
  EXPECT_EQ(
      changed([](auto& op) { op.dst = {{1, 4, 3, 4}, f32}; }),
      "convolution: dst has the shape 1x4x3x4; it must have that of the window's result, 1x4x3x3");
  EXPECT_EQ(changed([](auto& op) { op.bias = {{6}, f32}; }),
            "convolution: bias has the shape 6; it must have that of the output channels, 4");
  EXPECT_EQ(changed([](auto& op) { op.weights = {}; }),
            "convolution: weights is missing; it must be given");
  EXPECT_EQ(changed([](auto& op) { op.padding_end = {0, std::int64_t{1} << 62}; },
                    ErrorCode::limit_exceeded),
            "convolution: padding_end[1] is 4611686018427387904; the limit is 2^31");
  EXPECT_EQ(
      refusal_of(InnerProductBackwardData{.weights = {{4, 6}, s8}, .diff_dst = {{2, 4}, f32}}),
      "inner_product_backward_data: weights is of type s8; it must be f32, bf16 or f16");
  EXPECT_TRUE(
      refusal_of(Matmul{.src = {{2, 3}, f32}, .weights = {{4, 5}, f32}})
          .starts_with("matmul: weights has the shape 4x5; it must have as many axes as src, 2x3"));
}

TEST(ContractionErrors, OfACall) {
  const Stream stream(Engine::cpu());
  Floats x(4);
  Floats y(4);
  Matmul op{.src = {{2, 2}, f32}, .weights = {{2, 2}, f32}};
  const auto call = [&](void* dst, std::optional<std::int64_t> rows) {
    return refusal([&] {
      plan(stream.engine(), op)(stream,
                                {.src = x.data(), .weights = x.data(), .dst = dst, .rows = rows});
    });
  };
  EXPECT_EQ(call(x.data(), {}), "matmul: dst overlaps src; they must be apart");
  EXPECT_EQ(call(y.data(), 2),
            "matmul: rows is 2; it must be left out, since the plan has no runtime_rows");
  op.runtime_rows = true;
  EXPECT_EQ(call(y.data(), {}), "matmul: rows is missing; with runtime_rows it must be given");
  EXPECT_EQ(call(y.data(), -1), "matmul: rows is -1; it must be at least 0");
}

/// Small whole numbers, with which every sum here is exact.
Floats whole_numbers(const TensorDesc& desc, int seed) {
  Floats values(desc.elements());
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>((i * i + seed * i + seed) % 7) - 3;
  return values;
}

/// The loss is the sum of dst times diff_dst. It is linear in each argument, so a difference of 1
/// gives the gradient exactly.
template <class Data, class Weights, class Forward>
void expect_true_gradients(const Forward& given) {
  const Stream stream(Engine::cpu());
  const PlanOptions reference{.only = {"reference"}};
  const auto forward = plan(stream.engine(), given, reference);
  detail::Layer layer = detail::Traits<Forward>::layer(forward.op());
  Floats src = whole_numbers(layer.src, 1);
  Floats weights = whole_numbers(layer.weights, 2);
  Floats bias = whole_numbers(layer.bias, 3);
  const Floats diff_dst = whole_numbers(layer.dst, 4);
  const auto loss = [&] {
    Floats dst(diff_dst.size());
    forward(stream,
            {.src = src.data(), .weights = weights.data(), .bias = bias.data(), .dst = dst.data()});
    return std::inner_product(dst.begin(), dst.end(), diff_dst.begin(), 0.0F);
  };
  const auto differences = [&, before = loss()](Floats& values) {
    Floats result;
    for (float& value : values) {
      value += 1;
      result.push_back(loss() - before);
      value -= 1;
    }
    return result;
  };

  Floats diff_src(src.size());
  Floats diff_weights(weights.size());
  Floats diff_bias(bias.size());
  plan(stream.engine(), layer.as<Data>(), reference)(
      stream,
      {.diff_src = diff_src.data(), .weights = weights.data(), .diff_dst = diff_dst.data()});
  plan(stream.engine(), layer.as<Weights>(), reference)(stream,
                                                        {.src = src.data(),
                                                         .diff_weights = diff_weights.data(),
                                                         .diff_bias = diff_bias.data(),
                                                         .diff_dst = diff_dst.data()});
  EXPECT_EQ(diff_src, differences(src));
  EXPECT_EQ(diff_weights, differences(weights));
  EXPECT_EQ(diff_bias, differences(bias));
}

template <class Op>
Op windowed() {
  return {.src = {{2, 4, 5, 4}, f32},
          .weights = {{2, 3, 2, 3, 2}, f32},
          .bias = {{6}, f32},
          .strides = {2, 3},
          .dilations = {1, 2},
          .padding_begin = {2, 0},
          .padding_end = {1, 2}};
}

TEST(ContractionReference, GradientsMatchFiniteDifferences) {
  expect_true_gradients<ConvolutionBackwardData, ConvolutionBackwardWeights>(
      windowed<Convolution>());
  expect_true_gradients<DeconvolutionBackwardData, DeconvolutionBackwardWeights>(
      windowed<Deconvolution>());
  expect_true_gradients<InnerProductBackwardData, InnerProductBackwardWeights>(
      InnerProduct{.src = {{3, 2, 4}, f32}, .weights = {{5, 2, 4}, f32}, .bias = {{5}, f32}});
}

Floats fractions(const TensorDesc& desc) {
  Floats values(desc.elements());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
  return values;
}

template <class Op>
void expect_the_same_bits(const Op& op) {
  const Floats src = fractions(op.src);
  const Floats weights = fractions(op.weights);
  const auto result = [&](int threads) {
    const Stream stream(Engine::cpu({.threads = threads}));
    const auto product = plan(stream.engine(), op);
    Floats dst(product.op().dst.elements());
    product(stream, {.src = src.data(), .weights = weights.data(), .dst = dst.data()});
    return bytes_of(dst);
  };
  for (const int threads : {2, 7}) EXPECT_TRUE(result(threads) == result(1)) << threads;
}

TEST(ContractionThreads, GiveTheSameBits) {
  expect_the_same_bits(Matmul{.src = {{130, 700}, f32}, .weights = {{700, 100}, f32}});
  expect_the_same_bits(Matmul{.src = {{20, 9000}, f32, "ba"}, .weights = {{9000, 32}, f32}});
  expect_the_same_bits(Matmul{.src = {{5, 300}, f32}, .weights = {{300, 900}, f32, "ba"}});
  // Blocks decide which rows share a tile, and whether a depthwise tile slides.
  for (const std::int64_t groups : {1, 72}) {
    expect_the_same_bits(Convolution{.src = {{1, 72, 23, 19}, f32, "axb"},
                                     .weights = {{72, 72 / groups, 3, 3}, f32},
                                     .padding_begin = {1, 1},
                                     .padding_end = {1, 1},
                                     .groups = groups});
  }
}

/// Address space of which only the first `usable` bytes can be touched.
class Mapping {
 public:
  Mapping(std::size_t usable, std::size_t bytes)
      : bytes_(bytes),
        start_(
            mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    EXPECT_EQ(mprotect(start_, usable, PROT_READ | PROT_WRITE), 0);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(start_, bytes_); }
  float* floats() const { return static_cast<float*>(start_); }

 private:
  std::size_t bytes_;
  void* start_;
};

TEST(ContractionMemory, TensorsMayEndAtAPageBoundary) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const Mapping input(4 * page, 5 * page);
  const Mapping output(4 * page, 5 * page);
  std::fill_n(input.floats(), page, 1.0F);
  const Stream stream(Engine::cpu());
  const auto check = [&](const auto& op, float last) {
    const auto run = plan(stream.engine(), op);
    run(stream, {.src = input.floats() + page - op.src.elements(),
                 .weights = input.floats() + page - op.weights.elements(),
                 .dst = output.floats() + page - run.op().dst.elements()});
    EXPECT_EQ(output.floats()[page - 1], last);
  };
  for (const char* tag : {"ab", "ba"}) {
    for (const std::int64_t rows : {3, 19}) {
      check(Matmul{.src = {{rows, 67}, f32, tag}, .weights = {{67, 21}, f32, tag}}, 67);
    }
  }
  check(Convolution{.src = {{1, 21, 7}, f32, "axb"},
                    .weights = {{21, 1, 3}, f32, "xba"},
                    .padding_end = {1},
                    .groups = 21},
        2);
  // Sliding tiles, and channels first in place.
  check(
      Convolution{
          .src = {{1, 21, 14}, f32, "axb"}, .weights = {{21, 1, 3}, f32, "xba"}, .groups = 21},
      3);
  check(
      Convolution{
          .src = {{1, 5, 29}, f32}, .weights = {{16, 5, 3}, f32, "xba"}, .padding_end = {1}},
      10);
}

TEST(ContractionMemory, OffsetsHave64Bits) {
  constexpr std::int64_t far = (std::int64_t{1} << 32) + 2;
  const Mapping memory(sizeof(float) * (far + 2), sizeof(float) * (far + 2));
  float* x = memory.floats();
  x[0] = 1, x[1] = 2, x[far] = 3, x[far + 1] = 4;
  const TensorDesc spread = TensorDesc::strided({2, 2}, f32, {far, 1});
  const Stream stream(Engine::cpu());
  Floats y(4);
  plan(stream.engine(), Matmul{.src = spread, .weights = spread})(
      stream, {.src = x, .weights = x, .dst = y.data()});
  EXPECT_EQ(y, (Floats{7, 10, 15, 22}));
}

TEST(ContractionTiling, SuitsTheShapeAndTheDevice) {
  using namespace detail::gpu::gemm;
  const auto tiling = [](std::int64_t m, std::int64_t k, std::int64_t n, std::size_t local_bytes) {
    using Traits = detail::Traits<Matmul>;
    const Matmul op = Traits::complete({.src = {{m, k}, f32}, .weights = {{k, n}, f32}});
    return choose_tiling({.multiprocessors = 132, .local_bytes = local_bytes},
                         detail::lower(Traits::problem(op, Traits::arguments(op)))[0], false);
  };
  const Tiling large = tiling(4096, 4096, 4096, 49152);
  EXPECT_EQ(tile_shapes[large.shape].rows * tile_shapes[large.shape].columns, 128 * 128);
  EXPECT_EQ(large.split.parts, 1);
  EXPECT_LE(tile_shapes[tiling(4096, 4096, 4096, 32768).shape].local_bytes(), 32768U);
  EXPECT_EQ(tile_shapes[tiling(8, 4096, 16384, 49152).shape].rows, 16);
  const Split split = tiling(128, 100000, 128, 49152).split;
  EXPECT_GT(split.parts, 32);
  EXPECT_GE(split.parts * split.terms, 100000);
  EXPECT_LT((split.parts - 1) * split.terms, 100000);
}

}  // namespace
}  // namespace treadle::test
