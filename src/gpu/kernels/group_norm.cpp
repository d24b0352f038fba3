#include <optional>

#include "gpu/kernels/norm_access.hpp"
#include "gpu/kernels/norm_epilogue.hpp"

namespace treadle::detail::gpu {

/// Values whose squares overflow are multiplied by this first.
inline constexpr float shrink = 0x1p-86F;

/// The statistics of a piece. Its mean is centre + offset, to more bits than a float has.
struct alignas(16) Moments {
  float count;
  float centre;
  float offset;
  /// The sum of squared deviations; if negative, minus that of the shrunk deviations.
  float squares;
};

/// y = (x - centre) * factor + offset
struct alignas(16) Affine {
  float centre;
  float factor;
  float offset;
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
  static constexpr bool waits_itself = true;
  static constexpr int lanes = Access::lanes;
  static constexpr int batch = Access::batch;
  using Walk = NormWalk<Last, lanes, Access::whole>;
  using Track = typename Walk::Track;
  static constexpr int width = Walk::width;
  template <int Count>
  using Batch = Lanes<typename Access::Loaded, Count>;

  Access access;

  /// Local memory has each piece's `Moments`, then its `Affine`, then the threads' sums, whose
  /// place the channels' scales and shifts take later.
  static std::size_t local_bytes(const NormTiling& t) {
    return t.max_tile_pieces() * (sizeof(Moments) + sizeof(Affine)) + ThreadSums<Last>::bytes(t);
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    if (phase != Phase::apply || supplied_statistics) item.wait_for_previous_launch();
    if (phase == Phase::sum) item.allow_next_launch();
    // The apply phase starts where the sum phase ended, with what is still in the cache.
    const int number = static_cast<int>(item.group());
    const NormTile tile(t, phase == Phase::apply ? item.groups() - 1 - number : number);
    const Walk walk(item, t, tile, tile.batch, src);
    const Track from = walk.track(src);
    auto* pieces = reinterpret_cast<Moments*>(local);
    auto* groups = reinterpret_cast<Affine*>(pieces + tile.pieces);
    const ThreadSums<Last> thread_sums(groups + tile.pieces, t, lanes);
    const PieceExchange<Moments> exchange{t, tile, phase, pieces,
                                          partial_sums + walk.sample * t.sample_pieces};
    if (phase != Phase::apply) sum_pieces(item, walk, from, thread_sums, groups, exchange);
    if (phase == Phase::sum) return;

    // These loads are in flight while the statistics are finished.
    constexpr int taken = Access::write_batch;
    int next = walk.count - taken;
    Batch<taken> loaded = read<taken>(walk, from, next, Reuse::never);
    SumPair* parameters = thread_sums.entries;
    for (int own = item.thread(); own < tile.channels; own += item.threads()) {
      parameters[own] = {parameter(scale, parameter_type, tile.channel + own, 1),
                         parameter(shift, parameter_type, tile.channel + own, 0)};
    }
    find_statistics(item, tile, exchange, groups);
    Lanes<Affine, width> k;
    unrolled<width>([&](int lane) {
      const SumPair given = parameters[walk.channel_in(lane)];
      const Affine group = groups[tile.piece_of(t, walk.channel_in(lane))];
      k[lane] = {group.centre, group.factor * given[0], fma(group.offset, given[0], given[1])};
    });

    if constexpr (Walk::has_edges) {
      walk.for_each_edge([&](int distance) {
        const float x = access.element(from.first + distance * src.size);
        access.finish_edge(walk, distance, {fma(x - k[0].centre, k[0].factor, k[0].offset)});
      });
    }
    const auto write = access.writer(walk);
    while (next > -taken) {
      const Batch<taken> own = loaded;
      // A lone vector is asked for a turn ahead.
      if constexpr (taken == 1) loaded = read<taken>(walk, from, next - 1, Reuse::never);
      unrolled<taken>([&](int j) {
        if (!walk.has(next + j)) return;
        Lanes<float, lanes> y = access.values(own[j]);
        unrolled<lanes>([&](int i) {
          y[i] = fma(y[i] - k[i % width].centre, k[i % width].factor, k[i % width].offset);
        });
        write(next + j, y);
      });
      next -= taken;
      if constexpr (taken > 1) loaded = read<taken>(walk, from, next, Reuse::never);
    }
  }

