#pragma once

#include "core/line_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/batch_norm.hpp"

namespace treadle::detail {

template <>
struct Traits<BatchNorm> {
  static constexpr std::string_view name = "batch_norm";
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

  static BatchNorm complete(BatchNorm op);
  static Arguments arguments(const BatchNorm& op);
  static LineProblem problem(const BatchNorm& op, const Arguments& arguments);
  static std::string line(const BatchNorm& op, Slots slots);
};

template <>
struct Traits<BatchNormBackward> {
  static constexpr std::string_view name = "batch_norm_backward";
  enum Slot : std::uint8_t {
    diff_dst,
    src,
    scale,
    mean,
    variance,
    diff_src,
    diff_scale,
    diff_shift,
    dst,
    diff_residual
  };
  static auto fields(auto& a) {
    return std::tie(a.diff_dst, a.src, a.scale, a.mean, a.variance, a.diff_src, a.diff_scale,
                    a.diff_shift, a.dst, a.diff_residual);
  }

  static BatchNormBackward complete(BatchNormBackward op);
  static Arguments arguments(const BatchNormBackward& op);
  static LineProblem problem(const BatchNormBackward& op, const Arguments& arguments);
  static std::string line(const BatchNormBackward& op, Slots slots);
};

}  // namespace treadle::detail
