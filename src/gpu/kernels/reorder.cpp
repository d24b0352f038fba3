// Reorders that have one scale and zero point at most: dense conversions, and transposes.

#include "gpu/kernels/reorder.hpp"

#include <bit>
#include <limits>

#include "math/random.hpp"

namespace treadle::detail::gpu {

template <int SrcSize, int DstSize>
struct ConvertKernel : ReorderArguments {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 5;
  // Rounding to bytes leaves few instructions to spare, and longer vectors need fewer.
  static constexpr int lanes = DstSize == 1 ? 8 : vector_bytes / std::max(SrcSize, DstSize);
  static constexpr int vectors = 16 / lanes;

  FlatRange<lanes, vectors> range;
  const std::uint64_t* seed;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    Raw<SrcSize, lanes> raw[vectors];
    unrolled<vectors>([&](int i) {
      const Window<lanes> window = range.window(item, i);
      raw[i] = load<SrcSize>(src + window.start * SrcSize, window);
    });
#pragma unroll 1
    for (int i = 0; i < vectors; ++i) {
      const Window<lanes> window = range.window(item, i);
      Lanes<float, lanes> x = widen(raw[0], src_type);
      requantization.apply(x);
      store(dst + window.start * DstSize, window, round(x, window));
      unrolled<vectors - 1>([&](int j) { raw[j] = raw[j + 1]; });
    }
  }

  /// With the mode known at compile time, a device can use its own instructions.
  TREADLE_DEVICE Raw<DstSize, lanes> round(Lanes<float, lanes> x, Window<lanes> window) const {
    if (conversion.keep_bits) return narrow<DstSize>(x, dst_type, true);
    return with_type_of_size<DstSize>(dst_type, [&](auto type) {
      using T = typename decltype(type)::type;
      if (!std::is_integral_v<T> && conversion.overflow == Overflow::saturate) {
        constexpr auto largest = static_cast<float>(std::numeric_limits<T>::max());
        unrolled<lanes>(
            [&](int i) { x[i] = is_nan(x[i]) ? x[i] : clamp(x[i], -largest, largest); });
      }
      return with_rounding(conversion.rounding, [&](auto mode) {
        constexpr Rounding Mode = decltype(mode)::value;
        Raw<DstSize, lanes> raw{};
        unrolled<lanes>([&](int i) {
          const std::uint32_t random =
              Mode == Rounding::stochastic ? random_bits(*seed, window.start + i) : 0;
          raw.set(i, __builtin_bit_cast(Unsigned<DstSize>, convert<T, Mode>(x[i], random)));
        });
        return raw;
      });
    });
  }
};

/// A work-group reads a tile along the source's contiguous axis, the rows, into local memory, and
/// writes it along the destination's, the columns.
struct TransposeTiles {
  static constexpr int log_size = 12;
  static constexpr int per_thread = (1 << log_size) / usual_threads;

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t column_stride;  // The source's.
  std::int64_t row_stride;     // The destination's.
  int log_height;
  Divisor<int> across;
  Divisor<int> down;
  /// Whether that side's lines are whole aligned vectors. If not, neighbouring threads take
  /// neighbouring elements.
  bool src_in_vectors;
  bool dst_in_vectors;
  /// Both over the flat index of (outer, middle).
  InlineAxes<max_transposed_rank> src_planes;
  InlineAxes<max_transposed_rank> dst_planes;
};

template <int SrcSize, int DstSize>
struct TransposeKernel : ReorderArguments, TransposeTiles {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 6;
  static constexpr int src_lanes = std::min(8, vector_bytes / SrcSize);
  static constexpr int dst_lanes = std::min(8, vector_bytes / DstSize);

  struct Tile {
    int rows;
    int columns;
    const std::byte* from;
    std::byte* to;
    float* values;  // Column by column.
    int swizzle_shift;

