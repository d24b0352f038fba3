#include "ops/pooling.hpp"

#include <limits>
#include <numeric>

#include "ops/window.hpp"

namespace treadle::detail {
namespace {

using window::Named;

/// Of a window's sizes, strides and padding. It keeps their products within 64 bits.
constexpr std::int64_t largest_value = std::numeric_limits<std::int32_t>::max();

/// Checks a member, and gives it its default.
void complete_values(const Rules& rules, const char* name, Dims& values, Named src,
                     std::int64_t least, std::int64_t fallback) {
  window::check_count(rules, name, values, src);
  while (values.size() < src.desc.rank() - 2) values.push_back(fallback);
  for (int axis = 0; axis < values.size(); ++axis) {
    if (values[axis] < least) {
      invalid("{}: {}[{}] is {}; it must be at least {}", rules.primitive, name, axis, values[axis],
              least);
    }
    if (values[axis] > largest_value) {
      fail(ErrorCode::limit_exceeded, "{}: {}[{}] is {}; the limit is {}", rules.primitive, name,
           axis, values[axis], largest_value);
    }
  }
}

template <class Op>
void complete_adaptive(const Rules& rules, const Op& op, Named src, Named dst) {
  if (op.strides.size() + op.dilations.size() + op.padding_begin.size() + op.padding_end.size() >
      0) {
    invalid("{}: kernel is empty; it must be given with strides, dilations or padding",
            rules.primitive);
  }
  if (dst.desc.given()) window::check_image(rules, dst);
  window::complete_output(rules, src, dst,
                          dst.desc.given() ? window::space_of(dst.desc) : Dims{1, 1, 1});
  window::check_ratio(rules, src, dst);
}

template <class Op>
void complete_windows(const Rules& rules, Op& op, Named src, Named dst) {
  window::check_image(rules, src);
  if (op.alg > PoolingAlg::average_with_padding) {
    invalid("{}: alg is {}; it must be a PoolingAlg", rules.primitive, static_cast<int>(op.alg));
  }
  if (op.kernel.size() == 0) return complete_adaptive(rules, op, src, dst);
  const std::int64_t least_padding = op.ceil_mode ? 0 : -largest_value;
  complete_values(rules, "kernel", op.kernel, src, 1, 1);
  complete_values(rules, "strides", op.strides, src, 1, 1);
  complete_values(rules, "dilations", op.dilations, src, 1, 1);
  complete_values(rules, "padding_begin", op.padding_begin, src, least_padding, 0);
  complete_values(rules, "padding_end", op.padding_end, src, least_padding, 0);

  Dims space = window::space_of(src.desc);
  for (int axis = 0; axis < space.size(); ++axis) {
    const std::int64_t size = space[axis];
    const std::int64_t extent = (op.kernel[axis] - 1) * op.dilations[axis] + 1;
    space[axis] = pooled_size(size, extent, op.strides[axis], op.padding_begin[axis],
                              op.padding_end[axis], op.ceil_mode);
    if (space[axis] == 0 && size > 0) {
      invalid("{}: kernel[{}] spans {} positions; it must fit the {} that {} has with its padding",
              rules.primitive, axis, extent, size + op.padding_begin[axis] + op.padding_end[axis],
              src.name);
    }
  }
  window::complete_output(rules, src, dst, space);
}

template <class Op>
void complete_indices(const Rules& rules, Op& op, bool used, Named src, Named dst) {
  if (!used) {
    if (!op.indices.given()) return;
    invalid("{}: indices is given; it must be left out unless max pooling saves or reads them",
            rules.primitive);
  }
  double volume = 1;
  for (const std::int64_t size : index_box(op.kernel, src.desc, dst.desc)) {
    volume *= static_cast<double>(size);
  }
  if (volume > largest_value) {
    fail(ErrorCode::limit_exceeded, "{}: a window has {} elements; with indices the limit is {}",
         rules.primitive, volume, largest_value);
  }
  const bool small = volume <= 256;
  if (!op.indices.given()) op.indices = dst.desc.dense(small ? DType::u8 : DType::s32);
  rules.same_dims("indices", op.indices, dst.name, dst.desc.dims());
  if (op.indices.dtype() != DType::s32 && (op.indices.dtype() != DType::u8 || !small)) {
    invalid("{}: indices is of type {}; it must be {} for windows of {} elements", rules.primitive,
            name(op.indices.dtype()), small ? "u8 or s32" : "s32", volume);
  }
}

template <class Op>
std::vector<window::Mapping> mappings(const Op& op, const TensorDesc& src, const TensorDesc& dst) {
  using enum window::Weighting;
  const Dims box = index_box(op.kernel, src, dst);
  std::vector<window::Mapping> space(box.size());
  std::int64_t number_pitch = op.indices.given() ? 1 : 0;
  for (int i = box.size() - 1; i >= 0; --i) {
    window::Mapping& axis = space[i];
    axis = {.src_size = src.dims()[i + 2],
            .dst_size = dst.dims()[i + 2],
            .number_pitch = static_cast<int>(number_pitch),
            .weighting = op.alg == PoolingAlg::max ? none : mean,
            .backward = std::is_same_v<Op, PoolingBackward>};
    number_pitch *= box[i];
    if (op.kernel.size() > 0) {
      axis.scale = op.strides[i];
      axis.dilation = op.kernel[i] > 1 ? op.dilations[i] : 1;
      axis.low = -op.padding_begin[i];
      axis.high = axis.low + (op.kernel[i] - 1) * axis.dilation;
      axis.padded_end = axis.src_size + op.padding_end[i];
      if (op.alg == PoolingAlg::average_with_padding) axis.weighting = mean_with_padding;
    } else if (axis.dst_size > 0) {
      const std::int64_t common = std::gcd(axis.src_size, axis.dst_size);
      axis.scale = axis.src_size / common;
      axis.divisor = axis.dst_size / common;
      axis.high = axis.scale - 1;
    }
  }
  return space;
}

template <class Op>
std::string shared_line(const Op& op, std::string_view direction, const TensorDesc& src,
                        const TensorDesc& dst, const std::string& attributes) {
  using window::space_text;
  constexpr std::string_view algs[] = {"max", "avg_np", "avg_p"};
  Dims gaps = op.dilations;
  for (int axis = 0; axis < gaps.size(); ++axis) --gaps[axis];
  return text("--pool --dir={}{} --alg={}{}{} {}{}{}{}{}{}{}", direction,
              types_and_tags("dt", "tag", {&src, &dst, &op.indices}),
              algs[static_cast<int>(op.alg)], op.ceil_mode ? " --ceil=true" : "", attributes,
              window::image_text(src), space_text('o', window::space_of(dst)),
              space_text('k', op.kernel), space_text('s', op.strides), space_text('d', gaps),
              space_text('p', op.padding_begin), space_text('e', op.padding_end));
}

}  // namespace

std::int64_t pooled_size(std::int64_t size, std::int64_t extent, std::int64_t stride,
                         std::int64_t padding_begin, std::int64_t padding_end, bool ceil_mode) {
  const std::int64_t room = size + padding_begin + padding_end - extent;
  std::int64_t last = (ceil_mode ? window::divide_up : window::divide_down)(room, stride);
  if (ceil_mode && last * stride >= size + padding_begin) --last;
  return std::max<std::int64_t>(last + 1, 0);
}

Dims index_box(const Dims& kernel, const TensorDesc& src, const TensorDesc& dst) {
  if (kernel.size() > 0) return kernel;
  Dims box = window::space_of(src);
  for (int axis = 0; axis < box.size(); ++axis) {
    const std::int64_t out = dst.dims()[axis + 2];
    box[axis] = out == 0 ? 1 : box[axis] / out + (box[axis] % out == 0 ? 0 : 2);
  }
  return box;
}

Pooling Traits<Pooling>::complete(Pooling op) {
  const Rules rules{name};
  const Named source{"src", op.src};
  const Named result{"dst", op.dst};
  complete_windows(rules, op, source, result);
  if (op.save_indices && op.alg != PoolingAlg::max) {
    invalid("{}: save_indices is true; it must be false for an average", name);
  }
  complete_indices(rules, op, op.save_indices, source, result);
  rules.post_ops(op.post_ops, op.dst);
  return op;
}

Arguments Traits<Pooling>::arguments(const Pooling& op) {
  return with_post_ops({window::gathered("src", op.src),
                        output("dst", op.dst),
                        {"indices", op.indices, op.save_indices ? Use::output : Use::none}},
                       op.post_ops);
}

WindowProblem Traits<Pooling>::problem(const Pooling& op, const Arguments& arguments) {
  using window::Fold;
  ChainBuilder builder(arguments);
  builder.post_ops(op.post_ops, post_ops, dst);
  const bool largest = op.alg == PoolingAlg::max;
  return {.tensors = arguments,
          .src = src,
          .dst = dst,
          .indices = op.save_indices ? indices : -1,
          .space = mappings(op, op.src, op.dst),
          .fold = op.save_indices ? Fold::max_and_index
                  : largest       ? Fold::max
                                  : Fold::sum,
          .initial = largest ? -std::numeric_limits<float>::infinity() : 0,
          .chain = std::move(builder.chain)};
}

std::string Traits<Pooling>::line(const Pooling& op, Slots) {
  return shared_line(op, op.save_indices ? "FWD_D" : "FWD_I", op.src, op.dst,
                     post_ops_text(op.post_ops));
}

PoolingBackward Traits<PoolingBackward>::complete(PoolingBackward op) {
  const Rules rules{name};
  const Named source{"diff_src", op.diff_src};
  const Named result{"diff_dst", op.diff_dst};
  complete_windows(rules, op, source, result);
  rules.floating("diff_src", op.diff_src.dtype());
  rules.floating("diff_dst", op.diff_dst.dtype());
  complete_indices(rules, op, op.alg == PoolingAlg::max, source, result);
  return op;
}

Arguments Traits<PoolingBackward>::arguments(const PoolingBackward& op) {
  return {window::gathered("diff_dst", op.diff_dst), window::gathered("indices", op.indices),
          output("diff_src", op.diff_src)};
}

WindowProblem Traits<PoolingBackward>::problem(const PoolingBackward& op,
                                               const Arguments& arguments) {
  const bool largest = op.alg == PoolingAlg::max;
  return {.tensors = arguments,
          .src = diff_dst,
          .dst = diff_src,
          .indices = largest ? indices : -1,
          .space = mappings(op, op.diff_src, op.diff_dst),
          .fold = largest ? window::Fold::select : window::Fold::sum};
}

std::string Traits<PoolingBackward>::line(const PoolingBackward& op, Slots) {
  return shared_line(op, "BWD_D", op.diff_src, op.diff_dst, "");
}

}  // namespace treadle::detail
