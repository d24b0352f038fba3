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
  if (t.is_shared() || t.is_turned() || !problem.chain.empty() || is_integer(type) ||
      formula_.supplied_statistics || plan.whole[LineSlots::extra].slot >= 0 ||
      inputs_[2].slot >= 0 || !std::ranges::all_of(plan.whole, is_alike) ||
      !std::ranges::all_of(inputs_, is_f32) || !std::ranges::all_of(outputs_, is_f32)) {
    return;
  }
  // A row should stay in the second-level cache.
  const bool fits =
      t.in_columns() ? t.tile_positions == t.length : t.length >= 16 && t.length <= 1 << 16;
  if (fits) kernel_ = direct_kernel(device.target, problem.kind, formula_, type, t.in_columns());
}

DirectJob DirectLines::job_of(const Call& call, Range lines) const {
  const LineTiling& t = plan_.tiling;
  const auto place = [&](LineSlots::Role role) {
    const Runs runs = t.runs(lines, {0, t.length}, plan_.views[role]);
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
          .positions = t.length,
          .streaming = !plan_.stays_cached};
}

void DirectLines::run_rows(const Call& call, Range lines, LineArrays sums) const {
  constexpr std::int64_t batch_size = 1024;
  DirectJob job = job_of(call, lines);
  job.batch = std::clamp<std::int64_t>(batch_size / job.positions, 1, DirectJob::largest_batch);
  job.buffer_pitch = round_up(job.positions, cache_line / 4) + granule;
  job.buffer = direct_memory.get(std::max<std::int64_t>(job.batch, 2) * job.buffer_pitch);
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
  plan_.dst->finish();
}

bool DirectLines::run_columns(const Call& call, Range lines) const {
  if (kernel_ == nullptr) return false;
  DirectJob job = job_of(call, lines);
  job.buffer_pitch = round_up(job.lines, cache_line / 4);
  job.buffer = direct_memory.get((job.positions + 1) * job.buffer_pitch + granule);
  return kernel_(formula_, job);
}

}  // namespace treadle::detail::cpu