  template <int Count = batch>
  TREADLE_DEVICE Batch<Count> read(const Walk& walk, const Track& from, int first,
                                   Reuse reuse) const {
    Batch<Count> loaded{};
    unrolled<Count>([&](int j) {
      if (walk.has(first + j)) loaded[j] = access.read(walk, from, first + j, reuse);
    });
    return loaded;
  }

  /// Sums each piece about one of its elements. If that proves too far from the mean, so that the
  /// variance cancels, it sums again about the mean; and both once more, shrunk, if squares
  /// overflow. Meanwhile `guesses` has each piece's centre, and a factor of 0 once it is done.
  TREADLE_DEVICE void sum_pieces(Item item, const Walk& walk, const Track& from,
                                 const ThreadSums<Last>& thread_sums, Affine* guesses,
                                 const PieceExchange<Moments>& exchange) const {
    const NormTile& tile = walk.tile;
#pragma unroll 1
    for (int attempt = 0;; ++attempt) {
      const Batch<batch> first = read(walk, from, 0, Reuse::soon);
      if (attempt == 0) {
        // From the middle, since the edge of an image is often unlike the rest.
        const std::int64_t position = at_most(tile.position + tile.positions / 2, t.positions - 1);
        for (int piece = item.thread(); piece < tile.pieces; piece += item.threads()) {
          const int channel = tile.channel + tile.piece_start(t, piece);
          guesses[piece] = {access.element(Walk::address(src, walk.sample, channel, position)), 1,
                            0};
        }
        item.barrier();
      }
      const float unit = attempt < 2 ? 1 : shrink;
      thread_sums.post(walk, sum_own(walk, from, first, guesses, unit));
      item.barrier();

      bool again = false;
      const auto reduce = [&](const Team& team, int piece, bool exists) {
        const int start = tile.piece_start(t, piece);
        const int channels = tile.piece_start(t, piece + 1) - start;
        const SumPair sums = team.sum(channels * thread_sums.copies, [&](int i) {
          return thread_sums[start * thread_sums.copies + i];
        });
        if (!exists || team.member > 0 || guesses[piece].factor == 0) return;
        const float count = static_cast<float>(channels) * static_cast<float>(tile.positions);
        const float offset = sums[0] * quick_reciprocal(at_least(count, 1.0F));
        const float squares = at_least(fma(-offset, sums[0], sums[1]), 0.0F);
        const Moments moments{count, guesses[piece].centre, attempt < 2 ? offset : offset / shrink,
                              attempt < 2 ? squares : -squares};
        const bool cancels = attempt % 2 == 0 && sums[1] > t.most_cancellation * squares;
        if ((cancels || sums[1] == infinity) && attempt < 3) {
          again = true;
          if (abs(moments.offset) < infinity) guesses[piece].centre += moments.offset;
        } else {
          guesses[piece].factor = 0;
          exchange.put(piece, moments);
        }
      };
      for_each_segment(item, tile.pieces,
                       at_most<int>(t.group_channels, tile.channels) * thread_sums.copies, reduce);
      if (!item.any(again)) return;
    }
  }

  /// The thread's sums of d and d^2, where d = (x - centre) * unit.
  TREADLE_DEVICE Lanes<SumPair, width> sum_own(const Walk& walk, const Track& from,
                                               Batch<batch> loaded, const Affine* guesses,
                                               float unit) const {
    Lanes<float, width> minus_centre;
    unrolled<width>([&](int lane) {
      minus_centre[lane] = guesses[walk.tile.piece_of(t, walk.channel_in(lane))].centre * -unit;
    });
    Lanes<SumPair, width> sums{};
    if constexpr (Walk::has_edges) {
      walk.for_each_edge([&](int distance) {
        const float d =
            fma(access.element(from.first + distance * src.size), unit, minus_centre[0]);
        sums[0] = {sums[0][0] + d, fma(d, d, sums[0][1])};
      });
    }
#pragma unroll 1
    for (int first = 0; first < walk.count; first += batch) {
      unrolled<batch>([&](int j) {
        if (!walk.has(first + j)) return;
        const Lanes<float, lanes> x = access.values(loaded[j]);
        unrolled<lanes>([&](int i) {
          const bool counts = Last || walk.window(first + j).has(i);
          const float d = counts ? fma(x[i], unit, minus_centre[i % width]) : 0;
          SumPair& own = sums[i % width];
          own = {own[0] + d, fma(d, d, own[1])};
        });
      });
      loaded = read(walk, from, first + batch, Reuse::soon);
    }
    return sums;
  }

