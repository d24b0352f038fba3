#pragma once

#include "core/window_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/lrn.hpp"

namespace treadle::detail {

template <>
struct Traits<Lrn> {
  static constexpr std::string_view name = "lrn";
  enum Slot : std::uint8_t { src, dst, post_ops };
  static auto fields(auto& a) { return std::tie(a.src, a.dst, a.post_ops); }

  static Lrn complete(Lrn op);
  static Arguments arguments(const Lrn& op);
  static LrnProblem problem(const Lrn& op, const Arguments& arguments);
  static std::string line(const Lrn& op, Slots slots);
};

template <>
struct Traits<LrnBackward> {
  static constexpr std::string_view name = "lrn_backward";
  enum Slot : std::uint8_t { diff_dst, src, diff_src };
  static auto fields(auto& a) { return std::tie(a.diff_dst, a.src, a.diff_src); }

  static LrnBackward complete(LrnBackward op);
  static Arguments arguments(const LrnBackward& op);
  static LrnProblem problem(const LrnBackward& op, const Arguments& arguments);
  static std::string line(const LrnBackward& op, Slots slots);
};

}  // namespace treadle::detail