    /// Spreads the columns that a sub-group reads at once over the banks, four floats at a time.
    TREADLE_DEVICE int swizzle(int i) const { return i ^ (((i >> swizzle_shift) & 7) << 2); }
  };

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const int log_width = log_size - log_height;
    int rest = static_cast<int>(item.group());
    const auto next = [&](const Divisor<int>& count) {
      const int whole = rest;
      rest = divide(whole, count);
      return std::int64_t{whole - rest * count};
    };
    const std::int64_t column = next(across) << log_width;
    const std::int64_t row = next(down) << log_height;
    const int log_lanes = !dst_in_vectors ? 0 : dst_lanes == 8 ? 3 : 2;
    const Tile tile{
        static_cast<int>(at_most(rows - row, std::int64_t{1} << log_height)),
        static_cast<int>(at_most(columns - column, std::int64_t{1} << log_width)),
        src + (locate(src_planes.view(), rest).offset + column * column_stride + row) * SrcSize,
        dst + (locate(dst_planes.view(), rest).offset + row * row_stride + column) * DstSize,
        reinterpret_cast<float*>(local),
        at_least(log_height + log_lanes, 5)};
    src_in_vectors ? read_vectors(item, tile) : read_elements(item, tile);
    item.barrier();
    dst_in_vectors ? write_vectors(item, tile) : write_elements(item, tile);
  }

  TREADLE_DEVICE void read_vectors(Item item, const Tile& tile) const {
    struct alignas(vector_bytes) Quad {
      float values[4];
    };
    constexpr int vectors = per_thread / src_lanes;
    constexpr int step = usual_threads * src_lanes;
    const int place = item.thread() * src_lanes;
    const int column = place >> log_height;
    const int row = place & ((1 << log_height) - 1);
    if (row >= tile.rows) return;
    const std::byte* from = tile.from + (column * column_stride + row) * SrcSize;
    const std::int64_t jump = (step >> log_height) * column_stride * SrcSize;
    Raw<SrcSize, src_lanes> raw[vectors]{};
    unrolled<vectors>([&](int i) {
      if (column + (i * step >> log_height) >= tile.columns) return;
      raw[i] = *reinterpret_cast<const Raw<SrcSize, src_lanes>*>(from + i * jump);
    });
    unrolled<vectors>([&](int i) {
      const Lanes<float, src_lanes> x = widen(raw[i], src_type);
      const int at = tile.swizzle(place + i * step);
      unrolled<src_lanes / 4>([&](int q) {
        *reinterpret_cast<Quad*>(tile.values + (at ^ 4 * q)) = {
            {x[4 * q], x[4 * q + 1], x[4 * q + 2], x[4 * q + 3]}};
      });
    });
  }

  TREADLE_DEVICE void read_elements(Item item, const Tile& tile) const {
    const int column = item.thread() >> log_height;
    const int row = item.thread() & ((1 << log_height) - 1);
    const int step = usual_threads >> log_height;
    if (row >= tile.rows) return;
    const auto* from =
        reinterpret_cast<const Unsigned<SrcSize>*>(tile.from) + column * column_stride + row;
    Raw<SrcSize, per_thread> raw{};
    unrolled<per_thread>([&](int i) {
      if (column + i * step < tile.columns) raw.set(i, *from);
      from += step * column_stride;
    });
    const Lanes<float, per_thread> x = widen(raw, src_type);
    unrolled<per_thread>(
        [&](int i) { tile.values[tile.swizzle(i * usual_threads + item.thread())] = x[i]; });
  }

  template <int N>
  TREADLE_DEVICE Raw<DstSize, N> finish(Lanes<float, N> x) const {
    requantization.apply(x);
    return narrow<DstSize>(x, dst_type, conversion.keep_bits);
  }

  TREADLE_DEVICE void write_vectors(Item item, const Tile& tile) const {
    const int log_width = log_size - log_height;
    const int first_row = item.thread() * dst_lanes >> log_width;
    const int column = item.thread() * dst_lanes & ((1 << log_width) - 1);
    const int step = usual_threads * dst_lanes >> log_width;
    if (column >= tile.columns) return;
    std::byte* to = tile.to + (first_row * row_stride + column) * DstSize;
    Lanes<float, per_thread> x;
    unrolled<per_thread / dst_lanes>([&](int i) {
      // The columns of one vector have the same swizzle.
      const int at = tile.swizzle((column << log_height) + first_row + i * step);
      unrolled<dst_lanes>([&](int j) { x[i * dst_lanes + j] = tile.values[at ^ j << log_height]; });
    });
    using Vectors = Lanes<Raw<DstSize, dst_lanes>, per_thread / dst_lanes>;
    const auto vectors = __builtin_bit_cast(Vectors, finish(x));
    unrolled<per_thread / dst_lanes>([&](int i) {
      if (first_row + i * step < tile.rows)
        *reinterpret_cast<Raw<DstSize, dst_lanes>*>(to) = vectors[i];
      to += step * row_stride * DstSize;
    });
  }

  TREADLE_DEVICE void write_elements(Item item, const Tile& tile) const {
    constexpr int batch = 4;
    const int log_width = log_size - log_height;
    const int column = item.thread() & ((1 << log_width) - 1);
    const int step = usual_threads >> log_width;
    if (column >= tile.columns) return;
#pragma unroll 1
    for (int row = item.thread() >> log_width; row < tile.rows; row += batch * step) {
      Lanes<float, batch> x;
      unrolled<batch>([&](int j) {
        x[j] = tile.values[tile.swizzle((column << log_height) + row + j * step)];
      });
      const Raw<DstSize, batch> raw = finish(x);
      auto* to = reinterpret_cast<Unsigned<DstSize>*>(tile.to) + row * row_stride + column;
      unrolled<batch>([&](int j) {
        if (row + j * step < tile.rows) to[j * step * row_stride] = raw.get(j);
      });
    }
  }
};

