#include "cpu/window_tiles.hpp"

#include <algorithm>
#include <limits>
#include <memory>
#include <numeric>
#include <utility>

namespace treadle::detail::cpu {
namespace {

using window::Box;
using window::Fold;
using enum window::Dimension;

bool is_contiguous(const Box& box, const BoxPitches& pitches) {
  for (int axis = 0; axis < dimensions; ++axis) {
    if (box.count[axis] > 1 && box.pitch(axis) != pitches[axis]) return false;
  }
  return true;
}

/// Those of some outputs that no edge of the input affects.
window::Range inner_part(const window::Mapping& axis, std::int64_t start, std::int64_t count) {
  std::int64_t end = start + count;
  while (start < end && !window::is_inside(axis, start, 1)) ++start;
  while (start < end && !window::is_inside(axis, end - 1, 1)) --end;
  return {start, end - start};
}

}  // namespace

TileMemory& TileMemory::take() {
  thread_local const auto memory = std::make_unique_for_overwrite<TileMemory>();
  return *memory;
}

double window_extent(const window::Mapping& axis) {
  return static_cast<double>(window::divide_up(axis.high - axis.low, axis.divisor * axis.dilation) +
                             1);
}

std::int64_t offset_of(const Box& box, const BoxPitches& pitches) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < dimensions; ++axis) offset += box.start[axis] * pitches[axis];
  return offset;
}

BoxPitches output_pitches(const window::Shape& shape) {
  BoxPitches pitches;
  for (int axis = 0; axis < dimensions; ++axis) pitches[axis] = shape.output_pitch(axis);
  return pitches;
}

BoxReader::BoxReader(const CpuDevice& device, const void* data, DType type,
                     const BoxPitches& pitches, std::int64_t size)
    : data(static_cast<const std::byte*>(data)),
      type(type),
      load(device.map.narrow.load(type)),
      pitches(pitches),
      size(size) {}

const float* BoxReader::read(const Box& box, float* buffer) const {
  if (type == DType::f32 && is_contiguous(box, pitches)) {
    const std::int64_t offset = offset_of(box, pitches);
    if (offset >= granule && offset + box.elements() + granule <= size)
      return reinterpret_cast<const float*>(data) + offset;
  }
  for_each_run(box, pitches, [&](int done, std::int64_t offset, int length) {
    load(data + offset * size_of(type), buffer + done, length);
  });
  return buffer;
}

BoxReader input_reader(const CpuDevice& device, const Call& call, const Access& tensor,
                       const window::Shape& shape) {
  const window::Shape inputs = shape.transposed();
  return {device, call.locate(tensor), tensor.type, output_pitches(inputs), inputs.output_count()};
}

BoxWriter::BoxWriter(const CpuDevice& device, Program program, const window::Shape& shape,
                     bool streaming)
    : epilogue_(device, std::move(program), streaming), pitches_(output_pitches(shape)) {
  const Program& own = epilogue_.program();
  cached_ = own.is_dense(own.dst) && !streaming;
  plain_ = own.is_dense(own.dst) && own.steps.empty() && own.dst.type == DType::f32;
}

float* BoxWriter::target(const Call& call, const Box& box) const {
  if (!plain_ || !is_contiguous(box, pitches_)) return nullptr;
  float* first = corner(call, box);
  const bool whole_lines =
      bytes_to_line(first) == 0 && box.count[channels] * sizeof(float) % cache_line == 0;
  return cached_ || whole_lines ? first : nullptr;
}

void BoxWriter::write(const Call& call, const Box& box, const float* values) const {
  for_each_run(box, pitches_, [&](int done, std::int64_t offset, int length) {
    epilogue_.for_each_block(call, offset, offset + length, [&](auto index, auto count) {
      epilogue_.run(call, index, count, values + done + (index - offset));
    });
  });
}

