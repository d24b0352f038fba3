#pragma once

#include <cstdint>

#include "core/device.hpp"
#include "treadle/ops/rnn.hpp"

namespace treadle::detail {

/// The slots of both passes, which start alike.
struct RnnSlots {
  enum Slot : std::uint8_t {
    src_layer,
    src_iter,
    src_iter_c,
    weights_layer,
    weights_deeper,
    weights_iter,
    lengths,
    workspace,

    bias,
    dst_layer,
    dst_iter,
    dst_iter_c,
    weights_scale,
    weights_zero_point,

    diff_dst_layer = workspace + 1,
    diff_dst_iter,
    diff_dst_iter_c,
    diff_src_layer,
    diff_src_iter,
    diff_src_iter_c,
    diff_weights_layer,
    diff_weights_deeper,
    diff_weights_iter,
    diff_bias,
  };
};

struct RnnShape {
  RnnCell cell = RnnCell::vanilla;
  RnnDirection direction = RnnDirection::left_to_right;
  bool join_each_layer = false;
  std::int64_t layers = 1;
  std::int64_t steps = 0;
  std::int64_t batch = 0;
  std::int64_t inputs = 0;
  std::int64_t hidden = 0;
  /// src_iter's width, which is `hidden` unless there is one step.
  std::int64_t initial = 0;

  int directions() const { return direction >= RnnDirection::concat ? 2 : 1; }
  int gates() const { return cell == RnnCell::vanilla ? 1 : cell == RnnCell::lstm ? 4 : 3; }
  int bias_gates() const { return cell == RnnCell::lbr_gru ? 4 : gates(); }
  std::int64_t outputs() const { return direction == RnnDirection::concat ? 2 * hidden : hidden; }
  /// Whether all directions of a layer read the same input.
  bool shares_input(std::int64_t layer) const {
    return layer == 0 || join_each_layer || directions() == 1;
  }
  std::int64_t inputs_of(std::int64_t layer) const {
    return layer == 0 ? inputs : join_each_layer ? outputs() : hidden;
  }
  /// Where in the sequences a direction is after so many steps.
  std::int64_t time_of(int which, std::int64_t step) const {
    return which == 1 || direction == RnnDirection::right_to_left ? steps - 1 - step : step;
  }

  /// The workspace is f32: layers, directions, steps, batch, planes, hidden. Its planes are
  ///
  ///     vanilla   h
  ///     lstm      i f g o c h
  ///     gru       u r o h
  ///     lbr_gru   u r o (U h + b') h
  ///
  /// with each gate after its activation. Past a sequence's end the states stay and the rest is 0.
  int planes() const {
    return cell == RnnCell::vanilla ? 1 : bias_gates() + (cell == RnnCell::lstm ? 2 : 1);
  }
};

/// Either pass of a recurrent network.
struct RnnProblem : RnnShape {
  Arguments tensors;
  bool backward = false;
  RnnActivation activation = RnnActivation::tanh;
  float negative_slope = 0;
  MathMode math = MathMode::strict;
  float data_scale = 1;
  float data_zero_point = 0;
  bool accumulate = false;

  bool has(int slot) const { return tensors[slot].use != Use::none; }
  /// What states and gradients are rounded to where they enter a product.
  DType factor_type() const { return tensors[RnnSlots::src_layer].desc.dtype(); }
};

/// How a device likes the weights of a product.
Packing rnn_packing(const Device& device, DType data, DType weights, std::int64_t terms,
                    std::int64_t columns);

}  // namespace treadle::detail
