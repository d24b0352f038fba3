#include "cpu/line_tiles.hpp"

namespace treadle::detail::cpu {
namespace {

/// With room for what vectors and squares read and write past the end.
std::int64_t padded(std::int64_t count) { return (divide_up(count, granule) + 1) * granule; }

/// The map's transpose has loops of its own for two or three, which read nothing past their input.
bool is_thin(std::int64_t rows, std::int64_t columns) {
  return std::min(rows, columns) >= 2 && std::min(rows, columns) <= 3 &&
         std::max(rows, columns) >= 16;
}

thread_local WorkingMemory tile_memory;

}  // namespace

TilePlan::TilePlan(const CpuDevice& device, const LineProblem& problem, const LineLayout& layout)
    : tiling(problem, layout),
      blocks(device.map.narrow),
      helpers(line_helpers(device.target)),
      whole(side_tensors(problem, problem.whole)),
      views(layout.views),
      position_inputs(side_tensors(problem, problem.position_inputs)) {
  const bool streaming = device.should_stream(bytes_moved(problem.tensors));
  if (whole[LineSlots::dst].slot >= 0)
    dst.emplace(device, problem.storing(layout, LineSlots::dst), streaming);
  if (whole[LineSlots::changed].slot >= 0) {
    changed.emplace(device, problem.storing(layout, LineSlots::changed), streaming);
  }
  stays_cached = dst && !streaming;
  stores_directly =
      stays_cached && whole[LineSlots::dst].type == DType::f32 && problem.chain.empty();
}

void TilePlan::read(const Call& call, SideTensor tensor, Range range, float absent,
                    float* out) const {
  const std::byte* data = tensor.data(call);
  if (data == nullptr) return blocks.fill(absent, out, range.count);
  blocks.load(tensor.type)(data + range.first * size_of(tensor.type), out, range.count);
}

void TilePlan::write(const Call& call, SideTensor tensor, Range range, const float* values) const {
  if (std::byte* data = tensor.data(call)) {
    blocks.store(tensor.type, {})(values, data + range.first * size_of(tensor.type), range.count,
                                  {});
  }
}

void TilePlan::turn(Panel in, std::int64_t rows, std::int64_t columns, float* out,
                    std::int64_t out_pitch) const {
  if (!is_thin(rows, columns)) return helpers.turn(in, rows, columns, out, out_pitch);
  blocks.transpose(DType::f32)(in.data, in.pitch, out, out_pitch, columns, rows);
}

Tiles::Tiles(const TilePlan& plan, const Call& call, int arrays)
    : plan_(plan), call_(call), line_pitch_(padded(plan.tiling.tile_lines) + 16) {
  const LineTiling& t = plan.tiling;
  const Runs most = t.runs({0, t.tile_lines}, {0, t.tile_positions}, t.flat());
  const int margin = t.is_turned() ? 3 : 0;
  // Buffers that are 4096 bytes apart would seem to the processor to depend on each other.
  const std::int64_t size = padded((most.count + margin) * (most.length + margin)) + 3 * granule;
  const std::int64_t position_size = padded(t.tile_positions);
  arrays_ = tile_memory.get(arrays * line_pitch_ + 2 * position_size + 5 * size);
  by_position_[0] = arrays_ + arrays * line_pitch_;
  by_position_[1] = by_position_[0] + position_size;
  x_ = by_position_[1] + position_size;
  dy_ = x_ + size;
  out_ = dy_ + size;
  spare_ = out_ + size;
  changed_ = spare_ + size;
  tile.columns = t.in_columns();
  tile.scale = by_position_[0];
  tile.shift = by_position_[1];
}

std::byte* Tiles::address(Role role, const Runs& runs) const {
  return plan_.whole[role].data(call_) + runs.offset * size_of(plan_.whole[role].type);
}

bool Tiles::suits_kernels(const Runs& runs) const {
  if (plan_.tiling.is_turned()) return false;
  // A last vector may reach into the next position, unless a task may be writing there.
  if (tile.columns && runs.length >= 16 && runs.is_contiguous() && runs.count > 1 && !plan_.dst &&
      !plan_.changed && positions_.first + positions_.count < plan_.tiling.length) {
    return true;
  }
  // More rows than the cache has ways may all fall in one of its sets.
  return !tile.columns ? runs.length >= 16
                       : (runs.length % 16 == 0 && (runs.is_contiguous() || runs.count <= 8));
}

void Tiles::convert(Role role, float* out) const {
  const Runs from = runs(role);
  const std::byte* data = address(role, from);
  const DType type = plan_.whole[role].type;
  const auto load = plan_.blocks.load(type);
  if (from.is_contiguous()) return load(data, out, from.count * from.length);
  for (std::int64_t i = 0; i < from.count; ++i) {
    load(data + i * from.stride * size_of(type), out + i * from.length, from.length);
  }
}

Panel Tiles::fetch(Role role, float* buffer) {
  const Runs from = runs(role);
  const bool has_dy = plan_.whole[LineSlots::dy].slot >= 0;
  const bool changes = plan_.whole[LineSlots::extra].slot >= 0 && (role == LineSlots::dy) == has_dy;
  if (plan_.whole[role].type == DType::f32 && !changes && suits_kernels(from)) {
    return {reinterpret_cast<const float*>(address(role, from)), from.stride};
  }
  float* values = changes ? changed_ : plan_.tiling.is_turned() ? spare_ : buffer;
  const bool needs_no_copy = plan_.tiling.is_turned() && plan_.whole[role].type == DType::f32 &&
                             !changes && from.is_contiguous() && is_thin(from.count, from.length);
  if (!needs_no_copy) convert(role, values);
  if (changes) {
    convert(LineSlots::extra, spare_);
    const Formula formula{.action = has_dy ? Action::gradient : Action::binary};
    plan_.blocks.apply(formula)(spare_, values, values, from.count * from.length, 0, 0);
  }
  if (plan_.tiling.is_turned()) {
    const float* in = needs_no_copy ? reinterpret_cast<const float*>(address(role, from)) : values;
    plan_.turn({in, from.length}, from.count, from.length, buffer, from.count);
    values = buffer;
  }
  // Spare lanes take part in the kernels' choices, so they must not hold what another call left.
  std::fill_n(values + from.count * from.length, 16, 0.0F);
  return {values, tile.columns ? tile.lines : tile.positions};
}

void Tiles::load_positions() {
  for (int i = 0; i < 2; ++i) {
    const SideTensor input = plan_.position_inputs[i];
    const float*& values = i == 0 ? tile.scale : tile.shift;
    if (input.type == DType::f32 && input.data(call_) != nullptr && plan_.tiling.length >= 16) {
      values = call_.get<float>(input.slot) + positions_.first;
    } else if (input.slot >= 0) {
      plan_.read(call_, input, positions_, i == 0 ? 1 : 0, by_position_[i]);
    }
  }
}

void Tiles::aim_at_next(int passes) {
  const Runs own = runs(LineSlots::x);
  const auto next = [&](Role role) {
    const Runs here = runs(role);
    return address(role, here) + own.count * own.length * size_of(plan_.whole[role].type);
  };
  const std::byte* x = next(LineSlots::x);
  const std::size_t step = 32 * size_of(plan_.whole[LineSlots::x].type) / passes;
  const bool has_dy = plan_.whole[LineSlots::dy].slot >= 0;
  if (!own.is_contiguous()) {
    upcoming = {{x, x, x}, 0};
  } else if (has_dy) {
    upcoming = {{x, next(LineSlots::dy), plan_.stays_cached ? next(LineSlots::dst) : x},
                tile.columns ? step : std::min<std::size_t>(step, cache_line)};
  } else if (plan_.stays_cached && step <= cache_line) {
    upcoming = {{x, next(LineSlots::dst)}, step};
  } else {
    upcoming = {{x, x + (x - address(LineSlots::x, own)) / 2}, step / 2};
  }
}

void Tiles::load(Range lines, Range positions, int passes) {
  const bool moves = positions.first != positions_.first || positions_.count == 0;
  lines_ = lines;
  positions_ = positions;
  tile.lines = lines.count;
  tile.positions = positions.count;
  if (moves) load_positions();
  tile.x = fetch(LineSlots::x, x_);
  tile.dy = plan_.whole[LineSlots::dy].slot >= 0 ? fetch(LineSlots::dy, dy_) : tile.x;
  aim_at_next(passes);

  const Runs to = runs(LineSlots::dst);
  direct_ = plan_.stores_directly && suits_kernels(to);
  tile.out = direct_ ? reinterpret_cast<float*>(address(LineSlots::dst, to)) : out_;
  tile.out_pitch = direct_ ? to.stride : tile.columns ? tile.lines : tile.positions;
  // Fewer buffers leave more of the cache.
  if (!direct_ && !tile.columns && tile.x.data == x_) tile.out = x_;
}

void Tiles::put(const Evaluator<float>& evaluator, const float* values) const {
  Runs to = plan_.tiling.runs(lines_, positions_, plan_.tiling.flat());
  if (to.is_contiguous()) to = {to.offset, 1, to.count * to.length, 0};
  for (std::int64_t i = 0; i < to.count; ++i, values += to.length) {
    const std::int64_t start = to.offset + i * to.stride;
    evaluator.for_each_block(call_, start, start + to.length, [&](auto index, auto count) {
      evaluator.run(call_, index, count, values + (index - start));
    });
  }
}

void Tiles::store() const {
  if (plan_.tiling.is_turned()) {
    const Runs to = runs(LineSlots::dst);
    plan_.turn({tile.out, to.count}, to.length, to.count, spare_, to.length);
  }
  if (plan_.dst && !direct_) put(*plan_.dst, plan_.tiling.is_turned() ? spare_ : tile.out);
  if (plan_.changed && plan_.whole[LineSlots::changed].data(call_) != nullptr) {
    put(*plan_.changed, changed_);
  }
}

void Tiles::finish() const {
  if (plan_.dst) plan_.dst->finish();
}

}  // namespace treadle::detail::cpu
