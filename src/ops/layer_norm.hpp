#pragma once

#include "core/line_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/layer_norm.hpp"

namespace treadle::detail {

template <>
struct Traits<LayerNorm> {
  static constexpr std::string_view name = "layer_norm";
  enum Slot : std::uint8_t {
    src,
    scale,
    shift,
    dst,
    mean,
    variance,
    supplied_mean,
    supplied_variance,
    residual,
    sum,
    src_scale,
    src_zero_point,
    dst_scale,
    dst_zero_point,
    post_ops
  };
  static auto fields(auto& a) {
    return std::tie(a.src, a.scale, a.shift, a.dst, a.mean, a.variance, a.supplied_mean,
                    a.supplied_variance, a.residual, a.sum, a.src_quantization.scale,
                    a.src_quantization.zero_point, a.dst_quantization.scale,
                    a.dst_quantization.zero_point, a.post_ops);
  }

  static LayerNorm complete(LayerNorm op);
  static Arguments arguments(const LayerNorm& op);
  static LineProblem problem(const LayerNorm& op, const Arguments& arguments);
  static std::string line(const LayerNorm& op, Slots slots);
};

template <>
struct Traits<LayerNormBackward> {
  static constexpr std::string_view name = "layer_norm_backward";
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

  static LayerNormBackward complete(LayerNormBackward op);
  static Arguments arguments(const LayerNormBackward& op);
  static LineProblem problem(const LayerNormBackward& op, const Arguments& arguments);
  static std::string line(const LayerNormBackward& op, Slots slots);
};

}  // namespace treadle::detail
