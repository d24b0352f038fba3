// A step of a recurrent network: its cells alone, or its product and its cells in one launch.

#include "gpu/kernels/vector.hpp"
#include "gpu/rnn_tiling.hpp"

#define TREADLE_LAMBDA

namespace treadle::detail::gpu {
namespace {

#include "math/rnn-inl.hpp"

/// One unit of one sequence. `Factor` is src_layer's type, or void if that is known only at run
/// time.
template <class Index, class Factor, bool Bytes = false>
struct UnitPlace {
  static constexpr bool has_bytes = Bytes;

  int direction;
  Index row;
  Index unit;
  Index units;
  bool active = true;

  TREADLE_DEVICE void read_length(const RnnStep& step) {
    if (step.lengths == nullptr) return;
    active = (direction == 0 ? step.times[0] : step.times[1]) < step.lengths[row];
  }

  template <class T>
  TREADLE_DEVICE T* address(const RnnRows& rows, int plane) const {
    const std::int64_t start = (direction == 0 ? 0 : rows.direction_stride) + row * rows.row_stride;
    return reinterpret_cast<T*>(rows.data) + start + (plane * units + unit);
  }
  TREADLE_DEVICE float load(const RnnRows& rows, int plane) const {
    return *address<float>(rows, plane);
  }
  template <class T = float>
  TREADLE_DEVICE void store(const RnnRows& rows, int plane, float x) const {
    if constexpr (std::is_same_v<T, float>) {
      *address<T>(rows, plane) = x;
    } else {
      *address<T>(rows, plane) = convert<T>(x);
    }
  }
  TREADLE_DEVICE void store_factor(const RnnRows& rows, int plane, float x) const {
    if constexpr (std::is_void_v<Factor>) {
      store_any(rows, plane, x);
    } else {
      store<Factor>(rows, plane, x);
    }
  }
  TREADLE_DEVICE void store_any(const RnnRows& rows, int plane, float x) const {
    if constexpr (has_bytes) {
      if (rows.type == DType::u8) return store<std::uint8_t>(rows, plane, x);
      if (rows.type == DType::s8) return store<std::int8_t>(rows, plane, x);
    }
    with_float_type(rows.type, [&]<class T>(Type<T>) { store<T>(rows, plane, x); });
  }
};

/// Has the cache fetch what a cell would read at a place.
template <class Place>
struct Foresight {
  const Place& place;

  TREADLE_DEVICE float load(const RnnRows& rows, int plane) const {
    prefetch(place.template address<float>(rows, plane));
    return 0;
  }
};

template <bool Backward>
using CellOf = std::conditional_t<Backward, RnnBackwardCell, RnnForwardCell>;

}  // namespace

template <bool Backward>
struct RnnCellKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;
  static constexpr bool waits_itself = true;

  RnnStep step;
  Divisor<std::int64_t> units;

  TREADLE_DEVICE void operator()(Item item, std::byte* /*local*/) const {
    const std::int64_t index = std::int64_t{item.group()} * max_threads + item.thread();
    const std::int64_t line = divide(index, units);
    const bool has_cell = line < step.directions * step.batch;
    const int direction = line >= step.batch ? 1 : 0;
    using Place = UnitPlace<std::int64_t, void, !Backward>;
    Place place{direction, line - direction * step.batch, index - line * step.units, step.units};
    if (has_cell) CellOf<Backward>().read(step, Foresight<Place>{place});
    item.wait_for_previous_launch();
    item.allow_next_launch();
    if (!has_cell) return;
    place.read_length(step);
    finish_rnn_cell<CellOf<Backward>>(step, place);
  }
};

/// The factors come straight from the cache: with so few rows, staging them would only add latency.
template <bool Backward, class T>
struct RnnFusedKernel {
  static constexpr int max_threads = usual_threads;
  // The next launch waits beside this one.
  static constexpr int min_resident = 2;
  static constexpr bool waits_itself = true;
  static constexpr int longest_run = vector_bytes / sizeof(T);
  using TileSums = Lanes<float, rnn_team>;

