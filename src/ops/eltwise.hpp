#pragma once

#include "core/map_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/eltwise.hpp"

namespace treadle::detail {

template <>
struct Traits<Eltwise> {
  static constexpr std::string_view name = "eltwise";
  enum Slot : std::uint8_t { src, dst, post_ops };
  static auto fields(auto& a) { return std::tie(a.src, a.dst, a.post_ops); }

  static Eltwise complete(Eltwise op);
  static Arguments arguments(const Eltwise& op);
  static MapProblem problem(const Eltwise& op, const Arguments& arguments);
  static std::string line(const Eltwise& op, Slots slots);
};

template <>
struct Traits<EltwiseBackward> {
  static constexpr std::string_view name = "eltwise_backward";
  enum Slot : std::uint8_t { diff_dst, src, dst, diff_src };
  static auto fields(auto& a) { return std::tie(a.diff_dst, a.src, a.dst, a.diff_src); }

  static EltwiseBackward complete(EltwiseBackward op);
  static Arguments arguments(const EltwiseBackward& op);
  static MapProblem problem(const EltwiseBackward& op, const Arguments& arguments);
  static std::string line(const EltwiseBackward& op, Slots slots);
};

}  // namespace treadle::detail
