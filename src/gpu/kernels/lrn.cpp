#include <utility>

#include "gpu/kernels/window_element.hpp"

namespace treadle::detail::gpu {

/// The power that nearly every network has, which needs no logarithm.
inline constexpr float usual_beta = 0.75F;

TREADLE_DEVICE float usual_power(float base) {
  const float root = sqrt(base);
  return quick_reciprocal(root * sqrt(root));
}

struct LrnTensors {
  window::Response response;
  const std::byte* src;
  const std::byte* diff_dst;
  std::byte* dst;

  TREADLE_DEVICE float base(float squares) const {
    return fma(squares, response.factor, response.k);
  }
  /// `own` is dy * base^-beta, and `terms` the sum of own * x / base over the windows that hold x.
  TREADLE_DEVICE float gradient(float x, float own, float terms) const {
    return fma(-2 * response.factor * response.beta * x, terms, own);
  }
};

/// Short windows along one axis. A thread keeps a few neighbours on it in registers.
struct ShortLrn : LrnTensors {
  static constexpr int lanes = 8;
  static constexpr int reach = 2;

  int before;
  int after;
  Divisor<std::int64_t> size;    // Of the axis.
  Divisor<std::int64_t> pitch;   // Between its positions.
  Divisor<std::int64_t> chunks;  // Of `lanes` positions.
  std::int64_t elements;
  std::int64_t threads;
  window::Shape shape;
  DType type;
};

/// With `Flat`, the pitch is 1, and a thread's positions may go on into the next rows.
template <class T, bool Flat, bool Backward>
struct ShortLrnKernel : ShortLrn {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;
  /// Backward, the windows of the neighbours are needed too.
  static constexpr int margin = Backward ? reach : 0;

  struct Place {
    std::int64_t offset;
    std::int64_t position;
  };

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    const std::int64_t thread = std::int64_t{item.group()} * usual_threads + item.thread();
    if (thread >= threads) return;
    const Place place = find(thread);
    const Lanes<float, lanes + 2 * (margin + reach)> x = read<margin + reach>(src, place);
    const auto at = [&](int i) { return x[i + margin + reach]; };
    Lanes<float, lanes + 2 * margin> own;
    if constexpr (Backward) own = read<margin>(diff_dst, place);

    // How many neighbours each position has before and after it.
    Lanes<int, lanes + 2 * margin> back;
    Lanes<int, lanes + 2 * margin> ahead;
    const int last = static_cast<int>(size - 1);
    int position = static_cast<int>(place.position) - margin;
    if (Flat && position < 0) position += last + 1;
    unrolled<lanes + 2 * margin>([&](int i) {
      back[i] = position;
      ahead[i] = last - position;
      position = Flat && position == last ? 0 : position + 1;
    });

    Lanes<float, lanes + 2 * margin> terms;
    bool is_huge = false;
    unrolled<lanes + 2 * margin>([&](int i) {
      const int lane = i - margin;
      const float squares = add_around(at_most(back[i], before), at_most(ahead[i], after),
                                       [&](int j) { return at(lane + j) * at(lane + j); });
      is_huge |= squares > window::Response::most_squares;
      const float b = base(squares);
      const float power = usual_power(b);
      own[i] = (Backward ? own[i] : at(lane)) * power;
      if constexpr (Backward) terms[i] = own[i] * at(lane) / b;
    });
    Lanes<float, lanes> out;
    unrolled<lanes>([&](int lane) {
      const int i = lane + margin;
      out[lane] = own[i];
      if constexpr (Backward) {
        out[lane] = gradient(at(lane), own[i],
                             add_around(at_most(back[i], after), at_most(ahead[i], before),
                                        [&](int j) { return terms[i + j]; }));
      }
    });

    T* to = reinterpret_cast<T*>(dst) + place.offset;
    if constexpr (Flat) {
      store(reinterpret_cast<std::byte*>(to), Window<lanes>::within(place.offset, elements),
            narrow<T>(out));
    } else {
      unrolled<lanes>([&](int i) {
        if (ahead[i + margin] >= 0) to[i * pitch] = rounded_to<T>(out[i]);
      });
    }
    if (is_huge) rewrite(place);
  }

  TREADLE_DEVICE void rewrite(Place place) const {
    const std::int64_t left = Flat ? elements - place.offset : size - place.position;
#pragma unroll 1
    for (int i = 0; i < lanes && i < left; ++i) {
      const std::int64_t index = place.offset + i * pitch;
      reinterpret_cast<T*>(dst)[index] = rounded_to<T>(
          lrn_element(shape, response, Backward, index, {src, type}, {diff_dst, type}));
    }
  }

