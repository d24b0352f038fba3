#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "treadle/functions.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// x = alg(x, operand), for any alg but select. The operand has the destination's rank, and
/// broadcasts along its axes of size 1.
struct BinaryPostOp {
  BinaryAlg alg = BinaryAlg::add;
  TensorDesc operand{};
};

/// x = x > 0 ? x : x * slope. The slope broadcasts like a binary operand.
struct PReluPostOp {
  TensorDesc slope{};
};

/// x += scale * (dst - zero_point), with what the destination held before the call.
struct SumPostOp {
  float scale = 1;
  std::int32_t zero_point = 0;
  /// Reads the destination as another type of the same size.
  std::optional<DType> dtype{};
};

/// A step that runs in f32 on a primitive's result, before it is rounded.
using PostOp = std::variant<Activation, BinaryPostOp, PReluPostOp, SumPostOp>;
using PostOps = std::vector<PostOp>;

/// At a call: one pointer for each binary or PReLU post-op, in the chain's order.
using PostOpOperands = std::vector<const void*>;

}  // namespace treadle
