// Group, batch and layer normalization, which differ in the elements that they take together.

#include <algorithm>
#include <cmath>

#include "ops/batch_norm.hpp"
#include "ops/group_norm.hpp"
#include "ops/layer_norm.hpp"
#include "reference/groups.hpp"
#include "reference/total.hpp"

namespace treadle::detail::reference {
namespace {

/// What the reciprocal square root, an element-wise function, may lose: 4 ulp.
constexpr double root_error = 0x1p-21;

template <class Op>
struct Norm {
  using Slot = Traits<Op>;

  const Op& op;
  const Job& job;
  Groups statistics;
  Groups parameters;
  bool centred = true;

  /// An element by its number in row-major order.
  double numbered(int slot, std::int64_t number, double absent = 0) const {
    if (!job.has(slot)) return absent;
    Dims position = job.desc(slot).dims();
    for (int axis = position.size() - 1; axis >= 0; --axis) {
      const std::int64_t size = std::exchange(position[axis], number % position[axis]);
      number /= size;
    }
    return job.at(slot, position);
  }

  template <class Get>
  void fill_numbered(int slot, const Get& get) const {
    job.fill(slot, [&](const Dims& p) { return get(number_of(p, job.desc(slot).dims())); });
  }
};

template <class Op>
Norm<Op> by_groups(const Op& op, const Job& job) {
  const Dims channels = along(op.src.dims(), per_axis(1));
  Dims groups = channels;
  groups[0] = op.src.dims()[0];
  groups[1] = op.groups;
  return {op, job, {op.src.dims(), groups}, {op.src.dims(), channels}};
}

template <class Op>
Norm<Op> by_arguments(const Op& op, const Job& job, bool centred = true) {
  const auto like = [&](int slot) { return Groups(op.src.dims(), job.desc(slot).dims()); };
  return {op, job, like(Traits<Op>::variance), like(Traits<Op>::scale), centred};
}

struct Moments {
  Estimate mean;
  Estimate variance;
};

template <class Op, class Source>
Moments moments_of(const Norm<Op>& norm, std::int64_t group, const Source& source) {
  using Slot = Traits<Op>;
  if (norm.op.statistics == Statistics::supplied) {
    return {{norm.numbered(Slot::supplied_mean, group)},
            {norm.numbered(Slot::supplied_variance, group)}};
  }
  // Each term may be off by what its element is.
  const auto mean_of = [&](const auto& term) {
    Total total;
    double moved = 0;
    norm.statistics.for_each(group, [&](const Dims& p) {
      const Estimate x = source(p);
      total.add(term(x.value));
      if (x.error == 0) return;
      moved += std::max(term(x.value + x.error), term(x.value - x.error)) - term(x.value);
    });
    const Estimate mean = total.mean();
    return Estimate{mean.value, mean.error + (moved > 0 ? moved / norm.statistics.size() : 0)};
  };
  const Estimate mean = norm.centred ? mean_of([](double x) { return x; }) : Estimate{};
  Estimate variance = mean_of([&](double x) { return (x - mean.value) * (x - mean.value); });
  // A variance past f32's range is still exact as far as the output goes.
  if (std::isinf(variance.error)) {
    variance.error = variance.value * sum_error(norm.statistics.size(), 1);
  }
  variance.error += mean.error * mean.error;
  return {mean, variance};
}

/// `source(position)` is what is normalized. `before_store(position)` is called once its inputs
/// have been read.
template <class Op, class Source, class BeforeStore>
void forward(const Norm<Op>& norm, const Source& source, const BeforeStore& before_store) {
  using Slot = Traits<Op>;
  const Job& job = norm.job;
  const auto groups =
      norm.statistics.map(job, [&](std::int64_t group) { return moments_of(norm, group, source); });
  norm.fill_numbered(Slot::mean, [&](std::int64_t i) { return groups[i].mean; });
  norm.fill_numbered(Slot::variance, [&](std::int64_t i) { return groups[i].variance; });

  const double epsilon = norm.op.epsilon;
  job.fill(Slot::dst, [&](const Dims& p) {
    const auto [mean, variance] = groups[norm.statistics.of(p)];
    const double r = 1 / std::sqrt(variance.value + epsilon);
    const double r_error = 1 / std::sqrt(std::max(variance.value - variance.error, 0.0) + epsilon) -
                           r + root_error * r;
    const double scale = norm.numbered(Slot::scale, norm.parameters.of(p), 1);
    const double shift = norm.numbered(Slot::shift, norm.parameters.of(p));
    const Estimate x = source(p);
    const double term = scale * (x.value - mean.value) * r;
    Estimate y{term + shift};
    if (std::isfinite(y.value)) {
      y.error = sum_error(2, std::abs(term) + std::abs(shift)) +
                std::abs(scale) * ((mean.error + x.error) * (r + r_error) +
                                   std::abs(x.value - mean.value) * r_error);
    }
    y = job.dequantize(y, Slot::src_scale, p);
    y = job.post_ops(y, norm.op.post_ops, Slot::post_ops, Slot::dst, p);
    before_store(p);
    return job.quantize(y, Slot::dst_scale, p);
  });
}

template <class Op>
void forward(const Norm<Op>& norm) {
  forward(
      norm, [&](const Dims& p) { return in_f32({norm.job.at(Traits<Op>::src, p)}); },
      [](const Dims&) {});
}

/// `gradient(position)` is diff_dst as it reaches the normalization.
template <class Op, class Gradient, class BeforeStore>
void backward(const Norm<Op>& norm, const Gradient& gradient, const BeforeStore& before_store) {
  using Slot = Traits<Op>;
  const Job& job = norm.job;
  const auto centre =
      norm.statistics.map(job, [&](auto i) { return norm.numbered(Slot::mean, i); });
  const auto root = norm.statistics.map(job, [&](auto i) {
    return 1 / std::sqrt(norm.numbered(Slot::variance, i) + norm.op.epsilon);
  });
  const auto scales =
      norm.parameters.map(job, [&](auto i) { return norm.numbered(Slot::scale, i, 1); });
  const auto normalized = [&](const Dims& p) {
    const std::int64_t group = norm.statistics.of(p);
    return (job.at(Slot::src, p) - centre[group]) * root[group];
  };

  struct Totals {
    Total dy;
    Total dy_normalized;
  };
  const auto totals_of = [&](const Groups& groups, bool scaled) {
    return groups.map(job, [&](std::int64_t group) {
      Totals totals;
      groups.for_each(group, [&](const Dims& p) {
        const double dy = gradient(p) * (scaled ? scales[norm.parameters.of(p)] : 1);
        totals.dy.add(dy);
        totals.dy_normalized.add(dy * normalized(p));
      });
      return totals;
    });
  };
  const std::vector<Totals> parameters = totals_of(norm.parameters, false);
  const std::vector<Totals> groups = totals_of(norm.statistics, true);
  norm.fill_numbered(Slot::diff_shift, [&](auto i) { return parameters[i].dy.sum(); });
  norm.fill_numbered(Slot::diff_scale,
                     [&](auto i) { return parameters[i].dy_normalized.sum(root_error); });

  job.fill(Slot::diff_src, [&](const Dims& p) {
    const double r = root[norm.statistics.of(p)];
    const double direct = scales[norm.parameters.of(p)] * gradient(p);
    Estimate through_mean;
    Estimate through_variance;
    if (norm.op.statistics == Statistics::computed) {
      const Totals& group = groups[norm.statistics.of(p)];
      const Estimate product = group.dy_normalized.mean(2 * root_error);
      if (norm.centred) through_mean = group.dy.mean();
      through_variance = {normalized(p) * product.value, std::abs(normalized(p)) * product.error};
    }
    const double magnitude =
        std::abs(direct) + std::abs(through_mean.value) + std::abs(through_variance.value);
    const double value = r * (direct - through_mean.value - through_variance.value);
    const double error = r * (sum_error(3, magnitude) + root_error * magnitude +
                              through_mean.error + through_variance.error);
    before_store(p);
    return Estimate{value, std::isfinite(value) ? error : 0};
  });
}

template <class Op>
void backward(const Norm<Op>& norm) {
  backward(
      norm, [&](const Dims& p) { return norm.job.at(Traits<Op>::diff_dst, p); },
      [](const Dims&) {});
}

/// Stores a second output beside the first, since either may be an input too.
template <class Value>
auto also_storing(const Job& job, int slot, const Value& value) {
  return [&job, slot, &value](const Dims& p) {
    if (job.has(slot)) job.sink(slot, p, number_of(p, job.desc(slot).dims()), Estimate{value(p)});
  };
}

}  // namespace

void compute(const GroupNorm& op, const Job& job) { forward(by_groups(op, job)); }
void compute(const GroupNormBackward& op, const Job& job) { backward(by_groups(op, job)); }

void compute(const BatchNorm& op, const Job& job) { forward(by_arguments(op, job)); }

void compute(const BatchNormBackward& op, const Job& job) {
  using Slot = Traits<BatchNormBackward>;
  const auto gradient = [&](const Dims& p) {
    const double slope = op.dst.given() ? derivative(relu(), job.at(Slot::dst, p)).value : 1;
    return slope * job.at(Slot::diff_dst, p);
  };
  backward(by_arguments(op, job), gradient, also_storing(job, Slot::diff_residual, gradient));
}

void compute(const LayerNorm& op, const Job& job) {
  using Slot = Traits<LayerNorm>;
  const auto source = [&](const Dims& p) {
    const Estimate x = in_f32({job.at(Slot::src, p)});
    return op.residual.given() ? binary(BinaryAlg::add, x, in_f32({job.at(Slot::residual, p)})) : x;
  };
  forward(by_arguments(op, job, !op.rms), source, also_storing(job, Slot::sum, source));
}

void compute(const LayerNormBackward& op, const Job& job) {
  backward(by_arguments(op, job, !op.rms));
}

}  // namespace treadle::detail::reference
