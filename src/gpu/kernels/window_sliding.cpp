// Pooling and resampling with small windows on one or two axes. A thread walks down a column of
// outputs, and keeps the last few rows of inputs in registers, folded along the width. It needs no
// lists of taps and no barrier.

#include "gpu/kernels/window.hpp"

namespace treadle::detail::gpu {

struct SlidingWindow {
  SlidingTiling tiling;
  float initial;
  CommonActivation activation;
  const std::byte* src;
  std::byte* dst;
  std::uint8_t* indices;
};

/// `Taps` is the most along either axis. With `Vector`, a thread has one column of several
/// channels; otherwise it has several columns of one, a work-group apart.
template <class T, window::Fold F, int Taps, bool Vector>
struct SlidingWindowKernel : SlidingWindow {
  static constexpr int lanes = Vector ? channel_lanes(sizeof(T)) : 1;
  static constexpr int columns = Vector ? 1 : SlidingTiling::scalar_columns;
  static constexpr bool selects = F == window::Fold::select;
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident =
      Vector && sizeof(T) == 4 && !window::is_indexed(F)                      ? 5
      : F == window::Fold::max_and_index || Taps == 4 || (selects && !Vector) ? 3
                                                                              : 4;

  using Data = Loaded<T, lanes>;
  using Indices = Loaded<std::uint8_t, lanes>;
  using Outputs = Folding<F, columns * lanes>;

  struct Column {
    int in;  // The offsets in row 0 of its last tap and of its output, which is -1 if it has none.
    int out;
    int count;
    int number;           // Of its last tap.
    float weights[Taps];  // Last to first.
    float denominator;
  };
  using Columns = Lanes<Column, columns>;

  struct Inputs {
    Data data[columns][Taps];
    Indices saved[columns][selects ? Taps : 1];
  };
  /// An index names a row and a column together, so `select` can't fold a row ahead.
  using Row = std::conditional_t<selects, Inputs, Outputs>;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    const ShortMapping& down = tiling.height;
    int block = static_cast<int>(item.group());
    const int first_row = take_position(block, tiling.chunks) * tiling.chunk_rows;
    const int end_row = at_most(first_row + tiling.chunk_rows, down.outputs);
    Columns own;
    unrolled<columns>([&](int u) {
      own[u] = find_column((block * columns + u) * usual_threads + item.thread());
    });
    if (own[0].out < 0) return;

    Row rows[Taps] = {};  // From `newest` back.
    int newest = -1;
#pragma unroll 1
    for (int o = first_row; o < end_row; ++o) {
      const int first = first_tap(down, o);
      const int last = last_tap(down, o);
#pragma unroll 1
      for (newest = at_least(newest, first - 1); newest < last; ++newest) {
        const Inputs inputs = read_row(own, newest + 1);
        unrolled<Taps - 1>([&](int k) { rows[Taps - 1 - k] = rows[Taps - 2 - k]; });
        if constexpr (selects) {
          rows[0] = inputs;
        } else {
          rows[0].start(initial);
          take_row(rows[0], own, inputs, 0);
        }
      }

      Outputs all;
      all.start(initial);
      unrolled<Taps>([&](int k) {
        if (last - k < first) return;
        const int number = window::is_indexed(F) ? number_of(down, o, last - k) : 0;
        if constexpr (selects) {
          take_row(all, own, rows[k], number);
        } else {
          const float weight = F == window::Fold::sum ? weight_of(down, o, last - k) : 1;
          unrolled<columns * lanes>(
              [&](int i) { all.take(i, rows[k].value[i], weight, number + rows[k].index[i]); });
        }
      });
      finish(all, own, o);
    }
  }

