#include "core/contraction_problem.hpp"

#include "core/fail.hpp"

namespace treadle::detail {
namespace {

std::int64_t per_group(const ContractionProblem& problem, int axis) {
  const auto axes = problem.weight_axes();
  const std::int64_t size = problem.desc(axes.slot).dims()[axis];
  return axes.group < 0 && axis == 0 ? size / problem.groups : size;
}

}  // namespace

bool ContractionProblem::is_integer() const {
  return treadle::is_integer(desc(a.slot).dtype()) && treadle::is_integer(desc(b.slot).dtype()) &&
         a.scale < 0 && b.scale < 0;
}

ContractionProblem::WeightAxes ContractionProblem::weight_axes() const {
  const int slot = form == Form::weights ? dst : b.slot;
  const int rank = desc(slot).rank();
  if (form == Form::matmul) return {slot, -1, rank - 2, rank - 1, rank};
  const int first = rank > desc(form == Form::scatter ? dst : a.slot).rank() ? 1 : 0;
  return {slot, first - 1, swapped ? first : first + 1, swapped ? first + 1 : first, first + 2};
}

std::int64_t ContractionProblem::a_channels() const { return per_group(*this, weight_axes().a); }

std::int64_t ContractionProblem::other_channels() const {
  return per_group(*this, weight_axes().other);
}

TensorDesc ContractionProblem::packed_weights(Packing packing, DType type) const {
  const WeightAxes axes = weight_axes();
  const Dims& dims = desc(axes.slot).dims();
  const auto letters = [](int from, int to) {
    std::string run;
    for (int axis = from; axis < to; ++axis) run += static_cast<char>('a' + axis);
    return run;
  };
  const std::string outer = letters(0, std::min(axes.a, axes.other));
  const std::string taps = letters(axes.first_tap, dims.size());
  const std::string terms = letters(axes.a, axes.a + 1);
  const std::string columns = letters(axes.other, axes.other + 1);
  const bool cuts_groups = groups > 1 && axes.group < 0 && packing.columns > 0 &&
                           dims[0] / groups % (swapped ? packing.terms : packing.columns) != 0;
  if (packing.columns > 0 && !cuts_groups) {
    return {dims, type,
            text("{}{}{}{}{}{}{}{}", outer, columns, taps, terms, packing.columns, columns,
                 packing.terms, terms)};
  }
  if (packing.columns == 0 && packing.terms > 1)
    return {dims, type, outer + columns + taps + terms};
  // Groups lie next to the columns, which makes a depthwise problem's channels contiguous.
  return {dims, type,
          form == Form::matmul ? outer + terms + columns : taps + terms + outer + columns};
}

}  // namespace treadle::detail
