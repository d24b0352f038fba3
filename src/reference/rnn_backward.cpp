// The workspace is an input like any other: its values count as exact.

#include <utility>

#include "reference/rnn.hpp"

namespace treadle::detail::reference {
namespace rnn {
namespace {

Number sigmoid_slope(Number y) { return y * (1.0 - y); }
Number squash_slope(Number y) { return (1.0 - y) * (1.0 + y); }

Matrix sum_of(const Matrix& a, const Matrix& b) {
  return {a.rows(), a.columns(), [&](std::int64_t i, std::int64_t j) { return a(i, j) + b(i, j); }};
}

class Backward : Network {
 public:
  Backward(const RnnBackward& op, const Job& job)
      : Network(op, job),
        accumulates_(op.accumulate),
        hidden_plane_(op.workspace.dims()[4] - 1),
        results_(layers * directions) {}

  void run() {
    std::vector<Matrix> diffs = split(
        {steps * batch, job.desc(diff_dst_layer).dims()[2], [&](std::int64_t row, std::int64_t j) {
           return datum(diff_dst_layer, {row / batch, row % batch, j});
         }});
    Matrix total;
    for (std::int64_t layer = layers - 1; layer >= 0; --layer) {
      for (std::int64_t d = 0; d < directions; ++d) diffs[d] = run_layer(layer, d, diffs[d]);
      if (layer == 0 || joins) total = directions == 1 ? diffs[0] : sum_of(diffs[0], diffs[1]);
      if (layer > 0 && joins) diffs = split(total);
    }

    const auto own = [&](const Dims& at, int first_layer = 0) -> const Result& {
      return results_[(first_layer + at[0]) * directions + at[1]];
    };
    const auto weight = [&](const Matrix& all, const Dims& at) {
      return all(at[2], at[3] * hidden + at[4]);
    };
    job.fill(diff_src_layer, [&](const Dims& at) { return total(at[0] * batch + at[1], at[2]); });
    job.fill(diff_src_iter, [&](const Dims& at) { return own(at).h(at[2], at[3]); });
    job.fill(diff_src_iter_c, [&](const Dims& at) { return own(at).c(at[2], at[3]); });
    add(diff_weights_layer, [&](const Dims& at) { return weight(own(at).input_weights, at); });
    add(diff_weights_deeper, [&](const Dims& at) { return weight(own(at, 1).input_weights, at); });
    add(diff_weights_iter,
        [&](const Dims& at) { return own(at).state_weights[at[3]](at[2], at[4]); });
    add(diff_bias, [&](const Dims& at) { return own(at).bias(0, at[2] * hidden + at[3]); });
  }

 private:
  /// One layer's gradients in one direction.
  struct Result {
    Matrix h;
    Matrix c;
    Matrix input_weights;
    std::vector<Matrix> state_weights;  // By gate.
    Matrix bias;
  };

  void add(int slot, const std::function<Number(const Dims&)>& gradient) const {
    job.fill(slot, [&](const Dims& at) {
      return accumulates_ ? gradient(at) + job.at(slot, at) : gradient(at);
    });
  }

  /// The gradient of `join`.
  std::vector<Matrix> split(const Matrix& joined) const {
    std::vector<Matrix> parts(directions);
    for (std::int64_t d = 0; d < directions; ++d) {
      const std::int64_t first = direction == RnnDirection::concat ? d * hidden : 0;
      parts[d] = {steps * batch, hidden,
                  [&](std::int64_t i, std::int64_t j) { return joined(i, first + j); }};
    }
    return parts;
  }

  Matrix input_of(std::int64_t layer, std::int64_t d) const {
    if (layer == 0) return source();
    std::vector<Matrix> outputs(directions);
    for (std::int64_t below = 0; below < directions; ++below) {
      outputs[below] = {steps * batch, hidden, [&](std::int64_t row, std::int64_t j) {
                          const Dims at{layer - 1,   below,         row / batch,
                                        row % batch, hidden_plane_, j};
                          return is_inside(at[2], at[3]) ? datum(workspace, at) : Number();
                        }};
    }
    return rounded(joins ? join(outputs) : outputs[d]);
  }

  /// The gradients of a unit's gates, in the order of the bias, but for a plain GRU's r. Leaves in
  /// `dh` and `dc` what reaches the earlier states directly.
  template <class Saved>
  std::vector<Number> retreat(const Saved& saved, Number earlier_h, Number earlier_c, Number& dh,
                              Number& dc) const {
    const Number later = std::exchange(dh, {});
    if (cell == RnnCell::vanilla) return {later * derivative_from_dst(activation, saved(0).value)};
    if (cell == RnnCell::lstm) {
      const Number squashed = squash(saved(4));
      const Number total = dc + later * saved(3) * squash_slope(squashed);
      dc = total * saved(1);
      return {
          total * saved(2) * sigmoid_slope(saved(0)), total * earlier_c * sigmoid_slope(saved(1)),
          total * saved(0) * squash_slope(saved(2)), later * squashed * sigmoid_slope(saved(3))};
    }
    dh = later * saved(0);
    const Number update = later * (earlier_h - saved(2)) * sigmoid_slope(saved(0));
    const Number o = later * (1.0 - saved(0)) * squash_slope(saved(2));
    if (cell == RnnCell::gru) return {update, {}, o};
    return {update, o * saved(3) * sigmoid_slope(saved(1)), o, o * saved(1)};
  }

