#pragma once

// Plans a `LineProblem` for one `LineMath`. A plan has a variant for aligned tensors, if the shape
// and the types allow one, and a variant for any.

#include <algorithm>
#include <optional>

#include "gpu/kernels/line_kernel.hpp"
#include "gpu/kernels/row_kernel.hpp"

namespace treadle::detail::gpu {

struct SideSlot {
  SideSlot() = default;
  SideSlot(const LineProblem& problem, int slot)
      : slot(slot), type(slot < 0 ? DType::f32 : problem.desc(slot).dtype()) {}

  SideTensor bound(const Call& call) const {
    return {slot < 0 ? nullptr : call.get<std::byte>(slot), type};
  }

  int slot = -1;
  DType type = DType::f32;
};

/// What a routine keeps of a problem's tensors.
struct LineBinding {
  LineBinding(const LineProblem& problem, const LineLayout& layout)
      : shape(layout), views(layout.views), digits(layout) {
    for (int i = 0; i < LineSlots::roles; ++i) whole[i] = {problem, problem.whole[i]};
    for (int i = 0; i < 4; ++i) inputs[i] = {problem, problem.target_inputs[i]};
    for (int i = 0; i < 2; ++i) {
      outputs[i] = {problem, problem.target_outputs[i]};
      by_position[i] = {problem, problem.position_inputs[i]};
    }
  }

  template <class Test>
  bool all_whole(const Test& test) const {
    for (int i = 0; i < LineSlots::roles; ++i) {
      if (whole[i].slot >= 0 && !test(i)) return false;
    }
    return true;
  }

  /// Whether the contiguous axis is whole vectors in all tensors, if they start at one.
  bool is_in_vectors(int lanes) const {
    constexpr std::int64_t longest_step = (std::int64_t{1} << 29) / usual_threads;

    return (shape.inner > 1 ? shape.inner : shape.length) % lanes == 0 && all_whole([&](int i) {
             return views[i].outer_stride % lanes == 0 &&
                    (shape.inner == 1 ||
                     (views[i].step % lanes == 0 && std::abs(views[i].step) < longest_step));
           });
  }

  /// The types of `LineForm::rows`, if it takes the problem.
  std::optional<Types> row_types() const {
    const int size = size_of(whole[LineSlots::x].type);
    const auto alike = [&](int i) {
      return !is_integer(whole[i].type) && size_of(whole[i].type) == size;
    };
    if (shape.inner > 1 || !all_whole(alike) || !is_in_vectors(vector_bytes / size)) return {};
    return size == 4 ? Types::f32 : Types::halves;
  }

  bool is_aligned(const Call& call) const {
    const auto aligned = [&](SideSlot tensor, int bytes) {
      return reinterpret_cast<std::uintptr_t>(tensor.bound(call).data) % bytes == 0;
    };
    const bool in_rows = shape.inner == 1;
    return all_whole([&](int i) {
             return aligned(whole[i],
                            in_rows ? vector_bytes : column_lanes * size_of(whole[i].type));
           }) &&
           (!in_rows ||
            (aligned(by_position[0], vector_bytes) && aligned(by_position[1], vector_bytes)));
  }

  LineArguments bound(const Call& call) const {
    LineArguments a{};
    for (int i = 0; i < LineSlots::roles; ++i) {
      const int size = size_of(whole[i].type);
      a.whole[i] = {whole[i].bound(call).data, views[i].outer_stride * size, views[i].step * size,
                    whole[i].type};
    }
    a.targets.digits = digits;
    for (int i = 0; i < 4; ++i) a.targets.inputs[i] = inputs[i].bound(call);
    for (int i = 0; i < 2; ++i) {
      a.targets.outputs[i] = outputs[i].bound(call);
      a.by_position[i] = by_position[i].bound(call);
    }
    a.position_period = position_period;
    a.adds_after = adds_after;
    a.activation = activation;
    return a;
  }

