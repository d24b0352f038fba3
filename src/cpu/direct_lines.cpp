#include "cpu/direct_lines.hpp"

namespace treadle::detail::cpu {
namespace {

/// Apart from the tiles', which a task may need too.
thread_local WorkingMemory direct_memory;

}  // namespace

DirectLines::DirectLines(const CpuDevice& device, const LineProblem& problem, const TilePlan& plan)
    : plan_(plan),
      formula_(problem.formula),
      inputs_(side_tensors(problem, problem.target_inputs)),
      outputs_(side_tensors(problem, problem.target_outputs)) {
  const LineTiling& t = plan.tiling;
  const DType type = plan.whole[LineSlots::x].type;
  const auto is_alike = [&](SideTensor tensor) { return tensor.slot < 0 || tensor.type == type; };
  const auto is_f32 = [](SideTensor tensor) { return tensor.type == DType::f32; };
  if (t.form == LineTiling::Form::turned_to_columns || is_integer(type) ||
      plan.whole[LineSlots::extra].slot >= 0 || !std::ranges::all_of(plan.whole, is_alike)) {
    return;
  }
  const bool has_dy = problem.kind == LineKind::norm_gradient && !formula_.supplied_statistics;
  const auto activation = FusedActivation::of(problem.chain);
  if ((problem.kind == LineKind::normalize || has_dy) && !formula_.by_position && activation) {
    writer_ = norm_kernels(device.target, type)
                  .writer(t.form != LineTiling::Form::rows, has_dy, activation->kind);
    alpha_ = activation->alpha;
  }
  if (problem.kind == LineKind::prelu_gradient) {
    if (t.form == LineTiling::Form::columns && t.length > 1 && plan.dst && problem.chain.empty()) {
      one_pass_ = direct_kernel(device.target, problem.kind, formula_, type, true);
    }
    return;
  }
  if (t.is_turned() || t.is_shared() || !problem.chain.empty() || formula_.supplied_statistics ||
      inputs_[2].slot >= 0 || !std::ranges::all_of(inputs_, is_f32) ||
      !std::ranges::all_of(outputs_, is_f32)) {
    return;
  }
  // A row should stay in the second-level cache.
  const bool fits =
      t.in_columns() ? t.tile_positions == t.length : t.length >= 16 && t.length <= 1 << 16;
  if (fits) kernel_ = direct_kernel(device.target, problem.kind, formula_, type, t.in_columns());
}

DirectJob DirectLines::job_of(const Call& call, Range lines, Range positions) const {
  const auto place = [&](LineSlots::Role role) {
    const Runs runs = plan_.tiling.runs(lines, positions, plan_.views[role]);
    const SideTensor tensor = plan_.whole[role];
    return std::pair(tensor.data(call) + runs.offset * size_of(tensor.type), runs.stride);
  };
  const auto [x, x_pitch] = place(LineSlots::x);
  const auto [dy, dy_pitch] =
      place(plan_.whole[LineSlots::dy].slot < 0 ? LineSlots::x : LineSlots::dy);
  const auto [dst, dst_pitch] = place(LineSlots::dst);
  return {.x = {x, x_pitch},
          .dy = {dy, dy_pitch},
          .dst = dst,
          .dst_pitch = dst_pitch,
          .lines = lines.count,
          .positions = positions.count,
          .streaming = !plan_.stays_cached};
}

void DirectLines::run_rows(const Call& call, Range lines, LineArrays sums) const {
  DirectJob job = job_of(call, lines, {0, plan_.tiling.length});
  job.buffer_pitch = round_up(job.positions, cache_line / 4) + granule;
  job.buffer = direct_memory.get(std::max<std::int64_t>(job.batch(), 2) * job.buffer_pitch);
  for (int i = 0; i < 2; ++i) {
    const SideTensor input = plan_.position_inputs[i];
    const float*& values = i == 0 ? job.scale : job.shift;
    if (input.data(call) != nullptr && input.type == DType::f32) {
      values = call.get<float>(input.slot);
    } else if (input.data(call) != nullptr || (i == 0 && formula_.by_position)) {
      float* converted = job.buffer + i * job.buffer_pitch;
      plan_.read(call, input, {0, job.positions}, 1, converted);
      values = converted;
    }
    if (inputs_[i].data(call) != nullptr)
      job.given[i] = call.get<float>(inputs_[i].slot) + lines.first;
    if (outputs_[i].data(call) != nullptr)
      job.outputs[i] = call.get<float>(outputs_[i].slot) + lines.first;
    if (sums.data != nullptr) plan_.blocks.fill(0, job.position_sums[i] = sums[i], job.positions);
  }
  kernel_(formula_, job);
  if (plan_.dst) plan_.dst->finish();
}

bool DirectLines::run_columns(const Call& call, Range lines) const {
  if (kernel_ == nullptr) return false;
  DirectJob job = job_of(call, lines, {0, plan_.tiling.length});
  job.buffer_pitch = round_up(job.lines, cache_line / 4);
  job.buffer = direct_memory.get((job.positions + 1) * job.buffer_pitch + granule);
  return kernel_(formula_, job);
}

void DirectLines::sum_and_apply(const Call& call, Range lines, Range positions, const float* slopes,
                                float* sums) const {
  DirectJob job = job_of(call, lines, positions);
  job.given[0] = slopes;
  job.outputs[0] = sums;
  job.buffer = direct_memory.get(lines.count + granule);
  one_pass_(formula_, job);
}

void DirectLines::apply(const Call& call, Range lines, Range positions, LineArrays factors) const {
  if (plan_.tiling.is_turned()) return apply_joined(call, lines, positions, factors);
  const DirectJob job = job_of(call, lines, positions);
  const bool columns = plan_.tiling.in_columns();
  writer_({job.x, job.dy, job.dst, job.dst_pitch, columns ? job.positions : job.lines,
           columns ? job.lines : job.positions, affine_of(factors), alpha_, job.streaming});
}

Affine DirectLines::affine_of(LineArrays factors) const {
  return plan_.whole[LineSlots::dy].slot >= 0
             ? Affine{factors[0], factors[1], factors[2], factors[3]}
             : Affine{factors[0], factors[1], factors[1], factors[2]};
}

void DirectLines::apply_joined(const Call& call, Range lines, Range positions,
                               LineArrays factors) const {
  const std::int64_t joined = std::min<std::int64_t>(positions.count, granule);
  const std::int64_t pitch = (lines.count + 1) * granule;
  const LineArrays repeated{direct_memory.get(4 * pitch), pitch};
  for (int array = 0; array < 4; ++array) {
    for (std::int64_t i = 0; i < joined * lines.count; i += lines.count) {
      for (std::int64_t c = 0; c < lines.count; ++c) repeated[array][i + c] = factors[array][c];
    }
  }
  const auto write = [&](std::int64_t first, std::int64_t rows, std::int64_t width) {
    const DirectJob job = job_of(call, lines, {positions.first + first, rows * width});
    const std::int64_t columns = width * lines.count;
    writer_({{job.x.data, columns},
             {job.dy.data, columns},
             job.dst,
             columns,
             rows,
             columns,
             affine_of(repeated),
             alpha_,
             job.streaming});
  };
  const std::int64_t rest = positions.count % joined;
  write(0, positions.count / joined, joined);
  if (rest > 0) write(positions.count - rest, 1, rest);
}

}  // namespace treadle::detail::cpu
