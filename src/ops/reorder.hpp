#pragma once

#include "core/map_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/reorder.hpp"

namespace treadle::detail {

template <>
struct Traits<Reorder> {
  static constexpr std::string_view name = "reorder";
  enum Slot : std::uint8_t {
    src,
    dst,
    seed,
    src_scale,
    src_zero_point,
    dst_scale,
    dst_zero_point,
    post_ops
  };
  static auto fields(auto& a) {
    return std::tie(a.src, a.dst, a.seed, a.src_quantization.scale, a.src_quantization.zero_point,
                    a.dst_quantization.scale, a.dst_quantization.zero_point, a.post_ops);
  }

  static Reorder complete(Reorder op);
  static Arguments arguments(const Reorder& op);
  static MapProblem problem(const Reorder& op, const Arguments& arguments);
  static std::string line(const Reorder& op, Slots slots);
};

}  // namespace treadle::detail
