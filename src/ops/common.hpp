#pragma once

// The parts of validation, lowering and problem lines that operations share.

#include <initializer_list>
#include <string>
#include <string_view>
#include <tuple>

#include "core/argument.hpp"
#include "core/fail.hpp"
#include "core/map_problem.hpp"
#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"

namespace treadle::detail {

template <class Op>
struct Traits;

/// The rules of one primitive, whose name starts each message.
struct Rules {
  std::string_view primitive;

  void given(std::string_view name, const TensorDesc& desc) const;
  /// Given, and of one of the six types that every primitive computes with.
  void tensor(std::string_view name, const TensorDesc& desc) const;
  void floating(std::string_view name, DType type) const;
  void not_negative(std::string_view name, float value) const;
  void same_dims(std::string_view name, const TensorDesc& desc, std::string_view other,
                 const Dims& dims) const;
  void broadcasts(std::string_view name, const TensorDesc& desc, const Dims& dims) const;
  void function(std::string_view name, const Activation& function) const;
  void post_ops(const PostOps& post_ops, const TensorDesc& dst) const;
  void quantization(std::string_view name, const Quantization& quantization, int rank) const;
};

/// The shape with the size 1 on all other axes.
Dims along(Dims dims, AxisMask axes);
/// Those along which `part` broadcasts to `whole`.
AxisMask broadcast_axes(const Dims& part, const Dims& whole);

/// Fills in a descriptor that was left out, as a dense one like `model`.
void default_to(TensorDesc& desc, const TensorDesc& model);

/// Completes diff_dst and diff_src like `data`, the forward pass's tensor.
template <class Op>
void complete_gradients(const Rules& rules, Op& op, const char* name, const TensorDesc& data) {
  rules.given(name, data);
  default_to(op.diff_dst, data);
  default_to(op.diff_src, data);
  rules.floating(name, data.dtype());
  rules.floating("diff_dst", op.diff_dst.dtype());
  rules.floating("diff_src", op.diff_src.dtype());
  rules.same_dims("diff_dst", op.diff_dst, name, data.dims());
  rules.same_dims("diff_src", op.diff_src, name, data.dims());
}

/// A tensor that may be the output itself.
Argument input(const char* name, const TensorDesc& desc);
Argument output(const char* name, const TensorDesc& desc);
/// A quantization's values, as a tensor that broadcasts to `quantized`.
Argument scale_argument(const char* name, const Quantization& q, const TensorDesc& quantized);
Argument zero_point_argument(const char* name, const Quantization& q, const TensorDesc& quantized);
/// Appends the post-ops' operands.
Arguments with_post_ops(Arguments arguments, const PostOps& post_ops);

/// Builds a chain over an operation's arguments. A quantization is known by its scale's slot; the
/// zero point's is the next.
class ChainBuilder {
 public:
  explicit ChainBuilder(const Arguments& arguments) : arguments_(arguments) {}

  void add(const Formula& formula, int slot = -1);
  void eltwise(const Activation& function);
  void dequantize(int scale);
  void post_ops(const PostOps& post_ops, int first_operand, int dst);
  void quantize(int scale);

  Chain chain;
  /// No post-op or quantization has been added.
  bool exact = true;

 private:
  void add_if_used(BinaryAlg alg, int slot);

  const Arguments& arguments_;
};

/// " --dt=f32:s8 --tag=ab:ba"
std::string types_and_tags(std::string_view types, std::string_view tags,
                           std::initializer_list<const TensorDesc*> tensors);
std::string tag_text(const TensorDesc& desc);
std::string shape_text(const Dims& dims);
std::string post_ops_text(const PostOps& post_ops);
std::string quantization_text(
    std::initializer_list<std::pair<std::string_view, Quantization>> tensors);
std::string in_place_text(const void* src, const void* dst);

}  // namespace treadle::detail
