#include "cpu/direct_lines.hpp"

#include <tuple>

namespace treadle::detail::cpu {
namespace {

/// Apart from the tiles', which a task may need too.
thread_local WorkingMemory direct_memory;

/// Positions of a few columns that make one row.
constexpr std::int64_t joined = granule;

LineArrays working_arrays(int count, std::int64_t size) {
  const std::int64_t pitch = round_up(size, granule) + granule;
  return {direct_memory.get(count * pitch), pitch};
}

/// The lines' values, for each position of a joined row.
void repeat(const float* values, Range lines, Range positions, float* out) {
  for (std::int64_t i = 0; i < std::min(positions.count, joined); ++i) {
    for (std::int64_t c = 0; c < lines.count; ++c) *out++ = values[c];
  }
}

/// Whether the first step adds a tensor that is stored like the destination.
bool starts_with_residual(const Program& program) {
  if (program.steps.empty()) return false;
  const Step& first = program.steps[0];
  return first.action == Action::binary && first.binary == BinaryAlg::add &&
         first.operand.type == program.dst.type &&
         std::ranges::equal(program.axes_of(first.operand), program.axes_of(program.dst));
}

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
      !std::ranges::all_of(plan.whole, is_alike)) {
    return;
  }
  if (!formula_.by_position) choose_writer(device, problem);
  const bool adds = plan.whole[LineSlots::extra].slot >= 0;
  if (adds && (problem.kind != LineKind::normalize || !formula_.by_position)) return;
  if (problem.kind == LineKind::prelu_gradient) {
    if (t.form != LineTiling::Form::rows && t.length > 1 && plan.dst && problem.chain.empty()) {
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
  if (fits)
    kernel_ = direct_kernel(device.target, problem.kind, formula_, type, t.in_columns(), adds);
}

void DirectLines::choose_writer(const CpuDevice& device, const LineProblem& problem) {
  using Second = NormKernels::Second;
  const bool has_dy = problem.kind == LineKind::norm_gradient && !formula_.supplied_statistics;
  if ((problem.kind != LineKind::normalize && !has_dy) || !plan_.dst) return;
  const Program& program = plan_.dst->program();
  const bool adds = starts_with_residual(program);
  const auto activation = FusedActivation::of(std::span(program.steps).subspan(adds ? 1 : 0));
  if (!activation) return;
  const bool has_gate = plan_.whole[LineSlots::extra].slot >= 0;
  if (has_gate && !has_dy) return;
  const Second second = has_gate ? Second::gated_gradient
                        : has_dy ? Second::gradient
                        : adds   ? Second::residual
                                 : Second::none;
  norm_ = norm_kernels(device.target, program.dst.type);
  writer_ = norm_.writer(plan_.tiling.form != LineTiling::Form::rows, second, activation->kind);
  alpha_ = activation->alpha;
  // Short rows are summed faster in tiles, unless those need passes for a gate.
  const LineTiling& t = plan_.tiling;
  sums_gradient_ = has_dy && writer_ != nullptr &&
                   (has_gate || t.form != LineTiling::Form::rows || t.length >= 128);
  if (adds && writer_ != nullptr) residual_ = program.steps[0].operand;
}

DirectJob DirectLines::job_of(const Call& call, Range lines, Range positions) const {
  const auto place = [&](LineSlots::Role role) {
    const Runs runs = plan_.tiling.runs(lines, positions, plan_.views[role]);
    const SideTensor tensor = plan_.whole[role];
    return std::pair(tensor.data(call) + runs.offset * size_of(tensor.type), runs.stride);
  };
  const auto has = [&](LineSlots::Role role) { return plan_.whole[role].data(call) != nullptr; };
  const auto [x, x_pitch] = place(LineSlots::x);
  const auto [dy, dy_pitch] = place(has(LineSlots::dy)      ? LineSlots::dy
                                    : has(LineSlots::extra) ? LineSlots::extra
                                                            : LineSlots::x);
  const auto [dst, dst_pitch] = place(LineSlots::dst);
  DirectJob job{.x = {x, x_pitch},
                .dy = {dy, dy_pitch},
                .dst = dst,
                .dst_pitch = dst_pitch,
                .lines = lines.count,
                .positions = positions.count,
                .streaming = !plan_.stays_cached};
  if (has(LineSlots::changed)) std::tie(job.changed, job.changed_pitch) = place(LineSlots::changed);
  if (has(LineSlots::dy) && has(LineSlots::extra))
    std::tie(job.gate.data, job.gate.pitch) = place(LineSlots::extra);
  if (residual_) {
    job.dy = {call.locate(*residual_) + (dst - plan_.whole[LineSlots::dst].data(call)), dst_pitch};
  }
  return job;
}

void DirectLines::run_rows(const Call& call, Range lines, LineArrays sums) const {
  DirectJob job = job_of(call, lines, {0, plan_.tiling.length});
  job.buffer_pitch = round_up(job.positions, cache_line / 4) + granule;
  job.buffer = direct_memory.get((job.batch() + 2) * job.buffer_pitch);
  for (int i = 0; i < 2; ++i) {
    const SideTensor input = plan_.position_inputs[i];
    const float*& values = i == 0 ? job.scale : job.shift;
    if (input.data(call) != nullptr && input.type == DType::f32) {
      values = call.get<float>(input.slot);
    } else if (input.data(call) != nullptr || (i == 0 && formula_.by_position)) {
      float* converted = job.buffer + (job.batch() + i) * job.buffer_pitch;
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

template <class Visit>
void DirectLines::for_joined_rows(const Call& call, Range lines, Range positions,
                                  const Visit& visit) const {
  const auto join = [&](std::int64_t first, std::int64_t rows, std::int64_t width) {
    DirectJob job = job_of(call, lines, {positions.first + first, rows * width});
    job.lines = job.x.pitch = job.dy.pitch = job.gate.pitch = job.dst_pitch = job.changed_pitch =
        width * lines.count;
    job.positions = rows;
    visit(job);
  };
  const std::int64_t rest = positions.count % joined;
  if (positions.count >= joined) join(0, positions.count / joined, joined);
  if (rest > 0) join(positions.count - rest, 1, rest);
}

Rows DirectLines::from_row(Rows rows, std::int64_t first) const {
  if (rows.data == nullptr) return rows;
  const std::int64_t size = size_of(plan_.whole[LineSlots::x].type);
  return {static_cast<const std::byte*>(rows.data) + first * rows.pitch * size, rows.pitch};
}

void DirectLines::sum_columns(DirectJob job, const float* given, LineArrays sums,
                              LineArrays spare) const {
  if (one_pass_ != nullptr) {
    job.given[0] = given;
    job.outputs[0] = sums[0];
    job.buffer = spare[0];
    one_pass_(formula_, job);
    return;
  }
  // In short stretches, rounding errors don't pile up.
  constexpr std::int64_t stretch = 512;
  const auto add = plan_.blocks.apply({.action = Action::binary});
  for (std::int64_t first = 0; first < job.positions; first += stretch) {
    const LineArrays to = first == 0 ? sums : spare;
    norm_.column_gradient_sums(from_row(job.x, first), from_row(job.dy, first),
                               from_row(job.gate, first), std::min(stretch, job.positions - first),
                               job.lines, given, to[0], to[1]);
    for (int i = 0; first > 0 && i < 2; ++i) add(sums[i], spare[i], sums[i], job.lines, 0, 0);
  }
}

void DirectLines::sum(const Call& call, Range lines, Range positions, const float* given,
                      LineArrays sums) const {
  if (plan_.tiling.form == LineTiling::Form::rows) {
    const DirectJob job = job_of(call, lines, positions);
    for (std::int64_t i = 0; i < lines.count; ++i) {
      const Sums own = norm_.gradient_sums(from_row(job.x, i).data, from_row(job.dy, i).data,
                                           from_row(job.gate, i).data, job.positions, given[i]);
      sums[0][i] = static_cast<float>(own.first);
      sums[1][i] = static_cast<float>(own.second);
    }
    return;
  }
  const bool joins = plan_.tiling.is_turned();
  const LineArrays memory = working_arrays(5, lines.count * (joins ? joined : 1));
  if (!joins) return sum_columns(job_of(call, lines, positions), given, sums, memory);
  const int count = one_pass_ != nullptr ? 1 : 2;
  const LineArrays parts{memory[2], memory.pitch};
  repeat(given, lines, positions, memory[4]);
  for (int i = 0; i < count; ++i) plan_.blocks.fill(0, sums[i], lines.count);
  for_joined_rows(call, lines, positions, [&](const DirectJob& job) {
    sum_columns(job, memory[4], parts, memory);
    for (int i = 0; i < count; ++i) {
      for (std::int64_t c = 0; c < lines.count; ++c) {
        double total = sums[i][c];
        for (std::int64_t j = c; j < job.lines; j += lines.count) total += parts[i][j];
        sums[i][c] = static_cast<float>(total);
      }
    }
  });
}

void DirectLines::apply(const Call& call, Range lines, Range positions, LineArrays factors) const {
  const auto write = [&](const DirectJob& job) {
    const bool columns = plan_.tiling.form != LineTiling::Form::rows;
    writer_({job.x, job.dy, job.dst, job.dst_pitch, columns ? job.positions : job.lines,
             columns ? job.lines : job.positions, affine_of(factors), alpha_, job.streaming,
             job.gate, job.changed, job.changed_pitch});
  };
  if (!plan_.tiling.is_turned()) return write(job_of(call, lines, positions));
  const LineArrays repeated = working_arrays(4, lines.count * joined);
  for (int i = 0; i < 4; ++i) repeat(factors[i], lines, positions, repeated[i]);
  factors = repeated;
  for_joined_rows(call, lines, positions, write);
}

Affine DirectLines::affine_of(LineArrays factors) const {
  return plan_.whole[LineSlots::dy].slot >= 0
             ? Affine{factors[0], factors[1], factors[2], factors[3]}
             : Affine{factors[0], factors[1], factors[1], factors[2]};
}

}  // namespace treadle::detail::cpu