  TREADLE_DEVICE Place find(std::int64_t thread) const {
    if constexpr (Flat) {
      return {thread * lanes, thread * lanes - divide(thread * lanes, size) * size};
    } else {
      const std::int64_t row = divide(thread, pitch);
      const std::int64_t plane = divide(row, chunks);
      const std::int64_t position = (row - plane * chunks) * lanes;
      return {(plane * size + position - row) * pitch + thread, position};
    }
  }

  /// The thread's positions, and `Halo` more on either side.
  template <int Halo>
  TREADLE_DEVICE Lanes<float, lanes + 2 * Halo> read(const std::byte* tensor, Place place) const {
    const T* from = reinterpret_cast<const T*>(tensor) + place.offset;
    const std::int64_t start = Flat ? place.offset : place.position;
    const int behind = static_cast<int>(at_most<std::int64_t>(start, Halo));
    const int left = static_cast<int>(
        at_most<std::int64_t>((Flat ? elements : size.value) - start, lanes + Halo));
    Lanes<float, lanes + 2 * Halo> values;
    unrolled<lanes + 2 * Halo>([&](int i) {
      const int lane = i - Halo;
      if (Flat && lane >= 0 && lane < lanes) return;
      const bool exists = lane < 0 ? -lane <= behind : lane < left;
      values[i] = exists ? static_cast<float>(from[Flat ? lane : lane * pitch]) : 0.0F;
    });
    if constexpr (Flat) {
      const Lanes<float, lanes> middle = widen<T>(load<sizeof(T)>(
          reinterpret_cast<const std::byte*>(from), Window<lanes>{0, 0, at_most(left, lanes)}));
      unrolled<lanes>([&](int i) { values[i + Halo] = middle[i]; });
    }
    return values;
  }

  template <class Term>
  static TREADLE_DEVICE float add_around(int back, int ahead, const Term& term) {
    float sum = term(0);
    unrolled<reach>([&](int j) {
      if (j < back) sum += term(-j - 1);
      if (j < ahead) sum += term(j + 1);
    });
    return sum;
  }
};

/// Any window that fits local memory. A tile lies there with its whole halo, so that a sum along an
/// axis is one flat loop. Each sum is stored where its window starts.
template <bool Backward>
struct StagedLrnKernel : LrnTensors {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;

  WindowTiles tiles;
  Divisor<int> extents[window::dimensions];  // With the halo.
  Divisor<int> sizes[window::dimensions];
  int pitches[window::dimensions];  // In local memory.
  std::int64_t tensor_pitches[window::dimensions];
  int elements;
  int outputs;
  int to_centre;  // From the start of a window.
  int to_output;  // From the start of the halo.
  DType src_type;
  DType diff_dst_type;
  DType dst_type;

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const TileFrame& frame = find_tile(tiles, item, local);
    float* x = reinterpret_cast<float*>(local + sizeof(TileFrame));
    float* sums = x + elements;
    float* spare = sums + elements;
    float* own = spare + elements;
    stage(item, frame, x, sums, own);
    add_windows(item, sums, spare);
    if constexpr (Backward) {
#pragma unroll 1
      for (int i = item.thread(); i + to_centre < elements; i += usual_threads) {
        const int centre = i + to_centre;
        const float b = base(sums[i]);
        // The halo outside the tensor has no term, even if its base is 0.
        const bool absent = own[centre] == 0 && x[centre] == 0;
        own[centre] *= power(b);
        const bool is_huge = sums[i] > window::Response::most_squares;
        sums[i] = is_huge ? not_a_number : absent ? 0 : own[centre] * (x[centre] / b);
      }
      add_windows(item, sums, spare);
    }

