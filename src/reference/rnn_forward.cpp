#include <utility>

#include "reference/rnn.hpp"

namespace treadle::detail::reference {
namespace rnn {
namespace {

class Forward : Network {
 public:
  Forward(const Rnn& op, const Job& job) : Network(op, job) {
    data_scale = op.data_scale;
    data_zero_point = op.data_zero_point;
  }

  void run() {
    std::vector<Matrix> inputs(directions, source());
    std::vector<Matrix> outputs(directions);
    for (std::int64_t layer = 0; layer < layers; ++layer) {
      for (std::int64_t d = 0; d < directions; ++d) outputs[d] = run_layer(layer, d, inputs[d]);
      for (std::int64_t d = 0; d < directions && layer + 1 < layers; ++d) {
        inputs[d] = rounded(joins ? join(outputs) : outputs[d]);
      }
    }
    const Matrix output = join(outputs);
    const auto own = [&](const Dims& at) -> const Result& {
      return results_[at[0] * directions + at[1]];
    };
    give(dst_layer, [&](const Dims& at) { return output(at[0] * batch + at[1], at[2]); });
    give(dst_iter, [&](const Dims& at) { return own(at).h(at[2], at[3]); });
    give(dst_iter_c, [&](const Dims& at) { return own(at).c(at[2], at[3]); });
    give(workspace, [&](const Dims& at) {
      return own(at).saved(at[2] * batch + at[3], at[4] * hidden + at[5]);
    });
  }

 private:
  struct Result {
    Matrix h;
    Matrix c;
    Matrix saved;
  };

  void give(int slot, const std::function<Number(const Dims&)>& element) const {
    const bool quantizes = is_integer(job.desc(slot).dtype());
    job.fill(slot, [&](const Dims& at) {
      return quantizes ? element(at) / data_scale + data_zero_point : element(at);
    });
  }

  /// One unit's step, as the planes of the workspace. `x` and `u` give a gate's two products.
  template <class Input, class Recurrent>
  std::vector<Number> advance(const Input& x, const Recurrent& u, Number extra_bias, Number h,
                              Number c) const {
    const auto gate = [&](int g) { return x(g) + u(g); };
    if (cell == RnnCell::vanilla) return {eltwise(activation, gate(0))};
    if (cell == RnnCell::lstm) {
      const Number i = sigmoid(gate(0));
      const Number f = sigmoid(gate(1));
      const Number g = squash(gate(2));
      const Number o = sigmoid(gate(3));
      c = f * c + i * g;
      return {i, f, g, o, c, o * squash(c)};
    }
    const Number update = sigmoid(gate(0));
    const Number reset = sigmoid(gate(1));
    const Number linear = u(2) + extra_bias;
    const Number o = squash(cell == RnnCell::gru ? gate(2) : x(2) + reset * linear);
    h = update * h + (1.0 - update) * o;
    if (cell == RnnCell::gru) return {update, reset, o, h};
    return {update, reset, o, linear, h};
  }

  /// Returns its output.
  Matrix run_layer(std::int64_t layer, std::int64_t d, const Matrix& input) {
    const Matrix input_sums = multiply(input, input_weights(layer, d));
    const std::int64_t early_gates = cell == RnnCell::gru ? 2 : gates;
    const Matrix early_weights = weights(weights_iter, layer, d, 0, early_gates);
    const Matrix late_weights = weights(weights_iter, layer, d, early_gates, gates);
    const auto bias_of = [&](std::int64_t g, std::int64_t j) {
      return datum(bias, {layer, d, g, j});
    };

    Matrix factor = state(src_iter, layer, d, early_weights.rows());
    Matrix h = factor.columns() == hidden ? factor : Matrix(batch, hidden);
    Matrix c = state(src_iter_c, layer, d, hidden);
    Matrix output(steps * batch, hidden);
    Matrix saved(steps * batch, job.has(workspace) ? job.desc(workspace).dims()[4] * hidden : 0);
    for (std::int64_t step = 0; step < steps; ++step) {
      const std::int64_t t = time_of(d, step);
      const auto from_input = [&](std::int64_t n, std::int64_t g, std::int64_t j) {
        return input_sums(t * batch + n, g * hidden + j) + bias_of(g, j);
      };
      const Matrix early = multiply(rounded(factor), early_weights);
      Matrix late;
      if (cell == RnnCell::gru) {
        const Matrix reset(batch, hidden, [&](std::int64_t n, std::int64_t j) {
          return sigmoid(from_input(n, 1, j) + early(n, hidden + j)) * h(n, j);
        });
        late = multiply(rounded(reset), late_weights);
      }
      job.threads.run(batch * hidden, [&](std::int64_t unit) {
        const std::int64_t n = unit / hidden;
        const std::int64_t j = unit % hidden;
        std::vector<Number> planes =
            advance([&](int g) { return from_input(n, g, j); },
                    [&](int g) { return g < early_gates ? early(n, g * hidden + j) : late(n, j); },
                    cell == RnnCell::lbr_gru ? bias_of(3, j) : Number(), h(n, j), c(n, j));
        if (is_inside(t, n)) {
          output(t * batch + n, j) = h(n, j) = planes.back();
          if (cell == RnnCell::lstm) c(n, j) = planes[4];
        } else {
          planes.assign(planes.size(), {});
          planes.back() = h(n, j);
          if (cell == RnnCell::lstm) planes[4] = c(n, j);
        }
        for (std::int64_t i = 0; i * hidden < saved.columns(); ++i) {
          saved(t * batch + n, i * hidden + j) = planes[i];
        }
      });
      factor = h;
    }
    results_.push_back({std::move(h), std::move(c), std::move(saved)});
    return output;
  }

  std::vector<Result> results_;  // By layer and direction.
};

}  // namespace
}  // namespace rnn

void compute(const Rnn& op, const Job& job) { rnn::Forward(op, job).run(); }

}  // namespace treadle::detail::reference
