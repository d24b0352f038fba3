// Group normalization with no spatial axes. A group is then a short row, as in layer normalization,
// and its scale and shift come round again with each sample. Long groups go through
// layer normalization's direct loops, and the others through blocks of floats.

#include <cmath>
#include <optional>
#include <vector>

#include "cpu/direct_lines.hpp"
#include "cpu/norm_tiles.hpp"
#include "cpu/short_group_kernels.hpp"

namespace treadle::detail::cpu {
namespace {

/// Forward, the last three are -1.
struct GroupRowSlots : NormSlots {
  int dst;
  int shift;
  int diff_dst = -1;
  int diff_scale = -1;
  int diff_shift = -1;
};

class GroupRowsRoutine final : public Routine {
 public:
  GroupRowsRoutine(const CpuDevice& device, const NormShape& shape, const GroupRowSlots& slots,
                   std::span<const Argument> tensors, NormLayout layout)
      : device_(device),
        shape_(shape),
        slots_(slots),
        type_(tensors[slots.src].desc.dtype()),
        parameter_type_(tensors[slots.scale].desc.dtype()),
        formula_{.count = static_cast<float>(shape.group_channels()),
                 .share = 1 / static_cast<float>(shape.group_channels()),
                 .epsilon = slots.epsilon,
                 .by_position = true},
        kernel_(direct_kernel(device.target,
                              is_backward() ? LineKind::norm_gradient : LineKind::normalize,
                              formula_, type_, false)),
        short_kernels_(short_group_kernels(device.target)),
        streaming_(device.should_stream(bytes_moved(tensors))) {
    const auto activation = FusedActivation::of(layout.epilogue.steps);
    if (activation && !is_integer(type_) && layout.dst &&
        layout.dst->sample_stride == shape.channels) {
      writer_ = short_kernels_.writer(type_, activation->kind);
      alpha_ = activation->alpha;
    }
    // Shorter groups don't repay the direct loops' latency for each row.
    const std::int64_t least_direct = is_backward() ? 64 : ShortGroups::longest;
    if (shape.group_channels() < least_direct || writer_ == nullptr ||
        !layout.epilogue.steps.empty()) {
      kernel_ = nullptr;
    }
    if (writer_ == nullptr) epilogue_.emplace(device, std::move(layout.epilogue), streaming_);
    if (is_backward()) reserve(tasks() * 2 * pitch() * sizeof(float));
  }

  bool has_kernel() const {
    return kernel_ != nullptr || shape_.group_channels() <= ShortGroups::longest;
  }

  void run(const Call& call) const override {
    const bool sums = is_backward() && (call.slots[slots_.diff_scale] != nullptr ||
                                        call.slots[slots_.diff_shift] != nullptr);
    device_.threads.run(tasks(), [&](std::int64_t task) {
      kernel_ != nullptr ? run_direct(call, task, sums) : run_blocks(call, task, sums);
      if (streaming_) device_.map.fence();
    });
    if (!sums) return;
    device_.threads.run(2, [&](std::int64_t output) {
      auto* data = call.get<std::byte>(output == 0 ? slots_.diff_scale : slots_.diff_shift);
      if (data == nullptr) return;
      std::vector<double> totals(shape_.channels);
      for (std::int64_t task = 0; task < tasks(); ++task) {
        const float* own = sums_of(call, task, output);
        for (std::int64_t c = 0; c < shape_.channels; ++c) totals[c] += own[c];
      }
      store_parameter(device_.map.narrow, data, parameter_type_, 0, shape_.channels,
                      [&](std::int64_t c) { return totals[c]; });
    });
  }

 private:
  bool turns() const { return shape_.group_channels() <= ShortGroups::most_turned; }
  bool is_backward() const { return slots_.diff_dst >= 0; }
  /// Enough that their sums are a small share of the tensor, and few enough not to drift.
  std::int64_t task_samples() const {
    return std::clamp<std::int64_t>((1 << 15) / shape_.channels, 64, is_backward() ? 256 : 1 << 15);
  }
  std::int64_t tasks() const { return divide_up(shape_.samples, task_samples()); }
  /// With room for the last row's last vector.
  std::int64_t pitch() const { return round_up(shape_.channels, 16) + 16; }
  float* statistic(const Call& call, int number) const {
    return call.get<float>(number == 0 ? slots_.mean : slots_.variance);
  }
  float* sums_of(const Call& call, std::int64_t task, std::int64_t output) const {
    return call.scratch_at<float>(0) + (2 * task + output) * pitch();
  }

