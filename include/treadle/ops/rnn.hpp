#pragma once

#include <cstdint>

#include "treadle/math_mode.hpp"
#include "treadle/quantization.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// What one step computes. Below, a gate's name stands for W x + U h + b with that gate's weights.
enum class RnnCell : std::uint8_t {
  vanilla,  ///< One gate a: h = activation(a).
  lstm,     ///< Gates i, f, g, o: c = sigmoid(f) c + sigmoid(i) tanh(g), h = sigmoid(o) tanh(c).
  /// Gates u, r, o, where o takes U (sigmoid(r) h): h = sigmoid(u) h + (1 - sigmoid(u)) tanh(o).
  gru,
  /// Linear before reset, as in PyTorch: o takes sigmoid(r) (U h + b'), and b' is a fourth bias.
  lbr_gru,
};

enum class RnnActivation : std::uint8_t { tanh, relu, logistic };

enum class RnnDirection : std::uint8_t {
  left_to_right,
  right_to_left,
  concat,  ///< Both; the output has the channels of left to right first.
  sum,     ///< Both; the outputs are added.
};

/// A stack of recurrent layers. The shapes, whatever the strides, are
///
///     src_layer       steps, batch, inputs
///     dst_layer       steps, batch, hidden (twice that for `concat`)
///     states          layers, directions, batch, hidden
///     weights_layer   layers, directions, inputs, gates, hidden
///     weights_iter    layers, directions, hidden, gates, hidden
///     bias            layers, directions, gates (4 for `lbr_gru`), hidden
///
/// A single step of `vanilla` or `lstm` may have a src_iter of any width, with weights_iter to
/// match. Tensors are f32, bf16 or f16 in any mix; for 8 bits see `data_scale`. Sums and states are
/// f32, but the hidden state is rounded to src_layer's type where it enters a product.
struct TREADLE_API Rnn {
  RnnCell cell = RnnCell::vanilla;
  RnnActivation activation = RnnActivation::tanh;  ///< For `vanilla`.
  float negative_slope = 0;                        ///< For `relu`; at least 0.
  RnnDirection direction = RnnDirection::left_to_right;
  /// With both directions: each layer reads the joined output of the one before, as in PyTorch.
  /// Otherwise each direction is a stack of its own, as in oneDNN.
  bool join_each_layer = false;

  TensorDesc src_layer{};
  TensorDesc src_iter{};    ///< Optional: the initial hidden state, else zeros.
  TensorDesc src_iter_c{};  ///< Optional, for `lstm`: the initial cell state, else zeros.
  /// With `TensorDesc::any`, the plan chooses a packed layout; so too for the other weights.
  TensorDesc weights_layer{};
  /// Optional: takes over from weights_layer, which then has one layer, for all layers after the
  /// first. It is needed where those have another number of inputs than the first.
  TensorDesc weights_deeper{};
  TensorDesc weights_iter{};
  TensorDesc bias{};        ///< Optional.
  TensorDesc dst_layer{};   ///< Default: dense, with src_layer's type and order of axes.
  TensorDesc dst_iter{};    ///< Default: row-major, of src_iter's type or else src_layer's.
  TensorDesc dst_iter_c{};  ///< For `lstm`. Default: row-major, of src_iter_c's type or else f32.

  /// Each call gives a length for each sequence, which counts as 0 if below and as `steps` if
  /// above. Right to left starts at a sequence's own end. Past that end src_layer is ignored and
  /// dst_layer is zero.
  bool variable_lengths = false;
  /// Also writes the workspace, which the backward pass needs. Not for 8 bits.
  bool training = false;
  /// Inferred: allocate `plan.op().workspace.bytes()`. Its content is the library's own.
  TensorDesc workspace{};

  /// For inference in 8 bits, src_layer is u8 or s8 and all weights are s8. src_iter, dst_layer and
  /// dst_iter may then have src_layer's type too, and in each such tensor an element q stands for
  /// data_scale * (q - data_zero_point).
  float data_scale = 1;
  float data_zero_point = 0;
  /// For 8 bits: scales that all weights share. They may vary along axes 3 and 4. No zero point.
  Quantization weights_quantization{};
  MathMode math = MathMode::strict;

  struct Args {
    const void* src_layer = nullptr;
    const void* src_iter = nullptr;
    const void* src_iter_c = nullptr;
    const void* weights_layer = nullptr;
    const void* weights_deeper = nullptr;
    const void* weights_iter = nullptr;
    const void* bias = nullptr;
    const std::int32_t* lengths = nullptr;  ///< With `variable_lengths`; in the engine's memory.
    void* dst_layer = nullptr;
    void* dst_iter = nullptr;    ///< Optional. May be src_iter itself.
    void* dst_iter_c = nullptr;  ///< Optional. May be src_iter_c itself.
    void* workspace = nullptr;   ///< With `training`.
    QuantizationArgs weights_quantization{};
  };
};

/// The gradients of `Rnn`, whose members of the same names it must repeat, though layouts may
/// differ. The gates' gradients are rounded to src_layer's type where they enter a product.
struct TREADLE_API RnnBackward {
  RnnCell cell = RnnCell::vanilla;
  RnnActivation activation = RnnActivation::tanh;
  float negative_slope = 0;
  RnnDirection direction = RnnDirection::left_to_right;
  bool join_each_layer = false;

  TensorDesc src_layer{};
  TensorDesc src_iter{};
  TensorDesc src_iter_c{};
  TensorDesc weights_layer{};  ///< `TensorDesc::any` may choose another layout than forward.
  TensorDesc weights_deeper{};
  TensorDesc weights_iter{};

  TensorDesc diff_dst_layer{};   ///< Default: dense, with src_layer's type and order of axes.
  TensorDesc diff_dst_iter{};    ///< Optional; else zeros.
  TensorDesc diff_dst_iter_c{};  ///< Optional, for `lstm`; else zeros.
  TensorDesc diff_src_layer{};   ///< Default: dense, with src_layer's type and order of axes.
  TensorDesc diff_src_iter{};    ///< Default: row-major, of src_iter's type or else src_layer's.
  TensorDesc diff_src_iter_c{};  ///< For `lstm`. Default: row-major, of src_iter_c's type or f32.
  /// Default: dense, with the weights' type and order of axes; row-major if theirs is packed.
  TensorDesc diff_weights_layer{};
  TensorDesc diff_weights_deeper{};
  TensorDesc diff_weights_iter{};
  TensorDesc diff_bias{};  ///< Default: row-major f32.

  bool variable_lengths = false;
  /// Adds the gradients of weights and bias to what their tensors hold.
  bool accumulate = false;
  TensorDesc workspace{};  ///< Inferred, and the same as the forward pass's.
  MathMode math = MathMode::strict;

  /// Every output is optional.
  struct Args {
    const void* src_layer = nullptr;
    const void* src_iter = nullptr;
    const void* src_iter_c = nullptr;
    const void* weights_layer = nullptr;
    const void* weights_deeper = nullptr;
    const void* weights_iter = nullptr;
    const std::int32_t* lengths = nullptr;
    const void* workspace = nullptr;  ///< Stays valid for further calls.
    const void* diff_dst_layer = nullptr;
    const void* diff_dst_iter = nullptr;
    const void* diff_dst_iter_c = nullptr;
    void* diff_src_layer = nullptr;
    void* diff_src_iter = nullptr;
    void* diff_src_iter_c = nullptr;
    void* diff_weights_layer = nullptr;
    void* diff_weights_deeper = nullptr;
    void* diff_weights_iter = nullptr;
    void* diff_bias = nullptr;
  };
};

}  // namespace treadle
