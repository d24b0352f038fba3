#include <optional>

#include "gpu/kernels/chain.hpp"
#include "gpu/kernels/norm_tile.hpp"

namespace treadle::detail::gpu {

/// Source and destination of one floating-point type, with a common activation.
template <class T>
struct TypedAccess {
  static constexpr int lanes = vector_bytes / sizeof(T);
  static constexpr int batch = 4;
  using Loaded = Raw<sizeof(T), lanes>;

  NormTensor dst;
  CommonActivation activation;

  static TREADLE_DEVICE Loaded read(const std::byte* from, Window<lanes> window) {
    return load<sizeof(T)>(from, window);
  }
  static TREADLE_DEVICE Lanes<float, lanes> values(const Loaded& raw) { return widen<T>(raw); }

  template <class Walk>
  TREADLE_DEVICE void write(const Walk& walk, int i, Window<lanes> window,
                            Lanes<float, lanes> y) const {
    activation.apply<sizeof(T) == 2>(y);
    store(walk.address(dst, i), window, narrow<T>(y));
  }
};

/// Any types, and any epilogue.
struct ChainAccess {
  static constexpr int lanes = 4;
  static constexpr int batch = 1;
  using Loaded = Lanes<float, lanes>;

  BoundChain<InlineTable, false> chain;
  DType src_type;

  TREADLE_DEVICE Loaded read(const std::byte* from, Window<lanes> window) const {
    return with_size(src_type, [&](auto size) {
      return widen(load<decltype(size)::value>(from, window), src_type);
    });
  }
  static TREADLE_DEVICE Loaded values(const Loaded& x) { return x; }

  template <class Walk>
  TREADLE_DEVICE void write(const Walk&, int, Window<lanes> window, Loaded y) const {
    chain.run(y, window);
  }
};

struct GroupNormArguments {
  NormTiling t;
  NormTensor src;
  const std::byte* scale;
  const std::byte* shift;
  float* mean;
  float* variance;
  Moments* partial_sums;
  float epsilon;
  DType parameter_type;
  bool supplied_statistics;
  Phase phase;
};

template <bool Last, class Access>
struct GroupNormKernel : GroupNormArguments {
  static constexpr int max_threads = max_norm_threads;
  static constexpr int min_resident = 2;
  static constexpr int lanes = Access::lanes;
  static constexpr int batch = Access::batch;
  using Walk = NormWalk<Last, lanes>;
  static constexpr int width = Walk::width;
  using Batch = Lanes<typename Access::Loaded, batch>;

  Access access;

  TREADLE_DEVICE void operator()(Item item, std::byte* memory) const {
    // The apply phase starts where the sum phase ended, with what is still in the cache.
    const auto last_group = static_cast<std::uint32_t>(t.samples * t.slabs * t.splits - 1);
    const NormTile tile(t, phase == Phase::apply ? last_group - item.group() : item.group());
    const Walk walk(item, t, tile, tile.batch, src);
    const NormLocal<Moments> local(memory, t, tile, Last, lanes);
    const PieceExchange<Moments> exchange{
        t, tile, phase, local.pieces, partial_sums + walk.sample * (t.slabs + t.groups) * t.splits};

    if (phase != Phase::apply) {
      local.post(walk, sum(walk));
      item.barrier();
      const auto start = [&](int piece) { return tile.piece_start(t, piece) * local.copies; };
      reduce_segments(
          item, tile.pieces, at_most(t.group_channels, tile.channels) * local.copies,
          [&](int piece) { return start(piece + 1) - start(piece); },
          [&](int piece, int i) { return local.entry(start(piece) + i); },
          [&](int piece, Moments sums) { exchange.put(piece, sums); });
      if (phase == Phase::sum) return;
    }

    // These loads are in flight while the statistics are finished.
    int next = walk.count - batch;
    Batch loaded = read(walk, next);
    Lanes<float, width> factor = walk.parameter(scale, parameter_type, 1);
    Lanes<float, width> offset = walk.parameter(shift, parameter_type, 0);
    find_statistics(item, tile, exchange, local.groups);
    Lanes<float, width> centre;
    walk.for_each_channel(t, tile, [&](int lane, int piece) {
      const Moments group = local.groups[piece];
      centre[lane] = group.centre;
      factor[lane] *= group.squares;
      offset[lane] = group.offset == 0 ? offset[lane] : fma(-group.offset, factor[lane], offset[lane]);
    });

    while (next > -batch) {
      unrolled<batch>([&](int j) {
        const Window<lanes> window = walk.window(t, next + j);
        if (window.empty()) return;
        Lanes<float, lanes> y = access.values(loaded[j]);
        unrolled<lanes>([&](int i) {
          y[i] = fma(y[i] - centre[i % width], factor[i % width], offset[i % width]);
        });
        access.write(walk, next + j, window, y);
      });
      next -= batch;
      if (next > -batch) loaded = read(walk, next);
    }
  }

