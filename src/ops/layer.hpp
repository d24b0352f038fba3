#pragma once

// Inner product, convolution and deconvolution, in their three passes, as one operation. An inner
// product is a convolution whose kernel covers its source.

#include "ops/contraction.hpp"

namespace treadle::detail {

enum class LayerKind : std::uint8_t { inner_product, convolution, deconvolution };
enum class LayerPass : std::uint8_t { forward, data, weights };

/// The members of any of the nine operations. A gradient goes by its tensor's name.
struct Layer {
  std::string_view name;
  LayerKind kind;
  LayerPass pass;
  TensorDesc src{};
  TensorDesc weights{};
  TensorDesc bias{};
  TensorDesc dst{};
  Dims strides{};
  Dims dilations{};
  Dims padding_begin{};
  Dims padding_end{};
  std::int64_t groups = 1;
  PostOps post_ops{};
  Quantization src_quantization{};
  Quantization weights_quantization{};
  Quantization dst_quantization{};
  MathMode math = MathMode::strict;

  /// Validates, and fills in all but the weights' layout.
  void complete();
  Arguments arguments() const;
  ContractionProblem problem(const Arguments& arguments) const;
  std::string line() const;

  /// The arguments' names in this pass.
  const char* label(ContractionSlots::Slot slot) const;
  /// The weights' axis of output channels: 1 if they have an axis of groups.
  int output_axis() const { return weights.rank() - src.rank(); }
  std::int64_t taps(int space) const { return weights.dims()[output_axis() + 2 + space]; }

  /// Calls `visit(op's, layer's)` for each member of `op`.
  template <class Op, class Visit>
  void pair_with(Op& op, const Visit& visit) {
    if constexpr (requires { op.diff_src; }) {
      visit(std::tie(op.diff_src, op.weights, op.diff_dst), std::tie(src, weights, dst));
    } else if constexpr (requires { op.diff_weights; }) {
      visit(std::tie(op.src, op.diff_weights, op.diff_bias, op.diff_dst),
            std::tie(src, weights, bias, dst));
    } else {
      visit(std::tie(op.src, op.weights, op.bias, op.dst, op.post_ops),
            std::tie(src, weights, bias, dst, post_ops));
      visit(std::tie(op.src_quantization, op.weights_quantization, op.dst_quantization),
            std::tie(src_quantization, weights_quantization, dst_quantization));
    }
    if constexpr (requires { op.strides; }) {
      visit(std::tie(op.strides, op.dilations, op.padding_begin, op.padding_end, op.groups),
            std::tie(strides, dilations, padding_begin, padding_end, groups));
    }
    visit(std::tie(op.math), std::tie(math));
  }

  template <class Op>
  Op as() {
    Op op;
    pair_with(op, [](auto theirs, auto own) { theirs = own; });
    return op;
  }
};

template <class Op, LayerKind Kind, LayerPass Pass>
struct LayerTraits : ContractionSlots {
  static Layer layer(const Op& op) {
    Layer layer{Traits<Op>::name, Kind, Pass};
    layer.pair_with(op, [](auto theirs, auto own) { own = theirs; });
    return layer;
  }

  static Op complete(const Op& op) {
    Layer whole = layer(op);
    whole.complete();
    return whole.as<Op>();
  }

  /// Gives the weights a layout, if the caller has left that open.
  static void choose_weights(Op& op, const Device& device) {
    Layer whole = layer(op);
    if (!whole.weights.is_any()) return;
    const ContractionProblem plain = whole.problem(whole.arguments());
    whole.weights = plain.packed_weights(
        Pass == LayerPass::weights ? Packing{} : device.packing(plain), whole.weights.dtype());
    op = whole.as<Op>();
  }

  static Arguments arguments(const Op& op) { return layer(op).arguments(); }
  static ContractionProblem problem(const Op& op, const Arguments& arguments) {
    return layer(op).problem(arguments);
  }
  static std::string line(const Op& op, Slots) { return layer(op).line(); }
};

}  // namespace treadle::detail
