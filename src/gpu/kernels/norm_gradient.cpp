// The gradients of batch and layer normalization. The latter's scale and shift are by position, so
// their gradients are sums across the lines: in a pass of their own, or fused.

#include <cmath>
#include <functional>
#include <numeric>

#include "gpu/kernels/group_rows.hpp"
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
///
/// The teams number a multiple of `groups.count`, so that a team's rows have one scale. With
/// `Fit::cut` the rows are dense and of any length, and the teams number a multiple of a vector's
/// lanes too, so that a team's rows lie alike among the aligned vectors.
template <class T, Fit F>
struct FusedGradientKernel {
  static constexpr int max_threads = max_row_threads;
  static constexpr int min_resident = 1;
  static constexpr int lanes = vector_bytes / sizeof(T);
  static constexpr int held = 16;
  static constexpr int vectors = held / lanes;
  using Vector = Raw<sizeof(T), lanes>;

  LineArguments a;
  Gradient math;
  LineGroups groups;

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
    const std::int64_t own_line = first + team.number;
    const LineTensor& anchor = a.whole[LineSlots::x];
    const int lead =
        F == Fit::cut ? lead_of(anchor.data + own_line * anchor.outer_bytes, sizeof(T), lanes) : 0;
    const auto position = [&](int j) { return (team.member + j * a.t.copies) * lanes - lead; };
    const auto window = [&](int j) {
      return Window<lanes>{0, at_least(-position(j), 0),
                           at_most(a.t.split_positions - position(j), lanes)};
    };
    const auto for_each_vector = [&](std::int64_t line, const auto& visit) {
      unrolled<vectors>([&](int j) {
        if (position(j) < a.t.split_positions && line < a.t.lines) visit(j);
      });
    };
    const auto at = [&](int role, std::int64_t line, int j) {
      const LineTensor& tensor = a.whole[role];
      return reinterpret_cast<Vector*>(tensor.data + line * tensor.outer_bytes +
                                       position(j) * std::int64_t{sizeof(T)});
    };
    const auto read = [&](std::int64_t line) {
      Row row{};
      const auto get = [&](int role, int j) {
        // Only the ends of the whole tensor have no neighbours to read.
        if (F == Fit::aligned || (line > 0 && line + 1 < a.t.lines)) {
          return load_streaming(at(role, line, j));
        }
        return load<sizeof(T)>(reinterpret_cast<const std::byte*>(at(role, line, j)), window(j));
      };
      for_each_vector(line, [&](int j) {
        row.x[j] = get(LineSlots::x, j);
        row.dy[j] = get(LineSlots::dy, j);
      });
      const auto statistic = [&](int i) {
        return reinterpret_cast<const float*>(
            a.targets.inputs[i].data)[at_most(line, a.t.lines - 1)];
      };
      if (math.f.centred) row.mean = statistic(0);
      row.variance = statistic(1);
      return row;
    };

