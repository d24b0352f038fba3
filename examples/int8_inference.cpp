// A linear layer in 8 bits beside the same in f32. The weights get a scale for each output, and are
// quantized and packed once.
//
//     int8_inference [ENGINE]

#include <cmath>
#include <iostream>

#include "tensor.hpp"

using namespace treadle;

int main(int count, char** words) try {
  const Engine engine = Engine::open(count > 1 ? words[1] : "best");
  const Stream stream(engine);
  constexpr std::int64_t rows = 64;
  constexpr std::int64_t inputs = 256;
  constexpr std::int64_t outputs = 128;
  const Tensor x = random_tensor(stream, {{rows, inputs}, DType::f32});
  const Tensor w = random_tensor(stream, {{inputs, outputs}, DType::f32}, 0.06F);

  const Quantization whole{.scale = 0};
  const Quantization by_output{.scale = 1 << 1};
  const auto layer = plan(engine, Matmul{.src = {{rows, inputs}, DType::s8},
                                         .weights = TensorDesc::any({inputs, outputs}, DType::s8),
                                         .post_ops = {relu()},
                                         .src_quantization = whole,
                                         .weights_quantization = by_output});

  // Writes `values` to `bytes`, and returns the scales: the largest magnitude along `axes`, / 127.
  const auto quantize = [&](const Tensor& values, const Tensor& bytes, const Quantization& how,
                            const Dims& scales_shape) {
    const Tensor sizes{stream, values.desc};
    Tensor scales{stream, {scales_shape, DType::f32}};
    plan(engine, Eltwise{.src = values.desc, .function = {EltwiseAlg::abs}})(
        stream, {.src = values.data(), .dst = sizes.data()});
    plan(engine, Reduction{.src = sizes.desc,
                           .dst = scales.desc,
                           .alg = ReductionAlg::max,
                           .post_ops = {Activation{EltwiseAlg::linear, 1.0F / 127}}})(
        stream, {.src = sizes.data(), .dst = scales.data()});
    plan(engine, Reorder{.src = values.desc, .dst = bytes.desc, .dst_quantization = how})(
        stream, {.src = values.data(),
                 .dst = bytes.data(),
                 .dst_quantization = {scales.memory.data<float>()}});
    stream.wait();  // Before `sizes` is freed.
    return scales;
  };
  const Tensor w8{stream, layer.op().weights};
  const Tensor x8{stream, layer.op().src};
  const Tensor w_scales = quantize(w, w8, by_output, {1, outputs});
  const Tensor x_scale = quantize(x, x8, whole, {1, 1});

  const Tensor y{stream, layer.op().dst};
  layer(stream, {.src = x8.data(),
                 .weights = w8.data(),
                 .dst = y.data(),
                 .src_quantization = {x_scale.memory.data<float>()},
                 .weights_quantization = {w_scales.memory.data<float>()}});
  const std::vector<float> got = y.read();

  plan(engine, Matmul{.src = x.desc, .weights = w.desc, .post_ops = {relu()}})(
      stream, {.src = x.data(), .weights = w.data(), .dst = y.data()});
  const std::vector<float> wanted = y.read();
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    errors += std::pow(got[i] - wanted[i], 2);
    squares += std::pow(wanted[i], 2);
  }
  const double error = std::sqrt(errors / squares);
  std::cout << "On " << engine.name() << ", 8 bits differ from f32 by " << 100 * error << "%\n";
  return error < 0.02 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
