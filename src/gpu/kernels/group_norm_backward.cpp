// With r = 1 / sqrt(variance + epsilon), each channel has the sums A of dy and B of
// dy * (x - mean) * r.
//   diff_shift = A and diff_scale = B, summed over the samples
//   dx = r * (scale * dy - mean(scale * A) - (x - mean) * r * mean(scale * B))
// where the means are over the group's elements.

#include "gpu/kernels/norm_tile.hpp"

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
        total = merge(total, rows[std::int64_t{row} * channels + channel]);
      }
    }
    local[item.thread()] = total;
    item.barrier();
    const auto put = [&](int own, SumPair sums) {
      with_float_type(type, [&](auto t) {
        using T = typename decltype(t)::type;
        if (diff_shift != nullptr) reinterpret_cast<T*>(diff_shift)[first + own] = sums.first;
        if (diff_scale != nullptr) reinterpret_cast<T*>(diff_scale)[first + own] = sums.second;
      });
    };
    reduce_segments(
        item, at_most(group_channels, channels - first), copies, [&](int) { return copies; },
        [&](int own, int i) { return local[i * group_channels + own]; }, put);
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
  std::uint32_t parameter_groups;
  std::uint32_t tile_groups;
  float epsilon;
  DType parameter_type;
  bool supplied_statistics;
  Phase phase;
};

template <bool Last, class T>
struct GroupNormBackwardKernel : GroupNormBackwardArguments {
  static constexpr int max_threads = max_norm_threads;
  static constexpr int min_resident = 2;
  static constexpr int size = sizeof(T);
  static constexpr int lanes = vector_bytes / size;
  static constexpr int batch = Last && size == 2 ? 2 : 4;
  using Walk = NormWalk<Last, lanes>;
  static constexpr int width = Walk::width;
  using Floats = Lanes<float, width>;

  struct Batch {
    Raw<size, lanes> x[batch];
    Raw<size, lanes> dy[batch];
  };

  /// Two arrays with an entry a channel come before the `NormLocal`.
  static std::size_t local_bytes(const NormTiling& t) {
    return std::max(2 * t.tile_channels * sizeof(SumPair) + NormLocal<SumPair>::bytes(t, Last),
                    t.threads * sizeof(SumPair));
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* memory) const {
    auto* running = reinterpret_cast<SumPair*>(memory);  // A and B over the samples so far.
    if (item.group() < parameter_groups) {
      return parameters.run(item, static_cast<int>(item.group()), t.channels, parameter_type, running);
    }
    // The apply phase starts where the sum phase ended, with what is still in the cache.
    const std::uint32_t number = item.group() - parameter_groups;
    const NormTile tile(t, phase == Phase::apply ? tile_groups - 1 - number : number);
    const std::int64_t first = std::int64_t{tile.batch} * t.task_samples;
    const std::int64_t end = at_most(first + t.task_samples, t.samples);
#pragma unroll 1
    for (std::int64_t sample = first; sample < end; ++sample) {
      run_sample(item, tile, sample, sample == first, sample + 1 == end, running);
    }
  }

