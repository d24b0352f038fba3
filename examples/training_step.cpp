// Steps of gradient descent on a small network: convolution + ReLU, max pooling, a linear layer,
// and the cross-entropy of its log-softmax.
//
//     training_step [ENGINE]

#include <iostream>
#include <numeric>

#include "tensor.hpp"

using namespace treadle;

int main(int count, char** words) try {
  const Engine engine = Engine::open(count > 1 ? words[1] : "best");
  const Stream stream(engine);
  constexpr int batch = 16;
  constexpr int classes = 4;

  const Tensor x = random_tensor(stream, {{batch, 3, 18, 18}, DType::f32, Layout::channels_last});
  const Tensor filters = random_tensor(stream, {{8, 3, 3, 3}, DType::f32}, 0.2F);
  const Tensor weights = random_tensor(stream, {{classes, 8, 8, 8}, DType::f32}, 0.02F);

  // Each plan infers its result, which the next one takes.
  const auto conv =
      plan(engine, Convolution{.src = x.desc, .weights = filters.desc, .post_ops = {relu()}});
  const Tensor maps{stream, conv.op().dst};
  const auto pool = plan(
      engine, Pooling{.src = maps.desc, .kernel = {2, 2}, .strides = {2, 2}, .save_indices = true});
  const Tensor pooled{stream, pool.op().dst};
  const Tensor indices{stream, pool.op().indices};
  const auto linear = plan(engine, InnerProduct{.src = pooled.desc, .weights = weights.desc});
  const Tensor scores{stream, linear.op().dst};
  const auto softmax = plan(engine, Softmax{.src = scores.desc, .log = true});

  const Tensor d_scores{stream, scores.desc};
  const Tensor d_pooled{stream, pooled.desc};
  const Tensor d_maps{stream, maps.desc};
  const Tensor d_weights{stream, weights.desc};
  const Tensor d_filters{stream, filters.desc};
  const auto softmax_back = plan(engine, SoftmaxBackward{.dst = scores.desc, .log = true});
  const auto linear_back =
      plan(engine, InnerProductBackwardData{
                       .diff_src = pooled.desc, .weights = weights.desc, .diff_dst = scores.desc});
  const auto linear_weights =
      plan(engine, InnerProductBackwardWeights{
                       .src = pooled.desc, .diff_weights = weights.desc, .diff_dst = scores.desc});
  const auto pool_back =
      plan(engine, PoolingBackward{.diff_src = maps.desc, .kernel = {2, 2}, .strides = {2, 2}});
  const auto relu_back = plan(engine, EltwiseBackward{.dst = maps.desc, .function = relu()});
  const auto conv_weights =
      plan(engine, ConvolutionBackwardWeights{
                       .src = x.desc, .diff_weights = filters.desc, .diff_dst = maps.desc});
  const auto descend = [&](const Tensor& value, const Tensor& gradient) {
    const auto sum = plan(engine, Sum{.srcs = {value.desc, gradient.desc}, .scales = {1, -0.02F}});
    sum(stream, {.srcs = {value.data(), gradient.data()}, .dst = value.data()});
  };

  // The loss is these weights times the log-probabilities, so they are its gradient too.
  std::vector<float> labels(std::size_t{batch} * classes);
  for (int i = 0; i < batch; ++i) labels[i * classes + i % classes] = -1.0F / batch;
  const Tensor d_loss{stream, scores.desc};
  d_loss.write(labels);

  float loss = 0;
  for (int step = 0; step <= 40; ++step) {
    conv(stream, {.src = x.data(), .weights = filters.data(), .dst = maps.data()});
    pool(stream, {.src = maps.data(), .dst = pooled.data(), .indices = indices.data()});
    linear(stream, {.src = pooled.data(), .weights = weights.data(), .dst = scores.data()});
    softmax(stream, {.src = scores.data(), .dst = scores.data()});
    loss = std::inner_product(labels.begin(), labels.end(), scores.read().begin(), 0.0F);
    if (step % 10 == 0) std::cout << "step " << step << ": loss " << loss << '\n';

    softmax_back(stream,
                 {.dst = scores.data(), .diff_dst = d_loss.data(), .diff_src = d_scores.data()});
    linear_weights(
        stream,
        {.src = pooled.data(), .diff_weights = d_weights.data(), .diff_dst = d_scores.data()});
    linear_back(
        stream,
        {.diff_src = d_pooled.data(), .weights = weights.data(), .diff_dst = d_scores.data()});
    pool_back(stream,
              {.diff_dst = d_pooled.data(), .indices = indices.data(), .diff_src = d_maps.data()});
    relu_back(stream, {.dst = maps.data(), .diff_dst = d_maps.data(), .diff_src = d_maps.data()});
    conv_weights(stream,
                 {.src = x.data(), .diff_weights = d_filters.data(), .diff_dst = d_maps.data()});
    descend(weights, d_weights);
    descend(filters, d_filters);
  }
  stream.wait();
  return loss < 0.5F ? 0 : 1;  // Guessing gives 1.39.
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
