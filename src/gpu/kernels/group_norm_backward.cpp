// With r = 1 / sqrt(variance + epsilon), each channel has the sums A of dy and B of
// dy * (x - mean) * r.
//   diff_shift = A and diff_scale = B, summed over the samples
//   dx = r * (scale * dy - mean(scale * A) - (x - mean) * r * mean(scale * B))
// where the means are over the group's elements.

#include "gpu/kernels/norm_access.hpp"

namespace treadle::detail::gpu {

/// Adds up the rows of A and B that the tiles left, for a few channels a work-group.
struct ParameterGradients {
  static constexpr int group_channels = 16;

  SumPair* rows;  // Null if neither gradient is wanted.
  int row_count;
  std::byte* diff_scale;
  std::byte* diff_shift;

  TREADLE_DEVICE void run(Item item, int number, int channels, DType type, SumPair* local) const {
    const int first = number * group_channels;
    const int channel = first + item.thread() % group_channels;
    const int copies = item.threads() / group_channels;
    SumPair total{};
    if (channel < channels) {
#pragma unroll 4
      for (int row = item.thread() / group_channels; row < row_count; row += copies) {
        total += rows[std::int64_t{row} * channels + channel];
      }
    }
    local[item.thread()] = total;
    item.barrier();
    const int count = at_most(group_channels, channels - first);
    for_each_segment(item, count, copies, [&](const Team& team, int own, bool exists) {
      const SumPair sums = team.sum(copies, [&](int i) { return local[i * group_channels + own]; });
      if (!exists || team.member > 0) return;
      with_float_type(type, [&](auto t) {
        using T = typename decltype(t)::type;
        if (diff_shift != nullptr) reinterpret_cast<T*>(diff_shift)[first + own] = sums[0];
        if (diff_scale != nullptr) reinterpret_cast<T*>(diff_scale)[first + own] = sums[1];
      });
    });
  }
};

struct GroupNormBackwardArguments {
  NormTiling t;
  NormTensor src;
  NormTensor diff_dst;
  NormTensor diff_src;
  const std::byte* scale;
  const float* mean;
  const float* variance;
  SumPair* partial_sums;
  ParameterGradients parameters;
  /// The work-groups before the tiles' add up the parameters' gradients, which saves a launch.
  int parameter_groups;
  float epsilon;
  DType parameter_type;
  bool supplied_statistics;
  Phase phase;
};

template <bool Last, class Access>
struct GroupNormBackwardKernel : GroupNormBackwardArguments {
  // Two usual work-groups with 128 registers a thread beat three with 80.
  static constexpr int max_threads = 2 * usual_threads;
  static_assert(max_threads >= max_norm_threads);
  static constexpr int min_resident = 1;
  static constexpr bool waits_itself = true;
  static constexpr int lanes = Access::lanes;
  static constexpr int batch = Access::batch;
  using T = typename Access::Element;
  using Walk = NormWalk<Last, lanes, Access::whole>;
  static constexpr int width = Walk::width;
  using Floats = Lanes<float, width>;

  struct Batch {
    typename Access::Loaded x[batch];
    typename Access::Loaded dy[batch];
  };

  /// Both inputs of a thread.
  struct Inputs {
    const Walk& walk;
    typename Walk::Track x;
    typename Walk::Track dy;

    TREADLE_DEVICE Batch read(int first, Reuse reuse) const {
      Batch loaded{};
      unrolled<batch>([&](int j) {
        if (!walk.has(first + j)) return;
        loaded.x[j] = Access::read(walk, x, first + j, reuse);
        loaded.dy[j] = Access::read(walk, dy, first + j, reuse);
      });
      return loaded;
    }
  };

  static TREADLE_DEVICE T& edge(const typename Walk::Track& track, int distance) {
    return reinterpret_cast<T*>(track.first)[distance];
  }

  struct Local {
    SumPair* statistics;  // Each piece's mean and r.
    SumPair* pieces;      // Its sums of scale * A and scale * B.
    SumPair* groups;      // The constant in its dx, and the factor of x - mean.
    SumPair* running;     // Each channel's A and B, over the samples so far.
    SumPair* weighted;    // Its scale * A and scale * B.
    ThreadSums<Last> thread_sums;
    float* scales;
  };

