// The gradients of batch and layer normalization. The latter's scale and shift are by position, so
// their gradients are sums across the lines: in a pass of their own, or fused.

#include <cmath>

#include "gpu/kernels/line_routine.hpp"

namespace treadle::detail::gpu {

using Gradient = NormGradient<false>;

template <>
struct LineTraits<Gradient> : LineTraits<LineMath> {
  static constexpr ByPosition by_position = ByPosition::scales_gradient;
  static constexpr bool takes_extra = true;
};

/// Its lines run across those of the normalization. An element's "scale and shift" are its mean
/// and variance.
struct ParameterGradient : ReductionMath {
  static constexpr bool has_dy = true;
  using State = Terms<2>;

  template <class Batch>
  TREADLE_DEVICE State sum(Batch& batch, const Given&) const {
    return sums_of<2>(batch, [&](State& s, const Element& e) {
      const float normalized = (e.x - e.scale) * quick_reciprocal_root(e.shift + f.epsilon);
      s = {{fma(e.dy, normalized, s[0]), s[1] + e.dy}};
    });
  }
  static TREADLE_DEVICE State merge(const State& a, const State& b) { return added(a, b); }
  static TREADLE_DEVICE Finished<Factors> finish(const State& s, const Given&) { return {{}, s}; }
};

template <>
struct LineTraits<ParameterGradient> : LineTraits<LineMath> {
  static constexpr ByPosition by_position = ByPosition::normalizes;
};

/// A team takes every so many rows, and each thread keeps the sums of its own positions. The next
/// row is on its way while one is computed.
template <class T>
struct FusedGradientKernel {
  static constexpr int max_threads = max_row_threads;
  static constexpr int min_resident = 1;
  static constexpr int lanes = vector_bytes / sizeof(T);
  static constexpr int held = 16;
  static constexpr int vectors = held / lanes;
  using Vector = Raw<sizeof(T), lanes>;

  LineArguments a;
  Gradient math;

  struct Row {
    Vector x[vectors];
    Vector dy[vectors];
    float mean;
    float variance;
  };

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    item.allow_next_launch();
    RowTeam team(item, a.t, local);
    const std::int64_t teams = std::int64_t{item.groups()} * a.t.group_lines;
    const std::int64_t first = std::int64_t{item.group()} * a.t.group_lines;
    const auto position = [&](int j) { return (team.member + j * a.t.copies) * lanes; };
    const auto for_each_vector = [&](std::int64_t line, const auto& visit) {
      unrolled<vectors>([&](int j) {
        if (position(j) < a.t.split_positions && line < a.t.lines) visit(j);
      });
    };
    const auto at = [&](int role, std::int64_t line, int j) {
      const LineTensor& tensor = a.whole[role];
      return reinterpret_cast<Vector*>(tensor.data + line * tensor.outer_bytes +
                                       position(j) * sizeof(T));
    };
    const auto read = [&](std::int64_t line) {
      Row row{};
      for_each_vector(line, [&](int j) {
        row.x[j] = load_streaming(at(LineSlots::x, line, j));
        row.dy[j] = load_streaming(at(LineSlots::dy, line, j));
      });
      const auto statistic = [&](int i) {
        return reinterpret_cast<const float*>(
            a.targets.inputs[i].data)[at_most(line, a.t.lines - 1)];
      };
      if (math.f.centred) row.mean = statistic(0);
      row.variance = statistic(1);
      return row;
    };

    Row next = read(first + team.number);
    Lanes<float, lanes> scale[vectors]{};
    for_each_vector(
        0, [&](int j) { scale[j] = a.by_position[0].template get<lanes>(position(j), 1); });
    Lanes<Terms<2>, lanes> sums[vectors]{};
#pragma unroll 1
    for (std::int64_t start = first; start < a.t.lines; start += teams) {
      const std::int64_t line = start + team.number;
      const Row row = next;
      next = read(line + teams);
      const Given given{row.mean, row.variance, 1, 0};
      const float r = math.finish({}, given).factors.of_dy;
      Terms<2> state{};
      for_each_vector(line, [&](int j) {
        const auto x = widen<T>(row.x[j]);
        const auto dy = widen<T>(row.dy[j]);
        unrolled<lanes>([&](int i) {
          const float product = dy[i] * (x[i] - row.mean);
          sums[j][i] = {{fma(product, r, sums[j][i][0]), sums[j][i][1] + dy[i]}};
          state = {{fma(dy[i], scale[j][i], state[0]), fma(product, scale[j][i], state[1])}};
        });
      });
      const auto k =
          math.finish(team.join(state, [](auto p, auto q) { return added(p, q); }), given).factors;
      for_each_vector(line, [&](int j) {
        auto x = widen<T>(row.x[j]);
        const auto dy = widen<T>(row.dy[j]);
        unrolled<lanes>(
            [&](int i) { x[i] = Gradient::apply<false>({x[i], dy[i] * scale[j][i], 1, 0}, k); });
        store_streaming(at(LineSlots::dst, line, j), narrow<T>(x));
      });
    }
    auto* own = static_cast<Terms<2>*>(a.partial_states) + (first + team.number) * a.t.length;
    for_each_vector(0, [&](int j) {
      using Words = Raw<4, 2 * lanes>;
      *reinterpret_cast<Words*>(own + position(j)) = __builtin_bit_cast(Words, sums[j]);
    });
  }
};

