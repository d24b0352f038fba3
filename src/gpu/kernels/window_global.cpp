// Global pooling. Threads share a plane, and so do work-groups if there are few planes.

#include <utility>

#include "gpu/kernels/window.hpp"

namespace treadle::detail::gpu {

struct GlobalWindow {
  GlobalTiling tiling;
  bool largest;
  /// There is one channel, and a vector's lanes are positions.
  bool merges_lanes;
  DType dst_type;
  float initial;
  float denominator;
  const std::byte* src;
  std::byte* dst;  // Planes by segments by channels.
};

template <class T, int N>
struct GlobalWindowKernel : GlobalWindow {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;
  static constexpr int batch = N == 1 ? 8 : 4;
  using Values = Lanes<float, N>;
  using Data = Loaded<T, N>;

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    if (largest) return run(item, local, [](float a, float b) { return larger(a, b); });
    run(item, local, [](float a, float b) { return a + b; });
  }

  template <class Combine>
  TREADLE_DEVICE void run(Item item, std::byte* local, const Combine& combine) const {
    int outer = static_cast<int>(item.group());
    const int chunk = take_position(outer, tiling.chunks);
    const int segment = take_position(outer, tiling.segments);
    int team = item.thread();
    const std::int64_t unit =
        std::int64_t{chunk} * tiling.group_units + take_position(team, tiling.group_units);
    const int slices = 1 << tiling.log_slices;
    const int slice = team & (slices - 1);
    const int own_plane = team >> tiling.log_slices;
    const std::int64_t plane = std::int64_t{outer} * tiling.group_planes + own_plane;
    const bool exists =
        own_plane < tiling.group_planes && plane < tiling.planes && unit < tiling.units;

    const std::int64_t start = segment * tiling.segment_length + slice;
    const std::int64_t end = at_most((segment + 1) * tiling.segment_length, tiling.length);
    const Data* from =
        reinterpret_cast<const Data*>(src) + (plane * tiling.length + start) * tiling.units + unit;
    const std::int64_t step = tiling.units << tiling.log_slices;
    Values all;
    unrolled<N>([&](int i) { all[i] = initial; });
#pragma unroll 1
    for (int left = exists ? static_cast<int>((end - start + slices - 1) >> tiling.log_slices) : 0;
         left > 0; left -= batch, from += batch * step) {
      Data data[batch];
      unrolled<batch>([&](int b) {
        if (b < left) data[b] = from[b * step];
      });
      unrolled<batch>([&](int b) {
        if (b >= left) return;
        const Values x = values_of<T>(data[b]);
        unrolled<N>([&](int i) { all[i] = combine(all[i], x[i]); });
      });
    }
    if (merges_lanes) unrolled<N - 1>([&](int i) { all[0] = combine(all[0], all[i + 1]); });
    const int used = merges_lanes ? 1 : N;

    float* own = reinterpret_cast<float*>(local) + item.thread();
#pragma unroll 1
    for (int half = slices / 2; half > 0; half /= 2) {
      unrolled<N>([&](int i) {
        if (i < used && slice >= half && slice < 2 * half) own[i * usual_threads] = all[i];
      });
      item.barrier();
      unrolled<N>([&](int i) {
        if (i < used && exists && slice < half) {
          all[i] = combine(all[i], own[i * usual_threads + half * tiling.group_units]);
        }
      });
    }
    if (!exists || slice > 0) return;
    const std::int64_t place = ((plane * tiling.segments + segment) * tiling.units + unit) * used;
    with_common_type(dst_type, [&](auto type) {
      using Out = typename decltype(type)::type;
      unrolled<N>([&](int i) {
        if (i < used)
          reinterpret_cast<Out*>(dst)[place + i] =
              rounded_to<Out>(largest ? all[i] : mean_of(all[i], denominator));
      });
    });
  }
};

/// The gradient of a mean with channels first: each plane is filled with its one value.
template <class T>
struct GlobalGradientKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 5;
  static constexpr int lanes = vector_bytes / sizeof(T);
  static constexpr int vectors = 4;

  FlatRange<lanes, vectors> range;
  Divisor<std::int64_t> length;  ///< Of a plane, and no less than a vector.
  float denominator;
  const T* src;
  std::byte* dst;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    T before[vectors]{};
    T after[vectors]{};
    int turns[vectors]{};
    unrolled<vectors>([&](int j) {
      const Window<lanes> window = range.window(item, j);
      if (window.empty()) return;
      const std::int64_t plane = divide(window.start + window.first, length);
      turns[j] =
          static_cast<int>(at_most<std::int64_t>((plane + 1) * length - window.start, lanes));
      before[j] = src[plane];
      after[j] = src[turns[j] < window.end ? plane + 1 : plane];
    });
    unrolled<vectors>([&](int j) {
      const Window<lanes> window = range.window(item, j);
      const float first = mean_of(before[j], denominator);
      const float second = mean_of(after[j], denominator);
      Lanes<float, lanes> values;
      unrolled<lanes>([&](int i) { values[i] = i < turns[j] ? first : second; });
      store(dst + window.start * std::int64_t{sizeof(T)}, window, narrow<T>(values));
    });
  }
};

