// Reorders that have one scale and zero point at most: dense conversions, and transposes.

#include <algorithm>
#include <array>
#include <bit>

#include "gpu/kernels/addressing.hpp"
#include "gpu/kernels/passes.hpp"
#include "math/random.hpp"

namespace treadle::detail::gpu {

/// (x - src_zero_point) * src_scale / dst_scale + dst_zero_point, of which any may be null.
struct Requantization {
  const std::int32_t* src_zero_point;
  const float* src_scale;
  const float* dst_scale;
  const std::int32_t* dst_zero_point;

  template <int N>
  TREADLE_DEVICE void apply(Lanes<float, N>& x) const {
    const auto with = [&](const auto* operand, const auto& combine) {
      if (operand == nullptr) return;
      const auto value = static_cast<float>(*operand);
      unrolled<N>([&](int i) { x[i] = combine(x[i], value); });
    };
    with(src_zero_point, [](float a, float b) { return a - b; });
    with(src_scale, [](float a, float b) { return a * b; });
    with(dst_scale, [](float a, float b) { return a / b; });
    with(dst_zero_point, [](float a, float b) { return a + b; });
  }
};

struct ReorderArguments {
  const std::byte* src;
  std::byte* dst;
  DType src_type;
  DType dst_type;
  Conversion conversion;
  Requantization requantization;
};

template <int SrcSize, int DstSize>
struct ConvertKernel : ReorderArguments {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 5;
  static constexpr int lanes = std::min(8, vector_bytes / std::max(SrcSize, DstSize));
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
      const auto random = [&](int lane) { return random_bits(*seed, window.start + lane); };
      store(dst + window.start * DstSize, window, narrow<DstSize>(x, dst_type, conversion, random));
      unrolled<vectors - 1>([&](int j) { raw[j] = raw[j + 1]; });
    }
  }
};

inline constexpr int max_transposed_rank = 6;

/// A work-group reads a tile along the source's contiguous axis, the rows, into local memory, and
/// writes it along the destination's, the columns.
struct TransposeTiles {
  static constexpr int log_size = 12;
  static constexpr int per_thread = (1 << log_size) / usual_threads;

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t middle;
  std::int64_t column_stride;
  int log_height;
  std::uint32_t across;
  std::uint32_t down;
  /// Whether that side's lines all start on a vector. If not, neighbouring threads take
  /// neighbouring elements.
  bool src_in_vectors;
  bool dst_in_vectors;
  InlineAxes<max_transposed_rank> src_axes;
  InlineAxes<max_transposed_rank> dst_axes;
};

template <int SrcSize, int DstSize>
struct TransposeKernel : ReorderArguments, TransposeTiles {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 6;
  static constexpr int src_lanes = std::min(8, vector_bytes / SrcSize);
  static constexpr int dst_lanes = std::min(8, vector_bytes / DstSize);

  struct Tile {
    std::int64_t corner;  // Its flat index.
    int rows;
    int columns;
    float* values;  // Column by column.
    int swizzle_shift;