namespace {

TransposeTiles tile(const Transposition& turn, const Planes& src, const Planes& dst) {
  const auto log_up = [](std::int64_t size) {
    return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size - 1)));
  };
  // Square, unless the tensor is narrow in one direction. No side is longer than a work-group.
  constexpr int log_size = TransposeTiles::log_size;
  const int log_height = std::clamp(
      std::max(std::min(log_size / 2, log_up(turn.rows)), log_size - log_up(turn.columns)), 4, 8);
  const auto tiles = [](std::int64_t size, int log) { return ((size - 1) >> log) + 1; };
  return {.rows = turn.rows,
          .columns = turn.columns,
          .column_stride = turn.column_stride,
          .row_stride = dst.row_stride,
          .log_height = log_height,
          .across = tiles(turn.columns, log_size - log_height),
          .down = tiles(turn.rows, log_height),
          .src_in_vectors = false,
          .dst_in_vectors = false,
          .src_planes = InlineAxes<max_transposed_rank>(src.axes),
          .dst_planes = InlineAxes<max_transposed_rank>(dst.axes)};
}

/// Whether all lines of `length` elements, `stride` apart, are whole aligned vectors.
bool is_in_vectors(const void* data, int size, int lanes, std::int64_t length, std::int64_t stride,
                   const InlineAxes<max_transposed_rank>& planes) {
  std::int64_t all = length | stride | lead_of(data, size, lanes);
  for (const FastAxis& axis : std::span(planes.axes, planes.rank)) all |= axis.stride;
  return all % lanes == 0;
}

}  // namespace

Answer plan_convert(const Planner&, const MapProblem& problem) {
  if (const char* obstacle = special_kernel_obstacle(problem)) return obstacle;
  const Program& pass = problem.passes[0];
  ReorderPass reorder;
  if (!reorder.take(pass)) return not_a_reorder;
  if (!pass.is_dense(reorder.src) || !pass.is_dense(reorder.dst)) {
    return "the tensors are not dense and of one layout";
  }
  const int seed = pass.counter.slot;
  if (seed >= 0 && !pass.is_dense(pass.counter)) return "it rounds stochastically, not row-major";
  const auto run = [reorder, seed, count = pass.count](const Call& call) {
    reorder.with_sizes([&](auto from, auto to) {
      const ReorderArguments arguments = reorder.bind(call);
      const ConvertKernel<decltype(from)::value, decltype(to)::value> kernel{
          arguments,
          {count, arguments.dst, decltype(to)::value},
          seed >= 0 ? call.get<std::uint64_t>(seed) : nullptr};
      launch(call.queue, kernel, kernel.range.grid());
    });
  };
  return with_other_passes(problem, routine_of(run));
}

Answer plan_transpose(const Planner&, const MapProblem& problem) {
  if (const char* obstacle = special_kernel_obstacle(problem)) return obstacle;
  const Program& pass = problem.passes[0];
  ReorderPass reorder;
  if (!reorder.take(pass) || !pass.conversion.is_default()) return not_a_reorder;
  const Transposition turn = find_transposition(pass);
  if (turn.step != 0) return "the tensors are not contiguous along two different axes";
  if (problem.last_blocks && problem.passes.size() == 2) return "no block is full";
  const std::optional<Planes> src = planes_of(pass.axes_of(reorder.src), turn);
  const std::optional<Planes> dst = planes_of(pass.axes_of(reorder.dst), turn);
  if (!src || !dst) return "the tensors don't fall into evenly strided planes";

  const TransposeTiles tiles = tile(turn, *src, *dst);
  // A tile costs nearly the same however full it is.
  const std::int64_t plane = turn.rows * turn.columns;
  const std::int64_t covered = std::int64_t{tiles.across} * tiles.down << TransposeTiles::log_size;
  if (5 * plane < 2 * covered && (std::min(turn.rows, turn.columns) < 12 || plane < 4096)) {
    return "those axes are too short to fill a tile";
  }
  const Grid grid{.groups = pass.count / turn.rows / turn.columns * tiles.across * tiles.down,
                  .local_bytes = sizeof(float) << TransposeTiles::log_size};
  const auto run = [reorder, tiles, grid](const Call& call) {
    reorder.with_sizes([&](auto from, auto to) {
      using Kernel = TransposeKernel<decltype(from)::value, decltype(to)::value>;
      Kernel kernel{reorder.bind(call), tiles};
      kernel.src_in_vectors = is_in_vectors(kernel.src, decltype(from)::value, Kernel::src_lanes,
                                            tiles.rows, tiles.column_stride, tiles.src_planes);
      kernel.dst_in_vectors = is_in_vectors(kernel.dst, decltype(to)::value, Kernel::dst_lanes,
                                            tiles.columns, tiles.row_stride, tiles.dst_planes);
      launch(call.queue, kernel, grid);
    });
  };
  return with_other_passes(problem, routine_of(run));
}

}  // namespace treadle::detail::gpu
