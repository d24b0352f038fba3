#pragma once

#include "core/concat_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/concat.hpp"

namespace treadle::detail {

/// Concat's `Args` has three lists, so it has conversions of its own to slots and back.
template <class Args>
struct ConcatFields {
  Args& args;
};

std::vector<void*> flatten(std::string_view primitive,
                           const ConcatFields<const Concat::Args>& fields,
                           const Arguments& arguments);
/// No source's pointer may be null.
void unflatten(Slots slots, const ConcatFields<Concat::Args>& fields);

template <>
struct Traits<Concat> {
  static constexpr std::string_view name = "concat";
  /// Each source is followed by its scale and zero point. An unused slot ends them, and the
  /// post-ops' operands come after it.
  enum Slot : std::uint8_t { dst, dst_scale, dst_zero_point, srcs };
  static int src(int i) { return srcs + 3 * i; }
  static int post_ops(const Concat& op) { return src(static_cast<int>(op.srcs.size())) + 1; }
  template <class Args>
  static ConcatFields<Args> fields(Args& a) {
    return {a};
  }

  static Concat complete(Concat op);
  static Arguments arguments(const Concat& op);
  static ConcatProblem problem(const Concat& op, const Arguments& arguments);
  static std::string line(const Concat& op, Slots slots);
};

}  // namespace treadle::detail
