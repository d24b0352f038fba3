// Reductions of integers that f32 cannot hold.

#include "cpu/line_tiles.hpp"
#include "cpu/whole_line_kernels.hpp"
#include "math/whole.hpp"

namespace treadle::detail::cpu {

Answer plan_whole_lines(const Planner& planner, const LineProblem& problem) {
  if (problem.kind != LineKind::whole) return "it is no reduction of integers that outgrow f32";
  const LineLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const CpuDevice& device = device_of(planner);
  const DType type = problem.desc(problem.whole[LineSlots::x]).dtype();
  const LineTiling t(problem, layout);
  const auto run = [&threads = device.threads, t, alg = problem.formula.alg, size = size_of(type),
                    fold = whole_fold(device.target, type, problem.formula.alg),
                    view = layout.views[LineSlots::x], src = problem.whole[LineSlots::x],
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
        fold(call.get<std::byte>(src) + runs.offset * size, runs, t.in_columns(), totals);
      }
    });
    constexpr std::int64_t chunk = 1024;
    const std::int64_t members = t.members();
    const std::int64_t splits = t.splits();
    threads.run_in_batches(t.targets(), chunk, [&](std::int64_t i) {
      std::int64_t total = whole_start(alg);
      for (std::int64_t member = 0; member < members; ++member) {
        const std::int64_t* own = partial + (members == 1 ? i : t.line_of(i, member));
        for (std::int64_t split = 0; split < splits; ++split)
          total = whole_step(alg, total, own[split * t.lines()]);
      }
      with_common_type(dst.type,
                       [&]<class To>(Type<To>) { call.get<To>(dst.slot)[i] = convert<To>(total); });
    });
  };
  return routine_of(run, t.splits() * t.lines() * sizeof(std::int64_t));
}

}  // namespace treadle::detail::cpu
