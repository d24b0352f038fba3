// Pooling and resampling for any layout and types. A tile's inputs are copied to local memory as
// f32. Its rows are folded first, a quad of columns at a time, and then its columns, a few rows at
// a time, so that a tap is looked up once for several outputs.

#include "gpu/kernels/window.hpp"

namespace treadle::detail::gpu {

/// As much of a chain as fits beside the geometry in a kernel's arguments.
using WindowTable = StepTable<3, 4>;

struct StagedWindow {
  WindowTiles tiles;
  TapTables tables;
  StagedInputs inputs;
  Divisor<int> row_quads;
  Divisor<int> channels;
  int inputs_at;  // In local memory.
  int second_at;
  int outputs_at;
  float initial;
  bool rows_first;
  DType src_type;
  DType dst_type;
  DType index_type;
  std::int64_t row_pitch;  // Of the output.
  const std::byte* src;
  std::byte* dst;
  std::byte* indices;
};

struct NoEpilogue {};

template <window::Fold F, class Epilogue>
struct StagedWindowKernel : StagedWindow {
  static constexpr int max_threads = usual_threads;
  static constexpr bool chained = !std::is_same_v<Epilogue, NoEpilogue>;
  static constexpr int min_resident = 4;
  static constexpr bool indexed = window::is_indexed(F);
  static constexpr int quad = StagedInputs::quad;
  static constexpr int lanes = 4;  // Rows that a thread takes in the pass over the columns.
  using Quad = Raw<4, quad>;

  Epilogue epilogue;

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const TileFrame& frame = find_tile(tiles, item, local);
    auto* in = reinterpret_cast<float*>(local + inputs_at);
    auto* second = reinterpret_cast<float*>(local + second_at);
    const TileTaps taps(tiles.shape, tables, indexed, item, local);
    stage(item, frame, src, src_type, in);
    if constexpr (F == window::Fold::select) stage(item, frame, indices, index_type, second);
    item.barrier();
    if (!indexed && rows_first) {
      fold_rows(item, frame, taps, in, second);
      item.barrier();
      in = second;
    }
    auto* out = reinterpret_cast<float*>(local + outputs_at);
    fold_columns(item, frame, taps, in, second, out);
    if constexpr (chained) {
      item.barrier();
      run_epilogue(item, frame, out);
    }
  }

  TREADLE_DEVICE void stage(Item item, const TileFrame& frame, const std::byte* tensor, DType type,
                            float* to) const {
    constexpr int batch = 4;
    const window::Box box = frame.in;
    const int run_length =
        box.count[window::channels] * (inputs.splits_channels ? 1 : box.count[window::width]);
    with_size(type, [&](auto size) {
      constexpr int bytes = decltype(size)::value;
      const std::byte* first = tensor + offset_from(frame.in_offsets) * bytes;
#pragma unroll 1
      for (int i = item.thread(); i < inputs.quads; i += batch * usual_threads) {
        Raw<bytes, quad> raw[batch];
        unrolled<batch>([&](int b) {
          int p = i + b * usual_threads;
          const int x = take_position(p, inputs.run_quads) * quad;
          const int w = take_position(p, inputs.runs);
          const int h = take_position(p, inputs.height);
          const int d = take_position(p, inputs.depth);
          const bool exists = w < box.count[window::width] && h < box.count[window::height] &&
                              d < box.count[window::depth] && p < box.count[window::planes];
          raw[b] = {};
          if (!exists) return;
          const int offset =
              p * inputs.pitches[window::planes] + d * inputs.pitches[window::depth] +
              h * inputs.pitches[window::height] + w * inputs.pitches[window::width] + x;
          raw[b] = load<bytes>(first + std::int64_t{offset} * bytes,
                               Window<quad>{0, 0, at_most(run_length - x, quad)});
        });
        unrolled<batch>([&](int b) {
          if (i + b * usual_threads >= inputs.quads) return;
          reinterpret_cast<Quad*>(to)[i + b * usual_threads] = narrow<float>(widen(raw[b], type));
        });
      }
    });
  }

  TREADLE_DEVICE void fold_rows(Item item, const TileFrame& frame, const TileTaps& taps,
                                const float* in, float* out) const {
    const int items = rows_of(frame.out) * row_quads;
#pragma unroll 1
    for (int i = item.thread(); i < items; i += usual_threads) {
      int plane = i;
      const int x = take_position(plane, row_quads) * quad;
      const int r = take_position(plane, tables.rows);
      const float* from = in + plane * tables.pitches[window::planes] + x;
      Folding<F, quad> all;
      all.start(initial);
      const window::Tap* tap = taps.row_taps + r;
#pragma unroll 1
      for (int left = taps.rows[r].count; left > 0; --left, tap += tables.rows) {
        const window::Tap own = *tap;
        const Quad raw = *reinterpret_cast<const Quad*>(from + own.offset);
        const Lanes<float, quad> values = widen<float>(raw);
        unrolled<quad>([&](int u) { all.take(u, values[u], own.value); });
      }
      reinterpret_cast<Quad*>(out)[i] = narrow<float>(all.value);
    }
  }

