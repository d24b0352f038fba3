// Reductions of integers that f32 cannot hold.

#include "cpu/line_tiles.hpp"
#include "math/whole.hpp"

namespace treadle::detail::cpu {
namespace {

template <class T, ReductionAlg Alg>
void add_runs(const T* from, const Runs& runs, bool columns, std::int64_t* totals) {
  for (std::int64_t run = 0; run < runs.count; ++run, from += runs.stride) {
    if (columns) {
      for (std::int64_t i = 0; i < runs.length; ++i)
        totals[i] = whole_step(Alg, totals[i], from[i]);
    } else {
      std::int64_t total = totals[run];
      for (std::int64_t i = 0; i < runs.length; ++i) total = whole_step(Alg, total, from[i]);
      totals[run] = total;
    }
  }
}

template <class T>
auto* adder(ReductionAlg alg) {
  switch (alg) {
    case ReductionAlg::sum: return &add_runs<T, ReductionAlg::sum>;
    case ReductionAlg::min: return &add_runs<T, ReductionAlg::min>;
    case ReductionAlg::max: return &add_runs<T, ReductionAlg::max>;
    default: return &add_runs<T, ReductionAlg::mul>;
  }
}

template <class T>
Answer plan_for(const Threads& threads, const LineProblem& problem, const LineLayout& layout) {
  const LineTiling t(problem, layout);
  const auto run = [&threads, t, alg = problem.formula.alg, view = layout.views[LineSlots::x],
                    src = problem.whole[LineSlots::x],
                    dst = side_tensors(problem, problem.target_outputs)[0]](const Call& call) {
    auto* partial = call.scratch_at<std::int64_t>(0);
    threads.run(t.groups() * t.splits(), [&](std::int64_t task) {
      const std::int64_t first = task / t.splits() * t.group_blocks;
      const std::int64_t split = task % t.splits();
      for (std::int64_t i = first; i < std::min(t.blocks, first + t.group_blocks); ++i) {
        const Range lines = t.block(i);
        const Runs runs = t.runs(lines, t.split(split), view);
        std::int64_t* totals = partial + split * t.lines() + lines.first;
        std::fill_n(totals, lines.count, whole_start(alg));
        adder<T>(alg)(call.get<T>(src) + runs.offset, runs, t.in_columns(), totals);
      }
    });
    constexpr std::int64_t chunk = 1024;
    threads.run_in_batches(t.targets(), chunk, [&](std::int64_t i) {
      std::int64_t total = whole_start(alg);
      for (std::int64_t member = 0; member < t.members(); ++member) {
        for (std::int64_t split = 0; split < t.splits(); ++split) {
          total = whole_step(alg, total, partial[split * t.lines() + t.line_of(i, member)]);
        }
      }
      with_common_type(dst.type,
                       [&]<class To>(Type<To>) { call.get<To>(dst.slot)[i] = convert<To>(total); });
    });
  };
  return routine_of(run, t.splits() * t.lines() * sizeof(std::int64_t));
}

}  // namespace

Answer plan_whole_lines(const Planner& planner, const LineProblem& problem) {
  if (problem.kind != LineKind::whole) return "it is no reduction of integers that outgrow f32";
  const LineLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const Threads& threads = device_of(planner).threads;
  switch (problem.desc(problem.whole[LineSlots::x]).dtype()) {
    case DType::s8: return plan_for<std::int8_t>(threads, problem, layout);
    case DType::u8: return plan_for<std::uint8_t>(threads, problem, layout);
    default: return plan_for<std::int32_t>(threads, problem, layout);
  }
}

}  // namespace treadle::detail::cpu
