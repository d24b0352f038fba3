// Pooling and resampling with channels last: a thread reads vectors of channels from the tensor,
// and leaves it to the cache to share them with its neighbours.

#include <cstdlib>

#include "gpu/kernels/chain.hpp"
#include "gpu/kernels/window.hpp"

namespace treadle::detail::gpu {

struct DirectWindow {
  WindowTiles tiles;
  TapTables tables;
  Divisor<int> column_threads;
  int items;
  std::int64_t row_pitch;  // Of the output.
  float initial;
  CommonActivation activation;
  const std::byte* src;
  std::byte* dst;
  std::uint8_t* indices;
};

/// A thread takes `Vectors` vectors of an output, half a tile's channels apart.
template <class T, window::Fold F, int Vectors>
struct DirectWindowKernel : DirectWindow {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;
  static constexpr int lanes = channel_lanes(sizeof(T));
  static constexpr int batch = 4 / Vectors;  // Taps whose loads are in flight together.
  using Data = Raw<sizeof(T), lanes>;
  using Indices = Raw<1, lanes>;

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const TileFrame& frame = find_tile(tiles, item, local);
    const TileTaps taps(tiles.shape, tables, window::is_indexed(F), item, local);
    const std::int64_t in_offset = offset_from(frame.in_offsets);
    const std::int64_t out_offset = offset_from(frame.out_offsets);
    const int apart = frame.out.count[window::channels] / Vectors;
    const int columns = frame.out.count[window::width];
    const int rows = rows_of(frame.out);
    item.barrier();

#pragma unroll 1
    for (int i = item.thread(); i < items; i += usual_threads) {
      int row = i;
      const int channel = take_position(row, column_threads) * lanes;
      const int w = take_position(row, tables.columns);
      if (channel >= apart || w >= columns || row >= rows) continue;
      int plane = row;
      const int r = take_position(plane, tables.rows);
      const window::TapList down = taps.rows[r];
      const window::TapList across = taps.columns[w];

      Folding<F, lanes> all[Vectors];
      unrolled<Vectors>([&](int v) { all[v].start(initial); });
      const int first = plane * tables.pitches[window::planes] + channel;
#pragma unroll 1
      for (int j = down.count - 1; j >= 0; --j) {
        const window::Tap outer = taps.row_taps[j * tables.rows + r];
#pragma unroll 1
        for (int left = across.count; left > 0; left -= batch) {
          take(all, in_offset + (first + outer.offset), apart, outer.value,
               taps.column_taps + (left - 1) * tables.columns + w, left);
        }
      }
      const std::int64_t place = out_offset + row * row_pitch + (w * tables.pitches[window::width] + channel);
      unrolled<Vectors>([&](int v) { finish(all[v], place + v * apart, down.denominator * across.denominator); });
    }
  }

  /// Takes a batch of one row's `left` taps, from `last` backwards.
  TREADLE_DEVICE void take(Folding<F, lanes> (&all)[Vectors], std::int64_t row, int apart,
                           float row_value, const window::Tap* last, int left) const {
    Data data[batch][Vectors];
    Indices saved[batch][Vectors];
    float values[batch];
    unrolled<batch>([&](int b) {
      if (b > 0 && b >= left) return;
      const window::Tap tap = last[-b * tables.columns];
      values[b] = window::is_indexed(F) ? row_value + tap.value : row_value * tap.value;
      unrolled<Vectors>([&](int v) {
        const int offset = tap.offset + v * apart;
        data[b][v] = *reinterpret_cast<const Data*>(reinterpret_cast<const T*>(src) + row + offset);
        if constexpr (F == window::Fold::select) {
          saved[b][v] = *reinterpret_cast<const Indices*>(indices + row + offset);
        }
      });
    });
    unrolled<batch>([&](int b) {
      if (b > 0 && b >= left) return;
      unrolled<Vectors>([&](int v) {
        const Lanes<float, lanes> x = widen<T>(data[b][v]);
        unrolled<lanes>([&](int i) {
          bool chosen = false;
          if constexpr (F == window::Fold::select) {
            // One instruction compares a byte where it lies in its word.
            const std::uint32_t number = static_cast<std::uint32_t>(values[b]) * 0x01010101U;
            chosen = ((saved[b][v].words[i / 4] ^ number) & 0xffU << i % 4 * 8) == 0;
          }
          all[v].take(i, x[i], values[b], chosen);
        });
      });
    });
  }

  TREADLE_DEVICE void finish(Folding<F, lanes>& folded, std::int64_t place, float count) const {
    if (F == window::Fold::sum && tiles.shape.divides()) {
      unrolled<lanes>([&](int i) { folded.value[i] = mean_of(folded.value[i], count); });
    }
    if constexpr (!window::is_indexed(F)) activation.apply<false>(folded.value);
    *reinterpret_cast<Data*>(reinterpret_cast<T*>(dst) + place) = narrow<T>(folded.value);
    if constexpr (F == window::Fold::max_and_index) {
      Indices numbers{};
      unrolled<lanes>([&](int i) { numbers.set(i, folded.index[i]); });
      *reinterpret_cast<Indices*>(indices + place) = numbers;
    }
  }
};

