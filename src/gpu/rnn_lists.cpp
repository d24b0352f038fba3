// The GPU engines' list for recurrent networks, and the fused kernel's tiles.

#include <algorithm>
#include <bit>

#include "composed/rnn.hpp"
#include "gpu/lists.hpp"
#include "gpu/rnn_tiling.hpp"

namespace treadle::detail::gpu {
namespace {

Answer plan_with(const Planner& planner, const RnnProblem& problem, bool multiplies) {
  const auto run = [facts = facts_of(planner)](Queue& queue, const RnnStep& step) {
    run_rnn_step(facts, queue, step);
  };
  return composed::plan_rnn(planner, problem, {.run = run, .multiplies = multiplies});
}

Answer plan_fused(const Planner& planner, const RnnProblem& problem) {
  const DType type = problem.factor_type();
  if (is_integer(type) || problem.tensors[RnnSlots::weights_iter].desc.dtype() != type) {
    return "src_layer and weights_iter are not of one floating-point type";
  }
  // The fused kernel's small tiles save a launch, but read the factors many times over.
  const double products = static_cast<double>(problem.directions() * problem.gates()) *
                          static_cast<double>(std::max<std::int64_t>(problem.batch, 8)) *
                          static_cast<double>(std::max<std::int64_t>(problem.hidden, 16)) *
                          static_cast<double>(std::max<std::int64_t>(problem.initial, 64));
  const bool is_plain = type == DType::f32 && problem.math == MathMode::strict;
  if (products > (is_plain ? 0x1p27 : 0x1p26)) return "its steps are large enough for a matmul";
  return plan_with(planner, problem, true);
}

Answer plan_steps(const Planner& planner, const RnnProblem& problem) {
  return plan_with(planner, problem, false);
}

constexpr Entry<RnnProblem> rnn_list[] = {{"fused", plan_fused}, {"steps", plan_steps}};

}  // namespace

RnnTiling choose_rnn_tiling(const DeviceFacts& facts, const RnnStep& step) {
  constexpr int most_teams = usual_threads / rnn_team;
  RnnTiling tiling;
  while (true) {
    const int rows = rnn_tile_rows << tiling.row_tiles_log2;
    const int units = rnn_tile_units << tiling.unit_tiles_log2;
    const int tiles = step.sum_planes << (tiling.row_tiles_log2 + tiling.unit_tiles_log2);
    tiling.row_groups = static_cast<int>((step.batch + rows - 1) / rows);
    tiling.unit_groups = static_cast<int>((step.units + units - 1) / units);
    tiling.teams_log2 = std::bit_width(static_cast<unsigned>(most_teams / tiles)) - 1;
    tiling.threads = (tiles * rnn_team) << tiling.teams_log2;
    // Larger work-groups read less, but each multiprocessor should have one. Square ones read
    // least.
    const int groups = step.directions * tiling.row_groups * tiling.unit_groups;
    if (groups <= facts.multiprocessors || tiling.teams_log2 == 0) return tiling;
    const bool grows_down =
        tiling.row_groups > 1 && (rows <= units * step.sum_planes || tiling.unit_groups == 1);
    ++(grows_down ? tiling.row_tiles_log2 : tiling.unit_tiles_log2);
  }
}

void add_rnn_lists(Lists& lists) { lists.add(rnn_list); }

}  // namespace treadle::detail::gpu
