#include "ops/lrn.hpp"

#include <cmath>

#include "reference/window.hpp"

namespace treadle::detail::reference {
namespace {

/// What a power, an element-wise function, may lose: 4 ulp.
constexpr double power_error = 0x1p-21;

template <class Op>
struct Normalizer {
  Normalizer(const Op& op, const Job& job) : op(op), job(job), factor(op.alpha) {
    const bool across = op.alg == LrnAlg::across_channels;
    const std::int64_t after = (op.size - 1) / 2;
    const std::int64_t before = op.full_window ? op.size - 1 - after : after;
    for (int axis = across ? 1 : 2; axis < (across ? 2 : op.src.rank()); ++axis) {
      factor /= static_cast<double>(op.size);
      windows.gather_along(axis);
      const std::int64_t size = op.src.dims()[axis];
      for (std::int64_t o = 0; o < size; ++o) {
        const std::int64_t last = std::min(o + after, size - 1);
        for (std::int64_t i = o - std::min(o, before); i <= last; ++i) windows.link(axis, o, i);
      }
    }
  }

  double x(const Dims& position) const { return job.at(Traits<Op>::src, position); }

  /// (k + factor * the sum of squares)^-exponent
  Estimate power(const Dims& position, double exponent) const {
    Total squares;
    windows.for_each_input(position,
                           [&](const Dims& p, double, std::int64_t) { squares.add(x(p) * x(p)); });
    Total total;
    total.add(op.k);
    total.add(squares, factor);
    const Estimate base = total.sum();
    const double value = std::pow(base.value, -exponent);
    if (!std::isfinite(value) || value == 0) return {value};
    return {value, std::abs(value) * (std::abs(exponent * base.error / base.value) + power_error)};
  }

  const Op& op;
  const Job& job;
  double factor;
  Windows windows;
};

}  // namespace

void compute(const Lrn& op, const Job& job) {
  using Slot = Traits<Lrn>;
  if (op.src.elements() == 0) return;
  const Normalizer lrn(op, job);
  job.fill(Slot::dst, [&](const Dims& p) {
    const Estimate y = binary(BinaryAlg::mul, {lrn.x(p)}, lrn.power(p, op.beta));
    return job.post_ops(y, op.post_ops, Slot::post_ops, Slot::dst, p);
  });
}

void compute(const LrnBackward& op, const Job& job) {
  using Slot = Traits<LrnBackward>;
  if (op.src.elements() == 0) return;
  const Normalizer lrn(op, job);
  job.fill(Slot::diff_src, [&](const Dims& position) {
    Total total;
    double carried = 0;
    const auto add = [&](double factor, Estimate power) {
      total.add(factor * power.value);
      carried += std::abs(factor) * power.error;
    };
    add(job.at(Slot::diff_dst, position), lrn.power(position, op.beta));
    const double outer = -2 * lrn.factor * op.beta * lrn.x(position);
    lrn.windows.for_each_reader(position, [&](const Dims& p, double, std::int64_t) {
      add(outer * job.at(Slot::diff_dst, p) * lrn.x(p), lrn.power(p, op.beta + 1.0));
    });
    const Estimate sum = total.sum();
    return std::isfinite(sum.value) ? Estimate{sum.value, sum.error + carried} : sum;
  });
}

}  // namespace treadle::detail::reference