  RnnStep step;
  RnnTiling tiling;
  int run;  ///< Terms that are read at a time: a whole vector, 2 or 1.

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
      const Raw<sizeof(T), N> raw = *reinterpret_cast<const Raw<sizeof(T), N>*>(from);
      return widen<T>(raw);
    }
  }

  template <int N>
  TREADLE_DEVICE void multiply(const Operands& operands, int slice, TileSums& sums) const {
    const int terms = static_cast<int>(step.terms);
#pragma unroll 1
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

  /// Leaves each of a team's totals at `total_at`.
  static TREADLE_DEVICE void add_up(Item item, const TileSums& sums, float* parts) {
    const int team = item.thread() / rnn_team;
    const int member = item.thread() % rnn_team;
    float* lines = parts + team * rnn_team * rnn_team;
    unrolled<rnn_team>([&](int i) { lines[i * rnn_team + member] = sums[i]; });
    item.barrier();
    // Each member starts its line at another place, so that they don't meet in a bank.
    constexpr int quads = rnn_team / 4;
    Lanes<float, 4> totals{};
    unrolled<quads>([&](int i) {
      const auto quad =
          reinterpret_cast<const Raw<4, 4>*>(lines)[member * quads + (member + i) % quads];
      const Lanes<float, 4> x = widen<float>(quad);
      unrolled<4>([&](int j) { totals[j] += x[j]; });
    });
    parts[total_at(team, member)] = (totals[0] + totals[1]) + (totals[2] + totals[3]);
    item.barrier();
  }

  static TREADLE_DEVICE int total_at(int team, int sum) {
    return (team * rnn_team + sum) * rnn_team + sum;
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const int thread = item.thread();
    const int group = static_cast<int>(item.group());
    const int line = group / tiling.unit_groups;
    const int direction = line >= tiling.row_groups ? 1 : 0;
    const int group_units = rnn_tile_units << tiling.unit_tiles_log2;
    const int group_rows = rnn_tile_rows << tiling.row_tiles_log2;
    const int first_row = (line - direction * tiling.row_groups) * group_rows;
    const int first_unit = (group - line * tiling.unit_groups) * group_units;

    // The first threads have a cell each.
    const int down = thread / rnn_tile_units >> tiling.unit_tiles_log2;
    const int across = thread & (group_units - 1);
    const bool has_cell =
        down < group_rows && first_row + down < step.batch && first_unit + across < step.units;
    using Place = UnitPlace<int, T>;
    Place place{direction, first_row + down, first_unit + across, static_cast<int>(step.units)};
    if (has_cell) CellOf<Backward>().read(step, Foresight<Place>{place});

    // Teams are numbered by gate, tile of rows, tile of units, and share of the terms.
    const int tile = thread / rnn_team >> tiling.teams_log2;
    const int tiles_log2 = tiling.row_tiles_log2 + tiling.unit_tiles_log2;
    const int row = (tile >> tiling.unit_tiles_log2) * rnn_tile_rows & (group_rows - 1);
    const Operands operands = operands_of(direction, first_row + row, tile >> tiles_log2,
                                          first_unit + (tile * rnn_tile_units & (group_units - 1)));
    const int slice = thread & ((rnn_team << tiling.teams_log2) - 1);
    item.wait_for_previous_launch();
    item.allow_next_launch();
    TileSums sums{};
    if (run == longest_run) {
      multiply<longest_run>(operands, slice, sums);
    } else if (run == 2) {
      multiply<2>(operands, slice, sums);
    } else {
      multiply<1>(operands, slice, sums);
    }

    CellOf<Backward> cell{};
    if (has_cell) {
      place.read_length(step);
      cell.read(step, place);
    }
    auto* parts = reinterpret_cast<float*>(local);
    add_up(item, sums, parts);
    if (!has_cell) return;

    const int own_tile = (down / rnn_tile_rows << tiling.unit_tiles_log2) + across / rnn_tile_units;
    const int own_sum = down % rnn_tile_rows * rnn_tile_units + across % rnn_tile_units;
    RnnSums gates{};
    unrolled<Backward ? 1 : most_rnn_gates>([&](int gate) {
      // The more gates a step has, the fewer teams are left for each.
      const int teams = gate < step.sum_planes ? 1 << tiling.teams_log2 : 0;
      const int first_team = ((gate << tiles_log2) + own_tile) << tiling.teams_log2;
      unrolled<most_rnn_teams>([&](int i) {
        if ((gate + 1) * i < most_rnn_teams && i < teams)
          gates[gate] += parts[total_at(first_team + i, own_sum)];
      });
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
    using Kernel = RnnFusedKernel<Backward, T>;
    const auto fits = [&](int run) {
      return step.terms % run == 0 && lead_of(step.weights.data, sizeof(T), run) == 0 &&
             (step.directions == 1 || step.weights.direction_stride % run == 0);
    };
    const int run = fits(Kernel::longest_run) ? Kernel::longest_run : fits(2) ? 2 : 1;
    launch(queue, Kernel{step, tiling, run},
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