  static TREADLE_DEVICE int first_tap(const ShortMapping& axis, int out) {
    return at_least(divide(axis.step * out + axis.first, axis.per) - axis.bias, 0);
  }
  static TREADLE_DEVICE int last_tap(const ShortMapping& axis, int out) {
    return at_most(divide(axis.step * out + axis.last, axis.per) - axis.bias, axis.inputs - 1);
  }
  static TREADLE_DEVICE int number_of(const ShortMapping& axis, int out, int in) {
    return ((selects ? out : in) - axis.scale * (selects ? in : out) - axis.low) *
           axis.number_pitch;
  }
  static TREADLE_DEVICE float mean_count(const ShortMapping& axis, int o) {
    const int count = at_most(axis.scale * o + axis.high, axis.counted_last) -
                      at_least(axis.scale * o + axis.low, axis.counted_first) + 1;
    return static_cast<float>(at_least(count, 1));
  }
  TREADLE_DEVICE float weight_of(const ShortMapping& axis, int out, int in) const {
    if (axis.is_linear) {
      const int position =
          clamp(axis.scale * (tiling.backward ? in : out) + axis.low, 0, axis.last_position);
      const int distance = position - (tiling.backward ? out : in) * axis.divisor;
      const auto nearness = static_cast<float>(axis.divisor - abs(distance));
      const float rough = nearness * axis.reciprocal;
      return fma(fma(-rough, static_cast<float>(axis.divisor), nearness), axis.reciprocal, rough);
    }
    return tiling.backward && tiling.is_mean ? mean_of(1, mean_count(axis, in)) : 1;
  }

  TREADLE_DEVICE Column find_column(int index) const {
    const ShortMapping& across = tiling.width;
    const bool exists = index < tiling.items;
    const int channel = take_position(index, tiling.units) * lanes;
    const int o = take_position(index, tiling.columns);
    const int last = last_tap(across, o);
    Column column{};
    column.out = -1;
    if (!exists) return column;
    column.in = index * tiling.in_plane + last * tiling.channels + channel;
    column.out = index * tiling.out_plane + o * tiling.channels + channel;
    column.count = last - first_tap(across, o) + 1;
    if constexpr (window::is_indexed(F)) column.number = number_of(across, o, last);
    if constexpr (F == window::Fold::sum) {
      unrolled<Taps>([&](int j) { column.weights[j] = weight_of(across, o, last - j); });
      column.denominator = mean_count(across, o);
    }
    return column;
  }

  TREADLE_DEVICE Inputs read_row(const Columns& own, int row) const {
    Inputs inputs;
    unrolled<columns>([&](int u) {
      unrolled<Taps>([&](int j) {
        if (j >= own[u].count) return;
        const int offset = own[u].in + (row * tiling.in_row - j * tiling.channels);
        inputs.data[u][j] =
            *reinterpret_cast<const Data*>(reinterpret_cast<const T*>(src) + offset);
        if constexpr (selects)
          inputs.saved[u][j] = *reinterpret_cast<const Indices*>(indices + offset);
      });
    });
    return inputs;
  }

  TREADLE_DEVICE void take_row(Outputs& all, const Columns& own, const Inputs& inputs,
                               int row_number) const {
    unrolled<columns>([&](int u) {
      unrolled<Taps>([&](int j) {
        if (j >= own[u].count) return;
        const Lanes<float, lanes> x = values_of<T>(inputs.data[u][j]);
        const int number = row_number + own[u].number - j * tiling.width.number_pitch;
        unrolled<lanes>([&](int i) {
          if constexpr (selects) {
            if (!is_saved(inputs.saved[u][j], i, number)) return;
          }
          all.take(u * lanes + i, x[i], own[u].weights[j], number);
        });
      });
    });
  }