TileFolder::TileFolder(const FoldPlan& plan, FoldTables& tables)
    : plan_(plan),
      rows_(tables.rows),
      columns_(tables.columns),
      lanes_(tables.lanes),
      pixels_(tables.pixels),
      planes_(tables.planes),
      half_folded_(tables.half_folded.values) {
  planes_.size = 0;
}

bool TileFolder::has_same_taps(int axis, const Box& out) const {
  if (out.count[axis] != out_.count[axis]) return false;
  if (out.start[axis] == out_.start[axis]) return true;
  const window::Mapping& along = plan_.shape[axis];
  return (out.start[axis] - out_.start[axis]) % window::period(along) == 0 &&
         window::is_inside(along, out.start[axis], out.count[axis]) &&
         window::is_inside(along, out_.start[axis], out.count[axis]);
}

bool TileFolder::moves_by_planes(const Box& out) const {
  return std::ranges::equal(out.count, out_.count) &&
         std::equal(out.start + depth, out.start + dimensions, out_.start + depth);
}

const Box& TileFolder::aim(const Box& out) {
  if (moves_by_planes(out)) {
    in_.start[planes] = out_.start[planes] = out.start[planes];
    return in_;
  }
  const window::Shape& shape = plan_.shape;
  const bool same_channels = out.count[channels] == out_.count[channels];
  const bool same_columns = same_channels && has_same_taps(width, out);
  bool same_rows = same_channels && out.count[width] == out_.count[width] &&
                   out.count[planes] == out_.count[planes] && has_same_taps(height, out) &&
                   has_same_taps(depth, out);
  out_ = out;
  for (int axis = 0; axis < dimensions; ++axis) in_.cover(shape, axis, out);
  Box folded = in_;
  if (plan_.lanes_first) folded.count[width] = out.count[width];
  for (int axis = 0; axis < dimensions; ++axis) {
    // A pitch that an int can't hold is never used.
    const int pitch =
        plan_.in_place ? static_cast<int>(shape.input_pitch(axis)) : folded.pitch(axis);
    if (std::exchange(pitches_[axis], pitch) != pitch) same_rows = false;
  }
  if (takes_planes()) {
    if (planes_.size == 0) list_planes();
    return in_;
  }
  if (!same_rows) list_rows();
  if (same_columns || takes_pairs()) return in_;
  list_columns();
  if (plan_.wide) {
    join_columns();
  } else {
    plan_.shortcut == FoldPlan::Shortcut::pixels ? list_pixels() : list_lanes();
  }
  return in_;
}

void TileFolder::list_rows() {
  const window::Source source{in_, pitches_.data()};
  const bool indexed = window::is_indexed(plan_.fold);
  const int row_size = out_.pitch(height);
  int lines = 0;
  int taps = 0;
  for (int d = 0; d < out_.count[depth]; ++d) {
    for (int h = 0; h < out_.count[height]; ++h, ++lines) {
      const auto [count, denominator] = source.list_row(plan_.shape, indexed, out_.start[depth] + d,
                                                        out_.start[height] + h, rows_.taps + taps);
      rows_.lines[lines] = {taps, count, lines * row_size, denominator, 1 / denominator};
      taps += count;
    }
  }
  rows_.size = lines * out_.count[planes];
  for (int i = lines; i < rows_.size; ++i) {
    rows_.lines[i] = rows_.lines[i - lines];
    rows_.lines[i].first += taps;
    rows_.lines[i].place = i * row_size;
  }
  for (int i = taps; i < taps * out_.count[planes]; ++i) {
    rows_.taps[i] = {rows_.taps[i - taps].offset + pitches_[planes], rows_.taps[i - taps].value};
  }
  if (!plan_.wide && !plan_.lanes_first && !takes_pairs()) group_rows();
}

