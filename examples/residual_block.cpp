// A diffusion model's residual block in four calls: twice a group norm with SiLU and a convolution.
// The time embedding and the skip connection are added inside the convolutions.
//
//     residual_block [ENGINE]

#include <cmath>
#include <iostream>

#include "tensor.hpp"

using namespace treadle;

int main(int count, char** words) try {
  const Engine engine = Engine::open(count > 1 ? words[1] : "best");
  const Stream stream(engine);

  const TensorDesc image({2, 64, 32, 32}, DType::f32, Layout::channels_last);
  const TensorDesc kernel({64, 64, 3, 3}, DType::f32, Layout::channels_last);
  const TensorDesc embedding({2, 64, 1, 1}, DType::f32);
  const auto convolution_plus = [&](const TensorDesc& operand) {
    return plan(engine, Convolution{.src = image,
                                    .weights = kernel,
                                    .padding_begin = {1, 1},
                                    .padding_end = {1, 1},
                                    .post_ops = {BinaryPostOp{BinaryAlg::add, operand}}});
  };
  const auto norm = plan(engine, GroupNorm{.src = image, .groups = 32, .post_ops = {swish()}});
  const auto first = convolution_plus(embedding);
  const auto second = convolution_plus(image);

  const Tensor x = random_tensor(stream, image);
  const Tensor time = random_tensor(stream, embedding);
  const Tensor w1 = random_tensor(stream, kernel, 0.05F);
  const Tensor w2 = random_tensor(stream, kernel, 0.05F);
  const Tensor h{stream, image};
  const Tensor y{stream, image};

  norm(stream, {.src = x.data(), .dst = h.data()});
  first(stream,
        {.src = h.data(), .weights = w1.data(), .dst = y.data(), .post_ops = {time.data()}});
  norm(stream, {.src = y.data(), .dst = h.data()});
  second(stream, {.src = h.data(), .weights = w2.data(), .dst = y.data(), .post_ops = {x.data()}});

  // What the block adds to x: 576 weights of 0.05 times activations of about 0.6.
  const std::vector<float> before = x.read();
  const std::vector<float> after = y.read();
  double squares = 0;
  for (std::size_t i = 0; i < after.size(); ++i) squares += std::pow(after[i] - before[i], 2);
  const double size = std::sqrt(squares / static_cast<double>(after.size()));
  std::cout << "On " << engine.name() << " the block moved its input by " << size << '\n';
  return size > 0.6 && size < 0.8 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
