#include "ops/resampling.hpp"

#include "reference/window.hpp"

namespace treadle::detail::reference {
namespace {

struct Fraction {
  std::int64_t numerator;
  std::int64_t denominator;
};

/// Where position o of dst lies in src, held within the axis.
Fraction locate(Coordinates coordinates, std::int64_t o, std::int64_t in, std::int64_t out) {
  Fraction at{o * in, out};
  if (coordinates == Coordinates::half_pixel) at = {(2 * o + 1) * in - out, 2 * out};
  if (coordinates == Coordinates::align_corners) {
    at = {o * (in - 1), std::max<std::int64_t>(out - 1, 1)};
  }
  return {std::clamp<std::int64_t>(at.numerator, 0, (in - 1) * at.denominator), at.denominator};
}

template <class Op>
Windows windows_of(const Op& op, const TensorDesc& src) {
  Windows windows;
  for (int axis = 2; axis < src.rank(); ++axis) {
    windows.gather_along(axis);
    for (std::int64_t o = 0; o < op.size[axis - 2]; ++o) {
      const auto [numerator, denominator] =
          locate(op.coordinates, o, src.dims()[axis], op.size[axis - 2]);
      const std::int64_t left = numerator / denominator;
      const std::int64_t rest = numerator % denominator;
      if (op.alg == ResamplingAlg::nearest) {
        const bool up = op.coordinates != Coordinates::asymmetric && 2 * rest >= denominator;
        windows.link(axis, o, up ? left + 1 : left);
        continue;
      }
      const auto whole = static_cast<double>(denominator);
      windows.link(axis, o, left, static_cast<double>(denominator - rest) / whole);
      if (rest > 0) windows.link(axis, o, left + 1, static_cast<double>(rest) / whole);
    }
  }
  return windows;
}

}  // namespace

void compute(const Resampling& op, const Job& job) {
  using Slot = Traits<Resampling>;
  if (op.dst.elements() == 0) return;
  const Windows windows = windows_of(op, op.src);
  const bool wide = op.src.dtype() == DType::s32 && op.post_ops.empty();
  job.fill(Slot::dst, [&](const Dims& position) {
    Total total;
    Estimate x;
    windows.for_each_input(position, [&](const Dims& p, double weight, std::int64_t) {
      x = {job.at(Slot::src, p)};
      total.add(weight * x.value);
    });
    if (op.alg == ResamplingAlg::linear) x = wide ? in_double(total.sum()) : total.sum();
    return job.post_ops(x, op.post_ops, Slot::post_ops, Slot::dst, position);
  });
}

void compute(const ResamplingBackward& op, const Job& job) {
  using Slot = Traits<ResamplingBackward>;
  if (op.diff_src.elements() == 0) return;
  const Windows windows = windows_of(op, op.diff_src);
  job.fill(Slot::diff_src, [&](const Dims& position) {
    Total total;
    windows.for_each_reader(position, [&](const Dims& p, double weight, std::int64_t) {
      total.add(weight * job.at(Slot::diff_dst, p));
    });
    return total.sum();
  });
}

}  // namespace treadle::detail::reference