    const std::int64_t first = offset_from(frame.out_offsets);
#pragma unroll 1
    for (int i = item.thread(); i < outputs; i += usual_threads) {
      int rest = i;
      int at = 0;
      std::int64_t offset = first;
      bool exists = true;
      unrolled<window::dimensions>([&](int inner) {
        const int axis = window::channels - inner;
        const int position = axis == 0 ? rest : take_position(rest, sizes[axis]);
        exists = exists && position < frame.out.count[axis];
        at += position * pitches[axis];
        offset += position * tensor_pitches[axis];
      });
      if (!exists) continue;
      const float centre = x[at + to_output];
      const float result = Backward ? gradient(centre, own[at + to_output], sums[at])
                                    : centre * power(base(sums[at]));
      const bool is_huge = Backward ? is_nan(sums[at]) : sums[at] > window::Response::most_squares;
      write_element(dst, dst_type, offset,
                    is_huge ? lrn_element(tiles.shape, response, Backward, offset, {src, src_type},
                                          {diff_dst, diff_dst_type})
                            : result);
    }
  }

  TREADLE_DEVICE float power(float b) const {
    return response.beta == usual_beta ? usual_power(b) : scaled_pow(1, b, -response.beta);
  }

  TREADLE_DEVICE void stage(Item item, const TileFrame& frame, float* x, float* squares,
                            float* dy) const {
    // Along each axis, the positions from `from` up to `to` are in the tensor.
    int from[window::dimensions];
    int to[window::dimensions];
    std::int64_t first = 0;
    unrolled<window::dimensions>([&](int axis) {
      const window::Mapping& along = tiles.shape[axis];
      const std::int64_t start = frame.out.start[axis] + along.low - (Backward ? along.high : 0);
      from[axis] = static_cast<int>(at_least<std::int64_t>(-start, 0));
      to[axis] = static_cast<int>(at_most<std::int64_t>(along.src_size - start, extents[axis]));
      first += start * tensor_pitches[axis];
    });
    constexpr int batch = 4;
#pragma unroll 1
    for (int i = item.thread(); i < elements; i += batch * usual_threads) {
      Lanes<std::int64_t, batch> offsets;
      unrolled<batch>([&](int b) {
        int rest = i + b * usual_threads;
        std::int64_t offset = first;
        bool exists = true;
        unrolled<window::dimensions>([&](int inner) {
          const int axis = window::channels - inner;
          const int position = axis == 0 ? rest : take_position(rest, extents[axis]);
          exists = exists && position >= from[axis] && position < to[axis];
          offset += position * tensor_pitches[axis];
        });
        offsets[b] = exists ? offset : -1;
      });
      const Lanes<float, batch> xs = read(src, src_type, offsets);
      const Lanes<float, batch> dys = Backward ? read(diff_dst, diff_dst_type, offsets) : xs;
      unrolled<batch>([&](int b) {
        const int at = i + b * usual_threads;
        if (at >= elements) return;
        x[at] = xs[b];
        squares[at] = xs[b] * xs[b];
        if constexpr (Backward) dy[at] = dys[b];
      });
    }
  }

  /// A negative offset gives 0.
  template <int N>
  static TREADLE_DEVICE Lanes<float, N> read(const std::byte* tensor, DType type,
                                             const Lanes<std::int64_t, N>& offsets) {
    return with_float_type(type, [&](auto t) {
      const auto* data = reinterpret_cast<const typename decltype(t)::type*>(tensor);
      Lanes<float, N> values;
      unrolled<N>(
          [&](int i) { values[i] = offsets[i] < 0 ? 0.0F : static_cast<float>(data[offsets[i]]); });
      return values;
    });
  }

  /// Leaves the sums in `values`, which may have changed places with `spare`.
  TREADLE_DEVICE void add_windows(Item item, float*& values, float*& spare) const {
    item.barrier();
#pragma unroll 1
    for (int axis = window::depth; axis <= window::width; ++axis) {
      const int further = static_cast<int>(tiles.shape[axis].high - tiles.shape[axis].low);
      if (further == 0) continue;
      const int pitch = pitches[axis];
#pragma unroll 1
      for (int i = item.thread(); i < elements; i += usual_threads) {
        float sum = values[i];
        if (i + further * pitch < elements) {
#pragma unroll 2
          for (int j = 1; j <= further; ++j) sum += values[i + j * pitch];
        }
        spare[i] = sum;
      }
      item.barrier();
      float* const sums = spare;
      spare = values;
      values = sums;
    }
  }
};