  TREADLE_DEVICE void fold_columns(Item item, const TileFrame& frame, const TileTaps& taps,
                                   const float* in, const float* saved, float* out) const {
    const int rows = rows_of(frame.out);
    const int apart = (rows + lanes - 1) / lanes;
    const int row_size = tables.columns * channels;
    const int own_columns = frame.out.count[window::width];
    const int own_channels = frame.out.count[window::channels];
    const std::int64_t out_offset = offset_from(frame.out_offsets);
#pragma unroll 1
    for (int i = item.thread(); i < apart * row_size; i += usual_threads) {
      int first_row = i;
      const int c = take_position(first_row, channels);
      const int w = take_position(first_row, tables.columns);
      if (c >= own_channels || w >= own_columns) continue;
      // A lane without a row repeats the last, and stores nothing.
      Lanes<int, lanes> row;
      unrolled<lanes>([&](int u) { row[u] = at_most(first_row + u * apart, rows - 1); });
      const window::TapList across = taps.columns[w];
      Folding<F, lanes> all;
      all.start(initial);
      if constexpr (indexed) {
        take_windows(all, taps, row, w, across.count, in + c, saved + c);
      } else {
        take_column(all, taps, row, w, across.count, in + c);
      }
      if (F == window::Fold::sum && tiles.shape.divides()) {
        unrolled<lanes>([&](int u) {
          int plane = row[u];
          const float down = taps.rows[take_position(plane, tables.rows)].denominator;
          all.value[u] = mean_of(all.value[u], down * across.denominator);
        });
      }

      const auto store_rows = [&](auto* to, auto pitch, const auto& value) {
        unrolled<lanes>([&](int u) {
          if (first_row + u * apart < rows) to[u * pitch] = value(u);
        });
      };
      if constexpr (chained) {
        store_rows(out + i, apart * row_size, [&](int u) { return all.value[u]; });
      } else {
        const std::int64_t place =
            out_offset + first_row * row_pitch + (w * inputs.pitches[window::width] + c);
        with_common_type(dst_type, [&](auto type) {
          using T = typename decltype(type)::type;
          store_rows(reinterpret_cast<T*>(dst) + place, apart * row_pitch,
                     [&](int u) { return rounded_to<T>(all.value[u]); });
        });
        if constexpr (F == window::Fold::max_and_index) {
          const auto index = [&](int u) { return all.index[u]; };
          if (index_type == DType::u8) {
            store_rows(reinterpret_cast<std::uint8_t*>(indices) + place, apart * row_pitch, index);
          } else {
            store_rows(reinterpret_cast<std::int32_t*>(indices) + place, apart * row_pitch, index);
          }
        }
      }
    }
  }

  /// Of rows that are folded already.
  TREADLE_DEVICE void take_column(Folding<F, lanes>& all, const TileTaps& taps,
                                  const Lanes<int, lanes>& row, int w, int count,
                                  const float* in) const {
    const float* from[lanes];
    unrolled<lanes>([&](int u) { from[u] = in + row[u] * tables.pitches[window::height]; });
    const window::Tap* tap = taps.column_taps + w;
#pragma unroll 1
    for (; count > 0; --count, tap += tables.columns) {
      const window::Tap own = *tap;
      unrolled<lanes>([&](int u) { all.take(u, from[u][own.offset], own.value); });
    }
  }

  /// An index names a row and a column together, so these folds can't take them in turn.
  TREADLE_DEVICE void take_windows(Folding<F, lanes>& all, const TileTaps& taps,
                                   const Lanes<int, lanes>& row, int w, int count, const float* in,
                                   const float* saved) const {
    Lanes<int, lanes> r;
    Lanes<int, lanes> first;
    Lanes<int, lanes> row_taps;
    int most = 0;
    unrolled<lanes>([&](int u) {
      int plane = row[u];
      r[u] = take_position(plane, tables.rows);
      first[u] = plane * tables.pitches[window::planes];
      row_taps[u] = taps.rows[r[u]].count;
      most = at_least(most, row_taps[u]);
    });
#pragma unroll 1
    for (int i = most - 1; i >= 0; --i) {
      window::Tap outer[lanes];
      unrolled<lanes>([&](int u) {
        outer[u] = taps.row_taps[i * tables.rows + r[u]];
        outer[u].offset = i < row_taps[u] ? outer[u].offset + first[u] : 0;
      });
#pragma unroll 1
      for (int j = count - 1; j >= 0; --j) {
        const window::Tap inner = taps.column_taps[j * tables.columns + w];
        unrolled<lanes>([&](int u) {
          const int offset = outer[u].offset + inner.offset;
          const float number = outer[u].value + inner.value;
          const float x = in[offset];
          const bool chosen = F != window::Fold::select || saved[offset] == number;
          if (i < row_taps[u] && chosen) all.take(u, x, 1, static_cast<int>(number));
        });
      }
    }
  }