    /// Spreads the columns that a sub-group reads at once over the banks, four floats at a time.
    TREADLE_DEVICE float& operator[](int i) const {
      return values[i ^ (((i >> swizzle_shift) & 7) << 2)];
    }
  };

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const int log_width = log_size - log_height;
    std::uint32_t rest = item.group();
    const auto next = [&](std::uint32_t count) {
      const std::uint32_t digit = rest % count;
      rest /= count;
      return std::int64_t{digit};
    };
    const std::int64_t column = next(across) << log_width;
    const std::int64_t between = next(static_cast<std::uint32_t>(middle));
    const std::int64_t row = next(down) << log_height;
    const int log_lanes = !dst_in_vectors ? 0 : dst_lanes == 8 ? 3 : 2;
    const Tile tile{((rest * rows + row) * middle + between) * columns + column,
                    static_cast<int>(at_most(rows - row, std::int64_t{1} << log_height)),
                    static_cast<int>(at_most(columns - column, std::int64_t{1} << log_width)),
                    reinterpret_cast<float*>(local), at_least(log_height + log_lanes, 5)};
    const std::byte* from = src + locate(src_axes.view(), tile.corner).offset * SrcSize;
    src_in_vectors ? read_vectors(item, tile, from) : read_elements(item, tile, from);
    item.barrier();
    dst_in_vectors ? write_vectors(item, tile) : write_elements(item, tile);
  }

  TREADLE_DEVICE void read_vectors(Item item, const Tile& tile, const std::byte* from) const {
    constexpr int vectors = per_thread / src_lanes;
    const auto place = [&](int i) { return (i * usual_threads + item.thread()) * src_lanes; };
    Raw<SrcSize, src_lanes> raw[vectors];
    unrolled<vectors>([&](int i) {
      const int column = place(i) >> log_height;
      const int row = place(i) & ((1 << log_height) - 1);
      raw[i] = load<SrcSize>(from + (column * column_stride + row) * SrcSize,
                             Window<src_lanes>::within(row, column < tile.columns ? tile.rows : 0));
    });
    unrolled<vectors>([&](int i) {
      struct alignas(vector_bytes) Quad {
        float values[4];
      };
      const Lanes<float, src_lanes> x = widen(raw[i], src_type);
      unrolled<src_lanes / 4>([&](int q) {
        reinterpret_cast<Quad&>(tile[place(i) + 4 * q]) = {
            {x[4 * q], x[4 * q + 1], x[4 * q + 2], x[4 * q + 3]}};
      });
    });
  }

  TREADLE_DEVICE void read_elements(Item item, const Tile& tile, const std::byte* from) const {
    const auto* elements = reinterpret_cast<const Unsigned<SrcSize>*>(from);
    Raw<SrcSize, per_thread> raw{};
    unrolled<per_thread>([&](int i) {
      const int column = (i * usual_threads + item.thread()) >> log_height;
      const int row = (i * usual_threads + item.thread()) & ((1 << log_height) - 1);
      if (row < tile.rows && column < tile.columns) {
        raw.set(i, elements[column * column_stride + row]);
      }
    });
    const Lanes<float, per_thread> x = widen(raw, src_type);
    unrolled<per_thread>([&](int i) { tile[i * usual_threads + item.thread()] = x[i]; });
  }

  TREADLE_DEVICE std::byte* address(const Tile& tile, int row, int column) const {
    const std::int64_t index = tile.corner + row * middle * columns;
    return dst + (locate(dst_axes.view(), index).offset + column) * DstSize;
  }

  template <int N>
  TREADLE_DEVICE Raw<DstSize, N> finish(Lanes<float, N> x) const {
    requantization.apply(x);
    return narrow<DstSize>(x, dst_type, conversion.keep_bits);
  }

  TREADLE_DEVICE void write_vectors(Item item, const Tile& tile) const {
    const int log_width = log_size - log_height;
#pragma unroll 1
    for (int i = 0; i < per_thread / dst_lanes; ++i) {
      const int place = (i * usual_threads + item.thread()) * dst_lanes;
      const int row = place >> log_width;
      const int column = place & ((1 << log_width) - 1);
      if (row >= tile.rows) return;
      Lanes<float, dst_lanes> x;
      unrolled<dst_lanes>([&](int j) { x[j] = tile[((column + j) << log_height) + row]; });
      store(address(tile, row, column), Window<dst_lanes>::within(column, tile.columns), finish(x));
    }
  }

  TREADLE_DEVICE void write_elements(Item item, const Tile& tile) const {
    constexpr int batch = 4;
    const int log_width = log_size - log_height;
#pragma unroll 1
    for (int first = item.thread(); first < 1 << log_size; first += batch * usual_threads) {
      const auto row = [&](int j) { return (first + j * usual_threads) >> log_width; };
      const auto column = [&](int j) { return (first + j * usual_threads) & ((1 << log_width) - 1); };
      Lanes<float, batch> x;
      unrolled<batch>([&](int j) { x[j] = tile[(column(j) << log_height) + row(j)]; });
      const Raw<DstSize, batch> raw = finish(x);
      unrolled<batch>([&](int j) {
        if (row(j) >= tile.rows || column(j) >= tile.columns) return;
        *reinterpret_cast<Unsigned<DstSize>*>(address(tile, row(j), column(j))) = raw.get(j);
      });
    }
  }
};

namespace {

/// A pass that is a load and a `Requantization`.
struct ReorderPass {
  Access src;
  Access dst;
  Conversion conversion;
  std::array<int, 4> scalars{-1, -1, -1, -1};  // Slots, in the order of `Requantization`.

