#pragma once

// A product's chain, laid over the batches, rows and columns of the tensor cores' tiles.

#include "gpu/tensor_cores.hpp"

namespace treadle::detail::gpu::tensor {

/// An element's offset is a sum over the three.
struct TileTensor {
  Access access;
  std::vector<Axis> batch;
  std::vector<Axis> rows;
  std::vector<Axis> columns;

  /// Whether each `run` neighbouring columns are one aligned vector.
  bool has_runs_of(int run) const;
};

bool is_constant(std::span<const Axis> axes);

/// The chains that networks mostly have, which run without an interpreter. These are the numbers of
/// their steps, in the order in which they run; -1 for one that is left out.
struct UsualSteps {
  int scales[2] = {-1, -1};  ///< For each column, like the bias.
  int bias = -1;
  int residual = -1;  ///< Adds a 16-bit tensor that is like dst.
  int activation = -1;
  int partner = -1;  ///< Adds or multiplies by such a tensor, if there was no residual.
  int dst_scale = -1;
  int dst_zero_point = -1;
};

struct TileChain {
  TileChain(const ContractionProblem& problem, const Product& product);

  /// Slots that must be aligned to `unit_bytes` for the usual way.
  std::vector<int> usual_slots() const;

  Chain steps;
  TileTensor dst;
  std::vector<TileTensor> operands;  ///< One for each step.
  /// Nothing if the chain, or the layout of one of its tensors, is not usual.
  std::optional<UsualSteps> usual;
};

}  // namespace treadle::detail::gpu::tensor
