#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/program.hpp"

namespace treadle::detail {

/// The arithmetic that a map needs.
enum class Arithmetic : std::uint8_t {
  f32,
  /// Its s32 inputs must not pass through f32. All values are whole: int64 and double both serve.
  integer,
  /// The same, with fractions; f32 is within the contract where a device has no double.
  prefer_f64,
  f64,
};

/// A pass over blocks that are only partly filled. Where its flat index modulo `size` is `filled`
/// or more, it reads nothing and stores 0.
struct LastBlocks {
  Program pass;
  int size = 1;
  int filled = 1;
};

/// What eltwise, binary, sum, reorder and shuffle come down to: a chain that gives each element of
/// `dst`.
struct MapProblem {
  /// `exact` says that the chain is a primitive alone, with no post-op or quantization. `seed` is
  /// the slot of the seed for stochastic rounding.
  MapProblem(std::span<const Argument> tensors, int dst, Chain chain, bool exact = true,
             Conversion conversion = {}, int seed = -1, AxisShuffle shuffle = {});

  std::span<const Argument> tensors;
  int dst;
  Chain chain;
  bool exact;
  Conversion conversion;
  int seed;
  AxisShuffle shuffle;

  Arithmetic arithmetic = Arithmetic::f32;
  /// The same work as strided loops. Blocked layouts take several passes: the whole blocks first,
  /// then the partial ones, then zeros for the padding.
  std::vector<Program> passes;
  /// For a plain reorder whose only padding is in the innermost block: the work of the last two
  /// passes in one, which writes whole cache lines.
  std::optional<LastBlocks> last_blocks;
  /// Why there are no passes, if the blocks of the layouts cannot be walked together.
  const char* obstacle = nullptr;
};

}  // namespace treadle::detail