void TileFolder::group_rows() {
  const bool indexed = window::is_indexed(plan_.fold);
  // Rows that spill must stay in order, so that each overwrites what the one before left.
  if (indexed && !spills()) {
    std::ranges::sort(rows_.lines, rows_.lines + rows_.size, {},
                      [](const TapLine& line) { return std::pair(line.count, line.place); });
  }
  const auto follows = [&](window::Tap a, window::Tap b) {
    return indexed || (b.offset == a.offset + pitches_[height] && b.value == a.value);
  };
  rows_.alike[rows_.size - 1] = 1;
  for (int r = rows_.size - 2; r >= 0; --r) {
    // Each plane's rows then fall into the same groups.
    const bool same_plane = indexed || (r + 1) % (rows_.size / out_.count[planes]) != 0;
    const bool same = same_plane && std::ranges::equal(rows_.taps_of(rows_.lines[r]),
                                                       rows_.taps_of(rows_.lines[r + 1]), follows);
    rows_.alike[r] = same ? rows_.alike[r + 1] + 1 : 1;
  }
}

void TileFolder::list_columns() {
  const window::Source source{in_, pitches_.data()};
  const window::Mapping& along = plan_.shape[width];
  const std::int64_t period = window::period(along);
  const window::Range inside = inner_part(along, out_.start[width], out_.count[width]);
  // A period of outputs leads so far among the inputs.
  const std::int64_t advance =
      (along.backward ? along.divisor : along.scale) / std::gcd(along.scale, along.divisor);
  columns_.size = out_.count[width];
  for (int w = 0, taps = 0; w < columns_.size; taps += columns_.lines[w++].count) {
    const std::int64_t position = out_.start[width] + w;
    const int place = w * out_.count[channels];
    window::Tap* out = columns_.taps + taps;
    if (position - period < inside.start || position >= inside.start + inside.count) {
      const auto [count, denominator] =
          source.list_column(plan_.shape, window::is_indexed(plan_.fold), position, out);
      columns_.lines[w] = {taps, count, place, denominator};
      continue;
    }
    // Listing takes several divisions, so inner columns repeat those of the period before.
    const TapLine earlier = columns_.lines[w - period];
    for (const window::Tap tap : columns_.taps_of(earlier)) {
      *out++ = {tap.offset + static_cast<int>(advance) * pitches_[width], tap.value};
    }
    columns_.lines[w] = {taps, earlier.count, place, earlier.denominator};
  }
}

void TileFolder::join_columns() {
  // Outputs that spill must stay in order, and a few streams are all that the cache can follow.
  constexpr int longest_period = 4;
  const std::int64_t period = window::period(plan_.shape[width]);
  const bool joins = period <= longest_period && !spills();
  // A column that stands alone still tells the loops how far ahead to ask for memory.
  const int usual_step =
      static_cast<int>(std::min<std::int64_t>(divide_up(in_.count[width], out_.count[width]),
                                              in_.count[width] - 1)) *
      pitches_[width];
  int open[longest_period] = {-1, -1, -1, -1};  // The last line of each phase.
  const int count = std::exchange(columns_.size, 0);
  for (int w = 0, phase = 0; w < count; ++w, phase = phase + 1 < period ? phase + 1 : 0) {
    const TapLine line = columns_.lines[w];
    int& last = open[joins ? phase : 0];
    if (joins && last >= 0 && line.count > 0) {
      const TapLine first = columns_.lines[last];
      Repeats& repeats = columns_.repeats[last];
      const int shift = columns_.taps[line.first].offset - columns_.taps[first.first].offset;
      const auto follows = [&](window::Tap a, window::Tap b) {
        return b.offset == a.offset + shift && b.value == a.value;
      };
      if (line.denominator == first.denominator &&
          (repeats.count == 1 || shift == repeats.count * repeats.in_step) &&
          std::ranges::equal(columns_.taps_of(first), columns_.taps_of(line), follows)) {
        if (repeats.count++ == 1) repeats = {2, shift, line.place - first.place};
        continue;
      }
    }
    last = columns_.size++;
    columns_.lines[last] = line;
    columns_.repeats[last] = {.in_step = line.count > 0 ? usual_step : 0};
  }
}

