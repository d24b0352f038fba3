#pragma once

// Plans a `LineProblem` for one `LineMath`. A plan has a variant for aligned tensors, if the shape
// and the types allow one, and a variant for any.

#include <algorithm>
#include <optional>

#include "gpu/kernels/line_binding.hpp"
#include "gpu/kernels/line_kernel.hpp"
#include "gpu/kernels/row_kernel.hpp"

namespace treadle::detail::gpu {

/// Shorter unaligned rows would leave most lanes of their vectors to the neighbours.
inline constexpr std::int64_t shortest_cut_row = 40;

template <class Math>
class LineRoutine final : public Routine {
 public:
  /// One kernel. `start` runs it once.
  struct Variant {
    LineKernelFacts facts;
    void (*start)(const Call& call, const LineBinding& binding, const LineArguments& a,
                  const Math& math);
    LineTiling tiling{};
  };

  template <class Kernel>
  static Variant variant(const LineBinding& binding, const LineFormula& formula) {
    const bool sums = !formula.supplied_statistics || binding.outputs[0].slot >= 0;
    return {{Kernel::form, Kernel::max_threads * Kernel::min_resident, Kernel::held, Kernel::lanes,
             Kernel::slack, Math::has_dy ? 2 : 1, size_of(binding.whole[LineSlots::x].type), sums,
             sums && Math::applies && !Math::streams},
            &start<Kernel>};
  }

  template <class Walk, class Epilogue = NoChain>
  static Variant walking(const LineBinding& binding, const LineFormula& formula) {
    return variant<LineKernel<Math, Walk, Epilogue>>(binding, formula);
  }

  /// The first of `variants` takes aligned pointers, and the last any. Those that have a tiling
  /// keep it.
  static Answer plan(const Planner& planner, LineBinding binding, const LineFormula& formula,
                     std::vector<Variant> variants, Sharing sharing) {
    const DeviceFacts& device = facts_of(planner);
    const auto why_not = [&](const Variant& v) {
      if (v.tiling.threads > 0) return static_cast<const char*>(nullptr);
      if (sharing != Sharing::cluster) return objection(binding.shape, v.facts, device, sharing);
      return device.max_cluster == 1 ? "the device has no clusters"
                                     : "it is for rows that only a cluster's registers hold";
    };
    if (const char* reason = why_not(variants[0])) return reason;
    for (Variant& v : variants) {
      if (v.tiling.threads > 0) continue;
      v.tiling = choose_tiling(binding.shape, v.facts, device,
                               why_not(v) == nullptr ? sharing : Sharing::split);
    }
    return std::make_unique<LineRoutine>(std::move(binding), formula, std::move(variants));
  }

  LineRoutine(LineBinding binding, const LineFormula& formula, std::vector<Variant> variants)
      : binding_(std::move(binding)), variants_(std::move(variants)) {
    math_.f = formula;
    std::size_t splits = 0;
    for (const Variant& v : variants_) {
      if (v.facts.sums && is_shared(v.tiling))
        splits = std::max<std::size_t>(splits, v.tiling.splits);
    }
    if (splits == 0) return;
    reserve(splits * binding_.shape.lines() * sizeof(typename Math::State));
    if (Math::applies && !Math::streams) {
      factors_offset_ = reserve(binding_.shape.targets() * sizeof(typename Math::Factors));
    }
  }

  void run(const Call& call) const override {
    const Variant& v = binding_.is_aligned(call) ? variants_.front() : variants_.back();
    LineArguments a = binding_.bound(call);
    const bool has_outputs =
        a.targets.outputs[0].data != nullptr || a.targets.outputs[1].data != nullptr;
    if (!Math::applies && !has_outputs) return;
    a.t = v.tiling;
    a.sums = !math_.f.supplied_statistics || has_outputs;
    Math math = math_;
    math.f.by_position = a.by_position[0].data != nullptr || a.by_position[1].data != nullptr;
    if (!a.sums || !is_shared(a.t)) return v.start(call, binding_, a, math);

    a.partial_states = call.scratch;
    v.start(call, binding_, a, math);
    if (Math::streams && !has_outputs) return;
    launch_merge(call.queue, math, binding_.shape, a.t.splits, a.targets, call.scratch,
                 call.scratch + factors_offset_);
    if (!Math::applies || Math::streams) return;
    a.sums = false;
    a.partial_states = nullptr;
    a.factors = call.scratch + factors_offset_;
    v.start(call, binding_, a, math);
  }

