// Group normalization with no spatial axes. A group is then a short row, as in layer normalization,
// and its scale and shift come round again with each sample.

#include <vector>

#include "core/element.hpp"
#include "cpu/direct_lines.hpp"
#include "cpu/norm_tiles.hpp"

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
                   std::span<const Argument> tensors)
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
        streaming_(device.should_stream(bytes_moved(tensors))) {
    if (is_backward()) reserve(tasks() * 2 * pitch() * sizeof(float));
  }

  bool has_kernel() const { return kernel_ != nullptr; }

  void run(const Call& call) const override {
    const bool sums = is_backward() && (call.slots[slots_.diff_scale] != nullptr ||
                                        call.slots[slots_.diff_shift] != nullptr);
    device_.threads.run(tasks(), [&](std::int64_t task) { run_task(call, task, sums); });
    if (!sums) return;
    device_.threads.run(2, [&](std::int64_t output) {
      auto* data = call.get<std::byte>(output == 0 ? slots_.diff_scale : slots_.diff_shift);
      if (data == nullptr) return;
      std::vector<double> totals(shape_.channels);
      for (std::int64_t task = 0; task < tasks(); ++task) {
        const float* own = sums_of(call, task, output);
        for (std::int64_t c = 0; c < shape_.channels; ++c) totals[c] += own[c];
      }
      for (std::int64_t c = 0; c < shape_.channels; ++c) {
        write(data + c * size_of(parameter_type_), parameter_type_, totals[c]);
      }
    });
  }

 private:
  /// Enough that their sums are a small share of the tensor, and few enough not to drift.
  static constexpr std::int64_t task_samples = 64;

  bool is_backward() const { return slots_.diff_dst >= 0; }
  std::int64_t tasks() const { return divide_up(shape_.samples, task_samples); }
  /// With room for the last row's last vector.
  std::int64_t pitch() const { return round_up(shape_.channels, 16) + 16; }
  float* sums_of(const Call& call, std::int64_t task, std::int64_t output) const {
    return call.scratch_at<float>(0) + (2 * task + output) * pitch();
  }

  void run_task(const Call& call, std::int64_t task, bool sums) const {
    const std::int64_t first = task * task_samples;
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
                  .lines = std::min(task_samples, shape_.samples - first) * shape_.groups,
                  .positions = size,
                  .scale = parameter(slots_.scale, 0, 1),
                  .shift = is_backward() ? nullptr : parameter(slots_.shift, 1, 0),
                  .period = shape_.groups,
                  .streaming = streaming_};
    for (int i = 0; i < 2; ++i) {
      if (auto* statistic = call.get<float>(i == 0 ? slots_.mean : slots_.variance)) {
        float* own = statistic + first * shape_.groups;
        is_backward() ? job.given[i] = own : job.outputs[i] = own;
      }
      if (sums) std::fill_n(job.position_sums[i] = sums_of(call, task, i), pitch(), 0.0F);
    }
    kernel_(formula_, job);
    if (streaming_) device_.map.fence();
  }

  const CpuDevice& device_;
  NormShape shape_;
  GroupRowSlots slots_;
  DType type_;
  DType parameter_type_;
  LineFormula formula_;
  DirectKernel kernel_;
  bool streaming_;
};

template <class Problem>
Answer plan_rows(const Planner& planner, const Problem& problem, const GroupRowSlots& slots) {
  const NormLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (problem.positions != 1 || problem.samples < 2 || problem.group_channels() < 16) {
    return "it is not a batch of groups of 16 channels or more, with no spatial axes";
  }
  const auto is_dense = [&](const NormView& view) {
    return view.sample_stride == problem.channels;
  };
  if (problem.supplied_statistics || is_integer(problem.desc(problem.src).dtype()) ||
      !layout.epilogue.steps.empty() || !layout.dst || !is_dense(*layout.dst) ||
      !is_dense(layout.src) || (slots.diff_dst >= 0 && !is_dense(layout.diff_dst))) {
    return "it has supplied statistics or post-ops, or is not dense and of one floating-point type";
  }
  auto routine =
      std::make_unique<GroupRowsRoutine>(device_of(planner), problem, slots, problem.tensors);
  if (!routine->has_kernel()) return "this instruction set has no such loops";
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
