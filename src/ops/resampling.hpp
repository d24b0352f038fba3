#pragma once

#include "core/window_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/resampling.hpp"

namespace treadle::detail {

template <>
struct Traits<Resampling> {
  static constexpr std::string_view name = "resampling";
  enum Slot : std::uint8_t { src, dst, post_ops };
  static auto fields(auto& a) { return std::tie(a.src, a.dst, a.post_ops); }

  static Resampling complete(Resampling op);
  static Arguments arguments(const Resampling& op);
  static WindowProblem problem(const Resampling& op, const Arguments& arguments);
  static std::string line(const Resampling& op, Slots slots);
};

template <>
struct Traits<ResamplingBackward> {
  static constexpr std::string_view name = "resampling_backward";
  enum Slot : std::uint8_t { diff_dst, diff_src };
  static auto fields(auto& a) { return std::tie(a.diff_dst, a.diff_src); }

  static ResamplingBackward complete(ResamplingBackward op);
  static Arguments arguments(const ResamplingBackward& op);
  static WindowProblem problem(const ResamplingBackward& op, const Arguments& arguments);
  static std::string line(const ResamplingBackward& op, Slots slots);
};

}  // namespace treadle::detail
