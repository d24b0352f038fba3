// Resampling of rows so long, or at a ratio so fine, that their positions need 64 bits. Such rows
// are few, and would not repay a table of their taps.

#include "gpu/kernels/window.hpp"

namespace treadle::detail::gpu {

struct ResampledRows {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;
  /// A thread's outputs, which are a work-group apart.
  static constexpr int each = 4;

  PlainMapping<std::int64_t> axis;
  bool backward;
  Divisor<int> channels;
  Divisor<int> columns;
  int count;
  int most_taps;
  float initial;
  CommonActivation activation;
  const std::byte* src;
  std::byte* dst;
};

template <class T>
struct ResampledRowsKernel : ResampledRows {
  /// Taps whose loads are in flight together.
  static constexpr int batch = 2;

  struct Output {
    int position;
    int first;  // Of its taps.
    int taps;
    int offset;  // Of the first.
  };

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    const int start = static_cast<int>(item.group()) * each * usual_threads + item.thread();
    Lanes<Output, each> own;
    unrolled<each>([&](int u) { own[u] = find(at_most(start + u * usual_threads, count - 1)); });
    Folding<window::Fold::sum, each> all;
    all.start(initial);
#pragma unroll 1
    for (int done = 0; done < most_taps; done += batch) {
      T values[each][batch];
      unrolled<each * batch>([&](int i) {
        const Output& out = own[i / batch];
        const int tap = at_most(done + i % batch, at_least(out.taps - 1, 0));
        values[i / batch][i % batch] = reinterpret_cast<const T*>(src)[out.offset + tap * channels];
      });
      unrolled<each * batch>([&](int i) {
        const Output& out = own[i / batch];
        if (const int tap = done + i % batch; tap < out.taps) {
          all.take(i / batch, static_cast<float>(values[i / batch][i % batch]),
                   weight(out.position, out.first + tap));
        }
      });
    }
    activation.apply<false>(all.value);
    unrolled<each>([&](int u) {
      if (const int index = start + u * usual_threads; index < count)
        reinterpret_cast<T*>(dst)[index] = rounded_to<T>(all.value[u]);
    });
  }

  TREADLE_DEVICE Output find(int index) const {
    const int channel = take_position(index, channels);
    const int position = take_position(index, columns);
    const auto input = [&](std::int64_t shift) {
      return static_cast<int>(divide(axis.step * position + shift, axis.per) - axis.bias);
    };
    const int inputs = static_cast<int>(axis.inputs);
    const int first = at_least(input(axis.first), 0);
    const int taps = at_most(input(axis.last), inputs - 1) - first + 1;
    return {position, first, taps, taps > 0 ? (index * inputs + first) * channels + channel : 0};
  }

  TREADLE_DEVICE float weight(int out, int in) const {
    if (!axis.is_linear) return 1;
    const std::int64_t exact = axis.scale * (backward ? in : out) + axis.low;
    const std::int64_t held = exact < 0 ? 0 : window::smaller(exact, axis.last_position);
    const std::int64_t distance = held - (backward ? out : in) * axis.divisor;
    const auto part = static_cast<unsigned>(axis.divisor - (distance < 0 ? -distance : distance));
    return mean_of(static_cast<float>(part), static_cast<float>(axis.divisor));
  }
};

Answer plan_resampled_rows(const Planner&, const WindowProblem& problem) {
  using enum window::Dimension;
  const WindowLayout layout = problem.tiled_layout();
  CommonActivation activation;
  if (const char* reason = same_type_obstacle(problem, layout, activation)) return reason;
  const window::Shape& shape = layout.shape;
  const window::Mapping& along = shape[width];
  if (problem.fold != window::Fold::sum || along.weighting > window::Weighting::linear ||
      along.dilation > 1 || !shape[depth].is_identity() || !shape[height].is_identity()) {
    return "it does not resample rows";
  }
  if (is_integer(layout.epilogue.dst.type)) return "it has no kernel for integers";
  if (shape[planes].outputs() * shape[channels].outputs() > 8)
    return "its rows are enough to share a table";
  if (window::most_taps(along) > 6) return "the window is too large";
  if (std::max(shape.input_pitch(-1), shape.output_count()) > 1 << 30)
    return "its offsets need 64 bits";
  const ResampledRows work{.axis = PlainMapping<std::int64_t>(along),
                           .backward = along.backward,
                           .channels = shape[channels].outputs(),
                           .columns = along.outputs(),
                           .count = static_cast<int>(shape.output_count()),
                           .most_taps = static_cast<int>(window::most_taps(along)),
                           .initial = problem.initial,
                           .activation = activation,
                           .src = nullptr,
                           .dst = nullptr};
  return routine_of([work, src = problem.access(problem.src), dst = problem.dst](const Call& call) {
    ResampledRows bound = work;
    bound.src = call.locate(src);
    bound.dst = call.get<std::byte>(dst);
    const Grid grid{
        .groups = window::divide_up(work.count, std::int64_t{ResampledRows::each} * usual_threads)};
    with_float_type(src.type, [&](auto type) {
      launch(call.queue, ResampledRowsKernel<typename decltype(type)::type>{bound}, grid);
    });
  });
}

}  // namespace treadle::detail::gpu