  /// Returns the gradient of its input.
  Matrix run_layer(std::int64_t layer, std::int64_t d, const Matrix& diff_output) {
    const bool is_gru = cell == RnnCell::gru;
    const std::int64_t width = job.desc(weights_iter).dims()[2];
    // A gate's product with weights_iter has this gate's gradient.
    const auto recurrent_gate = [&](std::int64_t g) {
      return cell == RnnCell::lbr_gru && g == 2 ? 3 : g;
    };
    const std::int64_t early_gates = is_gru ? 2 : gates;
    const Matrix early_weights = weights(weights_iter, layer, d, 0, early_gates).transposed();
    const Matrix late_weights = weights(weights_iter, layer, d, early_gates, gates).transposed();

    Matrix dh = state(diff_dst_iter, layer, d, hidden);
    Matrix dc = state(diff_dst_iter_c, layer, d, hidden);
    Matrix diff_gates(steps * batch, job.desc(diff_bias).dims()[2] * hidden);
    Matrix earlier_h(steps * batch, width);
    Matrix reset_h(steps * batch, hidden);
    const auto some_gates = [&](std::int64_t row, std::int64_t rows, std::int64_t first,
                                std::int64_t end, const auto& plane) {
      return rounded({rows, (end - first) * hidden, [&](std::int64_t i, std::int64_t j) {
                        return diff_gates(row + i, plane(first + j / hidden) * hidden + j % hidden);
                      }});
    };
    for (std::int64_t step = steps - 1; step >= 0; --step) {
      const std::int64_t t = time_of(d, step);
      const auto earlier = [&](int initial, std::int64_t plane, std::int64_t n, std::int64_t j) {
        return step == 0 ? datum(initial, {layer, d, n, j})
                         : datum(workspace, {layer, d, time_of(d, step - 1), n, plane, j});
      };
      const auto each_unit = [&](std::int64_t units, const auto& visit) {
        job.threads.run(batch * units, [&](std::int64_t i) {
          if (is_inside(t, i / units)) visit(i / units, t * batch + i / units, i % units);
        });
      };
      each_unit(width, [&](std::int64_t n, std::int64_t row, std::int64_t j) {
        earlier_h(row, j) = earlier(src_iter, hidden_plane_, n, j);
      });
      each_unit(hidden, [&](std::int64_t n, std::int64_t row, std::int64_t j) {
        dh(n, j) = dh(n, j) + diff_output(row, j);
        const std::vector<Number> own = retreat(
            [&](int plane) { return datum(workspace, {layer, d, t, n, plane, j}); },
            width == hidden ? earlier_h(row, j) : Number(),
            cell == RnnCell::lstm ? earlier(src_iter_c, 4, n, j) : Number(), dh(n, j), dc(n, j));
        for (std::int64_t g = 0; g < std::ssize(own); ++g) diff_gates(row, g * hidden + j) = own[g];
      });
      if (is_gru) {
        const Matrix late =
            multiply(some_gates(t * batch, batch, 2, 3, recurrent_gate), late_weights);
        each_unit(hidden, [&](std::int64_t n, std::int64_t row, std::int64_t j) {
          const Number reset = datum(workspace, {layer, d, t, n, 1, j});
          reset_h(row, j) = reset * earlier_h(row, j);
          diff_gates(row, hidden + j) = late(n, j) * earlier_h(row, j) * sigmoid_slope(reset);
          dh(n, j) = dh(n, j) + late(n, j) * reset;
        });
      }
      const Matrix early =
          multiply(some_gates(t * batch, batch, 0, early_gates, recurrent_gate), early_weights);
      dh = width == hidden ? sum_of(dh, early) : early;
    }

    const std::int64_t rows = steps * batch;
    const Matrix input_gates = some_gates(0, rows, 0, gates, std::identity());
    const Matrix ones(1, rows, [](std::int64_t, std::int64_t) { return 1.0; });
    Result& result = results_[layer * directions + d];
    result = {dh,
              dc,
              multiply(input_of(layer, d).transposed(), input_gates),
              {},
              multiply(ones, rounded(diff_gates))};
    for (std::int64_t g = 0; g < gates; ++g) {
      result.state_weights.push_back(
          multiply(rounded(is_gru && g == 2 ? reset_h : earlier_h).transposed(),
                   some_gates(0, rows, g, g + 1, recurrent_gate)));
    }
    return multiply(input_gates, input_weights(layer, d).transposed());
  }

  bool accumulates_;
  std::int64_t hidden_plane_;
  std::vector<Result> results_;  // By layer and direction.
};

}  // namespace
}  // namespace rnn

void compute(const RnnBackward& op, const Job& job) { rnn::Backward(op, job).run(); }

}  // namespace treadle::detail::reference