namespace {

/// The lines that run across those of `layout`, one target for each of its positions.
LineBinding across(const LineProblem& problem, const LineLayout& layout) {
  LineProblem turned = problem;
  turned.whole[LineSlots::dst] = -1;
  turned.target_inputs = LineSlots{}.target_inputs;
  turned.target_outputs = problem.position_outputs;
  turned.position_inputs = {problem.target_inputs[0], problem.target_inputs[1]};
  LineLayout other = layout;
  const bool in_rows = layout.inner == 1;
  static_cast<LineShape&>(other) = {.outer = in_rows ? 1 : layout.outer * layout.length,
                                    .length = in_rows ? layout.outer : layout.inner,
                                    .inner = in_rows ? layout.length : 1,
                                    .middle = layout.length};
  for (LineView& view : other.views)
    view = in_rows ? LineView{0, view.outer_stride} : LineView{view.step, 1};
  LineBinding binding(turned, other);
  binding.position_period = layout.length;
  return binding;
}

Answer plan_parameters(const Planner& planner, const LineProblem& problem,
                       const LineLayout& layout) {
  using R = LineRoutine<ParameterGradient>;
  const LineBinding binding = across(problem, layout);
  const LineFormula f{.epsilon = problem.formula.epsilon};
  std::vector variants{R::walking<ColumnWalk<ParameterGradient, 1>>(binding, f)};
  if (binding.shape.inner > 1 && binding.is_in_vectors(column_lanes)) {
    variants.insert(variants.begin(),
                    R::walking<ColumnWalk<ParameterGradient, column_lanes>>(binding, f));
  }
  Answer answer = R::plan(planner, binding, f, variants, Sharing::resident);
  return answer.routine ? std::move(answer)
                        : R::plan(planner, binding, f, variants, Sharing::split);
}

}  // namespace

Answer plan_norm_gradient(const Planner& planner, const LineProblem& problem,
                          const LineLayout& layout, Sharing sharing) {
  if (!problem.formula.by_position)
    return plan_lines_by<Gradient>(planner, problem, layout, sharing);
  const auto joins = [&](int role) {
    return layout.outer == 1 ||
           layout.views[role].outer_stride == layout.length * layout.views[role].step;
  };
  if (layout.inner > 1 && !(joins(LineSlots::x) && joins(LineSlots::dy)))
    return "its outer axis has gaps";
  Answer data = plan_lines_by<Gradient>(planner, problem, layout, sharing);
  if (!data.routine) return data;
  // The parameters come first, since the other may overwrite an input.
  const std::shared_ptr<const Routine> first = plan_parameters(planner, problem, layout).routine;
  const std::shared_ptr<const Routine> second = std::move(data.routine);
  const auto run = [=](const Call& call) {
    first->run(call);
    second->run(call);
  };
  return routine_of(run, std::max(first->scratch_bytes(), second->scratch_bytes()));
}

Answer plan_fused_gradient(const Planner& planner, const LineProblem& problem) {
  if (problem.position_outputs[0] < 0 || problem.formula.supplied_statistics) {
    return "it is for layer normalization's gradient through its statistics";
  }
  const LineLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const LineBinding binding(problem, layout);
  const DType type = binding.whole[LineSlots::x].type;
  if (!binding.row_types() ||
      !binding.all_whole([&](int i) { return binding.whole[i].type == type; })) {
    return "the rows are not whole vectors of one type";
  }
  const DeviceFacts& device = facts_of(planner);
  const int size = size_of(type);
  const LineKernelFacts facts{LineForm::rows,
                              max_row_threads,
                              FusedGradientKernel<float>::held,
                              vector_bytes / size,
                              0,
                              2,
                              size,
                              true,
                              true};
  const LineTiling t = choose_tiling(layout, facts, device, Sharing::resident);
  if (layout.length > t.batch_positions) return "a row is too long for a work-group's registers";
  // A team's sums are a small share of its rows, and short enough not to drift.
  constexpr std::int64_t least_rows = 16;
  const std::int64_t wave = max_row_threads / t.threads * device.multiprocessors;
  const std::int64_t most = layout.lines() / least_rows / t.group_lines;
  if (most < std::max<std::int64_t>(wave / 4, 1))
    return "there are too few rows to fill the device";
  const auto for_accuracy =
      static_cast<std::int64_t>(std::sqrt(static_cast<double>(layout.lines())) / 4);
  const std::int64_t groups = std::min(most, wave * (1 + for_accuracy / t.group_lines / wave));

  const std::shared_ptr<const Routine> otherwise =
      plan_norm_gradient(planner, problem, layout, Sharing::split).routine;
  const LineBinding parameters = across(problem, layout);
  const std::int64_t teams = groups * t.group_lines;
  const auto run = [=, f = problem.formula](const Call& call) {
    const Targets targets = parameters.bound(call).targets;
    const bool has_outputs =
        targets.outputs[0].data != nullptr || targets.outputs[1].data != nullptr;
    if (!has_outputs || !binding.is_aligned(call)) return otherwise->run(call);
    LineArguments a = binding.bound(call);
    a.t = t;
    a.partial_states = call.scratch;
    with_float_type(type, [&]<class T>(Type<T>) {
      launch(call.queue, FusedGradientKernel<T>{a, {{f}}},
             {groups, t.threads, RowTeam::local_bytes(t.threads)});
    });
    launch_merge(call.queue, ParameterGradient{}, parameters.shape, teams, targets, call.scratch,
                 nullptr);
  };
  return routine_of(run,
                    std::max(otherwise->scratch_bytes(), teams * layout.length * sizeof(Terms<2>)));
}

}  // namespace treadle::detail::gpu
