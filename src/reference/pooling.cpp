#include "ops/pooling.hpp"

#include <cmath>
#include <limits>

#include "reference/window.hpp"

namespace treadle::detail::reference {
namespace {

/// Each link weighs what its element counts for in a mean.
template <class Op>
Windows windows_of(const Op& op, const TensorDesc& src, const TensorDesc& dst) {
  Windows windows;
  const Dims box = index_box(op.kernel, src, dst);
  const bool adaptive = op.kernel.size() == 0;
  std::int64_t pitch = op.indices.given() ? 1 : 0;
  for (int i = box.size() - 1; i >= 0; pitch *= box[i--]) {
    const std::int64_t in = src.dims()[i + 2];
    const std::int64_t out = dst.dims()[i + 2];
    windows.gather_along(i + 2);
    for (std::int64_t o = 0; o < out; ++o) {
      const std::int64_t start = adaptive ? o * in / out : o * op.strides[i] - op.padding_begin[i];
      const std::int64_t size = adaptive ? ((o + 1) * in + out - 1) / out - start : op.kernel[i];
      const auto at = [&](std::int64_t k) { return start + k * (adaptive ? 1 : op.dilations[i]); };
      const auto is_inside = [&](std::int64_t k) { return at(k) >= 0 && at(k) < in; };
      const bool padded = !adaptive && op.alg == PoolingAlg::average_with_padding;
      double count = 0;
      for (std::int64_t k = 0; k < size; ++k) {
        if (padded ? at(k) < in + op.padding_end[i] : is_inside(k)) ++count;
      }
      for (std::int64_t k = 0; k < size; ++k) {
        if (is_inside(k)) windows.link(i + 2, o, at(k), 1 / count, k * pitch);
      }
    }
  }
  return windows;
}

struct Largest {
  Estimate x{-std::numeric_limits<double>::infinity()};
  std::int64_t index = -1;
};

Largest largest(const Windows& windows, const Job& job, const Dims& position) {
  Largest best;
  windows.for_each_input(position, [&](const Dims& p, double, std::int64_t number) {
    const double x = job.at(Traits<Pooling>::src, p);
    if (best.index < 0 || x > best.x.value || (std::isnan(x) && !std::isnan(best.x.value))) {
      best = {{x}, number};
    }
    best.x.is_either_zero |= are_opposite_zeros(x, best.x.value);
  });
  return best;
}

Estimate average(const Pooling& op, const Windows& windows, const Job& job, const Dims& position) {
  Total total;
  double count = 1;
  windows.for_each_input(position, [&](const Dims& p, double weight, std::int64_t) {
    total.add(job.at(Traits<Pooling>::src, p));
    count = std::round(1 / weight);
  });
  const Estimate mean{total.sum().value / count, total.sum().error / count};
  if (op.src.dtype() == DType::s32 && op.post_ops.empty()) return in_double(mean);
  // The division can't fall below the smallest subnormal.
  return {mean.value, mean.error + (std::isfinite(mean.value) ? ulp(DType::f32, 0) : 0)};
}

}  // namespace

void compute(const Pooling& op, const Job& job) {
  using Slot = Traits<Pooling>;
  if (op.dst.elements() == 0) return;
  const Windows windows = windows_of(op, op.src, op.dst);
  job.fill(Slot::indices, [&](const Dims& p) {
    return Estimate{static_cast<double>(std::max<std::int64_t>(largest(windows, job, p).index, 0))};
  });
  job.fill(Slot::dst, [&](const Dims& p) {
    const Estimate x =
        op.alg == PoolingAlg::max ? largest(windows, job, p).x : average(op, windows, job, p);
    return job.post_ops(x, op.post_ops, Slot::post_ops, Slot::dst, p);
  });
}

void compute(const PoolingBackward& op, const Job& job) {
  using Slot = Traits<PoolingBackward>;
  if (op.diff_src.elements() == 0) return;
  const Windows windows = windows_of(op, op.diff_src, op.diff_dst);
  job.fill(Slot::diff_src, [&](const Dims& position) {
    Total total;
    Total undivided;  // Kernels may sum along one axis before they divide along the next.
    windows.for_each_reader(position, [&](const Dims& p, double weight, std::int64_t number) {
      if (op.alg != PoolingAlg::max) {
        total.add(weight * job.at(Slot::diff_dst, p));
        undivided.add(job.at(Slot::diff_dst, p));
      } else if (job.at(Slot::indices, p) == static_cast<double>(number)) {
        total.add(job.at(Slot::diff_dst, p));
      }
    });
    const bool overflows = std::isinf(undivided.sum().error);
    return overflows ? Estimate{total.sum().value, undivided.sum().error} : total.sum();
  });
}

}  // namespace treadle::detail::reference