  TREADLE_DEVICE void run_epilogue(Item item, const TileFrame& frame, const float* out) const {
    const int runs = inputs.splits_channels ? tables.columns.value : 1;
    const int run_pitch = inputs.splits_channels ? channels.value : tables.columns * channels;
    const int run_length = frame.out.count[window::channels] *
                           (inputs.splits_channels ? 1 : frame.out.count[window::width]);
    const int quads = (run_length + quad - 1) / quad;
    const std::int64_t out_offset = offset_from(frame.out_offsets);
#pragma unroll 1
    for (int i = item.thread(); i < rows_of(frame.out) * runs * quads; i += usual_threads) {
      int row = i / quads;
      const int x = (i - row * quads) * quad;
      const float* from = out + row * run_pitch + x;
      const int w = inputs.splits_channels ? take_position(row, tables.columns) : 0;
      if (w >= frame.out.count[window::width]) continue;
      const std::int64_t place =
          out_offset + row * row_pitch + (w * inputs.pitches[window::width] + x);
      epilogue.run(Lanes<float, quad>{{from[0], from[1], from[2], from[3]}},
                   Window<quad>{place, 0, at_most(run_length - x, quad)});
    }
  }
};

namespace {

using window::Fold;
using ShortChain = BoundChain<WindowTable, false>;

class StagedWindowRoutine final : public Routine {
 public:
  StagedWindowRoutine(const WindowProblem& problem, const WindowLayout& layout,
                      const window::Tile& tile)
      : epilogue_(layout.epilogue),
        chained_(!layout.is_plain()),
        fold_(problem.fold),
        src_(problem.src),
        indices_(problem.indices) {
    const StagedArrays arrays(layout.shape, tile, fold_, chained_);
    work_ = {.tiles = {layout.shape, tile},
             .tables = {layout.shape, tile},
             .inputs = {layout.shape, tile},
             .row_quads = StagedInputs::row_pitch(tile) / StagedInputs::quad,
             .channels = tile.outputs[window::channels],
             .inputs_at = static_cast<int>(arrays.inputs),
             .second_at = static_cast<int>(arrays.second),
             .outputs_at = static_cast<int>(arrays.outputs),
             .initial = problem.initial,
             .rows_first = folds_rows_first(layout.shape, fold_),
             .src_type = problem.access(src_).type,
             .dst_type = epilogue_.dst.type,
             .index_type = problem.access(indices_).type,
             .row_pitch = layout.shape.output_pitch(window::height),
             .src = nullptr,
             .dst = nullptr,
             .indices = nullptr};
    int* pitches = work_.tables.pitches;
    pitches[window::width] = work_.channels;
    pitches[window::height] = work_.row_quads * StagedInputs::quad;
    pitches[window::depth] = pitches[window::height] * work_.inputs.height;
    pitches[window::planes] = pitches[window::depth] * work_.inputs.depth;
    grid_ = {.groups = work_.tiles.groups(), .local_bytes = static_cast<std::size_t>(arrays.end)};
  }

  void run(const Call& call) const override {
    StagedWindow work = work_;
    work.src = call.get<std::byte>(src_);
    work.dst = call.locate(epilogue_.dst);
    work.indices = indices_ < 0 ? nullptr : call.get<std::byte>(indices_);
    window::with_fold<false>(fold_, [&](auto fold) {
      constexpr Fold F = decltype(fold)::value;
      if constexpr (!window::is_indexed(F)) {
        if (chained_)
          return launch(call.queue, StagedWindowKernel<F, ShortChain>{work, bind(call)}, grid_);
      }
      launch(call.queue, StagedWindowKernel<F, NoEpilogue>{work, {}}, grid_);
    });
  }

 private:
  ShortChain bind(const Call& call) const {
    ShortChain chain = ShortChain::of(epilogue_, call);
    bind_steps(epilogue_, call, chain.table.steps);
    std::ranges::copy(epilogue_.axes, chain.table.axes);
    return chain;
  }

  StagedWindow work_{};
  Grid grid_;
  Program epilogue_;
  bool chained_;
  Fold fold_;
  int src_;
  int indices_;
};

}  // namespace

Answer plan_staged_window(const Planner& planner, const WindowProblem& problem) {
  const WindowLayout layout = problem.tiled_layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (const char* reason = window::tap_count_obstacle(layout.shape)) return reason;
  if (!layout.is_plain() && window::is_indexed(problem.fold)) {
    return "with indices it takes no post-ops, and only a dense output";
  }
  if (!WindowTable::holds(layout.epilogue)) return "the post-ops don't fit the kernel's arguments";
  const auto tile =
      choose_staged_tile(layout.shape, problem.fold, !layout.is_plain(), facts_of(planner));
  if (!tile) return "a window does not fit a tile";
  return std::make_unique<StagedWindowRoutine>(problem, layout, *tile);
}

}  // namespace treadle::detail::gpu
