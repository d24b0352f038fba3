#pragma once

#include "core/map_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/sum.hpp"

namespace treadle::detail {

template <>
struct Traits<Sum> {
  static constexpr std::string_view name = "sum";
  enum Slot : std::uint8_t { dst, srcs };
  static auto fields(auto& a) { return std::tie(a.dst, a.srcs); }

  static Sum complete(Sum op);
  static Arguments arguments(const Sum& op);
  static MapProblem problem(const Sum& op, const Arguments& arguments);
  static std::string line(const Sum& op, Slots slots);
};

}  // namespace treadle::detail