  LineShape shape;
  std::array<LineView, LineSlots::roles> views;
  TargetDigits digits;
  SideSlot whole[LineSlots::roles];
  SideSlot inputs[4];
  SideSlot outputs[2];
  SideSlot by_position[2];
  Divisor<std::int64_t> position_period = 1;
  bool adds_after = false;
  CommonActivation activation;
  /// The epilogue, if it is more than those two.
  std::optional<Program> chain;
};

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

/// Puts the chain into the binding, as an addition and an activation if `Common` and it is no more.
template <bool Common>
void bind_epilogue(const LineProblem& problem, const LineLayout& layout, LineBinding& binding) {
  if (problem.chain.empty() && !is_integer(binding.whole[LineSlots::dst].type)) return;
  Program program = problem.storing(layout, LineSlots::dst);
  std::span<const Step> rest = program.steps;
  const bool adds =
      !rest.empty() && rest[0].action == Action::binary && rest[0].binary == BinaryAlg::add &&
      problem.whole[LineSlots::extra] < 0 && !is_integer(rest[0].operand.type) &&
      std::ranges::equal(program.axes_of(rest[0].operand), program.axes_of(program.dst));
  CommonActivation activation;
  if (!Common || is_integer(program.dst.type) || !activation.take(rest.subspan(adds ? 1 : 0))) {
    binding.chain = std::move(program);
    return;
  }
  binding.activation = activation;
  binding.adds_after = adds;
  if (!adds) return;
  binding.whole[LineSlots::extra] = {problem, rest[0].operand.slot};
  binding.views[LineSlots::extra] = binding.views[LineSlots::dst];
}

/// The `RowKernel` that takes the problem, with its tiling.
template <class Math, Fit F>
auto holding_rows(const Planner& planner, const LineBinding& binding, const LineFormula& f,
                  Sharing sharing) {
  using R = LineRoutine<Math>;
  std::optional<typename R::Variant> found;
  const DType type = binding.whole[LineSlots::x].type;
  const bool sums = !f.supplied_statistics || Math::has_dy;
  const bool by_target = binding.inputs[2].slot >= 0 || f.supplied_statistics;
  if ((sums && (sharing == Sharing::split || by_target)) || (!sums && sharing != Sharing::split) ||
      binding.shape.length > 1 << 30 || binding.adds_after || is_integer(type) ||
      !binding.all_whole([&](int i) { return binding.whole[i].type == type; })) {
    return found;
  }
  const auto choose = [&]<bool Residual>(Constant<Residual>) {
    return type == DType::f32
               ? R::template variant<RowKernel<Math, Types::f32, F, Residual>>(binding, f)
               : R::template variant<RowKernel<Math, Types::halves, F, Residual>>(binding, f);
  };
  constexpr bool takes_residual = LineTraits<Math>::takes_extra && !Math::has_dy;
  auto v = binding.whole[LineSlots::extra].slot >= 0 ? choose(Constant<takes_residual>{})
                                                     : choose(Constant<false>{});
  if constexpr (std::is_same_v<Math, SoftmaxMath>) {
    if (type != DType::f32 && binding.shape.length > usual_threads * v.facts.held) {
      v = R::template variant<RowKernel<Math, Types::halves, F, false, true>>(binding, f);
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
  if (binding.chain) {
    if (binding.chain->steps.size() > ShortTable::max_steps ||
        binding.chain->axes.size() > ShortTable::max_axes) {
      return "the post-ops don't fit in a kernel's arguments";
    }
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
    return R::plan(planner, std::move(binding), f, std::move(variants), sharing);
  }

  const auto add_aligned = [&]<bool Extra>(Constant<Extra>) {
    if (const std::optional<Types> types = binding.row_types()) {
      variants.push_back(
          types == Types::f32
              ? R::template walking<RowWalk<Math, Types::f32, Extra>>(binding, f)
              : R::template walking<RowWalk<Math, Types::halves, Extra>>(binding, f));
    } else if (layout.inner > 1 && binding.is_in_vectors(column_lanes)) {
      variants.push_back(R::template walking<ColumnWalk<Math, column_lanes, Extra>>(binding, f));
    }
  };
  if constexpr (!Traits::heavy) {
    binding.whole[LineSlots::extra].slot >= 0 ? add_aligned(Constant<Traits::takes_extra>{})
                                              : add_aligned(Constant<false>{});
  }
  variants.push_back(R::template walking<ColumnWalk<Math, 1>>(binding, f));
  if constexpr (std::is_same_v<typename Math::Number, float>) {
    if (dense_rows) variants.back() = R::template walking<StagedWalk<Math>>(binding, f);
  }
  if constexpr (Math::applies && !Math::streams) {
    // Shorter rows would leave most lanes of their vectors to the neighbours.
    constexpr std::int64_t shortest_cut = 40;
    if (dense_rows && layout.length >= shortest_cut) {
      variants.back() =
          holding_rows<Math, Fit::cut>(planner, binding, f, sharing).value_or(variants.back());
    }
    if (binding.row_types()) {
      variants[0] =
          holding_rows<Math, Fit::aligned>(planner, binding, f, sharing).value_or(variants[0]);
    }
  }
  return R::plan(planner, std::move(binding), f, std::move(variants), sharing);
}

}  // namespace treadle::detail::gpu
