#pragma once

// What the two passes of a recurrent network share.

#include <array>

#include "composed/rnn.hpp"
#include "composed/views.hpp"

namespace treadle::detail::composed {

/// One product with some gates of weights_iter, and the stage that follows it. A layer's launches
/// alternate between two of these, each of which writes the other's factor.
struct RnnPhase {
  RnnStage stage = RnnStage::vanilla;
  int first_gate = 0;
  int gates = 1;
  TensorView factor{};   ///< Directions, batch, terms.
  TensorView weights{};  ///< Directions, terms, columns.
  TensorView sums{};     ///< Not given if the kernel multiplies; so too `multiply`.
  ViewComposer::Part multiply{};
};

/// Makes the `RnnStep` of each launch of a layer, and runs it.
struct RnnRecurrence {
  RnnShape shape;
  RnnStep common;
  std::array<RnnPhase, 2> phases;
  std::function<void(Queue&, const RnnStep&)> kernel;

  int phases_per_step() const { return shape.cell == RnnCell::gru ? 2 : 1; }
  /// Launch number `launch` with its product, where the forward pass has made `step` steps.
  RnnStep start(const ViewFrame& frame, std::int64_t launch, std::int64_t step,
                bool has_product = true) const;
  /// Of a view whose axes start with directions and batch. It need not be given.
  static RnnRows rows(const ViewFrame& frame, const TensorView& view);
  /// The same from `plane` on, of one whose axes start with directions, steps and batch.
  RnnRows rows(const ViewFrame& frame, const TensorView& view, std::int64_t step,
               int plane = 0) const;
};

class RnnNetwork : protected RnnSlots {
 protected:
  RnnNetwork(const Planner& planner, const RnnProblem& problem, const RnnKernel& kernel);

  /// Whether `matrix` can cut a tensor of the weights' shape.
  static bool has_matrices(const TensorView& weights);
  /// Directions, inputs, and the units of some gates.
  static TensorView matrix(const TensorView& weights, std::int64_t layer, int first_gate,
                           int gates);
  /// All gates of a layer, from the first layer's weights or the deeper ones'.
  TensorView layer_matrix(const TensorView& first, const TensorView& deeper,
                          std::int64_t layer) const;

  /// An input as it is, if it is f32 with contiguous units, and else as such a copy.
  TensorView f32_input(int slot);
  /// Adds the steps from the elements of an 8-bit tensor to what they stand for, or back.
  void dequantize(ViewChain& chain) const;
  void quantize(ViewChain& chain, const TensorView& dst) const;
  /// Copies a state, or zeros if it is not given.
  void load_state(const TensorView& dst, const TensorView& src);
  /// A tensor of steps, batch and the joined outputs, by directions, steps, batch and units.
  TensorView by_direction(const TensorView& joined) const;
  /// src_layer as a matrix of all steps.
  TensorView source_matrix();

  /// What makes real sums of a product with these gates' 8-bit weights; else nothing.
  ViewChain scaling(const TensorView& weights, int first_gate, int gates);
  RnnRecurrence recurrence(std::int64_t layer);

  const RnnProblem& problem_;
  const RnnKernel& kernel_;
  ViewComposer composer_;
  const DType type_;
  TensorView weights_layer_;
  TensorView weights_deeper_;
  TensorView weights_iter_;

 private:
  TensorView weights_with_matrices(int slot);
  TensorView recurrent_weights(const TensorView& weights);
};

Answer plan_rnn_forward(const Planner& planner, const RnnProblem& problem, const RnnKernel& kernel);
Answer plan_rnn_backward(const Planner& planner, const RnnProblem& problem,
                         const RnnKernel& kernel);

}  // namespace treadle::detail::composed
