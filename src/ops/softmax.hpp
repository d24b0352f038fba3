#pragma once

#include "core/line_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/softmax.hpp"

namespace treadle::detail {

template <>
struct Traits<Softmax> {
  static constexpr std::string_view name = "softmax";
  enum Slot : std::uint8_t {
    src,
    dst,
    src_scale,
    src_zero_point,
    dst_scale,
    dst_zero_point,
    post_ops
  };
  static auto fields(auto& a) {
    return std::tie(a.src, a.dst, a.src_quantization.scale, a.src_quantization.zero_point,
                    a.dst_quantization.scale, a.dst_quantization.zero_point, a.post_ops);
  }

  static Softmax complete(Softmax op);
  static Arguments arguments(const Softmax& op);
  static LineProblem problem(const Softmax& op, const Arguments& arguments);
  static std::string line(const Softmax& op, Slots slots);
};

template <>
struct Traits<SoftmaxBackward> {
  static constexpr std::string_view name = "softmax_backward";
  enum Slot : std::uint8_t { diff_dst, dst, diff_src };
  static auto fields(auto& a) { return std::tie(a.diff_dst, a.dst, a.diff_src); }

  static SoftmaxBackward complete(SoftmaxBackward op);
  static Arguments arguments(const SoftmaxBackward& op);
  static LineProblem problem(const SoftmaxBackward& op, const Arguments& arguments);
  static std::string line(const SoftmaxBackward& op, Slots slots);
};

}  // namespace treadle::detail