  TREADLE_DEVICE Batch read(const Walk& walk, int first) const {
    Batch loaded;
    unrolled<batch>([&](int j) {
      loaded[j] = access.read(walk.address(src, first + j), walk.window(t, first + j));
    });
    return loaded;
  }

  TREADLE_DEVICE Lanes<Moments, width> sum(const Walk& walk) const {
    Lanes<Moments, width> moments;
    // Once as they are, and if their squares overflow, once more shrunk.
#pragma unroll 1
    for (float factor = 1;; factor = Moments::shrink) {
      float count = 0;
      Lanes<RunningSums, width> runs = sum(walk, factor, count);
      const float restore = factor == 1 ? 1 : 1 / Moments::shrink;
      const float reciprocal = count > 0 ? 1 / count : 0;
      bool finite = true;
      unrolled<width>([&](int lane) {
        const RunningSums run = runs[lane];
        const float offset = run.sum * reciprocal;
        const float squares = at_least(fma(-offset, run.sum, run.squares), 0.0F);
        finite &= squares < infinity;
        moments[lane] = {count, run.centre * restore, offset * restore,
                         factor == 1 ? squares : -squares};
      });
      if (finite || factor != 1) return moments;
    }
  }

  TREADLE_DEVICE Lanes<RunningSums, width> sum(const Walk& walk, float factor, float& count) const {
    Lanes<RunningSums, width> runs{};
#pragma unroll 1
    for (int first = 0; first < walk.count; first += batch) {
      const Batch loaded = read(walk, first);
      unrolled<batch>([&](int j) {
        const Window<lanes> window = walk.window(t, first + j);
        if (window.empty()) return;
        const Lanes<float, lanes> x = access.values(loaded[j]);
        if (j == 0 && first == 0) {
          unrolled<lanes>([&](int i) {
            if (Last || i == window.first) runs[i % width].centre = x[i] * factor;
          });
        }
        Lanes<float, lanes> d;
        unrolled<lanes>([&](int i) { d[i] = fma(x[i], factor, -runs[i % width].centre); });
        if (!Last && !window.whole()) unrolled<lanes>([&](int i) { d[i] = window.has(i) ? d[i] : 0; });
        unrolled<lanes>([&](int i) {
          runs[i % width].sum += d[i];
          runs[i % width].squares = fma(d[i], d[i], runs[i % width].squares);
        });
        count += static_cast<float>(Last ? 1 : window.end - window.first);
      });
      // Each time the count has doubled.
      if (const int done = first + batch; (done & (done - 1)) == 0 && done < walk.count) {
        const float reciprocal = quick_reciprocal(count);
        unrolled<width>([&](int lane) { recentre(runs[lane], count, reciprocal); });
      }
    }
    return runs;
  }

