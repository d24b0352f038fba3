// Treadle on the caller's own CUDA stream, and in a captured graph.

#include "treadle/cuda.hpp"

#include "engines.hpp"

namespace treadle::test {
namespace {

using CudaInterop = OnEachEngine;

TEST_P(CudaInterop, AChainReplaysFromAGraph) {
  cudaStream_t own = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking), cudaSuccess);
  {
    const Stream wrapped = make_stream(engine(), own);
    EXPECT_EQ(cuda_stream(wrapped), own);
    const TensorDesc desc({1, 64, 8192}, DType::f32, Layout::channels_last);
    const Buffer x = poisoned<float>(desc.elements());
    const Buffer y = poisoned<float>(desc.elements());
    cudaGraph_t graph = nullptr;
    ASSERT_EQ(cudaStreamBeginCapture(own, cudaStreamCaptureModeGlobal), cudaSuccess);
    // The plans die before the graph runs. The sum's table is in scratch, which the norm outgrows.
    plan(engine(), Sum{.srcs = std::vector(100, desc)})(
        wrapped, {.srcs = std::vector<const void*>(100, x.data()), .dst = y.data()});
    plan(engine(), GroupNorm{.src = desc, .groups = 32, .epsilon = 0, .post_ops = {relu()}},
         {.only = {"split"}})(wrapped, {.src = y.data(), .dst = y.data()});
    ASSERT_EQ(cudaStreamEndCapture(own, &graph), cudaSuccess);
    cudaGraphExec_t runnable = nullptr;
    ASSERT_EQ(cudaGraphInstantiate(&runnable, graph, 0), cudaSuccess);

    for (const std::size_t high : {0, 1}) {
      std::vector<float> values(desc.elements());
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = i % 2 == high ? 3 : 1;
      wrapped.copy(x.data(), values.data(), x.bytes());
      ASSERT_EQ(cudaGraphLaunch(runnable, own), cudaSuccess);
      wrapped.copy(values.data(), y.data(), y.bytes());
      for (std::size_t i = 0; i < values.size(); ++i)
        ASSERT_NEAR(values[i], i % 2 == high ? 1 : 0, 1e-6) << i;
    }
    cudaGraphExecDestroy(runnable);
    cudaGraphDestroy(graph);
  }
  cudaStreamDestroy(own);
}

// A strided transposed convolution and a long matmul are several launches each.
TEST_P(CudaInterop, EveryContractionReplaysFromAGraph) {
  const Stream own(engine());
  const auto desc = [](const Dims& dims) {
    return TensorDesc(dims, DType::f16, Layout::channels_last);
  };
  const ConvolutionBackwardData spread{.diff_src = desc({2, 32, 8, 8}),
                                       .weights = desc({32, 32, 2, 2}),
                                       .diff_dst = desc({2, 32, 4, 4}),
                                       .strides = {2, 2}};
  const Matmul total{.src = {{1, 4096}, DType::f16},
                     .weights = {{4096, 8}, DType::f16},
                     .dst = {{1, 8}, DType::f32}};
  const Buffer ones = upload(std::vector(std::size_t{4096} * 8, convert<half>(1.0F)));
  const Buffer x = poisoned<half>(spread.diff_dst.elements());
  const Buffer y = poisoned<half>(4096);
  const Buffer z = poisoned<float>(8);
  for_each_plan(spread, [&](const auto& first) {
    for_each_plan(total, [&](const auto& second) {
      ASSERT_EQ(cudaStreamBeginCapture(cuda_stream(own), cudaStreamCaptureModeGlobal), cudaSuccess);
      first(own, {.diff_src = y.data(), .weights = ones.data(), .diff_dst = x.data()});
      second(own, {.src = y.data(), .weights = ones.data(), .dst = z.data()});
      cudaGraph_t graph = nullptr;
      ASSERT_EQ(cudaStreamEndCapture(cuda_stream(own), &graph), cudaSuccess);
      cudaGraphExec_t runnable = nullptr;
      ASSERT_EQ(cudaGraphInstantiate(&runnable, graph, 0), cudaSuccess);
      for (const float value : {1.0F, -3.0F}) {
        const std::vector values(spread.diff_dst.elements(), convert<half>(value));
        own.copy(x.data(), values.data(), x.bytes());
        ASSERT_EQ(cudaGraphLaunch(runnable, cuda_stream(own)), cudaSuccess);
        own.wait();
        EXPECT_EQ(download<float>(z), std::vector(8, value * 32 * 4096));
      }
      cudaGraphExecDestroy(runnable);
      cudaGraphDestroy(graph);
    });
  });
}

INSTANTIATE_TEST_SUITE_P(On, CudaInterop, testing::Values("cuda"), engine_label);

}  // namespace
}  // namespace treadle::test
