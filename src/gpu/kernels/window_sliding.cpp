// Pooling and resampling with small windows on one or two axes. A thread walks down a column of
// outputs, and keeps the last few rows of inputs in registers, folded along the width. All its
// index arithmetic is in 32 bits, so that it starts at once.

#include "gpu/kernels/window.hpp"

namespace treadle::detail::gpu {

struct SlidingWindow {
  SlidingTiling tiling;
  float initial;
  CommonActivation activation;
  const std::byte* src;
  std::byte* dst;
  std::uint8_t* indices;
  int rows_ahead = 0;
};

/// `Taps` is the most along either axis. With `Vector`, a thread has one column of several
/// channels; otherwise it has several columns of one, a work-group apart.
template <class T, window::Fold F, int Taps, bool Vector>
struct SlidingWindowKernel : SlidingWindow {
  static constexpr int lanes = Vector ? channel_lanes(sizeof(T)) : 1;
  static constexpr int columns = Vector ? 1 : SlidingTiling::scalar_columns;
  static constexpr bool selects = F == window::Fold::select;
  static constexpr bool prefetches = F == window::Fold::sum;
  static constexpr int max_threads = usual_threads;
  // As many as leave the rows in registers.
  static constexpr int min_resident = [] {
    if (Taps > 4) return 2;
    if (!Vector) return Taps == 4 ? 2 : Taps == 3 || selects ? 3 : 4;
    if (sizeof(T) == 4) return Taps == 2 ? 5 : 4;
    return Taps == 2 || F == window::Fold::max ? 4 : 3;
  }();

  using Data = Loaded<T, lanes>;
  using Indices = Loaded<std::uint8_t, lanes>;
  using Outputs = Folding<F, columns * lanes>;

  /// The taps of a row or a column of outputs, last to first.
  struct alignas(16) Line {
    int last;
    int count;
    int number;  // Of the last.
    float denominator;
    float weights[Taps];
  };
  struct Column : Line {
    // Offsets in row 0: of the first and the last tap, and of the output, or -1 if there is none.
    int first_in;
    int last_in;
    int out;
  };
  using Columns = Lanes<Column, columns>;

  struct Inputs {
    Data data[columns][Taps];
    Indices saved[columns][selects ? Taps : 1];
  };
  /// An index names a row and a column together, so `select` can't fold a row ahead.
  using Row = std::conditional_t<selects, Inputs, Outputs>;

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    int block = static_cast<int>(item.group());
    const int first_row = take_position(block, tiling.chunks) * tiling.chunk_rows;
    const int row_count = at_most(tiling.chunk_rows, tiling.height.outputs - first_row);
    Line* lines = reinterpret_cast<Line*>(local);
    if (item.thread() < row_count)
      lines[item.thread()] = find_line(tiling.height, first_row + item.thread());
    Columns own;
    unrolled<columns>([&](int u) {
      own[u] = find_column((block * columns + u) * usual_threads + item.thread());
    });
    item.barrier();
    if (own[0].out < 0) return;