  static std::size_t local_bytes(const NormTiling& t) {
    return std::max((3 * t.max_tile_pieces() + 3 * t.tile_channels) * sizeof(SumPair) +
                        ThreadSums<Last>::bytes(t),
                    t.threads * sizeof(SumPair));
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* memory) const {
    auto* pairs = reinterpret_cast<SumPair*>(memory);
    const int number = static_cast<int>(item.group()) - parameter_groups;
    if (phase != Phase::apply || supplied_statistics || number < 0) item.wait_for_previous_launch();
    if (number < 0) {
      return parameters.run(item, static_cast<int>(item.group()), t.channels, parameter_type,
                            pairs);
    }
    if (phase == Phase::sum) item.allow_next_launch();
    // The apply phase starts where the sum phase ended, with what is still in the cache.
    const NormTile tile(
        t, phase == Phase::apply ? item.groups() - 1 - static_cast<int>(item.group()) : number);
    SumPair* by_channel = pairs + 3 * tile.pieces;
    const Local local{pairs,
                      pairs + tile.pieces,
                      pairs + 2 * tile.pieces,
                      by_channel,
                      by_channel + tile.channels,
                      {by_channel + 3 * tile.channels, t, lanes},
                      reinterpret_cast<float*>(by_channel + 2 * tile.channels)};
    const std::int64_t first = std::int64_t{tile.batch} * t.task_samples;
    const std::int64_t end = at_most(first + t.task_samples, t.samples);
#pragma unroll 1
    for (std::int64_t sample = first; sample < end; ++sample) {
      if (sample > first) item.barrier();
      run_sample(item, Walk(item, t, tile, sample, src), local, sample == first, sample + 1 == end);
    }
  }

  TREADLE_DEVICE void run_sample(Item item, const Walk& walk, const Local& local, bool is_first,
                                 bool is_last) const {
    const NormTile& tile = walk.tile;
    const Inputs inputs{walk, walk.track(src), walk.track(diff_dst)};
    const PieceExchange<SumPair> exchange{t, tile, phase, local.pieces,
                                          partial_sums + walk.sample * t.sample_pieces};
    // Each phase's first loads are in flight while it finds its factors.
    Batch loaded = inputs.read(phase == Phase::apply ? walk.count - batch : 0, Reuse::soon);
    for (int piece = item.thread(); piece < tile.pieces; piece += item.threads()) {
      const std::int64_t group = walk.sample * t.groups + tile.group + piece;
      local.statistics[piece] = {mean[group], 1 / sqrt(variance[group] + epsilon)};
    }
    for (int own = item.thread(); own < tile.channels && is_first; own += item.threads()) {
      local.scales[own] = parameter(scale, parameter_type, tile.channel + own, 1);
    }
    item.barrier();

    if (phase != Phase::apply) {
      local.thread_sums.post(walk, sum_own(inputs, loaded, local));
      if (phase == Phase::both) loaded = inputs.read(walk.count - batch, Reuse::never);
      item.barrier();
      sum_channels(item, tile, local, is_first, is_last);
      item.barrier();
      const auto sum_piece = [&](const Team& team, int piece, bool exists) {
        const int start = tile.piece_start(t, piece);
        const SumPair sums = team.sum(tile.piece_start(t, piece + 1) - start,
                                      [&](int i) { return local.weighted[start + i]; });
        if (exists && team.member == 0) exchange.put(piece, sums);
      };
      for_each_segment(item, tile.pieces, at_most<int>(t.group_channels, tile.channels), sum_piece);
      if (phase == Phase::sum) return;
    }
    if (!supplied_statistics) {
      exchange.collect(item, [&](const Team& team, int piece, bool exists, int length, auto get) {
        const SumPair sums = team.sum(length, get);
        const float r = local.statistics[piece][1];
        const float share = -r * t.reciprocal_count;
        if (exists && team.member == 0)
          local.groups[piece] = {share * sums[0], share * sums[1] * r};
      });
    }
    apply(inputs, loaded, local);
  }

