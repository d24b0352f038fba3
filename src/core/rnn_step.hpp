#pragma once

// What an engine's kernel gets for one step of a recurrent layer, in all its directions.

#include <cstddef>
#include <cstdint>

#include "treadle/dtype.hpp"
#include "treadle/ops/rnn.hpp"

namespace treadle::detail {

/// The element-wise work that follows one product with weights_iter.
enum class RnnStage : std::uint8_t {
  vanilla,
  lstm,
  lbr_gru,
  /// A GRU's step has two products: forward for u and r and then for o, backward from the later
  /// step's u and r and then from this one's o.
  gru_first,
  gru_second,
  /// Ends the backward pass: `output` is the sums plus `hidden_state`, if there is that.
  initial_gradient,
};

/// A tensor of directions, batch, planes and units, whose last two axes are dense.
struct RnnRows {
  std::byte* data = nullptr;  ///< Null if the step lacks it.
  std::int64_t direction_stride = 0;
  std::int64_t row_stride = 0;
  DType type = DType::f32;
};

/// The most planes that a step's sums have.
inline constexpr int most_rnn_gates = 4;

/// Tensors are f32 unless they are said to be rounded.
struct RnnStep {
  RnnStage stage = RnnStage::vanilla;
  RnnActivation activation = RnnActivation::tanh;
  bool backward = false;
  int directions = 1;
  int sum_planes = 1;
  std::int64_t batch = 0;
  std::int64_t units = 0;
  std::int64_t times[2] = {};  ///< Each direction's place in the sequences.
  const std::int32_t* lengths = nullptr;
  float negative_slope = 0;
  float data_scale = 1;
  float data_zero_point = 0;

  // The product comes as its sums or, for a kernel that multiplies, as its factors, in which each
  // row's and each column's terms are dense. The backward pass starts with neither.
  RnnRows sums{};
  RnnRows factor{};
  RnnRows weights{};
  std::int64_t terms = 0;

  /// Read and written in place; backward, they hold the gradients. A GRU has no cell state, and
  /// keeps u there from its first stage to its second.
  RnnRows hidden_state{};
  RnnRows cell_state{};
  RnnRows next_factor{};  ///< Rounded.
  /// Forward, the layer's output, rounded.
  RnnRows output{};
  RnnRows saved{};  ///< The workspace.

  // Forward.
  RnnRows input_sums{};
  RnnRows bias{};

  // Backward.
  RnnRows diff_output{};
  RnnRows earlier_hidden{};
  RnnRows earlier_cell{};
  /// Rounded, for the products over all steps: a plane for each of the bias's gates, and what
  /// weights_iter multiplied, which for a GRU is h and then r h. Both are 0 past a sequence's end.
  RnnRows diff_gates{};
  RnnRows multiplied{};
  RnnRows mask{};  ///< With lengths: 1 inside a sequence, else 0.
};

}  // namespace treadle::detail
