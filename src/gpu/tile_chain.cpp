#include "gpu/tile_chain.hpp"

#include <algorithm>

namespace treadle::detail::gpu::tensor {
namespace {

bool is_usual_activation(const Step& step) {
  using enum EltwiseAlg;
  return step.action == Action::eltwise &&
         std::ranges::count(std::array{relu, clip, clip_v2, hardswish, gelu_erf, gelu_tanh, swish},
                            step.eltwise) > 0;
}

std::optional<UsualSteps> find_usual(const TileChain& chain, bool of_bytes) {
  const TileTensor& dst = chain.dst;
  int next = 0;
  const auto take = [&](const auto& suits) {
    return next < std::ssize(chain.steps) && suits(chain.steps[next], chain.operands[next]) ? next++
                                                                                            : -1;
  };
  const auto is = [](const Step& step, BinaryAlg alg) {
    return step.action == Action::binary && step.binary == alg;
  };
  const auto take_columns = [&](BinaryAlg alg) {
    return take([&](const Step& step, const TileTensor& operand) {
      return is(step, alg) &&
             operand.access.type <= (alg == BinaryAlg::add ? DType::f16 : DType::f32) &&
             is_constant(operand.rows) && operand.columns.size() == 1 &&
             (operand.columns[0].stride == 0 || operand.columns[0].stride == 1);
    });
  };
  const auto take_tensor = [&](bool may_multiply) {
    return take([&](const Step& step, const TileTensor& operand) {
      const bool adds =
          is(step, BinaryAlg::add) || (step.action == Action::accumulate && step.beta == 0);
      return (adds || (may_multiply && is(step, BinaryAlg::mul))) &&
             operand.access.type == dst.access.type && size_of(dst.access.type) == 2 &&
             operand.has_runs_of(usual_run) && operand.rows == dst.rows &&
             operand.columns == dst.columns;
    });
  };
  const auto take_one = [&](BinaryAlg alg, DType type) {
    return take([&](const Step& step, const TileTensor& operand) {
      return is(step, alg) && operand.access.type == type && is_constant(operand.batch) &&
             is_constant(operand.rows) && is_constant(operand.columns);
    });
  };
  UsualSteps usual;
  usual.scales[0] = take_columns(BinaryAlg::mul);
  // Two scales are multiplied first, which only sums of a narrow range allow.
  if (of_bytes) usual.scales[1] = take_columns(BinaryAlg::mul);
  usual.bias = take_columns(BinaryAlg::add);
  usual.residual = take_tensor(false);
  usual.activation =
      take([](const Step& step, const TileTensor&) { return is_usual_activation(step); });
  if (usual.residual < 0) usual.partner = take_tensor(true);
  usual.dst_scale = take_one(BinaryAlg::div, DType::f32);
  usual.dst_zero_point = take_one(BinaryAlg::add, DType::s32);
  return next == std::ssize(chain.steps) ? std::optional(usual) : std::nullopt;
}

}  // namespace

bool is_constant(std::span<const Axis> axes) {
  return std::ranges::all_of(axes,
                             [](const Axis& axis) { return axis.size == 1 || axis.stride == 0; });
}

bool TileTensor::has_runs_of(int run) const {
  const auto are_aligned = [&](std::span<const Axis> axes) {
    return std::ranges::all_of(
        axes, [&](const Axis& axis) { return axis.size == 1 || axis.stride % run == 0; });
  };
  return columns[0].stride == 1 && columns[0].size % run == 0 && access.offset % run == 0 &&
         are_aligned(batch) && are_aligned(rows) && are_aligned(std::span(columns).subspan(1));
}

TileChain::TileChain(const ContractionProblem& problem, const Product& product) {
  const auto along = [&](std::span<const Loop> loops) {
    return address(problem.tensors, product.dst.slot, problem.chain, product.corner, loops);
  };
  std::array programs{along(product.batch_loops), along(product.row_loops),
                      along({&product.column_loop, 1})};
  const bool swapped = is_swapped(product);
  if (swapped) std::swap(programs[1], programs[2]);
  const auto tensor = [&](const auto& pick) {
    const auto axes = [&](const Program& program) {
      const auto own = program.axes_of(pick(program));
      return std::vector(own.begin(), own.end());
    };
    return TileTensor{pick(programs[0]), axes(programs[0]), axes(programs[1]), axes(programs[2])};
  };
  steps = programs[0].steps;
  dst = tensor([](const Program& program) { return program.dst; });
  for (std::size_t i = 0; i < steps.size(); ++i) {
    operands.push_back(tensor([&](const Program& program) { return program.steps[i].operand; }));
  }

  // Tiles leave gaps after each tap's channels in the gradient of weights.
  const bool has_whole_runs = !swapped || problem.form != ContractionProblem::Form::weights ||
                              problem.a_channels() % usual_run == 0;
  // Offsets within a batch have 32 bits.
  const bool is_small =
      problem.desc(dst.access.slot).bytes() / size_of(dst.access.type) <= index_limit;
  if (dst.has_runs_of(usual_run) && has_whole_runs && is_small && dst.rows.size() <= 4 &&
      dst.access.type <= DType::u8) {
    usual = find_usual(*this, size_of(product.a.type) == 1);
  }
}

std::vector<int> TileChain::usual_slots() const {
  if (!usual) return {};
  const int tensor = std::max(usual->residual, usual->partner);
  if (tensor < 0) return {dst.access.slot};
  return {dst.access.slot, operands[tensor].access.slot};
}

}  // namespace treadle::detail::gpu::tensor