Answer plan_staged_window(const Planner& planner, const WindowProblem& problem);

namespace {

using window::Fold;

class DirectWindowRoutine final : public Routine {
 public:
  DirectWindowRoutine(const WindowProblem& problem, const DirectWindow& work, int vectors,
                      std::size_t local_bytes, std::unique_ptr<const Routine> misaligned)
      : work_(work),
        grid_{.groups = work.tiles.groups(), .local_bytes = local_bytes},
        fold_(problem.fold),
        vectors_(vectors),
        src_(problem.access(problem.src)),
        dst_(problem.dst),
        indices_(problem.indices),
        misaligned_(std::move(misaligned)) {}

  void run(const Call& call) const override {
    DirectWindow work = work_;
    work.src = call.locate(src_);
    work.dst = call.get<std::byte>(dst_);
    work.indices = indices_ < 0 ? nullptr : call.get<std::uint8_t>(indices_);
    const int size = size_of(src_.type);
    const int lanes = channel_lanes(size);
    if (lead_of(work.src, size, lanes) + lead_of(work.dst, size, lanes) + lead_of(work.indices, 1, lanes) > 0) {
      return misaligned_->run(call);
    }
    with_common_type(src_.type, [&](auto type) {
      window::with_fold<false>(fold_, [&](auto fold) {
        start<typename decltype(type)::type, decltype(fold)::value>(call.queue, work);
      });
    });
  }

 private:
  template <class T, Fold F>
  void start(Queue& queue, const DirectWindow& work) const {
    if constexpr (!std::is_integral_v<T> && (F == Fold::sum || F == Fold::select)) {
      if (vectors_ == 2) return launch(queue, DirectWindowKernel<T, F, 2>{work}, grid_);
    }
    if constexpr (!std::is_integral_v<T> || (sizeof(T) == 1 && !window::is_indexed(F))) {
      launch(queue, DirectWindowKernel<T, F, 1>{work}, grid_);
    }
  }

  DirectWindow work_;
  Grid grid_;
  Fold fold_;
  int vectors_;
  Access src_;
  int dst_;
  int indices_;
  std::unique_ptr<const Routine> misaligned_;
};

}  // namespace

Answer plan_direct_window(const Planner& planner, const WindowProblem& problem) {
  const WindowLayout layout = problem.tiled_layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const window::Shape& shape = layout.shape;
  const DType type = problem.desc(problem.src).dtype();
  const bool indexed = window::is_indexed(problem.fold);
  if (type == DType::s32 || layout.epilogue.dst.type != type ||
      (indexed && (is_integer(type) || problem.desc(problem.indices).dtype() != DType::u8))) {
    return "it has no kernel for these types";
  }
  CommonActivation activation;
  if (!layout.epilogue.is_dense(layout.epilogue.dst) || !activation.take(problem.chain) ||
      (indexed && activation.present)) {
    return "it has other post-ops than a common activation, or the output is not dense";
  }
  const int lanes = channel_lanes(size_of(type));
  const std::int64_t channels = shape[window::channels].outputs();
  if (channels % lanes != 0) return "the innermost channels are not whole vectors";
  const std::int64_t column_taps = window::most_taps(shape[window::width]);
  if (window::most_row_taps(shape) * column_taps > window::longest_sum) return "the window is too large";

  // With few taps, a second vector keeps as many loads in flight. Runs stay whole sectors.
  const bool adds = problem.fold == Fold::sum || problem.fold == Fold::select;
  const char* knob = std::getenv("W_VT");  // KNOB
  const int vectors = adds && !is_integer(type) && column_taps <= (knob ? std::atoi(knob) : 2) && channels % (4 * lanes) == 0 ? 2 : 1;
  const auto tile = choose_direct_tile(shape, vectors * lanes, facts_of(planner));
  Answer misaligned = plan_staged_window(planner, problem);
  if (!tile || !misaligned.routine) return "a window does not fit a tile";
  const std::int64_t column_threads = tile->outputs[window::channels] / (vectors * lanes);
  const DirectWindow work{
      .tiles = {shape, *tile},
      .tables = {shape, *tile},
      .column_threads = column_threads,
      .items = static_cast<int>(tile->output_rows() * tile->outputs[window::width] * column_threads),
      .row_pitch = shape.output_pitch(window::height),
      .initial = problem.initial,
      .activation = activation,
      .src = nullptr,
      .dst = nullptr,
      .indices = nullptr};
  return std::make_unique<DirectWindowRoutine>(problem, work, vectors, TapTables::bytes(shape, *tile),
                                               std::move(misaligned.routine));
}

}  // namespace treadle::detail::gpu