void TileFolder::list_lanes() {
  using enum LaneTable::Spread;
  constexpr int none = std::numeric_limits<int>::max();
  const int lanes = plan_.kernels.lanes;
  const int row_size = out_.pitch(height);
  lanes_.size = static_cast<int>(divide_up(row_size, plan_.vector_step));
  for (int v = 0, next = 0; v < lanes_.size; ++v) {
    // The last vector overlaps the one before.
    const int place = std::max(std::min(v * plan_.vector_step, row_size - lanes), 0);
    // Lanes past the step hold nothing of use, and the next vector overwrites them.
    const int used = place + lanes < row_size ? plan_.vector_step : std::min(lanes, row_size);
    const TapLine* column[granule];
    int channel[granule];
    int count = plan_.lanes_first ? static_cast<int>(window::most_taps(plan_.shape[width])) : 0;
    std::fill_n(lanes_.denominators + v * lanes, lanes, 1.0F);
    for (int i = 0, w = place / out_.count[channels], c = place % out_.count[channels]; i < used;
         ++i) {
      column[i] = columns_.lines + w;
      channel[i] = c;
      count = std::max(count, column[i]->count);
      lanes_.denominators[v * lanes + i] = column[i]->denominator;
      if (++c == out_.count[channels]) {
        c = 0;
        ++w;
      }
    }
    lanes_.vectors[v] = {next, count, place, 1};
    lanes_.spreads[v] = in_order;
    bool skips = !plan_.lanes_first;

    for (int j = 0; j < count; ++j, ++next) {
      std::int32_t* offsets = lanes_.offsets + next * lanes;
      float* values = lanes_.values + next * lanes;
      for (int i = 0; i < lanes; ++i) {
        const bool present = i < used && j < column[i]->count;
        offsets[i] = present ? columns_.taps[column[i]->first + j].offset + channel[i] : none;
        values[i] = present ? columns_.taps[column[i]->first + j].value : LaneTable::absent;
      }
      const int base = *std::min_element(offsets, offsets + lanes);
      int farthest = 0;
      bool ordered = true;
      for (int i = 0; i < lanes; ++i) {
        skips = skips && (offsets[i] == none || offsets[i] == base + 2 * i);
        ordered = ordered && (offsets[i] == none || offsets[i] == base + i);
        offsets[i] = offsets[i] == none ? 0 : offsets[i] - base;
        farthest = std::max(farthest, offsets[i]);
      }
      lanes_.bases[next] = base == none ? 0 : base;
      const LaneTable::Spread spread = ordered                ? in_order
                                       : farthest < lanes     ? one_vector
                                       : farthest < 2 * lanes ? two_vectors
                                                              : far;
      lanes_.spreads[v] = std::max(lanes_.spreads[v], spread);
    }
    if (skips && lanes_.spreads[v] != in_order) lanes_.spreads[v] = every_other;
  }
  join_lanes();
}

void TileFolder::join_lanes() {
  const int lanes = plan_.kernels.lanes;
  const auto same = [&](const auto* table, int a, int b, int count) {
    return std::equal(table + a * lanes, table + (a + count) * lanes, table + b * lanes);
  };
  std::fill_n(lanes_.repeats, lanes_.size, Repeats{});
  for (int v = lanes_.size - 2; v >= 0; --v) {
    const TapLine a = lanes_.vectors[v];
    const TapLine b = lanes_.vectors[v + 1];
    if (a.count != b.count || a.count == 0) continue;
    const int* bases = lanes_.bases;
    const int shift = bases[b.first] - bases[a.first];
    if (std::equal(bases + a.first, bases + b.first, bases + b.first,
                   [&](int here, int next) { return next == here + shift; }) &&
        same(lanes_.offsets, a.first, b.first, a.count) &&
        same(lanes_.values, a.first, b.first, a.count) && same(lanes_.denominators, v, v + 1, 1)) {
      const Repeats rest = lanes_.repeats[v + 1];
      const bool goes_on = rest.in_step == shift && rest.out_step == b.place - a.place;
      lanes_.repeats[v] = {goes_on ? rest.count + 1 : 2, shift, b.place - a.place};
    }
  }
}

