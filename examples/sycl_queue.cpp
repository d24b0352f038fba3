// Treadle between two of a program's own kernels, on its own out-of-order SYCL queue.

#include <cmath>
#include <iostream>
#include <treadle/sycl.hpp>
#include <treadle/treadle.hpp>

using namespace treadle;

int main() try {
  sycl::queue queue;
  const Engine engine = make_engine(queue.get_device(), queue.get_context());
  const Stream stream = make_stream(engine, queue);

  constexpr int size = 1000;
  auto* x = sycl::malloc_shared<float>(size, queue);
  const auto root =
      plan(engine, Eltwise{.src = {{size}, DType::f32}, .function = {EltwiseAlg::sqrt}});

  const sycl::event filled =
      queue.parallel_for(size, [=](std::size_t i) { x[i] = static_cast<float>(i * i); });
  const sycl::event rooted = submit(root, stream, {.src = x, .dst = x}, {filled});
  queue.parallel_for(sycl::range(size), rooted, [=](std::size_t i) { x[i] += 1; }).wait();

  const float last = x[size - 1];
  sycl::free(x, queue);
  std::cout << "On " << engine.description() << ", sqrt(999 * 999) + 1 is " << last << '\n';
  return std::abs(last - size) < 1e-3F ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
