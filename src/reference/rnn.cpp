#include "reference/rnn.hpp"

#include <algorithm>
#include <cmath>

#include "core/element.hpp"

namespace treadle::detail::reference::rnn {
namespace {

/// Rounding errors lie evenly within half a step, so with this many steps for each, the root of
/// their squares is seven standard deviations of their sum.
constexpr double steps_a_rounding = 2;

bool holds(DType type, double value) {
  std::byte bits[sizeof(double)];
  write(bits, type, value);
  return read<double>(bits, type) == value;
}

}  // namespace

Matrix::Matrix(std::int64_t rows, std::int64_t columns,
               const std::function<Number(std::int64_t, std::int64_t)>& element)
    : Matrix(rows, columns) {
  for (std::int64_t i = 0; i < rows * columns; ++i)
    elements_[i] = element(i / columns, i % columns);
}

Matrix Matrix::transposed() const {
  return {columns_, rows_, [&](std::int64_t i, std::int64_t j) { return (*this)(j, i); }};
}

Number Network::datum(int slot, const Dims& position) const {
  if (!job.has(slot)) return 0.0;
  const Number element = job.at(slot, position);
  return is_integer(job.desc(slot).dtype()) ? (element - data_zero_point) * data_scale : element;
}

Matrix Network::state(int slot, std::int64_t layer, std::int64_t d, std::int64_t width) const {
  return {batch, width,
          [&](std::int64_t n, std::int64_t j) { return datum(slot, {layer, d, n, j}); }};
}

Matrix Network::source() const {
  return {steps * batch, job.desc(src_layer).dims()[2], [&](std::int64_t row, std::int64_t i) {
            const std::int64_t t = row / batch;
            const std::int64_t n = row % batch;
            return is_inside(t, n) ? datum(src_layer, {t, n, i}) : Number();
          }};
}

Matrix Network::weights(int slot, std::int64_t layer, std::int64_t d, std::int64_t first,
                        std::int64_t end) const {
  const bool is_scaled = is_integer(type) && job.has(weights_scale);
  return {job.desc(slot).dims()[2], (end - first) * hidden, [&](std::int64_t i, std::int64_t j) {
            const Dims position{layer, d, i, first + j / hidden, j % hidden};
            const Number weight = job.at(slot, position);
            return is_scaled ? weight * job.at(weights_scale, position) : weight;
          }};
}

Matrix Network::input_weights(std::int64_t layer, std::int64_t d) const {
  return layer > 0 && job.desc(weights_deeper).given()
             ? weights(weights_deeper, layer - 1, d, 0, gates)
             : weights(weights_layer, layer, d, 0, gates);
}

Matrix Network::join(const std::vector<Matrix>& outputs) const {
  const bool adds = direction == RnnDirection::sum;
  return {steps * batch, adds ? hidden : directions * hidden, [&](std::int64_t i, std::int64_t j) {
            return adds ? outputs[0](i, j) + outputs[1](i, j) : outputs[j / hidden](i, j % hidden);
          }};
}

Matrix Network::rounded(const Matrix& exact) const {
  return {exact.rows(), exact.columns(), [&](std::int64_t i, std::int64_t j) -> Number {
            const Number x = exact(i, j);
            if (is_integer(type)) {
              if (std::isnan(x.value)) return -data_zero_point * data_scale;  // The element 0.
              const double lowest = (type == DType::u8 ? 0 : -128) - data_zero_point;
              return Estimate{std::clamp(x.value, lowest * data_scale, (lowest + 255) * data_scale),
                              std::hypot(x.error, steps_a_rounding * data_scale)};
            }
            if (type == DType::f32 || !std::isfinite(x.value)) return x;
            if (x.error == 0 && holds(type, x.value)) return x;
            const double step = ulp(type, std::abs(x.value) + x.error);
            return Estimate{x.value, std::hypot(x.error, steps_a_rounding * step)};
          }};
}

Matrix Network::multiply(const Matrix& a, const Matrix& b) const {
  // `math` may allow both factors to be rounded, and no kernel goes below tf32's 11 bits.
  const double last_place = math == MathMode::strict ? 0 : 0x1p-10;
  const double relative = 2 * steps_a_rounding * last_place;
  Matrix product(a.rows(), b.columns());
  job.threads.run(a.rows(), [&](std::int64_t i) {
    std::vector<double> sums(b.columns());
    std::vector<double> magnitudes(b.columns());
    std::vector<double> squares(b.columns());
    for (std::int64_t k = 0; k < a.columns(); ++k) {
      const Number x = a(i, k);
      const double size = std::abs(x.value);
      for (std::int64_t j = 0; j < b.columns(); ++j) {
        const Number y = b(k, j);
        const double error =
            (x.error + relative * size) * std::abs(y.value) + (size + x.error) * y.error;
        sums[j] += x.value * y.value;
        magnitudes[j] += size * std::abs(y.value);
        squares[j] += error * error;
      }
    }
    for (std::int64_t j = 0; j < b.columns(); ++j) {
      const double carried = std::isfinite(sums[j]) ? std::sqrt(squares[j]) : 0;
      product(i, j) = Estimate{sums[j], sum_error(a.columns(), magnitudes[j]) + carried};
    }
  });
  return product;
}

}  // namespace treadle::detail::reference::rnn
