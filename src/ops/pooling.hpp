#pragma once

#include "core/window_problem.hpp"
#include "ops/common.hpp"
#include "treadle/ops/pooling.hpp"

namespace treadle::detail {

/// How many windows of `extent` positions an axis has room for.
std::int64_t pooled_size(std::int64_t size, std::int64_t extent, std::int64_t stride,
                         std::int64_t padding_begin, std::int64_t padding_end, bool ceil_mode);

/// The sizes of the box in which saved indices count, row-major. For adaptive windows, `kernel` is
/// empty and the box holds the largest.
Dims index_box(const Dims& kernel, const TensorDesc& src, const TensorDesc& dst);

template <>
struct Traits<Pooling> {
  static constexpr std::string_view name = "pooling";
  enum Slot : std::uint8_t { src, dst, indices, post_ops };
  static auto fields(auto& a) { return std::tie(a.src, a.dst, a.indices, a.post_ops); }

  static Pooling complete(Pooling op);
  static Arguments arguments(const Pooling& op);
  static WindowProblem problem(const Pooling& op, const Arguments& arguments);
  static std::string line(const Pooling& op, Slots slots);
};

template <>
struct Traits<PoolingBackward> {
  static constexpr std::string_view name = "pooling_backward";
  enum Slot : std::uint8_t { diff_dst, indices, diff_src };
  static auto fields(auto& a) { return std::tie(a.diff_dst, a.indices, a.diff_src); }

  static PoolingBackward complete(PoolingBackward op);
  static Arguments arguments(const PoolingBackward& op);
  static WindowProblem problem(const PoolingBackward& op, const Arguments& arguments);
  static std::string line(const PoolingBackward& op, Slots slots);
};

}  // namespace treadle::detail
