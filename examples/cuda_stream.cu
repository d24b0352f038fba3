// Treadle after a program's own kernel, on its own CUDA stream, replayed from a graph.

#include <cmath>
#include <iostream>
#include <stdexcept>
#include <treadle/cuda.hpp>
#include <treadle/treadle.hpp>

using namespace treadle;

__global__ void count_up(float* x) { x[threadIdx.x] = logf(threadIdx.x + 1.0F); }

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

int main() try {
  const Engine engine = Engine::open("cuda");
  cudaStream_t own = nullptr;
  check(cudaStreamCreate(&own));
  const Stream stream = make_stream(engine, own);

  constexpr int size = 100;
  float* x = nullptr;
  check(cudaMalloc(&x, size * sizeof(float)));
  const auto softmax = plan(engine, Softmax{.src = {{size}, DType::f32}});

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  check(cudaStreamBeginCapture(own, cudaStreamCaptureModeGlobal));
  count_up<<<1, size, 0, own>>>(x);
  softmax(stream, {.src = x, .dst = x});
  check(cudaStreamEndCapture(own, &graph));
  check(cudaGraphInstantiate(&replay, graph));
  check(cudaGraphLaunch(replay, own));

  float last = 0;
  stream.copy(&last, x + size - 1, sizeof last);
  std::cout << "On " << engine.description() << ", 100 of 5050 is " << last << '\n';
  return std::abs(last - 100.0F / 5050) < 1e-7F ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
