#pragma once

#include "core/line_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/prelu.hpp"

namespace treadle::detail {

template <>
struct Traits<PRelu> {
  static constexpr std::string_view name = "prelu";
  enum Slot : std::uint8_t { src, slope, dst, post_ops };
  static auto fields(auto& a) { return std::tie(a.src, a.slope, a.dst, a.post_ops); }

  static PRelu complete(PRelu op);
  static Arguments arguments(const PRelu& op);
  static MapProblem problem(const PRelu& op, const Arguments& arguments);
  static std::string line(const PRelu& op, Slots slots);
};

template <>
struct Traits<PReluBackward> {
  static constexpr std::string_view name = "prelu_backward";
  enum Slot : std::uint8_t { diff_dst, src, slope, diff_src, diff_slope };
  static auto fields(auto& a) {
    return std::tie(a.diff_dst, a.src, a.slope, a.diff_src, a.diff_slope);
  }

  static PReluBackward complete(PReluBackward op);
  static Arguments arguments(const PReluBackward& op);
  static LineProblem problem(const PReluBackward& op, const Arguments& arguments);
  static std::string line(const PReluBackward& op, Slots slots);
};

}  // namespace treadle::detail
