#pragma once

// What batch and layer normalization, softmax, reduction and PReLU's gradient come down to: the
// elements along some axes are reduced to a target, whose result is then applied to each of them.

#include <array>
#include <span>

#include "core/line_formula.hpp"
#include "core/program.hpp"

namespace treadle::detail {

/// A slot of -1 is unused, and that of an optional argument may be null at a call.
struct LineSlots {
  /// The tensors of the whole shape.
  enum Role : std::uint8_t {
    x,
    dy,
    /// Added to x; or, where there is a dy, dy counts only where this is positive.
    extra,
    dst,
    /// Receives x, or dy, as `extra` has changed it.
    changed,
    roles
  };

  std::array<int, roles> whole{-1, -1, -1, -1, -1};
  /// With a value for each target: mean, variance, scale and shift, or a slope.
  std::array<int, 4> target_inputs{-1, -1, -1, -1};
  std::array<int, 2> target_outputs{-1, -1};
  /// With a value for each position along the reduced axes: scale and shift, and their gradients.
  std::array<int, 2> position_inputs{-1, -1};
  std::array<int, 2> position_outputs{-1, -1};
};

/// The tensors as (outer, length, inner). A line runs along `length`, and has the number
/// outer * inner + column. If inner is 1, lines are contiguous; else columns are.
///
/// Where more axes are reduced than lines can run along, several lines are the members of one
/// target. A line's number then has the digits (high, middle, low), of which either the middle one
/// or the other two tell its target.
struct LineShape {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
  std::int64_t low = 1;
  std::int64_t middle = 1;
  bool middle_is_target = true;

  std::int64_t lines() const { return outer * inner; }
  std::int64_t targets() const { return middle_is_target ? middle : lines() / middle; }
  std::int64_t members() const { return lines() / targets(); }
  std::int64_t target_of(std::int64_t line) const {
    return middle_is_target ? line / low % middle : line / low / middle * low + line % low;
  }
  std::int64_t line_of(std::int64_t target, std::int64_t member) const {
    const std::int64_t digit = middle_is_target ? target : member;
    const std::int64_t others = middle_is_target ? member : target;
    return (others / low * middle + digit) * low + others % low;
  }
};

/// A tensor's strides, beside the 1 of its columns.
struct LineView {
  std::int64_t outer_stride = 0;
  std::int64_t step = 1;  ///< From a line's element to its next.
};

struct LineLayout : LineShape {
  const char* obstacle = nullptr;  ///< Why the kernels can't see the tensors so.
  std::array<LineView, LineSlots::roles> views{};
  /// The axes of more than one element, innermost first: the order of the flat index.
  std::vector<Loop> loops{};

  bool is_dense(LineView view) const {
    return (length == 1 || view.step == inner) &&
           (outer == 1 || view.outer_stride == length * inner);
  }
};

struct LineProblem : LineSlots {
  std::span<const Argument> tensors;
  LineKind kind = LineKind::reduce;
  LineFormula formula{};
  AxisMask reduced = 0;
  /// Runs before `dst` is stored, or the first target output if there is no `dst`.
  Chain chain{};

  const TensorDesc& desc(int slot) const { return tensors[slot].desc; }
  /// The slot, unless the plan has no such argument.
  int if_used(int slot) const { return tensors[slot].use == Use::none ? -1 : slot; }
  /// Sets `reduced`, and the count in `formula`.
  void reduce_along(AxisMask axes);

  /// Whether results depend on the sums even if the call takes no target output.
  bool always_sums() const { return !formula.supplied_statistics; }

  /// The kernels need every tensor of targets or positions to be dense, in x's order of axes.
  TensorDesc in_order(int slot, DType type) const;
  LineLayout layout() const;
  /// What stores a whole tensor, over the layout's flat index.
  Program storing(const LineLayout& layout, Role role) const;
};

}  // namespace treadle::detail