  /// Leaves each piece's mean in `groups`, with the reciprocal deviation in place of the squares.
  TREADLE_DEVICE void find_statistics(Item item, const NormTile& tile,
                                      const PieceExchange<Moments>& exchange,
                                      Moments* groups) const {
    const std::int64_t first = std::int64_t{tile.batch} * t.groups + tile.group;
    if (supplied_statistics) {
      for (int piece = item.thread(); piece < tile.pieces; piece += item.threads()) {
        groups[piece] = {0, mean[first + piece], 0, 1 / sqrt(variance[first + piece] + epsilon)};
      }
      return item.barrier();
    }
    exchange.collect(item, [&](int piece, Moments all) {
      const bool shrunk = all.squares < 0;
      const float unit = shrunk ? Moments::shrink : 1;
      const float spread = abs(all.squares) / all.count;
      groups[piece] = {0, all.centre, all.offset, unit / sqrt(shrunk ? spread : spread + epsilon)};
      if (tile.split > 0 || (tile.group + piece) * t.group_channels < tile.channel) return;
      if (mean != nullptr) mean[first + piece] = all.centre + all.offset;
      if (variance != nullptr) variance[first + piece] = spread / unit / unit;
    });
  }
};

namespace {

class GroupNormRoutine final : public Routine {
 public:
  GroupNormRoutine(const GroupNormProblem& problem, NormLayout layout, const NormTiling& tiling,
                   std::optional<CommonActivation> activation)
      : slots_(problem),
        layout_(std::move(layout)),
        tiling_(tiling),
        activation_(activation),
        type_(problem.desc(problem.src).dtype()),
        parameter_type_(problem.desc(problem.scale).dtype()) {
    if (tiling.scheme == NormScheme::split && !problem.supplied_statistics) {
      reserve(tiling.samples * tiling.sample_pieces() * tiling.splits * sizeof(Moments));
    }
  }

  void run(const Call& call) const override {
    if (!activation_) return start(call, ChainAccess{bind_inline<false>(layout_.epilogue, call), type_});
    with_float_type(type_, [&]<class T>(Type<T>) {
      start(call, TypedAccess<T>{{call.slots[slots_.dst], *layout_.dst, sizeof(T)}, *activation_});
    });
  }

 private:
  template <class Access>
  void start(const Call& call, const Access& access) const {
    GroupNormArguments arguments{.t = tiling_,
                                 .src = {call.slots[slots_.src], layout_.src, size_of(type_)},
                                 .scale = call.get<std::byte>(slots_.scale),
                                 .shift = call.get<std::byte>(slots_.shift),
                                 .mean = call.get<float>(slots_.mean),
                                 .variance = call.get<float>(slots_.variance),
                                 .partial_sums = call.scratch_at<Moments>(0),
                                 .epsilon = slots_.epsilon,
                                 .parameter_type = parameter_type_,
                                 .supplied_statistics = slots_.supplied_statistics,
                                 .phase = Phase::both};
    const bool last = layout_.src.channels_last;
    const Grid grid = norm_grid(tiling_, NormLocal<Moments>::bytes(tiling_, last));
    const auto run_phase = [&](Phase phase) {
      arguments.phase = phase;
      last ? launch(call.queue, GroupNormKernel<true, Access>{arguments, access}, grid)
           : launch(call.queue, GroupNormKernel<false, Access>{arguments, access}, grid);
    };
    if (tiling_.scheme != NormScheme::split) return run_phase(Phase::both);
    if (!slots_.supplied_statistics) run_phase(Phase::sum);
    run_phase(Phase::apply);
  }

  GroupNormSlots slots_;
  NormLayout layout_;
  NormTiling tiling_;
  std::optional<CommonActivation> activation_;  // Set if `TypedAccess` serves.
  DType type_;
  DType parameter_type_;
};

}  // namespace

Answer plan_group_norm(const Planner& planner, const GroupNormProblem& problem, NormScheme scheme) {
  if (problem.supplied_statistics && scheme != NormScheme::split) return "there is nothing to sum";
  NormLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const DType type = problem.desc(problem.src).dtype();
  CommonActivation activation;
  const bool typed = type <= DType::f16 && layout.dst && activation.take(layout.epilogue.steps);
  if (!typed && !InlineTable::holds(layout.epilogue)) {
    return "the post-ops don't fit in a kernel's arguments";
  }
  const NormKernelFacts kernel{.channels_last = layout.src.channels_last,
                               .lanes = typed ? vector_bytes / size_of(type) : ChainAccess::lanes,
                               .element_bytes = size_of(type),
                               .sums_bytes = sizeof(Moments),
                               .keeps_channels = false};
  NormTiling tiling{};
  if (const char* reason = choose_tiling(problem, kernel, facts_of(planner), scheme, tiling)) {
    return reason;
  }
  return std::make_unique<GroupNormRoutine>(problem, std::move(layout), tiling,
                                            typed ? std::optional(activation) : std::nullopt);
}

}  // namespace treadle::detail::gpu