  /// A, and B without its factor r.
  TREADLE_DEVICE Lanes<SumPair, width> sum_own(const Inputs& inputs, Batch loaded,
                                               const Local& local) const {
    const Walk& walk = inputs.walk;
    Floats centre;
    unrolled<width>([&](int lane) {
      centre[lane] = local.statistics[walk.tile.piece_of(t, walk.channel_in(lane))][0];
    });
    Lanes<SumPair, width> sums{};
    if constexpr (Walk::has_edges) {
      walk.for_each_edge([&](int distance) {
        const float x = edge(inputs.x, distance);
        const float dy = edge(inputs.dy, distance);
        sums[0] = {sums[0][0] + dy, fma(dy, x - centre[0], sums[0][1])};
      });
    }
#pragma unroll 1
    for (int first = 0; first < walk.count; first += batch) {
      unrolled<batch>([&](int j) {
        if (!walk.has(first + j)) return;
        // Lanes outside a window have dy = 0.
        const Lanes<float, lanes> x = Access::values(loaded.x[j]);
        const Lanes<float, lanes> dy = Access::values(loaded.dy[j]);
        unrolled<lanes>([&](int i) {
          SumPair& own = sums[i % width];
          own = {own[0] + dy[i], fma(dy[i], x[i] - centre[i % width], own[1])};
        });
      });
      loaded = inputs.read(first + batch, Reuse::soon);
    }
    return sums;
  }

  TREADLE_DEVICE void sum_channels(Item item, const NormTile& tile, const Local& local,
                                   bool is_first, bool is_last) const {
    const int copies = local.thread_sums.copies;
    for_each_segment(item, tile.channels, copies, [&](const Team& team, int own, bool exists) {
      SumPair sums = team.sum(copies, [&](int i) { return local.thread_sums[own * copies + i]; });
      if (!exists || team.member > 0) return;
      sums[1] *= local.statistics[tile.piece_of(t, own)][1];
      local.weighted[own] = {local.scales[own] * sums[0], local.scales[own] * sums[1]};
      if (!is_first) sums += local.running[own];
      local.running[own] = sums;
      if (is_last && parameters.rows != nullptr) {
        const std::int64_t row = std::int64_t{tile.batch} * t.splits + tile.split;
        parameters.rows[row * t.channels + tile.channel + own] = sums;
      }
    });
  }

  TREADLE_DEVICE void apply(const Inputs& inputs, Batch loaded, const Local& local) const {
    const Walk& walk = inputs.walk;
    Floats centre;
    Floats of_dy;
    Lanes<SumPair, width> of_x{};
    unrolled<width>([&](int lane) {
      const int piece = walk.tile.piece_of(t, walk.channel_in(lane));
      centre[lane] = local.statistics[piece][0];
      of_dy[lane] = local.statistics[piece][1] * local.scales[walk.channel_in(lane)];
      if (!supplied_statistics) of_x[lane] = local.groups[piece];
    });
    const typename Walk::Track to = walk.track(diff_src);
    if constexpr (Walk::has_edges) {
      walk.for_each_edge([&](int distance) {
        const float x = edge(inputs.x, distance);
        const float dy = edge(inputs.dy, distance);
        const float part = supplied_statistics ? 0 : fma(x - centre[0], of_x[0][1], of_x[0][0]);
        edge(to, distance) = T(fma(dy, of_dy[0], part));
      });
    }
#pragma unroll 1
    for (int next = walk.count - batch; next > -batch; next -= batch) {
      unrolled<batch>([&](int j) {
        if (!walk.has(next + j)) return;
        // With supplied statistics dx is a multiple of dy, and a NaN in x must not reach it.
        Lanes<float, lanes> dx{};
        if (!supplied_statistics) {
          const Lanes<float, lanes> x = Access::values(loaded.x[j]);
          unrolled<lanes>([&](int i) {
            dx[i] = fma(x[i] - centre[i % width], of_x[i % width][1], of_x[i % width][0]);
          });
        }
        const Lanes<float, lanes> dy = Access::values(loaded.dy[j]);
        unrolled<lanes>([&](int i) { dx[i] = fma(dy[i], of_dy[i % width], dx[i]); });
        Access::write(walk, to, next + j, dx);
      });
      loaded = inputs.read(next - batch, Reuse::never);
    }
  }
};

namespace {

class GroupNormBackwardRoutine final : public Routine {
 public:
  GroupNormBackwardRoutine(const GroupNormBackwardProblem& problem, const NormLayout& layout,
                           const NormView& dx_view, const NormTiling& tiling, bool by_elements)
      : slots_(problem),
        x_view_(layout.src),
        dy_view_(layout.diff_dst),
        dx_view_(dx_view),
        tiling_(tiling),
        by_elements_(by_elements),
        type_(problem.desc(problem.src).dtype()),
        parameter_type_(problem.desc(problem.scale).dtype()) {
    reserve(tiling.batches() * tiling.splits * tiling.channels * sizeof(SumPair));
    if (tiling.scheme == Sharing::split) {
      partial_sums_offset_ = reserve(tiling.samples * tiling.sample_pieces * sizeof(SumPair));
    }
  }