  void run_direct(const Call& call, std::int64_t task, bool sums) const {
    const std::int64_t first = task * task_samples();
    const std::int64_t size = shape_.group_channels();
    const auto at = [&](int slot) {
      return call.get<std::byte>(slot) + first * shape_.channels * size_of(type_);
    };
    Columns parameters(shape_.channels);
    const auto parameter = [&](int slot, int array, float absent) {
      load_parameter(device_.map.narrow, call.get<std::byte>(slot), parameter_type_, 0,
                     shape_.channels, absent, parameters[array]);
      return parameters[array];
    };
    DirectJob job{.x = {at(slots_.src), size},
                  .dy = {at(is_backward() ? slots_.diff_dst : slots_.src), size},
                  .dst = at(slots_.dst),
                  .dst_pitch = size,
                  .lines = std::min(task_samples(), shape_.samples - first) * shape_.groups,
                  .positions = size,
                  .scale = parameter(slots_.scale, 0, 1),
                  .shift = is_backward() ? nullptr : parameter(slots_.shift, 1, 0),
                  .period = shape_.groups,
                  .streaming = streaming_};
    for (int i = 0; i < 2; ++i) {
      if (float* all = statistic(call, i)) {
        float* own = all + first * shape_.groups;
        is_backward() ? job.given[i] = own : job.outputs[i] = own;
      }
      if (sums) std::fill_n(job.position_sums[i] = sums_of(call, task, i), pitch(), 0.0F);
    }
    kernel_(formula_, job);
  }

  void run_blocks(const Call& call, std::int64_t task, bool sums) const {
    const BlockKernels<float>& blocks = device_.map.narrow;
    const int size = static_cast<int>(shape_.group_channels());
    const std::int64_t repeated = shape_.channels + (turns() ? ShortGroups::most_elements : 0);
    Columns parameters(repeated + shape_.channels);  // The last repetition is whole.
    load_parameter(blocks, call.get<std::byte>(slots_.scale), parameter_type_, 0, shape_.channels,
                   1, parameters[0]);
    if (!is_backward()) {
      load_parameter(blocks, call.get<std::byte>(slots_.shift), parameter_type_, 0, shape_.channels,
                     0, parameters[1]);
    }
    parameters.repeat(shape_.channels, repeated);
    alignas(cache_line) float values[3][ShortGroups::most_elements + 2 * granule];
    float statistics[2][ShortGroups::most_groups + granule];
    ShortGroups job{.x = values[0],
                    .dy = values[1],
                    .out = values[2],
                    .count = 0,
                    .size = size,
                    .share = formula_.share,
                    .epsilon = slots_.epsilon,
                    .mean = statistics[0],
                    .variance = statistics[1],
                    .scale = parameters[0],
                    .shift = parameters[1],
                    .channel_sums = {},
                    .channel = 0,
                    .channels = shape_.channels};
    for (int i = 0; sums && i < 2; ++i) job.channel_sums[i] = parameters[2 + i];
    const auto& scheme = turns() ? short_kernels_.turned : short_kernels_.by_fours;
    const int unit = turns() ? 16 : 4;
    const int most = std::min(ShortGroups::most_groups, ShortGroups::most_elements / size) & -unit;
    const std::int64_t end = std::min((task + 1) * task_samples(), shape_.samples) * shape_.groups;
    for (std::int64_t group = task * task_samples() * shape_.groups; group < end; group += most) {
      job.count = static_cast<int>(std::min<std::int64_t>(most, end - group));
      job.channel = group % shape_.groups * size;
      const std::int64_t first = group * size;
      const int count = job.count * size;
      const int padding = -job.count & (unit - 1);
      const auto load = [&](int slot, float* to) {
        blocks.load(type_)(call.get<std::byte>(slot) + first * size_of(type_), to, count);
        blocks.fill(0, to + count, padding * size + 1);
      };
      load(slots_.src, values[0]);
      if (is_backward()) {
        load(slots_.diff_dst, values[1]);
        for (int i = 0; i < 2; ++i) {
          std::copy_n(statistic(call, i) + group, job.count, statistics[i]);
          blocks.fill(1, statistics[i] + job.count, unit);
        }
        scheme.gradient(job);
      } else {
        if (!scheme.normalize(job)) normalize_hard_groups(job);
        for (int i = 0; i < 2; ++i) {
          if (float* own = statistic(call, i)) std::copy_n(statistics[i], job.count, own + group);
        }
      }
      store(call, first, count, job.out);
    }
    for (int i = 0; sums && i < 2; ++i) {
      float* own = sums_of(call, task, i);
      std::fill_n(own, shape_.channels, 0.0F);
      for (std::int64_t first = 0; first < repeated; first += shape_.channels) {
        for (std::int64_t c = 0; c < shape_.channels; ++c) own[c] += job.channel_sums[i][first + c];
      }
    }
  }

