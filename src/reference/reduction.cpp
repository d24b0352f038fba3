#include "ops/reduction.hpp"

#include <cmath>
#include <limits>

#include "reference/groups.hpp"
#include "reference/total.hpp"

namespace treadle::detail::reference {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

using Elements = std::vector<double>;

Estimate extreme(BinaryAlg alg, const Elements& elements) {
  Estimate result{alg == BinaryAlg::min ? infinity : -infinity};
  for (const double x : elements) {
    result = binary(alg, result, {x});
    result.error = 0;  // Nothing is rounded.
  }
  return result;
}

/// Its logarithm is a sum, of terms that are each off by a rounding.
Estimate product(const Elements& elements) {
  double mantissa = 1;
  double exponent = 0;
  for (const double x : elements) {
    int more = 0;
    mantissa = std::frexp(mantissa * x, &more);
    exponent += more;
  }
  const double value = std::ldexp(mantissa, static_cast<int>(std::clamp(exponent, -900.0, 900.0)));
  if (mantissa == 0 || !std::isfinite(mantissa)) return {value};
  return {value, std::abs(value) * sum_error(std::ssize(elements), 1)};
}

Estimate norm(const Reduction& op, const Elements& elements) {
  using enum ReductionAlg;
  const bool rooted = op.alg <= norm_lp_sum;
  // Relative to the largest term, so that a root is right even where its argument overflows.
  double unit = std::pow(op.epsilon, 1.0 / op.p);
  for (const double x : elements) unit = std::max(unit, std::abs(x));
  if (!rooted || unit == 0 || std::isinf(unit)) unit = 1;
  Total total;
  for (const double x : elements) total.add(std::pow(std::abs(x) / unit, op.p));
  const Estimate all = total.sum(0x1p-21);
  const double floor = std::pow(std::pow(op.epsilon, 1.0 / op.p) / unit, op.p);
  const auto finish = [&](double s) {
    s = op.alg == norm_lp_max || op.alg == norm_lp_power_p_max ? std::max(s, floor) : s + floor;
    return rooted ? unit * std::pow(s, 1.0 / op.p) : s;
  };
  const double value = finish(all.value);
  if (!std::isfinite(value)) return {value};
  return {value, finish(all.value + all.error) - value + 4 * ulp(DType::f32, value)};
}

Estimate reduce(const Reduction& op, const Elements& elements) {
  if (op.alg >= ReductionAlg::norm_lp_max) return norm(op, elements);
  if (op.alg == ReductionAlg::min) return extreme(BinaryAlg::min, elements);
  if (op.alg == ReductionAlg::max) return extreme(BinaryAlg::max, elements);
  if (op.alg == ReductionAlg::mul) return product(elements);
  Total total;
  for (const double x : elements) total.add(x);
  if (op.alg == ReductionAlg::sum) return total.sum();
  return elements.empty() ? Estimate{std::numeric_limits<double>::quiet_NaN()} : total.mean();
}

}  // namespace

void compute(const Reduction& op, const Job& job) {
  using Slot = Traits<Reduction>;
  const bool exact =
      is_integer(op.src.dtype()) && op.post_ops.empty() &&
      (op.alg == ReductionAlg::sum || (op.alg == ReductionAlg::mul && is_integer(op.dst.dtype())));
  const Groups groups(op.src.dims(), op.dst.dims());
  const std::vector<Estimate> results = groups.map(job, [&](std::int64_t group) {
    Elements elements;
    groups.for_each(group, [&](const Dims& p) { elements.push_back(job.at(Slot::src, p)); });
    return reduce(op, elements);
  });
  job.fill(Slot::dst, [&](const Dims& p) {
    Estimate result = results[groups.of(p)];
    if (exact) result.error = 0;
    return job.post_ops(result, op.post_ops, Slot::post_ops, Slot::dst, p);
  });
}

}  // namespace treadle::detail::reference
