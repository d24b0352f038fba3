// What lets the tensor cores take factors that are not aligned, not laid out or not typed for them.

#include "composed/sequence.hpp"
#include "gpu/cuda/tensor/entries.hpp"
#include "gpu/hopper_boxes.hpp"

namespace treadle::detail::gpu::tensor {
namespace {

using Form = ContractionProblem::Form;

/// With `inner` contiguous and padded to whole units, and around it `outer`, innermost first.
TensorDesc padded(const TensorDesc& desc, DType type, int inner, const std::vector<int>& outer) {
  const int per_unit = unit_bytes / size_of(type);
  Dims strides = desc.dims();
  strides[inner] = 1;
  std::int64_t stride = divide_up(desc.dims()[inner], per_unit) * per_unit;
  for (const int axis : outer) {
    if (axis == inner) continue;
    strides[axis] = stride;
    stride *= desc.dims()[axis];
  }
  return TensorDesc::strided(desc.dims(), type, strides);
}

/// The layout that a factor is copied into.
TensorDesc wanted(const ContractionProblem& problem, int slot, DType type) {
  const TensorDesc& desc = problem.desc(slot);
  std::vector<int> order;
  for (int axis = desc.rank() - 1; axis >= 0; --axis) order.push_back(axis);
  const auto axes = problem.weight_axes();
  int terms = slot == axes.slot ? axes.a : 1;
  int lines = slot == axes.slot ? axes.other : -1;
  if (problem.form == Form::matmul && slot != axes.slot) {
    terms = desc.rank() - 1;
    lines = terms - 1;
  }
  if (problem.form == Form::weights && size_of(type) != 2 && desc.rank() == 2) terms = 0;
  // A transposition costs more than a copy, and 16-bit types need none.
  const bool stays =
      size_of(type) == 2 && lines >= 0 && desc.dims()[lines] > 1 && desc.strides()[lines] == 1;
  return padded(desc, type, stays ? lines : terms, order);
}

/// The type to which both factors convert exactly, if the tensor cores don't take their own.
std::optional<DType> common_type(const Facts& facts, const ContractionProblem& problem) {
  const DType a = problem.desc(problem.a.slot).dtype();
  const DType b = problem.desc(problem.b.slot).dtype();
  if (const auto operands = operands_of(a, b, problem.math)) {
    return is_fp8(*operands) && !facts.has_wgmma ? std::optional(DType::f16) : std::nullopt;
  }
  if (size_of(a) == 1 && size_of(b) == 1) return DType::f16;
  if (size_of(a) + size_of(b) == 3) return size_of(a) == 2 ? a : b;
  return DType::f32;
}

std::unique_ptr<const Routine> plan_among(const Planner& planner, const ContractionProblem& problem,
                                          const PlanOptions& options) {
  const Planner narrowed{planner.device, options};
  return std::move(Choice(narrowed).ask_list(problem).routine);
}

}  // namespace

Answer plan_staged(const Planner& planner, const ContractionProblem& problem) {
  if (const char* obstacle = product_obstacle(problem)) return obstacle;
  const Facts& facts = nvidia_device(planner).tensor_facts;
  const auto common = common_type(facts, problem);
  if (common && problem.is_integer()) return "its integers are too wide for exact sums";
  if (common == DType::f32 && problem.math == MathMode::strict) return strict_f32;
  if (problem.desc(problem.a.slot).elements() == 0 ||
      problem.desc(problem.b.slot).elements() == 0) {
    return "a factor is empty";
  }

  // Which factors the kernels would have to read element by element.
  std::array<bool, 2> is_odd{};
  double work = 0;
  for (const Product& product : lower(problem)) {
    if (product.is_bias_gradient() || count(product.terms) == 0) continue;
    const auto odd = odd_factors(facts, problem, product);
    is_odd = {is_odd[0] || odd[0], is_odd[1] || odd[1]};
    work += multiplications(product);
  }
  const bool is_asked_for = !planner.options.only.empty();
  if (!is_asked_for && work < 0x1p22) return "it is too small to be worth a copy";

  composed::Composer composer(planner, problem.tensors);
  ContractionProblem core = problem;
  for (int i = 0; i < 2; ++i) {
    int& slot = (i == 0 ? core.a : core.b).slot;
    const TensorDesc& desc = problem.desc(slot);
    const TensorDesc layout = wanted(problem, slot, common.value_or(desc.dtype()));
    if (layout.dtype() == desc.dtype() && (!is_odd[i] || layout == desc)) continue;
    const auto span_of = [](const TensorDesc& one) {
      return static_cast<std::int64_t>(one.bytes()) / size_of(one.dtype());
    };
    if (span_of(layout) > 3 * std::min(desc.elements(), span_of(desc))) {
      return "a copy would be far larger than a factor that has few channels, or broadcasts";
    }
    slot = composer.stage(slot, layout);
  }
  if (core.a.slot == problem.a.slot && core.b.slot == problem.b.slot)
    return "no factor needs a copy";
  core.tensors.assign(composer.tensors().begin(), composer.tensors().end());
  composer.add_routine(plan_among(planner, core, {{"wgmma", "mma"}, planner.options.exclude}));
  return composer.answer();
}

Answer if_aligned(const Planner& planner, const ContractionProblem& problem, Answer aligned,
                  std::vector<int> slots) {
  if (!aligned.routine) return aligned;
  std::shared_ptr<const Routine> other = plan_among(
      planner, problem, {{"mma", "gemm", "direct", "composed"}, planner.options.exclude});
  if (!other) return "nothing could run its unaligned calls";
  const std::size_t scratch = std::max(aligned.routine->scratch_bytes(), other->scratch_bytes());
  return routine_of(
      [first = std::move(aligned.routine), other = std::move(other),
       slots = std::move(slots)](const Call& call) {
        const auto is_aligned = [&](int slot) {
          return reinterpret_cast<std::uintptr_t>(call.slots[slot]) % unit_bytes == 0;
        };
        (std::ranges::all_of(slots, is_aligned) ? *first : *other).run(call);
      },
      scratch);
}

}  // namespace treadle::detail::gpu::tensor
