#pragma once

#include "core/line_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/reduction.hpp"

namespace treadle::detail {

template <>
struct Traits<Reduction> {
  static constexpr std::string_view name = "reduction";
  enum Slot : std::uint8_t { src, dst, post_ops };
  static auto fields(auto& a) { return std::tie(a.src, a.dst, a.post_ops); }

  static Reduction complete(Reduction op);
  static Arguments arguments(const Reduction& op);
  static LineProblem problem(const Reduction& op, const Arguments& arguments);
  static std::string line(const Reduction& op, Slots slots);
};

}  // namespace treadle::detail