  /// Sets `groups` to what normalizes each piece, before its scale and shift.
  TREADLE_DEVICE void find_statistics(Item item, const NormTile& tile,
                                      const PieceExchange<Moments>& exchange,
                                      Affine* groups) const {
    const std::int64_t first = std::int64_t{tile.batch} * t.groups + tile.group;
    if (supplied_statistics) {
      for (int piece = item.thread(); piece < tile.pieces; piece += item.threads()) {
        groups[piece] = {mean[first + piece], 1 / sqrt(variance[first + piece] + epsilon), 0};
      }
      return item.barrier();
    }
    exchange.collect(item, [&](const Team& team, int piece, bool exists, int length, auto get) {
      // First the mean, roughly, and then all sums about it.
      const float pivot = get(0).centre;
      const float centre = pivot + team.sum(length, [&](int i) {
        const Moments m = get(i);
        return Sums<1>{m.count * t.reciprocal_count * ((m.centre - pivot) + m.offset)};
      })[0];
      const Sums<3> sums = team.sum(length, [&](int i) {
        const Moments m = get(i);
        const float d = (m.centre - centre) + m.offset;
        const float small = d * shrink;
        return Sums<3>{
            m.count * t.reciprocal_count * d,
            m.squares < 0 ? infinity : fma(m.count * d, d, m.squares),
            fma(m.count * small, small, m.squares < 0 ? -m.squares : m.squares * shrink * shrink)};
      });
      if (!exists || team.member > 0) return;
      const float offset = sums[0];
      const bool shrunk = sums[1] == infinity;
      const float unit = shrunk ? shrink : 1;
      const float spread = at_least(
          fma(offset * unit, -offset * unit, (shrunk ? sums[2] : sums[1]) * t.reciprocal_count),
          0.0F);
      const float factor = unit / sqrt(shrunk ? spread : spread + epsilon);
      groups[piece] = {centre, factor, offset == 0 ? 0 : -offset * factor};
      if (tile.split > 0 || (tile.group + piece) * t.group_channels < tile.channel) return;
      if (mean != nullptr) mean[first + piece] = centre + offset;
      if (variance != nullptr) variance[first + piece] = shrunk ? spread / shrink / shrink : spread;
    });
  }
};

namespace {

class GroupNormRoutine final : public Routine {
 public:
  GroupNormRoutine(const GroupNormProblem& problem, NormLayout layout, const NormTiling& tiling,
                   std::optional<CommonActivation> activation,
                   const std::optional<NormEpilogue>& epilogue, bool by_elements)
      : slots_(problem),
        layout_(std::move(layout)),
        tiling_(tiling),
        activation_(activation),
        epilogue_(epilogue),
        by_elements_(by_elements),
        type_(problem.desc(problem.src).dtype()),
        parameter_type_(problem.desc(problem.scale).dtype()) {
    if (epilogue && size_of(type_) == 2)
      usual_ = UsualNormSteps::of(layout_.epilogue.steps, *epilogue);
    if (tiling.scheme == Sharing::split && !problem.supplied_statistics) {
      reserve(tiling.samples * tiling.sample_pieces * sizeof(Moments));
    }
  }

  void run(const Call& call) const override {
    const NormTensor src(call.slots[slots_.src], layout_.src, size_of(type_));
    GroupNormArguments arguments{.t = tiling_,
                                 .src = src,
                                 .scale = call.get<std::byte>(slots_.scale),
                                 .shift = call.get<std::byte>(slots_.shift),
                                 .mean = call.get<float>(slots_.mean),
                                 .variance = call.get<float>(slots_.variance),
                                 .partial_sums = call.scratch_at<Moments>(0),
                                 .epsilon = slots_.epsilon,
                                 .parameter_type = parameter_type_,
                                 .supplied_statistics = slots_.supplied_statistics,
                                 .phase = Phase::both};
    if (tiling_.scheme == Sharing::split) {
      arguments.phase = Phase::sum;
      if (!slots_.supplied_statistics) start(call, arguments);
      arguments.phase = Phase::apply;
    }
    start(call, arguments);
  }

