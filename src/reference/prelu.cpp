#include "ops/prelu.hpp"

#include <cmath>

#include "reference/groups.hpp"
#include "reference/total.hpp"

namespace treadle::detail::reference {

void compute(const PRelu& op, const Job& job) {
  using Slot = Traits<PRelu>;
  const bool integers =
      is_integer(op.src.dtype()) && is_integer(op.slope.dtype()) && op.post_ops.empty();
  job.fill(Slot::dst, [&](const Dims& p) {
    const Estimate y = prelu(in_f32({job.at(Slot::src, p)}), in_f32({job.at(Slot::slope, p)}));
    const bool exact = integers && std::abs(y.value) < 0x1p53;
    return job.post_ops({y.value, exact ? 0 : y.error}, op.post_ops, Slot::post_ops, Slot::dst, p);
  });
}

void compute(const PReluBackward& op, const Job& job) {
  using Slot = Traits<PReluBackward>;
  const Groups groups(op.src.dims(), op.slope.dims());
  const std::vector<Estimate> sums = groups.map(job, [&](std::int64_t group) {
    Total total;
    groups.for_each(group, [&](const Dims& p) {
      const double x = job.at(Slot::src, p);
      total.add(x > 0 ? 0 : x * job.at(Slot::diff_dst, p));
    });
    return total.sum();
  });
  job.fill(Slot::diff_slope, [&](const Dims& p) { return sums[groups.of(p)]; });
  job.fill(Slot::diff_src, [&](const Dims& p) {
    const double x = job.at(Slot::src, p);
    const double factor = x > 0 ? 1 : std::isnan(x) ? x : job.at(Slot::slope, p);
    return binary(BinaryAlg::mul, {factor}, {job.at(Slot::diff_dst, p)});
  });
}

}  // namespace treadle::detail::reference