  TREADLE_DEVICE void run_sample(Item item, const NormTile& tile, std::int64_t sample, bool is_first,
                                 bool is_last, SumPair* running) const {
    SumPair* weighted = running + t.tile_channels;  // scale * A and scale * B
    const NormLocal<SumPair> local(reinterpret_cast<std::byte*>(weighted + t.tile_channels), t, tile,
                                   Last, lanes);
    const Walk walk(item, t, tile, sample, src);
    const PieceExchange<SumPair> exchange{t, tile, phase, local.pieces,
                                          partial_sums + sample * (t.slabs + t.groups) * t.splits};
    const std::int64_t statistics = sample * t.groups + tile.group;
    const auto reciprocal_deviation = [&](int piece) {
      return 1 / sqrt(variance[statistics + piece] + epsilon);
    };
    Floats centre;
    walk.for_each_channel(t, tile, [&](int lane, int piece) { centre[lane] = mean[statistics + piece]; });

    if (phase != Phase::apply) {
      local.post(walk, sum(walk, centre));
      item.barrier();
      const auto finish_channel = [&](int own, SumPair sums) {
        const int channel = tile.channel + own;
        sums.second *= reciprocal_deviation(channel / t.group_channels - tile.group);
        const float factor = scale_at(channel);
        weighted[own] = {factor * sums.first, factor * sums.second};
        running[own] = sums = is_first ? sums : merge(running[own], sums);
        if (is_last && parameters.rows != nullptr) {
          parameters.rows[(std::int64_t{tile.batch} * t.splits + tile.split) * t.channels + channel] = sums;
        }
      };
      reduce_segments(
          item, tile.channels, local.copies, [&](int) { return local.copies; },
          [&](int own, int i) { return local.entry(own * local.copies + i); }, finish_channel);
      item.barrier();
      reduce_segments(
          item, tile.pieces, at_most(t.group_channels, tile.channels),
          [&](int piece) { return tile.piece_start(t, piece + 1) - tile.piece_start(t, piece); },
          [&](int piece, int i) { return weighted[tile.piece_start(t, piece) + i]; },
          [&](int piece, SumPair sums) { exchange.put(piece, sums); });
      if (phase == Phase::sum) return;
    }

    // These loads are in flight while the groups' sums are finished.
    int next = walk.count - batch;
    Batch loaded = read(walk, next);
    Floats of_dy = walk.parameter(scale, parameter_type, 1);
    if (!supplied_statistics) {
      exchange.collect(item, [&](int piece, SumPair sums) {
        const float r = reciprocal_deviation(piece);
        const float share = -r / (static_cast<float>(t.positions) * static_cast<float>(t.group_channels));
        local.groups[piece] = {share * sums.first, share * sums.second * r};
      });
    }
    Floats of_x;
    Floats constant;
    int known = -1;
    float r = 0;
    walk.for_each_channel(t, tile, [&](int lane, int piece) {
      if (piece != known) r = reciprocal_deviation(known = piece);
      of_dy[lane] *= r;
      constant[lane] = supplied_statistics ? 0 : local.groups[piece].first;
      of_x[lane] = supplied_statistics ? 0 : local.groups[piece].second;
    });

    while (next > -batch) {
      unrolled<batch>([&](int j) {
        const Window<lanes> window = walk.window(t, next + j);
        if (window.empty()) return;
        // With supplied statistics dx is a multiple of dy, and a NaN in x must not reach it.
        Lanes<float, lanes> dx{};
        if (!supplied_statistics) {
          const Lanes<float, lanes> x = widen<T>(loaded.x[j]);
          unrolled<lanes>([&](int i) {
            dx[i] = fma(x[i] - centre[i % width], of_x[i % width], constant[i % width]);
          });
        }
        const Lanes<float, lanes> dy = widen<T>(loaded.dy[j]);
        unrolled<lanes>([&](int i) { dx[i] = fma(dy[i], of_dy[i % width], dx[i]); });
        store(walk.address(diff_src, next + j), window, narrow<T>(dx));
      });
      next -= batch;
      if (next > -batch) loaded = read(walk, next);
    }
  }

  TREADLE_DEVICE float scale_at(int channel) const {
    if (scale == nullptr) return 1;
    return with_float_type(parameter_type, [&](auto type) -> float {
      return reinterpret_cast<const typename decltype(type)::type*>(scale)[channel];
    });
  }

  TREADLE_DEVICE Batch read(const Walk& walk, int first) const {
    Batch loaded;
    unrolled<batch>([&](int j) {
      const Window<lanes> window = walk.window(t, first + j);
      loaded.x[j] = load<size>(walk.address(src, first + j), window);
      loaded.dy[j] = load<size>(walk.address(diff_dst, first + j), window);
    });
    return loaded;
  }