 private:
  void start(const Call& call, const GroupNormArguments& arguments) const {
    const NormTensor& src = arguments.src;
    const bool last = layout_.src.channels_last;
    const auto is_whole = [&](const NormTensor& dst) {
      return src.is_whole_beside(src, last, tiling_.channels) &&
             dst.is_whole_beside(src, last, tiling_.channels);
    };
    // The launch that only sums has no use for an epilogue.
    if (epilogue_ && (arguments.phase != Phase::sum || is_integer(type_))) {
      const NormEpilogue bound = epilogue_->bound(layout_.epilogue, call);
      if (usual_) {
        const UsualAccess access(*usual_, bound, last, type_);
        if (is_whole(access.dst)) return start(call, arguments, access);
      }
      return src.size == 2 ? start(call, arguments, ChainAccess<true>{bound, type_})
                           : start(call, arguments, ChainAccess<false>{bound, type_});
    }
    const NormTensor dst = activation_ && layout_.dst
                               ? NormTensor(call.slots[slots_.dst], *layout_.dst, src.size)
                               : src;
    const CommonActivation activation = activation_.value_or(CommonActivation{});
    with_float_type(type_, [&]<class T>(Type<T>) {
      if (by_elements_) {
        start(call, GroupNormKernel<true, ElementAccess<T>>{arguments, {dst, activation}});
      } else if (is_whole(dst)) {
        start(call, arguments, TypedAccess<T, true>{dst, activation});
      } else {
        start(call, arguments, TypedAccess<T, false>{dst, activation});
      }
    });
  }

  template <class Access>
  void start(const Call& call, const GroupNormArguments& arguments, const Access& access) const {
    layout_.src.channels_last ? start(call, GroupNormKernel<true, Access>{arguments, access})
                              : start(call, GroupNormKernel<false, Access>{arguments, access});
  }

  template <bool Last, class Access>
  void start(const Call& call, const GroupNormKernel<Last, Access>& kernel) const {
    launch(call.queue, kernel, norm_grid(tiling_, kernel.local_bytes(tiling_)));
  }

  GroupNormSlots slots_;
  NormLayout layout_;
  NormTiling tiling_;
  std::optional<CommonActivation> activation_;
  std::optional<NormEpilogue> epilogue_;  // Set if that is not.
  std::optional<UsualNormSteps> usual_;   // Of that, for tensors in whole vectors.
  bool by_elements_;
  DType type_;
  DType parameter_type_;
};

}  // namespace

Answer plan_group_norm(const Planner& planner, const GroupNormProblem& problem, Sharing scheme) {
  if (problem.supplied_statistics && scheme != Sharing::split) return "there is nothing to sum";
  NormLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const DType type = problem.desc(problem.src).dtype();
  CommonActivation activation;
  const bool typed = type <= DType::f16 && layout.dst && activation.take(layout.epilogue.steps);
  std::optional<NormEpilogue> epilogue;
  if (!typed) epilogue = NormEpilogue::of(layout.epilogue, problem, layout.src.channels_last);
  if (!typed && !epilogue) {
    return "the post-ops are too many, or the spatial axes of one of their tensors don't merge";
  }
  if (!typed && scheme == Sharing::cluster) return "with these post-ops, two launches are faster";
  const int lanes = size_of(type) == 2 ? 8 : 4;
  const bool by_elements = typed && layout.src.channels_last && problem.channels % lanes != 0;
  const NormKernelFacts kernel{.channels_last = layout.src.channels_last,
                               .lanes = by_elements ? 1 : lanes,
                               .element_bytes = size_of(type),
                               .keeps_channels = false};
  NormTiling tiling{};
  if (const char* reason = choose_tiling(problem, kernel, facts_of(planner), scheme, tiling)) {
    return reason;
  }
  return std::make_unique<GroupNormRoutine>(problem, std::move(layout), tiling,
                                            typed ? std::optional(activation) : std::nullopt,
                                            epilogue, by_elements);
}

}  // namespace treadle::detail::gpu
