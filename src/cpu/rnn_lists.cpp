// The CPU's list for recurrent networks.

#include <algorithm>

#include "composed/rnn.hpp"
#include "cpu/cursor.hpp"
#include "cpu/device.hpp"
#include "cpu/lists.hpp"
#include "cpu/rnn_kernels.hpp"

namespace treadle::detail::cpu {
namespace {

/// Fewer units than this are done before another thread could start.
constexpr std::int64_t task_units = 1024;

void run_step(const CpuDevice& device, RnnRowKernel kernel, const RnnStep& step) {
  const std::int64_t rows = step.directions * step.batch;
  const std::int64_t parts = divide_up(step.units, task_units);
  if (parts == 0) return;
  const std::int64_t task_rows = std::max<std::int64_t>(task_units / step.units, 1);
  device.threads.run(divide_up(rows, task_rows) * parts, [&](std::int64_t task) {
    const std::int64_t first_row = task / parts * task_rows;
    const std::int64_t first = task % parts * task_units;
    for (std::int64_t row = first_row; row < std::min(rows, first_row + task_rows); ++row) {
      kernel(step, static_cast<int>(row / step.batch), row % step.batch, first,
             std::min(step.units, first + task_units));
    }
  });
}

Answer plan_steps(const Planner& planner, const RnnProblem& problem) {
  const CpuDevice& device = device_of(planner);
  const RnnRowKernel kernel = rnn_row_kernel(device.target, problem.backward);
  const DType type = problem.factor_type();
  const bool multiplies_pairs = device.contraction.has_bf16_pair && type == DType::bf16 &&
                                problem.tensors[RnnSlots::weights_iter].desc.dtype() == type;
  return composed::plan_rnn(
      planner, problem,
      {.run = [&device, kernel](Queue&, const RnnStep& step) { run_step(device, kernel, step); },
       .wants_f32_weights = !is_integer(type) && !multiplies_pairs});
}

constexpr Entry<RnnProblem> rnn_list[] = {{"steps", plan_steps}};

}  // namespace

void add_rnn_lists(Lists& lists) { lists.add(rnn_list); }

}  // namespace treadle::detail::cpu
