#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/program.hpp"

namespace treadle::detail {

struct ConcatProblem {
  struct Input {
    /// A load of the source, then the steps of its quantization.
    Chain chain;
    std::int64_t start;  ///< On the destination's `axis`.

    int slot() const { return chain[0].operand.slot; }
  };

  std::span<const Argument> tensors;
  int dst;
  int axis;
  std::vector<Input> inputs{};  ///< Those that are not empty.
  Chain epilogue{};             ///< Post-ops, and the destination's quantization.
};

/// The tensors over one list of axes, innermost first, merged as far as all their strides allow.
/// Only the size of axis number `joined` differs between them.
struct ConcatAxes {
  int joined = -1;
  std::vector<Axis> dst;
  std::vector<std::vector<Axis>> inputs;
};

/// Nothing if the tensors are empty, or have different blocks or padding.
std::optional<ConcatAxes> shared_axes(const ConcatProblem& problem);

/// A concat that is a plain copy, in which each row of the destination is a contiguous row of each
/// input in turn. Lengths are in bytes.
struct ConcatRows {
  struct Input {
    int slot;
    std::int64_t start;  ///< In the destination's row.
    std::int64_t width;
    std::int64_t pitch;
  };

  int dst = -1;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  std::int64_t pitch = 0;
  std::vector<Input> inputs{};
};

std::optional<ConcatRows> as_rows(const ConcatProblem& problem);

inline constexpr const char* not_rows = "it is not a plain copy of contiguous rows of one type";

}  // namespace treadle::detail
