// A step of a recurrent network: its cells alone, or its product and its cells in one launch.

#include "gpu/kernels/vector.hpp"
#include "gpu/rnn_tiling.hpp"

#define TREADLE_LAMBDA

namespace treadle::detail::gpu {
namespace {

#include "math/rnn-inl.hpp"

/// One unit of one sequence.
struct UnitPlace {
  int direction;
  std::int64_t row;
  std::int64_t unit;
  std::int64_t units;
  bool active;

  TREADLE_DEVICE UnitPlace(const RnnStep& step, int direction, std::int64_t row, std::int64_t unit)
      : direction(direction),
        row(row),
        unit(unit),
        units(step.units),
        active(step.lengths == nullptr ||
               (direction == 0 ? step.times[0] : step.times[1]) < step.lengths[row]) {}

  template <class T>
  TREADLE_DEVICE T& element(const RnnRows& rows, int plane) const {
    const std::int64_t start = (direction == 0 ? 0 : rows.direction_stride) + row * rows.row_stride;
    return reinterpret_cast<T*>(rows.data)[start + plane * units + unit];
  }
  TREADLE_DEVICE float load(const RnnRows& rows, int plane) const {
    return element<float>(rows, plane);
  }
  TREADLE_DEVICE void store(const RnnRows& rows, int plane, float x) const {
    element<float>(rows, plane) = x;
  }
};

/// `Bytes` says whether the rows may have 8 bits.
template <bool Bytes>
struct RoundingPlace : UnitPlace {
  using UnitPlace::UnitPlace;

  TREADLE_DEVICE void store_rounded(const RnnRows& rows, int plane, float x) const {
    if constexpr (Bytes) {
      if (rows.type == DType::u8) return store_as<std::uint8_t>(rows, plane, x);
      if (rows.type == DType::s8) return store_as<std::int8_t>(rows, plane, x);
    }
    if (rows.type == DType::f32) return store(rows, plane, x);
    if (rows.type == DType::f16) return store_as<half>(rows, plane, x);
    store_as<bfloat16>(rows, plane, x);
  }

  template <class T>
  TREADLE_DEVICE void store_as(const RnnRows& rows, int plane, float x) const {
    element<T>(rows, plane) = convert<T>(x);
  }
};

template <bool Backward>
using CellOf = std::conditional_t<Backward, RnnBackwardCell, RnnForwardCell>;

}  // namespace

template <bool Backward>
struct RnnCellKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;

  RnnStep step;
  Divisor<std::int64_t> units;

  TREADLE_DEVICE void operator()(Item item, std::byte* /*local*/) const {
    item.allow_next_launch();
    const std::int64_t index = std::int64_t{item.group()} * max_threads + item.thread();
    const std::int64_t line = divide(index, units);
    if (line >= step.directions * step.batch) return;
    const int direction = line >= step.batch ? 1 : 0;
    const RoundingPlace<!Backward> place(step, direction, line - direction * step.batch,
                                         index - line * step.units);
    finish_rnn_cell<CellOf<Backward>>(step, place);
  }
};

/// The factors come straight from the cache: with so few rows, staging them would only add latency.
template <bool Backward, class T>
struct RnnFusedKernel {
  static constexpr int max_threads = usual_threads;
  // The next launch waits beside this one.
  static constexpr int min_resident = 2;
  using TileSums = Lanes<float, rnn_team>;

  RnnStep step;
  RnnTiling tiling;
  bool aligned;

  /// The terms of a tile's rows and columns. Those past the edge repeat the last.
  struct Operands {
    const T* factor;
    const T* weights;
    Lanes<int, rnn_tile_rows> rows;
    Lanes<int, rnn_tile_units> columns;
  };

  template <int N>
  static TREADLE_DEVICE Lanes<float, N> read(const T* from) {
    if constexpr (N == 1) {
      return {{static_cast<float>(*from)}};
    } else {
      return widen<T>(*reinterpret_cast<const Raw<sizeof(T), N>*>(from));
    }
  }

  template <int N>
  TREADLE_DEVICE void multiply(const Operands& operands, int slice, TileSums& sums) const {
    const int terms = static_cast<int>(step.terms);
#pragma unroll(sizeof(T) == 2 ? 2 : 1)
    for (int term = slice * N; term < terms; term += (rnn_team * N) << tiling.teams_log2) {
      Lanes<Lanes<float, N>, rnn_tile_rows> a;
      unrolled<rnn_tile_rows>(
          [&](int r) { a[r] = read<N>(operands.factor + (operands.rows[r] + term)); });
      unrolled<rnn_tile_units>([&](int c) {
        const Lanes<float, N> b = read<N>(operands.weights + (operands.columns[c] + term));
        unrolled<rnn_tile_rows>([&](int r) {
          float& sum = sums[r * rnn_tile_units + c];
          unrolled<N>([&](int i) { sum = fma(a[r][i], b[i], sum); });
        });
      });
    }
  }

