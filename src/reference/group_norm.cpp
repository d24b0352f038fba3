#include "ops/group_norm.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "reference/reference.hpp"
#include "reference/total.hpp"

namespace treadle::detail::reference {
namespace {

/// What the reciprocal square root, an element-wise function, may lose: 4 ulp.
constexpr double root_error = 0x1p-21;

template <class Visit>
void for_each_position(const Dims& dims, std::int64_t sample, std::int64_t channel,
                       const Visit& visit) {
  std::int64_t count = 1;
  for (int axis = 2; axis < dims.size(); ++axis) count *= dims[axis];
  Dims position = dims;
  position[0] = sample;
  position[1] = channel;
  for (std::int64_t i = 0; i < count; ++i) {
    for (std::int64_t rest = i, axis = dims.size() - 1; axis >= 2; --axis) {
      const auto a = static_cast<int>(axis);
      position[a] = rest % dims[a];
      rest /= dims[a];
    }
    visit(position);
  }
}

double optional(const Job& job, int slot, std::int64_t channel, double absent) {
  return job.has(slot) ? job.at(slot, {channel}) : absent;
}

struct Moments {
  Estimate mean;
  Estimate variance;
};

Moments moments(const GroupNorm& op, const Job& job, std::int64_t sample, std::int64_t group) {
  using Slot = Traits<GroupNorm>;
  if (op.statistics == Statistics::supplied) {
    return {{job.at(Slot::supplied_mean, {sample, group})},
            {job.at(Slot::supplied_variance, {sample, group})}};
  }
  const std::int64_t size = op.src.dims()[1] / op.groups;
  const auto mean_of = [&](const auto& term) {
    Total total;
    for (std::int64_t c = group * size; c < (group + 1) * size; ++c) {
      for_each_position(op.src.dims(), sample, c,
                        [&](const Dims& p) { total.add(term(job.at(Slot::src, p))); });
    }
    return total.mean();
  };
  const Estimate mean = mean_of([](double x) { return x; });
  Estimate variance = mean_of([&](double x) { return (x - mean.value) * (x - mean.value); });
  // A variance past f32's range is still exact as far as the output goes.
  if (std::isinf(variance.error)) {
    variance.error =
        variance.value * sum_error(op.src.elements() / op.src.dims()[0] / op.groups, 1);
  }
  variance.error += mean.error * mean.error;
  return {mean, variance};
}

}  // namespace

void compute(const GroupNorm& op, const Job& job) {
  using Slot = Traits<GroupNorm>;
  std::vector<Moments> groups(op.src.dims()[0] * op.groups);
  job.threads.run(std::ssize(groups), [&](std::int64_t i) {
    groups[i] = moments(op, job, i / op.groups, i % op.groups);
  });
  job.fill(Slot::mean, [&](const Dims& p) { return groups[p[0] * op.groups + p[1]].mean; });
  job.fill(Slot::variance, [&](const Dims& p) { return groups[p[0] * op.groups + p[1]].variance; });

  const std::int64_t size = op.src.dims()[1] / op.groups;
  job.fill(Slot::dst, [&](const Dims& p) {
    const auto [mean, variance] = groups[p[0] * op.groups + p[1] / size];
    const double r = 1 / std::sqrt(variance.value + op.epsilon);
    const double r_error =
        1 / std::sqrt(std::max(variance.value - variance.error, 0.0) + op.epsilon) - r +
        root_error * r;
    const double scale = optional(job, Slot::scale, p[1], 1);
    const double shift = optional(job, Slot::shift, p[1], 0);
    const Estimate x = in_f32({job.at(Slot::src, p)});
    const double term = scale * (x.value - mean.value) * r;
    Estimate y{term + shift};
    if (std::isfinite(y.value)) {
      y.error = sum_error(2, std::abs(term) + std::abs(shift)) +
                std::abs(scale) * ((mean.error + x.error) * (r + r_error) +
                                   std::abs(x.value - mean.value) * r_error);
    }
    y = job.dequantize(y, Slot::src_scale, p);
    y = job.post_ops(y, op.post_ops, Slot::post_ops, Slot::dst, p);
    return job.quantize(y, Slot::dst_scale, p);
  });
}

void compute(const GroupNormBackward& op, const Job& job) {
  using Slot = Traits<GroupNormBackward>;
  const Dims& dims = op.src.dims();
  const std::int64_t size = dims[1] / op.groups;
  const auto reciprocal_deviation = [&](const Dims& p) {
    return 1 / std::sqrt(job.at(Slot::variance, {p[0], p[1] / size}) + op.epsilon);
  };
  const auto normalized = [&](const Dims& p) {
    return (job.at(Slot::src, p) - job.at(Slot::mean, {p[0], p[1] / size})) *
           reciprocal_deviation(p);
  };

  struct Totals {
    Total dy;
    Total dy_normalized;

    void add(const Totals& other, double factor) {
      dy.add(other.dy, factor);
      dy_normalized.add(other.dy_normalized, factor);
    }
  };
  std::vector<Totals> channels(dims[1]);
  std::vector<Totals> groups(dims[0] * op.groups);
  job.threads.run(op.groups, [&](std::int64_t group) {
    for (std::int64_t n = 0; n < dims[0]; ++n) {
      for (std::int64_t c = group * size; c < (group + 1) * size; ++c) {
        Totals own;
        for_each_position(dims, n, c, [&](const Dims& p) {
          own.dy.add(job.at(Slot::diff_dst, p));
          own.dy_normalized.add(job.at(Slot::diff_dst, p) * normalized(p));
        });
        channels[c].add(own, 1);
        groups[n * op.groups + group].add(own, optional(job, Slot::scale, c, 1));
      }
    }
  });
  job.fill(Slot::diff_shift, [&](const Dims& p) { return channels[p[0]].dy.sum(); });
  job.fill(Slot::diff_scale,
           [&](const Dims& p) { return channels[p[0]].dy_normalized.sum(root_error); });

  job.fill(Slot::diff_src, [&](const Dims& p) {
    const double r = reciprocal_deviation(p);
    const double direct = optional(job, Slot::scale, p[1], 1) * job.at(Slot::diff_dst, p);
    Estimate through_mean;
    Estimate through_variance;
    if (op.statistics == Statistics::computed) {
      const Totals& group = groups[p[0] * op.groups + p[1] / size];
      const Estimate product = group.dy_normalized.mean(2 * root_error);
      through_mean = group.dy.mean();
      through_variance = {normalized(p) * product.value, std::abs(normalized(p)) * product.error};
    }
    const double magnitude =
        std::abs(direct) + std::abs(through_mean.value) + std::abs(through_variance.value);
    const double value = r * (direct - through_mean.value - through_variance.value);
    const double error = r * (sum_error(3, magnitude) + root_error * magnitude +
                              through_mean.error + through_variance.error);
    return Estimate{value, std::isfinite(value) ? error : 0};
  });
}

}  // namespace treadle::detail::reference