namespace {

Answer plan_gradient(const WindowProblem& problem, const WindowLayout& layout) {
  window::Shape forward = layout.shape;
  for (window::Mapping& axis : forward.axes) axis.backward = false;
  const std::optional<window::Global> global = window::as_global(forward);
  if (!global || !forward.divides()) return "it is not the gradient of a whole plane's mean";
  const Access src = problem.access(problem.src);
  const Access dst = problem.access(problem.dst);
  if (global->channels > 1 || global->length < channel_lanes(size_of(dst.type))) {
    return "a plane is not a contiguous vector or more";
  }
  if (src.type != dst.type || !layout.is_plain())
    return "the types differ, or the output is not dense";
  return routine_of([src, dst, global = *global](const Call& call) {
    with_float_type(dst.type, [&]<class T>(Type<T>) {
      std::byte* to = call.locate(dst);
      const GlobalGradientKernel<T> kernel{{global.planes * global.length, to, sizeof(T)},
                                           global.length,
                                           global.denominator,
                                           call.get<const T>(src.slot),
                                           to};
      launch(call.queue, kernel, kernel.range.grid());
    });
  });
}

class GlobalWindowRoutine final : public Routine {
 public:
  GlobalWindowRoutine(const WindowProblem& problem, window::Global global, const DeviceFacts& facts)
      : src_(problem.access(problem.src)), dst_(problem.access(problem.dst)) {
    const int lanes = channel_lanes(size_of(src_.type));
    const auto variant = [&](std::int64_t length, std::int64_t units, bool merges_lanes) {
      const GlobalWindow first{{global.planes, length, units, true, facts},
                               problem.fold == window::Fold::max,
                               merges_lanes,
                               dst_.type,
                               problem.initial,
                               global.denominator,
                               nullptr,
                               nullptr};
      GlobalWindow second = first;
      second.tiling = {global.planes, first.tiling.segments, global.channels, false, facts};
      second.merges_lanes = false;
      return Variant{first, second};
    };
    scalar_ = variant(global.length, global.channels, false);
    if (global.channels % lanes == 0)
      vector_ = variant(global.length, global.channels / lanes, false);
    if (global.channels == 1 && global.length % lanes == 0)
      vector_ = variant(global.length / lanes, 1, true);
    const int segments = std::max<int>(scalar_.first.tiling.segments,
                                       vector_ ? vector_->first.tiling.segments.value : 1);
    if (segments > 1) reserve(global.planes * segments * global.channels * sizeof(float));
  }

  std::int64_t most_groups() const { return scalar_.first.tiling.groups(); }

  void run(const Call& call) const override {
    const int size = size_of(src_.type);
    const bool whole = vector_ && lead_of(call.locate(src_), size, channel_lanes(size)) == 0;
    auto [first, second] = whole ? *vector_ : scalar_;
    first.src = call.locate(src_);
    first.dst = second.dst = call.locate(dst_);
    if (first.tiling.segments == 1) return start(call.queue, first, src_.type, whole);
    second.src = first.dst = call.scratch;
    first.dst_type = DType::f32;
    first.denominator = 1;
    start(call.queue, first, src_.type, whole);
    start(call.queue, second, DType::f32, false);
  }

 private:
  /// The second launch folds the segments, if there are several.
  using Variant = std::pair<GlobalWindow, GlobalWindow>;

  static void start(Queue& queue, const GlobalWindow& work, DType type, bool whole) {
    with_common_type(type, [&](auto t) {
      using T = typename decltype(t)::type;
      constexpr int lanes = channel_lanes(sizeof(T));
      const Grid grid{.groups = work.tiling.groups(),
                      .local_bytes = usual_threads * lanes * sizeof(float)};
      if constexpr (!std::is_same_v<T, std::int32_t>) {
        if (whole) return launch(queue, GlobalWindowKernel<T, lanes>{work}, grid);
        launch(queue, GlobalWindowKernel<T, 1>{work}, grid);
      }
    });
  }

  Access src_;
  Access dst_;
  Variant scalar_;
  std::optional<Variant> vector_;
};

}  // namespace

Answer plan_global_window(const Planner& planner, const WindowProblem& problem) {
  const WindowLayout layout = problem.tiled_layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (layout.shape[window::width].backward) return plan_gradient(problem, layout);
  const std::optional<window::Global> global = window::as_global(layout.shape);
  if (!global || global->length == 1) return "the window is not a whole plane";
  if (window::is_indexed(problem.fold)) return "it has indices";
  if (!layout.is_plain()) return "it has post-ops, or the output is not dense";
  if (problem.desc(problem.src).dtype() == DType::s32) return "it has no kernel for s32";
  auto routine = std::make_unique<GlobalWindowRoutine>(problem, *global, facts_of(planner));
  if (!std::in_range<int>(routine->most_groups())) return "there are too many planes";
  return {std::move(routine)};
}

}  // namespace treadle::detail::gpu