  void store(const Call& call, std::int64_t first, int count, const float* values) const {
    if (!epilogue_) {
      return writer_(values, call.get<std::byte>(slots_.dst) + first * size_of(type_), count,
                     alpha_, streaming_);
    }
    epilogue_->for_each_block(call, first, first + count, [&](auto index, auto length) {
      epilogue_->run(call, index, length, values + (index - first));
    });
  }

  /// In double, for data whose squares leave f32's range.
  static void normalize_hard_groups(const ShortGroups& job) {
    for (std::int64_t g = 0; g < job.count; ++g) {
      if (std::isfinite(job.variance[g])) continue;
      const std::span<const float> x(job.x + g * job.size, job.size);
      double mean = 0;
      double variance = 0;
      for (const float value : x) mean += value;
      mean /= job.size;
      for (const float value : x) variance += (value - mean) * (value - mean);
      variance /= job.size;
      job.mean[g] = static_cast<float>(mean);
      job.variance[g] = static_cast<float>(variance);
      const double factor = 1 / std::sqrt(variance + job.epsilon);
      for (std::int64_t i = 0, c = (job.channel + g * job.size) % job.channels; i < job.size;
           ++i, ++c) {
        job.out[g * job.size + i] =
            static_cast<float>((x[i] - mean) * factor * job.scale[c] + job.shift[c]);
      }
    }
  }

  const CpuDevice& device_;
  NormShape shape_;
  GroupRowSlots slots_;
  DType type_;
  DType parameter_type_;
  LineFormula formula_;
  DirectKernel kernel_;  // Null if the groups go through blocks.
  ShortGroupKernels short_kernels_;
  ShortGroupKernels::Write writer_ = nullptr;
  float alpha_ = 0;                           // Of its activation.
  std::optional<Evaluator<float>> epilogue_;  // If there is no writer.
  bool streaming_;
};

template <class Problem>
Answer plan_rows(const Planner& planner, const Problem& problem, const GroupRowSlots& slots) {
  NormLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (problem.positions != 1 || problem.samples < 2) {
    return "it is not a batch of groups with no spatial axes";
  }
  const auto is_dense = [&](const NormView& view) {
    return view.sample_stride == problem.channels;
  };
  if (problem.supplied_statistics || !is_dense(layout.src) ||
      (slots.diff_dst >= 0 && !is_dense(layout.diff_dst))) {
    return "it has supplied statistics, or an input is not dense";
  }
  auto routine = std::make_unique<GroupRowsRoutine>(device_of(planner), problem, slots,
                                                    problem.tensors, std::move(layout));
  if (!routine->has_kernel()) return "its groups are long, and no direct loop serves them";
  return {std::move(routine)};
}

}  // namespace

Answer plan_group_norm_rows(const Planner& planner, const GroupNormProblem& problem) {
  return plan_rows(planner, problem, {problem, problem.dst, problem.shift});
}

Answer plan_group_norm_rows(const Planner& planner, const GroupNormBackwardProblem& problem) {
  return plan_rows(
      planner, problem,
      {problem, problem.diff_src, -1, problem.diff_dst, problem.diff_scale, problem.diff_shift});
}

}  // namespace treadle::detail::cpu
