#pragma once

// What the reference's two passes of a recurrent network share.
//
// Errors are carried as everywhere else, but for one thing: those of a product's terms add as the
// root of their squares. Added outright, they would grow tenfold at each step and allow anything.

#include <vector>

#include "core/rnn_problem.hpp"
#include "reference/reference.hpp"

namespace treadle::detail::reference::rnn {

struct Number : Estimate {
  Number(Estimate x = {}) : Estimate(x) {}
  Number(double exact) : Estimate{exact} {}

  friend Number operator+(Number a, Number b) { return binary(BinaryAlg::add, a, b); }
  friend Number operator-(Number a, Number b) { return binary(BinaryAlg::sub, a, b); }
  friend Number operator*(Number a, Number b) { return binary(BinaryAlg::mul, a, b); }
  friend Number operator/(Number a, Number b) { return binary(BinaryAlg::div, a, b); }
};

inline Number sigmoid(Number x) { return eltwise({EltwiseAlg::logistic}, x); }
inline Number squash(Number x) { return eltwise({EltwiseAlg::tanh}, x); }

class Matrix {
 public:
  Matrix(std::int64_t rows = 0, std::int64_t columns = 0)
      : rows_(rows), columns_(columns), elements_(rows * columns) {}
  Matrix(std::int64_t rows, std::int64_t columns,
         const std::function<Number(std::int64_t, std::int64_t)>& element);

  std::int64_t rows() const { return rows_; }
  std::int64_t columns() const { return columns_; }
  Number& operator()(std::int64_t row, std::int64_t column) {
    return elements_[row * columns_ + column];
  }
  Number operator()(std::int64_t row, std::int64_t column) const {
    return elements_[row * columns_ + column];
  }
  Matrix transposed() const;

 private:
  std::int64_t rows_;
  std::int64_t columns_;
  std::vector<Number> elements_;
};

/// A matrix of all steps has the row t * batch + n for step t of sequence n. Its columns, and the
/// weights', are gate by gate.
class Network : protected RnnSlots {
 protected:
  template <class Op>
  Network(const Op& op, const Job& job)
      : job(job),
        cell(op.cell),
        direction(op.direction),
        joins(op.join_each_layer),
        activation{op.activation == RnnActivation::tanh   ? EltwiseAlg::tanh
                   : op.activation == RnnActivation::relu ? EltwiseAlg::relu
                                                          : EltwiseAlg::logistic,
                   op.negative_slope},
        math(op.math),
        type(op.src_layer.dtype()),
        steps(op.src_layer.dims()[0]),
        batch(op.src_layer.dims()[1]),
        layers(op.weights_iter.dims()[0]),
        directions(op.weights_iter.dims()[1]),
        gates(op.weights_iter.dims()[3]),
        hidden(op.weights_iter.dims()[4]) {}

  bool is_inside(std::int64_t t, std::int64_t n) const {
    return !job.has(lengths) || static_cast<double>(t) < job.at(lengths, {n});
  }
  /// The position of a direction's step number `step`.
  std::int64_t time_of(std::int64_t d, std::int64_t step) const {
    return d == 1 || direction == RnnDirection::right_to_left ? steps - 1 - step : step;
  }

  /// What an element of data or of a state stands for; 0 if the call lacks the tensor.
  Number datum(int slot, const Dims& position) const;
  Matrix state(int slot, std::int64_t layer, std::int64_t d, std::int64_t width) const;
  /// With zeros past each sequence's end.
  Matrix source() const;
  /// Inputs by the units of the gates from `first` to `end` - 1.
  Matrix weights(int slot, std::int64_t layer, std::int64_t d, std::int64_t first,
                 std::int64_t end) const;
  Matrix input_weights(std::int64_t layer, std::int64_t d) const;
  /// The directions' outputs side by side, or added.
  Matrix join(const std::vector<Matrix>& outputs) const;

  /// With the error of rounding it to src_layer's type.
  Matrix rounded(const Matrix& exact) const;
  Matrix multiply(const Matrix& a, const Matrix& b) const;

  const Job& job;
  RnnCell cell;
  RnnDirection direction;
  bool joins;
  Activation activation;
  MathMode math;
  DType type;
  std::int64_t steps;
  std::int64_t batch;
  std::int64_t layers;
  std::int64_t directions;
  std::int64_t gates;
  std::int64_t hidden;
  double data_scale = 1;
  double data_zero_point = 0;
};

}  // namespace treadle::detail::reference::rnn
