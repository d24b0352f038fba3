#pragma once

// What matmul shares with inner product, convolution and deconvolution.

#include "core/contraction_problem.hpp"
#include "ops/common.hpp"

namespace treadle::detail {

/// The slots of all ten operations. A gradient takes the slot of its tensor.
struct ContractionSlots {
  enum Slot : std::uint8_t {
    src,
    weights,
    dst,
    bias,
    src_scale,
    src_zero_point,
    weights_scale,
    weights_zero_point,
    dst_scale,
    dst_zero_point,
    post_ops
  };

  static auto fields(auto& a) {
    if constexpr (requires { a.diff_src; }) {
      return std::tie(a.diff_src, a.weights, a.diff_dst);
    } else if constexpr (requires { a.diff_weights; }) {
      return std::tie(a.src, a.diff_weights, a.diff_dst, a.diff_bias);
    } else {
      return std::tie(a.src, a.weights, a.dst, a.bias, a.src_quantization.scale,
                      a.src_quantization.zero_point, a.weights_quantization.scale,
                      a.weights_quantization.zero_point, a.dst_quantization.scale,
                      a.dst_quantization.zero_point, a.post_ops);
    }
  }
};

/// A tensor that is never the output itself. It may be left out.
Argument separate_input(const char* name, const TensorDesc& desc);

template <class Op>
Arguments forward_arguments(const Op& op) {
  return with_post_ops(
      {separate_input("src", op.src), separate_input("weights", op.weights), output("dst", op.dst),
       separate_input("bias", op.bias),
       scale_argument("src_quantization.scale", op.src_quantization, op.src),
       zero_point_argument("src_quantization.zero_point", op.src_quantization, op.src),
       scale_argument("weights_quantization.scale", op.weights_quantization, op.weights),
       zero_point_argument("weights_quantization.zero_point", op.weights_quantization, op.weights),
       scale_argument("dst_quantization.scale", op.dst_quantization, op.dst),
       zero_point_argument("dst_quantization.zero_point", op.dst_quantization, op.dst)},
      op.post_ops);
}

void check_math(const Rules& rules, MathMode math);

template <class Op>
void check_attributes(const Rules& rules, const Op& op) {
  rules.post_ops(op.post_ops, op.dst);
  rules.quantization("src_quantization", op.src_quantization, op.src.rank());
  rules.quantization("weights_quantization", op.weights_quantization, op.weights.rank());
  rules.quantization("dst_quantization", op.dst_quantization, op.dst.rank());
  check_math(rules, op.math);
}

/// The type of a destination that is left out.
inline DType result_type(DType src) { return size_of(src) == 1 ? DType::f32 : src; }

/// A vector, or the elements of a row-major tensor, as axis `axis` of `rank`.
TensorDesc along_axis(const TensorDesc& desc, int axis, int rank);

/// Fills in the factors and the chain of a forward problem. A factor's scale goes into the chain
/// if it is said to wait, and must then broadcast to dst, as the bias must.
void set_forward(ContractionProblem& problem, const PostOps& post_ops, bool src_scale_waits,
                 bool weights_scale_waits);

/// The options of a problem line, but for the driver, the direction and the attributes.
std::string tensors_text(const TensorDesc& src, const TensorDesc& weights, const TensorDesc& bias,
                         const TensorDesc& dst, MathMode math);

template <class Op>
std::string options_text(const Op& op) {
  return tensors_text(op.src, op.weights, op.bias, op.dst, op.math) + post_ops_text(op.post_ops) +
         quantization_text({{"src", op.src_quantization},
                            {"wei", op.weights_quantization},
                            {"dst", op.dst_quantization}});
}

}  // namespace treadle::detail
