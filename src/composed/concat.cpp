#include "composed/concat.hpp"

#include "composed/sequence.hpp"

namespace treadle::detail::composed {
namespace {

bool splits_a_block(const ConcatProblem& problem) {
  std::int64_t whole = 1;
  for (const Block& block : problem.tensors[problem.dst].desc.blocks()) {
    if (block.axis == problem.axis) whole *= block.size;
  }
  return std::ranges::any_of(problem.inputs,
                             [&](const auto& input) { return input.start % whole != 0; });
}

class PartsRoutine final : public Routine {
 public:
  /// A map whose slots are its part of the destination, then the tensors that its chain reads.
  struct Part {
    std::unique_ptr<const Routine> routine;
    Access dst;
    std::vector<int> operands;
  };

  explicit PartsRoutine(std::vector<Part> parts) : parts_(std::move(parts)) {
    std::size_t most = 0;
    for (const Part& part : parts_) most = std::max(most, part.routine->scratch_bytes());
    reserve(most);
  }

  void run(const Call& call) const override {
    std::vector<void*> slots;
    for (const Part& part : parts_) {
      slots.assign(1, call.locate(part.dst));
      for (const int operand : part.operands) slots.push_back(call.slots[operand]);
      part.routine->run({call.queue, slots, call.scratch});
    }
  }

 private:
  std::vector<Part> parts_;
};

}  // namespace

Answer plan_concat_parts(const Planner& planner, const ConcatProblem& problem) {
  if (!problem.epilogue.empty()) return "it has post-ops or a quantized destination";
  if (splits_a_block(problem)) return "an input starts inside a block of the destination";

  const PlanOptions options{.exclude = planner.options.exclude};
  const Planner part_planner{planner.device, options};
  const TensorDesc& dst = problem.tensors[problem.dst].desc;
  std::vector<PartsRoutine::Part> parts;
  for (const ConcatProblem::Input& input : problem.inputs) {
    const Dims& dims = problem.tensors[input.slot()].desc.dims();
    Dims corner = dims;
    for (int axis = 0; axis < dims.size(); ++axis) {
      corner[axis] = axis == problem.axis ? input.start : 0;
    }
    PartsRoutine::Part& part = parts.emplace_back();
    part.dst = {.slot = problem.dst, .type = dst.dtype(), .offset = dst.offset(corner)};

    Arguments tensors{
        {"dst", TensorDesc::strided(dims, dst.dtype(), dst.strides(), dst.blocks()), Use::output}};
    Chain chain = input.chain;
    for (Step& step : chain) {
      part.operands.push_back(step.operand.slot);
      tensors.push_back(problem.tensors[step.operand.slot]);
      step.operand.slot = static_cast<int>(tensors.size()) - 1;
    }
    const MapProblem map(tensors, 0, std::move(chain), input.chain.size() == 1);
    part.routine = std::move(Choice(part_planner).ask_list(map).routine);
    if (!part.routine) return "no allowed implementation accepts one of its parts";
  }
  return std::make_unique<PartsRoutine>(std::move(parts));
}

Answer plan_concat(const Planner& planner, const ConcatProblem& problem) {
  if (problem.epilogue.empty() && !splits_a_block(problem)) return "it needs no temporary";

  // The temporary has the inputs' own type if that holds them all, and otherwise one that makes
  // only one rounding.
  const TensorDesc& dst = problem.tensors[problem.dst].desc;
  DType type = problem.epilogue.empty() ? dst.dtype() : DType::f32;
  const auto is_like_first = [&](const ConcatProblem::Input& input) {
    return input.chain.size() == 1 &&
           input.chain[0].operand.type == problem.inputs[0].chain[0].operand.type;
  };
  if (!problem.inputs.empty() && std::ranges::all_of(problem.inputs, is_like_first)) {
    type = problem.inputs[0].chain[0].operand.type;
  }

  Composer composer(planner, problem.tensors);
  const int joined = composer.temporary(
      dst.blocks().empty() ? dst.dense(type) : TensorDesc(dst.dims(), type, Layout::channels_last));
  composer.add(ConcatProblem{composer.tensors(), joined, problem.axis, problem.inputs});
  composer.finish(joined, problem.dst, problem.epilogue);
  return composer.answer();
}

}  // namespace treadle::detail::composed
