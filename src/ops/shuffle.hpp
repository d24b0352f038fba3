#pragma once

#include "core/map_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/shuffle.hpp"

namespace treadle::detail {

template <>
struct Traits<Shuffle> {
  static constexpr std::string_view name = "shuffle";
  enum Slot : std::uint8_t { src, dst, post_ops };
  static auto fields(auto& a) { return std::tie(a.src, a.dst, a.post_ops); }

  static Shuffle complete(Shuffle op);
  static Arguments arguments(const Shuffle& op);
  static MapProblem problem(const Shuffle& op, const Arguments& arguments);
  static std::string line(const Shuffle& op, Slots slots);
};

template <>
struct Traits<ShuffleBackward> {
  static constexpr std::string_view name = "shuffle_backward";
  enum Slot : std::uint8_t { diff_dst, diff_src };
  static auto fields(auto& a) { return std::tie(a.diff_dst, a.diff_src); }

  static ShuffleBackward complete(ShuffleBackward op);
  static Arguments arguments(const ShuffleBackward& op);
  static MapProblem problem(const ShuffleBackward& op, const Arguments& arguments);
  static std::string line(const ShuffleBackward& op, Slots slots);
};

}  // namespace treadle::detail
