#pragma once

#include "core/map_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/binary.hpp"

namespace treadle::detail {

template <>
struct Traits<Binary> {
  static constexpr std::string_view name = "binary";
  enum Slot : std::uint8_t {
    src0,
    src1,
    dst,
    condition,
    src0_scale,
    src0_zero_point,
    src1_scale,
    src1_zero_point,
    dst_scale,
    dst_zero_point,
    post_ops
  };
  static auto fields(auto& a) {
    return std::tie(a.src0, a.src1, a.dst, a.condition, a.src0_quantization.scale,
                    a.src0_quantization.zero_point, a.src1_quantization.scale,
                    a.src1_quantization.zero_point, a.dst_quantization.scale,
                    a.dst_quantization.zero_point, a.post_ops);
  }

  static Binary complete(Binary op);
  static Arguments arguments(const Binary& op);
  static MapProblem problem(const Binary& op, const Arguments& arguments);
  static std::string line(const Binary& op, Slots slots);
};

}  // namespace treadle::detail
