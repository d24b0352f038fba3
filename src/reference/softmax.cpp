#include "ops/softmax.hpp"

#include <cfloat>
#include <cmath>
#include <limits>

#include "reference/groups.hpp"
#include "reference/total.hpp"

namespace treadle::detail::reference {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Groups rows_of(const Dims& dims, int axis) { return {dims, along(dims, ~per_axis(axis))}; }

/// x - max, a sum of two terms. Infinite elements share their row equally.
Estimate below(Estimate x, Estimate max) {
  if (x.value == max.value && x.value > -infinity) return {0, x.error + max.error};
  const double value = x.value - max.value;
  if (!std::isfinite(value)) return {value};
  return {value, x.error + max.error + 4 * std::sqrt(2) * 0x1p-24 * std::abs(value)};
}

Estimate exp_of(Estimate x) {
  const double value = std::exp(x.value);
  const double moved = std::exp(std::min(x.value + x.error, 0.0)) - value;
  return {value, std::max(moved, value - std::exp(x.value - x.error)) + 4 * ulp(DType::f32, value)};
}

}  // namespace

void compute(const Softmax& op, const Job& job) {
  using Slot = Traits<Softmax>;
  const auto source = [&](const Dims& p) { return in_f32({job.at(Slot::src, p)}); };
  struct Row {
    Estimate max{-infinity};
    Estimate sum;
    bool masked = true;
  };
  const Groups groups = rows_of(op.src.dims(), op.axis);
  const std::vector<Row> rows = groups.map(job, [&](std::int64_t group) {
    Row row;
    groups.for_each(group, [&](const Dims& p) {
      if (source(p).value > row.max.value) row.max = source(p);
      row.masked &= source(p).value == -infinity;
    });
    groups.for_each(group, [&](const Dims& p) {
      const Estimate term = exp_of(below(source(p), row.max));
      row.sum = {row.sum.value + term.value, row.sum.error + term.error};
    });
    row.sum.error += sum_error(groups.size(), row.sum.value);
    return row;
  });

  job.fill(Slot::dst, [&](const Dims& p) {
    const Row& row = rows[groups.of(p)];
    const Estimate d = below(source(p), row.max);
    Estimate y{std::numeric_limits<double>::quiet_NaN()};
    if (row.masked) {
      if (op.masked_rows == MaskedRows::zero) y = {op.log ? -infinity : 0};
    } else if (!std::isnan(row.sum.value)) {
      y = op.log ? binary(BinaryAlg::sub, d, eltwise({EltwiseAlg::log}, row.sum))
                 : binary(BinaryAlg::div, exp_of(d), row.sum);
    }
    y = job.dequantize(y, Slot::src_scale, p);
    y = job.post_ops(y, op.post_ops, Slot::post_ops, Slot::dst, p);
    return job.quantize(y, Slot::dst_scale, p);
  });
}

void compute(const SoftmaxBackward& op, const Job& job) {
  using Slot = Traits<SoftmaxBackward>;
  const Groups groups = rows_of(op.dst.dims(), op.axis);
  const std::vector<Estimate> sums = groups.map(job, [&](std::int64_t group) {
    Total total;
    groups.for_each(group, [&](const Dims& p) {
      total.add(job.at(Slot::diff_dst, p) * (op.log ? 1 : job.at(Slot::dst, p)));
    });
    return total.sum();
  });
  job.fill(Slot::diff_src, [&](const Dims& p) {
    const Estimate y{job.at(Slot::dst, p)};
    const Estimate dy{job.at(Slot::diff_dst, p)};
    const Estimate sum = sums[groups.of(p)];
    return op.log ? binary(BinaryAlg::sub, dy,
                           binary(BinaryAlg::mul, eltwise({EltwiseAlg::exp}, y), sum))
                  : binary(BinaryAlg::mul, y, binary(BinaryAlg::sub, dy, sum));
  });
}

}  // namespace treadle::detail::reference