const float* TileFolder::fetch(const BoxReader& src, float* buffer) const {
  if (plan_.in_place) return reinterpret_cast<const float*>(src.data) + offset_of(in_, src.pitches);
  return src.read(in_, buffer);
}

void TileFolder::expect(const Call& call, const Box& out, const BoxReader& src,
                        const BoxWriter& dst) {
  if (plan_.in_place && plan_.wide)
    return;  // Its loops read long runs, and asking twice slows them.
  const auto add = [&](const Box& box, const BoxPitches& pitches, const std::byte* data, int size) {
    for_each_run(box, pitches, [&](int, std::int64_t offset, int length) {
      lookahead_.add(data + offset * size, std::int64_t{length} * size);
    });
  };
  lookahead_.clear();
  Box in = in_;
  in.start[planes] = out.start[planes];
  for (int axis = moves_by_planes(out) ? dimensions : 0; axis < dimensions; ++axis)
    in.cover(plan_.shape, axis, out);
  add(in, src.pitches, src.data, size_of(src.type));
  // The loops along channels and whole rows ask for what follows the outputs themselves.
  const bool follows = (plan_.wide || plan_.folds_rows_apart()) &&
                       plan_.shortcut == FoldPlan::Shortcut::none &&
                       is_contiguous(out, dst.pitches());
  if (const Access* cached = follows ? nullptr : dst.cached()) {
    add(out, dst.pitches(), call.locate(*cached), size_of(cached->type));
  }
}

bool TileFolder::spills() const {
  return !takes_planes() && out_.pitch(plan_.wide ? width : height) < plan_.kernels.lanes;
}

FoldJob TileFolder::job_of(const float* in, float* out) {
  constexpr std::int64_t lead = prefetch_distance / sizeof(float);
  return {.in = in,
          .in_indices = nullptr,
          .out = out,
          .out_indices = nullptr,
          .rows = &rows_,
          .lookahead = &lookahead_,
          .coming = out + lead,
          .initial = plan_.initial,
          .divides = plan_.shape.divides(),
          .has_small_denominators = plan_.has_small_denominators,
          .has_byte_indices = plan_.in_place && plan_.fold == Fold::select,
          .reads_cache = plan_.fits_cache || !plan_.in_place,
          .streams = false};
}

void TileFolder::run(const float* in, float* out, const void* in_indices, float* out_indices,
                     bool streams) {
  const WindowKernels& kernels = plan_.kernels;
  FoldJob job = job_of(in, out);
  job.in_indices = in_indices;
  job.out_indices = out_indices;
  job.streams = streams;
  if (takes_planes()) return run_planes(job);
  if (takes_pairs()) return run_pairs(job);
  Fold fold = plan_.fold;
  if (plan_.wide) {
    lookahead_.spread_over(rows_.size * columns_.size);
    return kernels.fold_channels(fold, job, columns_, out_.count[channels]);
  }
  const LaneRows rows{rows_.size, in_.pitch(height), out_.pitch(height)};
  if (plan_.lanes_first) {
    const int inputs = in_.count[planes] * in_.count[depth] * in_.count[height];
    return kernels.fold_lanes_first(
        job, lanes_, {inputs, rows.in_pitch, rows.out_pitch}, half_folded_,
        plan_.writes_rows ? plan_.shape.output_pitch(height) : rows.out_pitch);
  }
  lookahead_.spread_over(lanes_.size);
  if (plan_.folds_rows_apart()) {
    job.out = half_folded_;
    job.coming = out;
    kernels.fold_rows(
        fold, job, rows.in_pitch,
        {out_.count[planes], pitches_[planes], rows_.size / out_.count[planes] * rows.in_pitch});
    job.in = std::exchange(job.out, out);
    if (fold == Fold::squares) fold = Fold::sum;
  }
  kernels.fold_lanes(fold, job, lanes_, rows);
}

}  // namespace treadle::detail::cpu