  /// A, and B without its factor r.
  TREADLE_DEVICE Lanes<SumPair, width> sum(const Walk& walk, const Floats& centre) const {
    Lanes<SumPair, width> sums{};
#pragma unroll 1
    for (int first = 0; first < walk.count; first += batch) {
      const Batch loaded = read(walk, first);
      // Lanes outside a window have dy = 0.
      unrolled<batch>([&](int j) {
        const Lanes<float, lanes> x = widen<T>(loaded.x[j]);
        const Lanes<float, lanes> dy = widen<T>(loaded.dy[j]);
        unrolled<lanes>([&](int i) {
          SumPair& own = sums[i % width];
          own = {own.first + dy[i], fma(dy[i], x[i] - centre[i % width], own.second)};
        });
      });
    }
    return sums;
  }
};

namespace {

class GroupNormBackwardRoutine final : public Routine {
 public:
  GroupNormBackwardRoutine(const GroupNormBackwardProblem& problem, const NormLayout& layout,
                           const NormView& dx_view, const NormTiling& tiling)
      : slots_(problem),
        x_view_(layout.src),
        dy_view_(layout.diff_dst),
        dx_view_(dx_view),
        tiling_(tiling),
        type_(problem.desc(problem.src).dtype()),
        parameter_type_(problem.desc(problem.scale).dtype()) {
    reserve(tiling.batches() * tiling.splits * tiling.channels * sizeof(SumPair));
    if (tiling.scheme == NormScheme::split) {
      partial_sums_offset_ =
          reserve(tiling.samples * tiling.sample_pieces() * tiling.splits * sizeof(SumPair));
    }
  }

  void run(const Call& call) const override {
    with_float_type(type_, [&]<class T>(Type<T>) {
      x_view_.channels_last ? start<GroupNormBackwardKernel<true, T>>(call)
                            : start<GroupNormBackwardKernel<false, T>>(call);
    });
  }

 private:
  template <class Kernel>
  void start(const Call& call) const {
    auto* diff_scale = call.get<std::byte>(slots_.diff_scale);
    auto* diff_shift = call.get<std::byte>(slots_.diff_shift);
    const bool wants_parameters = diff_scale != nullptr || diff_shift != nullptr;
    Kernel kernel{{.t = tiling_,
                   .src = {call.slots[slots_.src], x_view_, Kernel::size},
                   .diff_dst = {call.slots[slots_.diff_dst], dy_view_, Kernel::size},
                   .diff_src = {call.slots[slots_.diff_src], dx_view_, Kernel::size},
                   .scale = call.get<std::byte>(slots_.scale),
                   .mean = call.get<float>(slots_.mean),
                   .variance = call.get<float>(slots_.variance),
                   .partial_sums = call.scratch_at<SumPair>(partial_sums_offset_),
                   .parameters = {wants_parameters ? call.scratch_at<SumPair>(0) : nullptr,
                                  static_cast<int>(tiling_.batches() * tiling_.splits), diff_scale,
                                  diff_shift},
                   .parameter_groups = 0,
                   .tile_groups = static_cast<std::uint32_t>(tiling_.work_groups()),
                   .epsilon = slots_.epsilon,
                   .parameter_type = parameter_type_,
                   .supplied_statistics = slots_.supplied_statistics,
                   .phase = Phase::both}};
    Grid grid = norm_grid(tiling_, Kernel::local_bytes(tiling_));
    if (tiling_.scheme == NormScheme::split) {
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
  DType type_;
  DType parameter_type_;
  std::size_t partial_sums_offset_ = 0;
};

}  // namespace

Answer plan_group_norm(const Planner& planner, const GroupNormBackwardProblem& problem,
                       NormScheme scheme) {
  if (problem.supplied_statistics && scheme == NormScheme::cluster) return "there is nothing to share";
  const NormLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (!layout.dst) return "diff_src differs from src in its type or its order of axes";
  const int size = size_of(problem.desc(problem.src).dtype());
  const NormKernelFacts kernel{.channels_last = layout.src.channels_last,
                               .lanes = vector_bytes / size,
                               .element_bytes = 2 * size,
                               .sums_bytes = sizeof(SumPair),
                               .keeps_channels = true};
  NormTiling tiling{};
  if (const char* reason = choose_tiling(problem, kernel, facts_of(planner), scheme, tiling)) {
    return reason;
  }
  return std::make_unique<GroupNormBackwardRoutine>(problem, layout, *layout.dst, tiling);
}

}  // namespace treadle::detail::gpu