  void run(const Call& call) const override {
    const int size = size_of(type_);
    auto* diff_scale = call.get<std::byte>(slots_.diff_scale);
    auto* diff_shift = call.get<std::byte>(slots_.diff_shift);
    const bool wants_parameters = diff_scale != nullptr || diff_shift != nullptr;
    const GroupNormBackwardArguments arguments{
        .t = tiling_,
        .src = {call.slots[slots_.src], x_view_, size},
        .diff_dst = {call.slots[slots_.diff_dst], dy_view_, size},
        .diff_src = {call.slots[slots_.diff_src], dx_view_, size},
        .scale = call.get<std::byte>(slots_.scale),
        .mean = call.get<float>(slots_.mean),
        .variance = call.get<float>(slots_.variance),
        .partial_sums = call.scratch_at<SumPair>(partial_sums_offset_),
        .parameters = {wants_parameters ? call.scratch_at<SumPair>(0) : nullptr,
                       static_cast<int>(tiling_.batches() * tiling_.splits), diff_scale,
                       diff_shift},
        .parameter_groups = 0,
        .epsilon = slots_.epsilon,
        .parameter_type = parameter_type_,
        .supplied_statistics = slots_.supplied_statistics,
        .phase = Phase::both};
    const auto is_whole = [&](const NormTensor& tensor) {
      return tensor.is_whole_beside(arguments.src, x_view_.channels_last, tiling_.channels);
    };
    const bool whole =
        is_whole(arguments.src) && is_whole(arguments.diff_dst) && is_whole(arguments.diff_src);
    with_float_type(type_, [&]<class T>(Type<T>) {
      if (by_elements_)
        return start(call, GroupNormBackwardKernel<true, ElementAccess<T>>{arguments});
      whole ? start_with<TypedAccess<T, true>>(call, arguments)
            : start_with<TypedAccess<T, false>>(call, arguments);
    });
  }

 private:
  template <class Access>
  void start_with(const Call& call, const GroupNormBackwardArguments& arguments) const {
    x_view_.channels_last ? start(call, GroupNormBackwardKernel<true, Access>{arguments})
                          : start(call, GroupNormBackwardKernel<false, Access>{arguments});
  }

  template <class Kernel>
  void start(const Call& call, Kernel kernel) const {
    const bool wants_parameters = kernel.parameters.rows != nullptr;
    Grid grid = norm_grid(tiling_, Kernel::local_bytes(tiling_));
    if (tiling_.scheme == Sharing::split) {
      kernel.phase = Phase::sum;
      if (wants_parameters || !slots_.supplied_statistics) launch(call.queue, kernel, grid);
      kernel.phase = Phase::apply;
    } else {
      launch(call.queue, kernel, grid);
      grid = {.groups = 0, .local_bytes = usual_threads * sizeof(SumPair)};
    }
    if (wants_parameters) {
      kernel.parameter_groups = (tiling_.channels - 1) / ParameterGradients::group_channels + 1;
    }
    grid.groups += kernel.parameter_groups;
    if (grid.groups > 0) launch(call.queue, kernel, grid);
  }

  GroupNormBackwardSlots slots_;
  NormView x_view_;
  NormView dy_view_;
  NormView dx_view_;
  NormTiling tiling_;
  bool by_elements_;
  DType type_;
  DType parameter_type_;
  std::size_t partial_sums_offset_ = 0;
};

}  // namespace

Answer plan_group_norm(const Planner& planner, const GroupNormBackwardProblem& problem,
                       Sharing scheme) {
  if (problem.supplied_statistics && scheme == Sharing::cluster) return "there is nothing to share";
  const NormLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (!layout.dst) return "diff_src differs from src in its type or its order of axes";
  const int size = size_of(problem.desc(problem.src).dtype());
  const int lanes = vector_bytes / size;
  const bool by_elements = layout.src.channels_last && problem.channels % lanes != 0;
  const NormKernelFacts kernel{.channels_last = layout.src.channels_last,
                               .lanes = by_elements ? 1 : lanes,
                               .element_bytes = 2 * size,
                               .keeps_channels = true,
                               .resident = 2};
  NormTiling tiling{};
  if (const char* reason = choose_tiling(problem, kernel, facts_of(planner), scheme, tiling)) {
    return reason;
  }
  return std::make_unique<GroupNormBackwardRoutine>(problem, layout, *layout.dst, tiling,
                                                    by_elements);
}

}  // namespace treadle::detail::gpu
