// Pooling and resampling with channels last: a thread reads vectors of channels from the tensor,
// and leaves it to the cache to share them with its neighbours.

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

template <class T, window::Fold F>
struct DirectWindowKernel : DirectWindow {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;
  static constexpr int lanes = channel_lanes(sizeof(T));
  static constexpr int batch = 4;  // Taps whose loads are in flight together.
  using Data = Raw<sizeof(T), lanes>;
  using Indices = Raw<1, lanes>;

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const TileFrame& frame = find_tile(tiles, item, local);
    const TileTaps taps(tiles.shape, tables, window::is_indexed(F), item, local);
    const std::int64_t in_offset = offset_from(frame.in_offsets);
    const std::int64_t out_offset = offset_from(frame.out_offsets);
    const int channels = frame.out.count[window::channels];
    const int columns = frame.out.count[window::width];
    const int rows = rows_of(frame.out);
    item.barrier();

#pragma unroll 1
    for (int i = item.thread(); i < items; i += usual_threads) {
      int row = i;
      const int channel = take_position(row, column_threads) * lanes;
      const int w = take_position(row, tables.columns);
      if (channel >= channels || w >= columns || row >= rows) continue;
      int plane = row;
      const int r = take_position(plane, tables.rows);
      const window::TapList down = taps.rows[r];
      const window::TapList across = taps.columns[w];

      Folding<F, lanes> all;
      all.start(initial);
      const int first = plane * tables.pitches[window::planes] + channel;
#pragma unroll 1
      for (int j = down.count - 1; j >= 0; --j) {
        const window::Tap outer = taps.row_taps[j * tables.rows + r];
#pragma unroll 1
        for (int left = across.count; left > 0; left -= batch) {
          take(all, in_offset + (first + outer.offset), outer.value,
               taps.column_taps + (left - 1) * tables.columns + w, left);
        }
      }
      const std::int64_t place =
          out_offset + row * row_pitch + (w * tables.pitches[window::width] + channel);
      finish(all, place, down.denominator * across.denominator);
    }
  }

  /// Takes a batch of one row's `left` taps, from `last` backwards.
  TREADLE_DEVICE void take(Folding<F, lanes>& all, std::int64_t row, float row_value,
                           const window::Tap* last, int left) const {
    Data data[batch];
    Indices saved[batch];
    float values[batch];
    unrolled<batch>([&](int b) {
      if (b > 0 && b >= left) return;
      const window::Tap tap = last[-b * tables.columns];
      values[b] = window::is_indexed(F) ? row_value + tap.value : row_value * tap.value;
      data[b] = *reinterpret_cast<const Data*>(reinterpret_cast<const T*>(src) + row + tap.offset);
      if constexpr (F == window::Fold::select) {
        saved[b] = *reinterpret_cast<const Indices*>(indices + row + tap.offset);
      }
    });
    unrolled<batch>([&](int b) {
      if (b > 0 && b >= left) return;
      const Lanes<float, lanes> x = widen<T>(data[b]);
      const auto number = static_cast<int>(values[b]);
      unrolled<lanes>([&](int i) {
        if (F != window::Fold::select || is_saved(saved[b], i, number))
          all.take(i, x[i], values[b], number);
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
  DirectWindowRoutine(const WindowProblem& problem, const DirectWindow& work,
                      std::size_t local_bytes, std::unique_ptr<const Routine> misaligned)
      : work_(work),
        grid_{.groups = work.tiles.groups(), .local_bytes = local_bytes},
        fold_(problem.fold),
        src_(problem.access(problem.src)),
        dst_(problem.dst),
        indices_(problem.indices),
        misaligned_(std::move(misaligned)) {}

  void run(const Call& call) const override {
    DirectWindow work = work_;
    work.src = call.locate(src_);
    work.dst = call.get<std::byte>(dst_);
    work.indices = indices_ < 0 ? nullptr : call.get<std::uint8_t>(indices_);
    if (!holds_vectors(work.src, work.dst, work.indices, size_of(src_.type)))
      return misaligned_->run(call);
    with_common_type(src_.type, [&](auto type) {
      window::with_fold<false>(fold_, [&](auto fold) {
        start<typename decltype(type)::type, decltype(fold)::value>(call.queue, work);
      });
    });
  }

 private:
  template <class T, Fold F>
  void start(Queue& queue, const DirectWindow& work) const {
    if constexpr (!std::is_integral_v<T> || (sizeof(T) == 1 && !window::is_indexed(F))) {
      launch(queue, DirectWindowKernel<T, F>{work}, grid_);
    }
  }

  DirectWindow work_;
  Grid grid_;
  Fold fold_;
  Access src_;
  int dst_;
  int indices_;
  std::unique_ptr<const Routine> misaligned_;
};

}  // namespace

Answer plan_direct_window(const Planner& planner, const WindowProblem& problem) {
  const WindowLayout layout = problem.tiled_layout();
  CommonActivation activation;
  if (const char* reason = same_type_obstacle(problem, layout, activation)) return reason;
  const window::Shape& shape = layout.shape;
  const DType type = layout.epilogue.dst.type;
  if (type == DType::s32 || (is_integer(type) && window::is_indexed(problem.fold))) {
    return "it has no kernel for this type";
  }
  const int lanes = channel_lanes(size_of(type));
  const std::int64_t channels = shape[window::channels].outputs();
  if (channels % lanes != 0) return "the innermost channels are not whole vectors";
  const std::int64_t column_taps = window::most_taps(shape[window::width]);
  if (window::most_row_taps(shape) * column_taps > window::longest_sum)
    return "the window is too large";

  const auto tile = choose_direct_tile(shape, lanes, facts_of(planner));
  Answer misaligned = plan_staged_window(planner, problem);
  if (!tile || !misaligned.routine) return "a window does not fit a tile";
  const std::int64_t column_threads = tile->outputs[window::channels] / lanes;
  const DirectWindow work{.tiles = {shape, *tile},
                          .tables = {shape, *tile},
                          .column_threads = column_threads,
                          .items = static_cast<int>(tile->output_rows() *
                                                    tile->outputs[window::width] * column_threads),
                          .row_pitch = shape.output_pitch(window::height),
                          .initial = problem.initial,
                          .activation = activation,
                          .src = nullptr,
                          .dst = nullptr,
                          .indices = nullptr};
  return std::make_unique<DirectWindowRoutine>(problem, work, TapTables::bytes(shape, *tile),
                                               std::move(misaligned.routine));
}

}  // namespace treadle::detail::gpu