    Row rows[Taps] = {};  // From `newest` back.
    int newest = -1;
    // Registers hold the loads of one row, which is too few to keep the memory busy.
    const int final_row = lines[row_count - 1].last;
    const int second_row = lines[0].last - lines[0].count + 2;
#pragma unroll 1
    for (int i = 0; prefetches && i < rows_ahead - 1 && second_row + i <= final_row; ++i)
      prefetch_row(own, second_row + i);
#pragma unroll 1
    for (int r = 0; r < row_count; ++r) {
      const Line down = lines[r];
#pragma unroll 1
      for (newest = at_least(newest, down.last - down.count); newest < down.last; ++newest) {
        const Inputs inputs = read_row(own, newest + 1);
        if (prefetches && rows_ahead > 0 && newest + 1 + rows_ahead <= final_row)
          prefetch_row(own, newest + 1 + rows_ahead);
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
        if (k >= down.count) return;
        const int number = number_of(tiling.height, down, k);
        if constexpr (selects) {
          take_row(all, own, rows[k], number);
        } else {
          unrolled<columns * lanes>([&](int i) {
            all.take(i, rows[k].value[i], down.weights[k], number + rows[k].index[i]);
          });
        }
      });
      finish(all, own, first_row + r, down.denominator);
    }
  }

  /// Of the tap k before the last. Backward, that is an earlier window, which has it further in.
  static TREADLE_DEVICE int number_of(const ShortMapping& axis, const Line& line, int k) {
    return line.number + k * (selects ? axis.scale : -1) * axis.number_pitch;
  }
  static TREADLE_DEVICE float mean_count(const ShortMapping& axis, int o) {
    const int count = at_most(axis.scale * o + axis.high, axis.counted_last) -
                      at_least(axis.scale * o + axis.low, axis.counted_first) + 1;
    return static_cast<float>(at_least(count, 1));
  }

  TREADLE_DEVICE Line find_line(const ShortMapping& axis, int out) const {
    const int first = at_least(divide(axis.step * out + axis.first, axis.per) - axis.bias, 0);
    const int last =
        at_most(divide(axis.step * out + axis.last, axis.per) - axis.bias, axis.inputs - 1);
    Line line{last, last - first + 1, 0, 1, {}};
    if constexpr (window::is_indexed(F)) {
      line.number = ((selects ? out : last) - axis.scale * (selects ? last : out) - axis.low) *
                    axis.number_pitch;
    } else if constexpr (F == window::Fold::sum) {
      if (axis.is_linear) {
        unrolled<Taps>([&](int k) {
          line.weights[k] =
              tiling.backward ? nearness(axis, last - k, out) : nearness(axis, out, last - k);
        });
      } else if (tiling.is_mean && tiling.backward) {
        unrolled<Taps>([&](int k) { line.weights[k] = mean_of(1, mean_count(axis, last - k)); });
      } else {
        unrolled<Taps>([&](int k) { line.weights[k] = 1; });
        line.denominator = mean_count(axis, out);
      }
    }
    return line;
  }

  /// The weight of position i of src in position o of dst.
  static TREADLE_DEVICE float nearness(const ShortMapping& axis, int o, int i) {
    const int distance = clamp(axis.scale * o + axis.low, 0, axis.last_position) - i * axis.divisor;
    const auto whole = static_cast<float>(axis.divisor);
    const auto part = static_cast<float>(axis.divisor - abs(distance));
    const float rough = part * axis.reciprocal;
    return fma(fma(-rough, whole, part), axis.reciprocal, rough);
  }

  TREADLE_DEVICE Column find_column(int index) const {
    const bool exists = index < tiling.items;
    index = at_most(index, tiling.items - 1);
    const int channel = take_position(index, tiling.units) * lanes;
    const int o = take_position(index, tiling.columns);
    const Line line = find_line(tiling.width, o);
    const int last_in =
        line.count > 0 ? index * tiling.in_plane + line.last * tiling.channels + channel : 0;
    return {line, last_in - at_least(line.count - 1, 0) * tiling.channels, last_in,
            exists ? index * tiling.out_plane + o * tiling.channels + channel : -1};
  }

  /// An unsigned offset makes an address in one instruction.
  TREADLE_DEVICE const T* element(unsigned offset) const {
    return reinterpret_cast<const T*>(src) + offset;
  }

  TREADLE_DEVICE void prefetch_row(const Columns& own, int row) const {
    unrolled<columns>([&](int u) { prefetch(element(row * tiling.in_row + own[u].last_in)); });
  }

  TREADLE_DEVICE Inputs read_row(const Columns& own, int row) const {
    const unsigned start = row * tiling.in_row;
    Inputs inputs;
    unrolled<columns>([&](int u) {
      unrolled<Taps>([&](int j) {
        // An element is read again in place of one that is absent, which is cheaper than a test.
        if (Vector && j >= own[u].count) return;
        int offset = own[u].last_in - j * tiling.channels;
        if (!Vector && j > 0) offset = at_least(offset, own[u].first_in);
        inputs.data[u][j] = *reinterpret_cast<const Data*>(element(start + offset));
        if constexpr (selects)
          inputs.saved[u][j] = *reinterpret_cast<const Indices*>(indices + (start + offset));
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
        const int number = row_number + number_of(tiling.width, own[u], j);
        unrolled<lanes>([&](int i) {
          if constexpr (selects) {
            if (!is_saved(inputs.saved[u][j], i, number)) return;
          }
          all.take(u * lanes + i, x[i], own[u].weights[j], number);
        });
      });
    });
  }

  TREADLE_DEVICE void finish(Outputs& all, const Columns& own, int row, float count) const {
    if (F == window::Fold::sum && tiling.is_mean && !tiling.backward) {
      unrolled<columns * lanes>(
          [&](int i) { all.value[i] = mean_of(all.value[i], count * own[i / lanes].denominator); });
    }
    if constexpr (!window::is_indexed(F)) activation.apply<false>(all.value);
    unrolled<columns>([&](int u) {
      if (u > 0 && own[u].out < 0) return;
      const unsigned offset = own[u].out + row * tiling.out_row;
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
constexpr int most_taps(Fold fold, bool integers, int size) {
  if (integers) return size > 1 || window::is_indexed(fold) ? 0 : 3;
  return fold == Fold::sum ? 6 : fold == Fold::select ? 2 : 3;
}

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
    // Asking ahead pays where each row of outputs needs little new input, in whole cache lines.
    constexpr int line_bytes = 128;
    if (scalar_.height.outputs >= scalar_.height.inputs &&
        scalar_.in_row >= line_bytes / size_of(src_.type)) {
      work.rows_ahead = 2;
    }
    with_common_type(src_.type, [&](auto type) {
      window::with_fold<false>(fold_, [&](auto fold) {
        constexpr Fold F = decltype(fold)::value;
        using T = typename decltype(type)::type;
        constexpr int taps = most_taps(F, std::is_integral_v<T>, sizeof(T));
        if constexpr (taps > 0) start<T, F, taps>(call.queue, work, whole);
      });
    });
  }

 private:
  template <class T, Fold F, int Taps>
  void start(Queue& queue, const SlidingWindow& work, bool whole) const {
    if constexpr (F == Fold::sum && Taps > 2) {
      constexpr int fewer = std::min(Taps - 1, 4);
      if (taps_ <= fewer) return start<T, F, fewer>(queue, work, whole);
    }
    const Grid grid{.groups = work.tiling.groups,
                    .local_bytes = work.tiling.chunk_rows *
                                   sizeof(typename SlidingWindowKernel<T, F, Taps, true>::Line)};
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
  const DType type = layout.epilogue.dst.type;
  const int most = most_taps(problem.fold, is_integer(type), size_of(type));
  if (most == 0) return "it has no kernel for this type";
  const window::Shape& shape = layout.shape;
  const std::int64_t taps =
      std::max(window::most_taps(shape[window::height]), window::most_taps(shape[window::width]));
  // With channels first, threads that share so many taps are faster through local memory.
  const bool shares_many = taps > 4 && shape[window::channels].outputs() == 1;
  if (taps > most || shares_many) return "the window is too large";
  if (const char* reason = SlidingTiling::obstacle(shape)) return reason;
  return std::make_unique<SlidingWindowRoutine>(problem, shape, static_cast<int>(taps), activation,
                                                facts_of(planner));
}

}  // namespace treadle::detail::gpu