  TREADLE_DEVICE void finish(Outputs& all, const Columns& own, int row) const {
    if (F == window::Fold::sum && tiling.is_mean && !tiling.backward) {
      const float count = mean_count(tiling.height, row);
      unrolled<columns * lanes>(
          [&](int i) { all.value[i] = mean_of(all.value[i], count * own[i / lanes].denominator); });
    }
    if constexpr (!window::is_indexed(F)) activation.apply<false>(all.value);
    unrolled<columns>([&](int u) {
      if (u > 0 && own[u].out < 0) return;
      const int offset = own[u].out + row * tiling.out_row;
      T* to = reinterpret_cast<T*>(dst) + offset;
      if constexpr (Vector) {
        *reinterpret_cast<Data*>(to) = narrow<T>(all.value);
      } else {
        *to = rounded_to<T>(all.value[u]);
      }
      if constexpr (F == window::Fold::max_and_index) {
        Indices numbers{};
        if constexpr (Vector) {
          unrolled<lanes>([&](int i) { numbers.set(i, all.index[i]); });
        } else {
          numbers = all.index[u];
        }
        *reinterpret_cast<Indices*>(indices + offset) = own[u].count > 0 ? numbers : Indices{};
      }
    });
  }
};

namespace {

using window::Fold;

/// The most taps that a fold has kernels for.
constexpr int most_taps(Fold fold) { return fold == Fold::sum ? 4 : fold == Fold::select ? 2 : 3; }

class SlidingWindowRoutine final : public Routine {
 public:
  SlidingWindowRoutine(const WindowProblem& problem, const window::Shape& shape, int taps,
                       CommonActivation activation, const DeviceFacts& facts)
      : scalar_(shape, 1, facts),
        activation_(activation),
        initial_(problem.initial),
        fold_(problem.fold),
        taps_(taps),
        src_(problem.access(problem.src)),
        dst_(problem.dst),
        indices_(problem.indices) {
    const int lanes = channel_lanes(size_of(src_.type));
    if (scalar_.channels % lanes == 0) vector_.emplace(shape, lanes, facts);
  }

  void run(const Call& call) const override {
    SlidingWindow work{scalar_,
                       initial_,
                       activation_,
                       call.locate(src_),
                       call.get<std::byte>(dst_),
                       indices_ < 0 ? nullptr : call.get<std::uint8_t>(indices_)};
    const bool whole =
        vector_ && holds_vectors(work.src, work.dst, work.indices, size_of(src_.type));
    if (whole) work.tiling = *vector_;
    with_float_type(src_.type, [&](auto type) {
      window::with_fold<false>(fold_, [&](auto fold) {
        constexpr Fold F = decltype(fold)::value;
        start<typename decltype(type)::type, F, most_taps(F)>(call.queue, work, whole);
      });
    });
  }

 private:
  template <class T, Fold F, int Taps>
  void start(Queue& queue, const SlidingWindow& work, bool whole) const {
    if constexpr (F == Fold::sum && Taps > 2) {
      if (taps_ < Taps) return start<T, F, Taps - 1>(queue, work, whole);
    }
    const Grid grid{.groups = work.tiling.groups};
    if (whole) return launch(queue, SlidingWindowKernel<T, F, Taps, true>{work}, grid);
    launch(queue, SlidingWindowKernel<T, F, Taps, false>{work}, grid);
  }

  SlidingTiling scalar_;
  std::optional<SlidingTiling> vector_;
  CommonActivation activation_;
  float initial_;
  Fold fold_;
  int taps_;
  Access src_;
  int dst_;
  int indices_;
};

}  // namespace

Answer plan_sliding_window(const Planner& planner, const WindowProblem& problem) {
  const WindowLayout layout = problem.tiled_layout();
  CommonActivation activation;
  if (const char* reason = same_type_obstacle(problem, layout, activation)) return reason;
  if (is_integer(layout.epilogue.dst.type)) return "it has no kernel for integers";
  const window::Shape& shape = layout.shape;
  const std::int64_t taps =
      std::max(window::most_taps(shape[window::height]), window::most_taps(shape[window::width]));
  if (taps > most_taps(problem.fold)) return "the window is too large";
  if (const char* reason = SlidingTiling::obstacle(shape)) return reason;
  return std::make_unique<SlidingWindowRoutine>(problem, shape, static_cast<int>(taps), activation,
                                                facts_of(planner));
}

}  // namespace treadle::detail::gpu