  /// False if the pass does more.
  bool take(const Program& pass) {
    src = pass.steps[0].operand;
    dst = pass.dst;
    conversion = pass.conversion;
    constexpr std::array order{std::pair{BinaryAlg::sub, DType::s32}, std::pair{BinaryAlg::mul, DType::f32},
                               std::pair{BinaryAlg::div, DType::f32}, std::pair{BinaryAlg::add, DType::s32}};
    std::size_t next = 1;
    for (std::size_t i = 0; i < order.size() && next < pass.steps.size(); ++i) {
      const Step& step = pass.steps[next];
      if (step.action == Action::binary && std::pair{step.binary, step.operand.type} == order[i] &&
          step.operand.rank == 1 && step.operand.offset == 0 &&
          pass.axes_of(step.operand)[0].stride == 0) {
        scalars[i] = step.operand.slot;
        ++next;
      }
    }
    return next == pass.steps.size() && pass.steps[0].alpha == 1 && pass.steps[0].has_operand();
  }

  ReorderArguments bind(const Call& call) const {
    const auto at = [&](int i) { return scalars[i] < 0 ? nullptr : call.slots[scalars[i]]; };
    return {call.locate(src), call.locate(dst), src.type, dst.type, conversion,
            {static_cast<std::int32_t*>(at(0)), static_cast<float*>(at(1)),
             static_cast<float*>(at(2)), static_cast<std::int32_t*>(at(3))}};
  }

  template <class Visit>
  void with_sizes(const Visit& visit) const {
    with_size(src.type, [&](auto from) { with_size(dst.type, [&](auto to) { visit(from, to); }); });
  }
};

constexpr const char* not_a_reorder = "it is more than a copy with one scale and zero point";

TransposeTiles tile(const Program& pass, const Transposition& turn) {
  const auto log_up = [](std::int64_t size) {
    return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size - 1)));
  };
  // Square, unless the tensor is narrow in one direction.
  constexpr int log_size = TransposeTiles::log_size;
  const int log_height = std::clamp(
      std::max(std::min(log_size / 2, log_up(turn.rows)), log_size - log_up(turn.columns)), 3,
      log_size - 3);
  const auto tiles = [](std::int64_t size, int log) {
    return static_cast<std::uint32_t>(((size - 1) >> log) + 1);
  };
  return {.rows = turn.rows,
          .columns = turn.columns,
          .middle = turn.middle,
          .column_stride = turn.column_stride,
          .log_height = log_height,
          .across = tiles(turn.columns, log_size - log_height),
          .down = tiles(turn.rows, log_height),
          .src_in_vectors = false,
          .dst_in_vectors = false,
          .src_axes = InlineAxes<max_transposed_rank>(pass.axes_of(pass.steps[0].operand)),
          .dst_axes = InlineAxes<max_transposed_rank>(pass.axes_of(pass.dst))};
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
  if (turn.step != 0 || pass.axes_of(pass.dst)[0].size % turn.columns != 0) {
    return "the tensors are not contiguous along two different axes";
  }
  if (turn.rows < 6 || turn.columns < 6 || turn.rows * turn.columns < 512) {
    return "those axes are too short to fill a tile";
  }
  if (std::max(reorder.src.rank, reorder.dst.rank) > max_transposed_rank) return "it has too many axes";

  const TransposeTiles tiles = tile(pass, turn);
  const Grid grid{.groups = pass.count / turn.rows / turn.columns * tiles.across * tiles.down,
                  .local_bytes = sizeof(float) << TransposeTiles::log_size};
  const auto run = [reorder, tiles, grid](const Call& call) {
    reorder.with_sizes([&](auto from, auto to) {
      using Kernel = TransposeKernel<decltype(from)::value, decltype(to)::value>;
      Kernel kernel{reorder.bind(call), tiles};
      const auto aligned = [](const void* data, int size, const auto& axes, int lanes) {
        return lead_of(data, size, lanes) == 0 &&
               std::all_of(axes.axes, axes.axes + axes.rank, [&](const FastAxis& axis) {
                 return axis.stride == 1 || axis.stride % lanes == 0;
               });
      };
      kernel.src_in_vectors = aligned(kernel.src, decltype(from)::value, tiles.src_axes, Kernel::src_lanes);
      kernel.dst_in_vectors = tiles.columns % Kernel::dst_lanes == 0 &&
                              aligned(kernel.dst, decltype(to)::value, tiles.dst_axes, Kernel::dst_lanes);
      launch(call.queue, kernel, grid);
    });
  };
  return with_other_passes(problem, routine_of(run));
}

}  // namespace treadle::detail::gpu