namespace {

/// Calls `start(tensors)` at each call.
template <class Start>
Answer lrn_routine(const LrnProblem& problem, Start start) {
  return routine_of([start, response = problem.response, src = problem.src,
                     diff_dst = problem.diff_dst, dst = problem.dst](const Call& call) {
    start(call.queue, LrnTensors{response, call.get<std::byte>(src),
                                 diff_dst < 0 ? nullptr : call.get<std::byte>(diff_dst),
                                 call.get<std::byte>(dst)});
  });
}

template <bool Backward>
Answer plan_short(const LrnProblem& problem, const ShortLrn& work, const Grid& grid) {
  return lrn_routine(problem, [work, grid](Queue& queue, const LrnTensors& tensors) {
    ShortLrn bound = work;
    static_cast<LrnTensors&>(bound) = tensors;
    with_float_type(work.type, [&](auto t) {
      using T = typename decltype(t)::type;
      if (work.pitch == 1) return launch(queue, ShortLrnKernel<T, true, Backward>{bound}, grid);
      launch(queue, ShortLrnKernel<T, false, Backward>{bound}, grid);
    });
  });
}

template <bool Backward>
Answer plan_staged(const LrnProblem& problem, const window::Shape& shape,
                   const window::Tile& tile) {
  StagedLrnKernel<Backward> kernel{};
  kernel.tiles = {shape, tile};
  kernel.elements = kernel.outputs = 1;
  for (int axis = window::channels; axis >= 0; --axis) {
    kernel.extents[axis] = with_halo(shape[axis], tile.outputs[axis], Backward);
    kernel.sizes[axis] = tile.outputs[axis];
    kernel.pitches[axis] = kernel.elements;
    kernel.tensor_pitches[axis] = shape.input_pitch(axis);
    kernel.to_centre -= static_cast<int>(shape[axis].low) * kernel.elements;
    kernel.to_output +=
        static_cast<int>((Backward ? shape[axis].high : 0) - shape[axis].low) * kernel.elements;
    kernel.elements *= kernel.extents[axis];
    kernel.outputs *= kernel.sizes[axis];
  }
  kernel.src_type = problem.access(problem.src).type;
  kernel.diff_dst_type = problem.access(problem.diff_dst).type;
  kernel.dst_type = problem.access(problem.dst).type;
  const Grid grid{
      .groups = kernel.tiles.groups(),
      .local_bytes = sizeof(TileFrame) + sizeof(float) * lrn_arrays(Backward) * kernel.elements};
  return lrn_routine(problem, [kernel, grid](Queue& queue, const LrnTensors& tensors) {
    StagedLrnKernel<Backward> bound = kernel;
    static_cast<LrnTensors&>(bound) = tensors;
    launch(queue, bound, grid);
  });
}

}  // namespace

Answer plan_short_lrn(const Planner&, const LrnProblem& problem) {
  const WindowLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (!layout.is_plain()) return "it has post-ops, or the output is not dense";
  const window::Shape& shape = layout.shape;
  const window::Mapping& axis = shape[window::width];
  if (window::most_row_taps(shape) > 1 || -axis.low > ShortLrn::reach ||
      axis.src_size < ShortLrn::reach || axis.src_size > 1 << 30) {
    return "the window is not a short one along one axis";
  }
  if (problem.response.beta != usual_beta) return "beta is not 3/4";
  const DType type = problem.desc(problem.src).dtype();
  if (layout.epilogue.dst.type != type ||
      (problem.is_backward() && problem.desc(problem.diff_dst).dtype() != type)) {
    return "the types differ";
  }
  const std::int64_t pitch = shape[window::channels].outputs();
  const std::int64_t chunks = window::divide_up(axis.src_size, ShortLrn::lanes);
  const std::int64_t elements = shape.output_count();
  const ShortLrn work{
      {},
      static_cast<int>(-axis.low),
      static_cast<int>(axis.high),
      axis.src_size,
      pitch,
      chunks,
      elements,
      pitch == 1 ? window::divide_up(elements, ShortLrn::lanes) : elements / axis.src_size * chunks,
      shape,
      type};
  const Grid grid{.groups = window::divide_up(work.threads, usual_threads)};
  return (problem.is_backward() ? plan_short<true> : plan_short<false>)(problem, work, grid);
}

Answer plan_staged_lrn(const Planner& planner, const LrnProblem& problem) {
  const WindowLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (!layout.is_plain()) return "it has post-ops, or the output is not dense";
  if (const char* reason = window::tap_count_obstacle(layout.shape)) return reason;
  const auto tile = choose_lrn_tile(layout.shape, problem.is_backward(), facts_of(planner));
  if (!tile) return "a window does not fit a tile";
  return (problem.is_backward() ? plan_staged<true> : plan_staged<false>)(problem, layout.shape,
                                                                          *tile);
}

}  // namespace treadle::detail::gpu
