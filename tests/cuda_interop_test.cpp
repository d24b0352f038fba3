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

INSTANTIATE_TEST_SUITE_P(On, CudaInterop, testing::Values("cuda"), engine_label);

}  // namespace
}  // namespace treadle::test
