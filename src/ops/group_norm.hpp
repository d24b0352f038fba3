#pragma once

#include "core/norm_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/group_norm.hpp"

namespace treadle::detail {

template <>
struct Traits<GroupNorm> {
  static constexpr std::string_view name = "group_norm";
  enum Slot : std::uint8_t {
    src,
    scale,
    shift,
    dst,
    mean,
    variance,
    supplied_mean,
    supplied_variance,
    src_scale,
    src_zero_point,
    dst_scale,
    dst_zero_point,
    post_ops
  };
  static auto fields(auto& a) {
    return std::tie(a.src, a.scale, a.shift, a.dst, a.mean, a.variance, a.supplied_mean,
                    a.supplied_variance, a.src_quantization.scale, a.src_quantization.zero_point,
                    a.dst_quantization.scale, a.dst_quantization.zero_point, a.post_ops);
  }

  static GroupNorm complete(GroupNorm op);
  static Arguments arguments(const GroupNorm& op);
  static GroupNormProblem problem(const GroupNorm& op, const Arguments& arguments);
  static std::string line(const GroupNorm& op, Slots slots);
};

template <>
struct Traits<GroupNormBackward> {
  static constexpr std::string_view name = "group_norm_backward";
  enum Slot : std::uint8_t {
    diff_dst,
    src,
    scale,
    mean,
    variance,
    diff_src,
    diff_scale,
    diff_shift
  };
  static auto fields(auto& a) {
    return std::tie(a.diff_dst, a.src, a.scale, a.mean, a.variance, a.diff_src, a.diff_scale,
                    a.diff_shift);
  }

  static GroupNormBackward complete(GroupNormBackward op);
  static Arguments arguments(const GroupNormBackward& op);
  static GroupNormBackwardProblem problem(const GroupNormBackward& op, const Arguments& arguments);
  static std::string line(const GroupNormBackward& op, Slots slots);
};

}  // namespace treadle::detail