  TREADLE_DEVICE Operands operands_of(int direction, int row, int gate, int unit) const {
    const int terms = static_cast<int>(step.terms);
    const int batch = static_cast<int>(step.batch);
    const int units = static_cast<int>(step.units);
    const auto start = [&](const RnnRows& rows) {
      return reinterpret_cast<const T*>(rows.data) + (direction == 0 ? 0 : rows.direction_stride);
    };
    Operands operands{start(step.factor), start(step.weights), {}, {}};
    unrolled<rnn_tile_rows>([&](int r) { operands.rows[r] = at_most(row + r, batch - 1) * terms; });
    unrolled<rnn_tile_units>([&](int c) {
      operands.columns[c] = (gate * units + at_most(unit + c, units - 1)) * terms;
    });
    return operands;
  }

  /// Where a team keeps the part of sum number `sum` that its thread `member` has. Each line is
  /// rotated, so that neither writing nor reading meets in a bank.
  static TREADLE_DEVICE int part_at(int team, int sum, int member) {
    return (team * rnn_team + sum) * rnn_team + (member + sum) % rnn_team;
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    item.allow_next_launch();
    const int thread = item.thread();
    const int group = static_cast<int>(item.group());
    const int line = group / tiling.unit_groups;
    const int direction = line >= tiling.row_groups ? 1 : 0;
    const int group_units = rnn_tile_units << tiling.unit_tiles_log2;
    const int group_rows = rnn_tile_rows << tiling.row_tiles_log2;
    const int first_row = (line - direction * tiling.row_groups) * group_rows;
    const int first_unit = (group - line * tiling.unit_groups) * group_units;

    // The first threads have a cell each. The others read along, and never finish theirs.
    const int down = thread / rnn_tile_units >> tiling.unit_tiles_log2;
    const int across = thread & (group_units - 1);
    const bool has_cell =
        down < group_rows && first_row + down < step.batch && first_unit + across < step.units;
    const RoundingPlace<false> place(step, direction, has_cell ? first_row + down : first_row,
                                     has_cell ? first_unit + across : first_unit);
    const CellOf<Backward> cell(step, place);

    // Teams are numbered by gate, tile of rows, tile of units, and share of the terms.
    const int team = thread / rnn_team;
    const int member = thread % rnn_team;
    const int tile = team >> tiling.teams_log2;
    const int tiles_log2 = tiling.row_tiles_log2 + tiling.unit_tiles_log2;
    const int row = (tile >> tiling.unit_tiles_log2) * rnn_tile_rows & (group_rows - 1);
    const Operands operands = operands_of(direction, first_row + row, tile >> tiles_log2,
                                          first_unit + (tile * rnn_tile_units & (group_units - 1)));
    const int slice = thread & ((rnn_team << tiling.teams_log2) - 1);
    TileSums sums{};
    if (aligned) {
      multiply<4>(operands, slice, sums);
    } else {
      multiply<1>(operands, slice, sums);
    }

    auto* parts = reinterpret_cast<float*>(local);
    unrolled<rnn_team>([&](int i) { parts[part_at(team, i, member)] = sums[i]; });
    item.barrier();
    Lanes<float, 4> totals{};
    unrolled<rnn_team>([&](int i) { totals[i % 4] += parts[part_at(team, member, i)]; });
    parts[part_at(team, member, 0)] = (totals[0] + totals[1]) + (totals[2] + totals[3]);
    item.barrier();
    if (!has_cell) return;

    const int own_tile = (down / rnn_tile_rows << tiling.unit_tiles_log2) + across / rnn_tile_units;
    const int own_sum = down % rnn_tile_rows * rnn_tile_units + across % rnn_tile_units;
    RnnSums gates{};
    unrolled<Backward ? 1 : most_rnn_gates>([&](int gate) {
      if (gate >= step.sum_planes) return;
      const int first_team = ((gate << tiles_log2) + own_tile) << tiling.teams_log2;
      for (int i = 0; i < 1 << tiling.teams_log2; ++i) {
        gates[gate] += parts[part_at(first_team + i, own_sum, 0)];
      }
    });
    cell.finish(step, place, gates);
  }
};

namespace {

template <bool Backward>
void run_pass(const DeviceFacts& facts, Queue& queue, const RnnStep& step) {
  if (step.terms == 0) {
    const std::int64_t cells = step.directions * step.batch * step.units;
    return launch(queue, RnnCellKernel<Backward>{step, Divisor<std::int64_t>(step.units)},
                  {.groups = (cells + usual_threads - 1) / usual_threads});
  }
  const RnnTiling tiling = choose_rnn_tiling(facts, step);
  with_float_type(step.factor.type, [&]<class T>(Type<T>) {
    const bool aligned = step.terms % 4 == 0 && lead_of(step.weights.data, sizeof(T), 4) == 0 &&
                         (step.directions == 1 || step.weights.direction_stride % 4 == 0);
    launch(queue, RnnFusedKernel<Backward, T>{step, tiling, aligned},
           {.groups = std::int64_t{step.directions} * tiling.row_groups * tiling.unit_groups,
            .threads = tiling.threads,
            .local_bytes = sizeof(float) * rnn_team * tiling.threads});
  });
}

}  // namespace

void run_rnn_step(const DeviceFacts& facts, Queue& queue, const RnnStep& step) {
  if (step.units > 0) (step.backward ? run_pass<true> : run_pass<false>)(facts, queue, step);
}

}  // namespace treadle::detail::gpu