 private:
  bool is_shared(const LineTiling& t) const {
    return (t.splits > 1 && !t.clustered) || binding_.shape.members() > 1;
  }

  template <class Kernel>
  static void start(const Call& call, const LineBinding& binding, const LineArguments& a,
                    const Math& math) {
    Kernel kernel{a, math};
    if constexpr (requires { kernel.groups; }) kernel.groups = binding.groups;
    if constexpr (requires { kernel.epilogue.table; }) {
      kernel.epilogue = ShortChain::of(*binding.chain, call);
      bind_steps(*binding.chain, call, kernel.epilogue.table.steps);
      std::ranges::copy(binding.chain->axes, kernel.epilogue.table.axes);
    }
    launch(call.queue, kernel,
           {a.t.work_groups(), a.t.threads, Kernel::local_bytes(a.t),
            a.t.clustered ? int{a.t.splits} : 1});
  }

  LineBinding binding_;
  std::vector<Variant> variants_;
  Math math_;
  std::size_t factors_offset_ = 0;
};

/// The `RowKernel` that takes the problem, with its tiling.
template <class Math, Fit F, RowExtra Extra = RowExtra::none>
auto holding_rows(const Planner& planner, const LineBinding& binding, const LineFormula& f,
                  Sharing sharing) {
  using R = LineRoutine<Math>;
  std::optional<typename R::Variant> found;
  const DType type = binding.whole[LineSlots::x].type;
  const bool sums = !f.supplied_statistics || Math::has_dy;
  const bool by_target = binding.inputs[2].slot >= 0 || f.supplied_statistics;
  constexpr bool mixes = F == Fit::aligned && !Math::has_dy && Extra == RowExtra::none;
  const bool is_mixed = binding.is_quantized() ||
                        !binding.all_whole([&](int i) { return binding.whole[i].type == type; });
  if ((sums && (sharing == Sharing::split || by_target)) || (!sums && sharing != Sharing::split) ||
      binding.shape.length > 1 << 30 || binding.adds_after || (is_mixed && !mixes) ||
      (binding.chain && !binding.only_scales) ||
      !binding.all_whole([&](int i) { return binding.whole[i].type != DType::s32; })) {
    return found;
  }
  const auto choose = [&]<RowExtra Own>(Constant<Own>) {
    using Wide = RowKernel<Math, Types::f32, F, Own>;
    using Narrow = RowKernel<Math, Types::halves, F, Own>;
    if constexpr (mixes) {
      if (binding.is_quantized())
        return R::template variant<RowKernel<Math, Types::all, F, Own>>(binding, f);
      if (is_mixed) return R::template variant<RowKernel<Math, Types::floats, F, Own>>(binding, f);
    }
    if (type == DType::f32) return R::template variant<Wide>(binding, f);
    return R::template variant<Narrow>(binding, f);
  };
  constexpr bool takes_residual = LineTraits<Math>::takes_extra && !Math::has_dy;
  auto v = choose(Constant<Extra>{});
  if constexpr (takes_residual) {
    if (binding.whole[LineSlots::extra].slot >= 0) v = choose(Constant<RowExtra::residual>{});
  }
  if constexpr (std::is_same_v<Math, SoftmaxMath>) {
    if (type != DType::f32 && !is_mixed && binding.shape.length > usual_threads * v.facts.held) {
      v = R::template variant<RowKernel<Math, Types::halves, F, RowExtra::packed>>(binding, f);
    }
  }
  v.facts.holds = true;
  if (objection(binding.shape, v.facts, facts_of(planner), sharing) != nullptr) return found;
  v.tiling = choose_tiling(binding.shape, v.facts, facts_of(planner), sharing);
  if (v.tiling.batches == 1) found = v;
  return found;
}

template <class Math>
Answer plan_lines_by(const Planner& planner, const LineProblem& problem, const LineLayout& layout,
                     Sharing sharing) {
  using Traits = LineTraits<Math>;
  using R = LineRoutine<Math>;
  LineBinding binding(problem, layout);
  const LineFormula& f = problem.formula;
  if (is_integer(binding.whole[LineSlots::extra].type) ||
      is_integer(binding.whole[LineSlots::changed].type)) {
    return "the residual or the sum is of an integer type";
  }
  constexpr bool normalizes = Traits::by_position == ByPosition::scales_result;
  if constexpr (Traits::has_post_ops) bind_epilogue<normalizes>(problem, layout, binding);
  const bool dense_rows = layout.inner == 1 && binding.all_whole([&](int i) {
    return layout.is_dense(binding.views[i]);
  });

  std::vector<typename R::Variant> variants;
  const auto add_mixed = [&] {
    if constexpr (Math::applies && !Math::streams) {
      if (layout.inner > 1 || !binding.is_in_vectors(vector_bytes / sizeof(float)) ||
          !(binding.has_two_sizes() || binding.is_quantized()))
        return;
      const auto mixed = holding_rows<Math, Fit::aligned>(planner, binding, f, sharing);
      if (mixed) variants.insert(variants.begin(), *mixed);
    }
  };
  if (binding.chain) {
    if (!LineTable::holds(*binding.chain)) return "the post-ops don't fit in a kernel's arguments";
    if constexpr (Traits::has_post_ops) {
      if (dense_rows)
        variants.push_back(R::template walking<StagedWalk<Math>, ShortChain>(binding, f));
    }
    if constexpr (normalizes) {
      if (layout.inner % column_lanes == 0) {
        variants.push_back(
            R::template walking<ColumnWalk<Math, column_lanes, true, Fit::anywhere>, ShortChain>(
                binding, f));
      }
    }
    if (variants.empty()) return "with these post-ops or an integer result, it needs dense rows";
    add_mixed();
    return R::plan(planner, std::move(binding), f, std::move(variants), sharing);
  }

  const auto add_aligned = [&]<bool Extra>(Constant<Extra>) {
    const std::optional<Types> types = binding.row_types();
    if (types == Types::f32) {
      variants.push_back(R::template walking<RowWalk<Math, Types::f32, Extra>>(binding, f));
    } else if (types) {
      variants.push_back(R::template walking<RowWalk<Math, Types::halves, Extra>>(binding, f));
    } else if (layout.inner > 1 && binding.is_in_vectors(column_lanes)) {
      variants.push_back(R::template walking<ColumnWalk<Math, column_lanes, Extra>>(binding, f));
    }
  };
  if constexpr (Traits::takes_extra) {
    binding.whole[LineSlots::extra].slot >= 0 ? add_aligned(Constant<true>{})
                                              : add_aligned(Constant<false>{});
  } else if constexpr (!Traits::heavy) {
    add_aligned(Constant<false>{});
  }
  variants.push_back(R::template walking<ColumnWalk<Math, 1>>(binding, f));
  if constexpr (std::is_same_v<typename Math::Number, float>) {
    if (dense_rows) variants.back() = R::template walking<StagedWalk<Math>>(binding, f);
  }
  if constexpr (Math::applies && !Math::streams) {
    if (dense_rows && layout.length >= shortest_cut_row) {
      variants.back() =
          holding_rows<Math, Fit::cut>(planner, binding, f, sharing).value_or(variants.back());
    }
    if (binding.row_types()) {
      variants[0] =
          holding_rows<Math, Fit::aligned>(planner, binding, f, sharing).value_or(variants[0]);
    }
  }
  add_mixed();
  return R::plan(planner, std::move(binding), f, std::move(variants), sharing);
}

}  // namespace treadle::detail::gpu