    Row next = read(own_line);
    Lanes<float, lanes> scale[vectors]{};
    const std::int64_t channel =
        (own_line - divide(own_line, groups.count) * groups.count) * groups.channels;
    unsigned mask = 0;  // A bit for each lane that is the row's.
    for_each_vector(0, [&](int j) {
      if (F == Fit::aligned && groups.positions == 1) {
        scale[j] = a.by_position[0].template get<lanes>(channel + position(j), 1);
        return;
      }
      unrolled<lanes>([&](int i) {
        if (!window(j).has(i)) return;
        scale[j][i] = a.by_position[0].get(channel + divide(position(j) + i, groups.positions), 1);
        mask |= 1U << (j * lanes + i);
      });
    });
    const auto has = [&](int j, int i) {
      return F == Fit::aligned || (mask >> (j * lanes + i) & 1) != 0;
    };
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
          if (!has(j, i)) return;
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
        if constexpr (F == Fit::aligned) {
          store_streaming(at(LineSlots::dst, line, j), narrow<T>(x));
        } else {
          store(reinterpret_cast<std::byte*>(at(LineSlots::dst, line, j)), window(j), narrow<T>(x));
        }
      });
    }
    auto* own = static_cast<Terms<2>*>(a.partial_states) + own_line * a.t.length;
    for_each_vector(0, [&](int j) {
      if constexpr (F == Fit::aligned) {
        using Words = Raw<4, 2 * lanes>;
        *reinterpret_cast<Words*>(own + position(j)) = __builtin_bit_cast(Words, sums[j]);
      } else {
        unrolled<lanes>([&](int i) {
          if (has(j, i)) own[position(j) + i] = sums[j][i];
        });
      }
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

/// `parameters` has the gradients of scale and shift as its targets. `plan_otherwise` serves the
/// calls that this kernel does not.
Answer plan_fused(const Planner& planner, const LineBinding& binding, const LineFormula& f,
                  const LineBinding& parameters, const std::function<Answer()>& plan_otherwise) {
  const LineShape& shape = binding.shape;
  const DType type = binding.whole[LineSlots::x].type;
  if (shape.inner > 1 || !binding.all_whole([&](int i) { return binding.whole[i].type == type; })) {
    return "the lines are not rows of one type";
  }
  const bool cut = !binding.row_types();
  if (cut && (shape.length < shortest_cut_row || !binding.all_whole([&](int i) {
        return binding.views[i].outer_stride == shape.length;
      }))) {
    return "the rows are not whole vectors, and are short or have gaps";
  }
  const DeviceFacts& device = facts_of(planner);
  const int size = size_of(type);
  const int lanes = vector_bytes / size;
  const LineKernelFacts facts{LineForm::rows,
                              max_row_threads,
                              FusedGradientKernel<float, Fit::aligned>::held,
                              lanes,
                              cut ? lanes : 0,
                              2,
                              size,
                              true,
                              true};
  const LineTiling t = choose_tiling(shape, facts, device, Sharing::resident);
  if (shape.length > t.batch_positions) return "a row is too long for a work-group's registers";
  // A team's sums are a small share of its rows, and short enough not to drift.
  constexpr std::int64_t least_rows = 16;
  const std::int64_t wave = max_row_threads / t.threads * device.multiprocessors;
  const std::int64_t most = shape.lines() / least_rows / t.group_lines;
  // Groups with no spatial axes are so slow in tiles that less of the device will do.
  const bool has_no_positions = binding.groups.count > 1 && binding.groups.positions == 1;
  if (most < std::max<std::int64_t>(wave / (has_no_positions ? 16 : 4), 1))
    return "there are too few rows to fill the device";
  const auto for_accuracy =
      static_cast<std::int64_t>(std::sqrt(static_cast<double>(shape.lines())) / 4);
  const std::int64_t wanted = std::min(most, wave * (1 + for_accuracy / t.group_lines / wave));
  const std::int64_t period = std::lcm(binding.groups.count.value, cut ? lanes : 1);
  const std::int64_t unit = period / std::gcd(period, t.group_lines);
  if (unit > most) return "there are too few rows for each group";
  const std::int64_t groups = std::max(wanted / unit * unit, unit);

  const std::shared_ptr<const Routine> otherwise = plan_otherwise().routine;
  const std::int64_t teams = groups * t.group_lines;
  const auto run = [=](const Call& call) {
    const Targets targets = parameters.bound(call).targets;
    const bool has_outputs =
        targets.outputs[0].data != nullptr || targets.outputs[1].data != nullptr;
    LineArguments a = binding.bound(call);
    const auto lead = [&](int role) { return lead_of(a.whole[role].data, size, lanes); };
    const bool fits = cut ? lead(LineSlots::x) == lead(LineSlots::dy) : binding.is_aligned(call);
    // Without its sums, layer normalization has faster kernels.
    if (!fits || (!has_outputs && binding.groups.count == 1)) return otherwise->run(call);
    a.t = t;
    a.partial_states = call.scratch;
    with_float_type(type, [&]<class T>(Type<T>) {
      const Grid grid{groups, t.threads, RowTeam::local_bytes(t.threads)};
      cut ? launch(call.queue, FusedGradientKernel<T, Fit::cut>{a, {{f}}, binding.groups}, grid)
          : launch(call.queue, FusedGradientKernel<T, Fit::aligned>{a, {{f}}, binding.groups},
                   grid);
    });
    if (!has_outputs) return;
    launch_merge(call.queue, ParameterGradient{}, parameters.shape, teams / binding.groups.count,
                 targets, call.scratch, nullptr);
  };
  return routine_of(run,
                    std::max(otherwise->scratch_bytes(), teams * shape.length * sizeof(Terms<2>)));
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
  const auto otherwise = [&] {
    return plan_norm_gradient(planner, problem, layout, Sharing::split);
  };
  return plan_fused(planner, {problem, layout}, problem.formula, across(problem, layout),
                    otherwise);
}

Answer plan_group_norm(const Planner& planner, const GroupNormBackwardProblem& problem,
                       Sharing scheme);

Answer plan_group_norm_rows(const Planner& planner, const GroupNormBackwardProblem& problem) {
  const NormLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (!layout.dst) return "diff_src differs from src in its type or its order of axes";
  const GroupRows rows(problem, problem, problem.desc(problem.src).dtype(),
                       {layout.src, layout.diff_dst, *layout.dst});
  if (rows.obstacle != nullptr) return rows.obstacle;

  LineProblem data;
  data.tensors = problem.tensors;
  LineProblem parameters = data;
  data.whole = {problem.src, problem.diff_dst, -1, problem.diff_src, -1};
  data.target_inputs = {problem.mean, problem.variance, -1, -1};
  data.position_inputs[0] = problem.scale;
  LineBinding binding(data, rows.layout);
  binding.groups = rows.groups;
  // A sample's elements are lines, and those of a channel the members of one target.
  parameters.target_outputs = {problem.diff_scale, problem.diff_shift};
  const LineLayout sample{{.outer = problem.channels * problem.positions,
                           .low = problem.positions,
                           .middle = problem.channels}};
  const auto otherwise = [&] {
    Answer resident = plan_group_norm(planner, problem, Sharing::resident);
    return resident.routine ? std::move(resident)
                            : plan_group_norm(planner, problem, Sharing::split);
  };
  return plan_fused(planner, binding, rows.formula, {parameters, sample}, otherwise);
}

}  // namespace treadle::detail::gpu
