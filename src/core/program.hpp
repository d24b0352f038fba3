#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/argument.hpp"
#include "core/step.hpp"

namespace treadle::detail {

struct Axis {
  std::int64_t size = 1;
  std::int64_t stride = 0;
  friend bool operator==(const Axis&, const Axis&) = default;
};

/// Where a tensor's elements are, as a function of a program's flat index. Each tensor has axes of
/// its own, merged as far as its strides allow, so a dense one has a single axis.
struct Access {
  int slot = -1;
  DType type = DType::f32;
  int first_axis = 0;  ///< In `Program::axes`, innermost first.
  int rank = 0;
  std::int64_t offset = 0;  ///< In elements.
};

struct Step : Formula {
  Access operand{};
  bool has_operand() const { return action < Action::binary_saved; }
};

using Chain = std::vector<Step>;

/// A chain and its destination, laid over the flat indices 0 to count - 1.
struct Program {
  std::int64_t count = 0;
  Chain steps;
  Access dst;
  Conversion conversion;
  /// For stochastic rounding: its offsets are row-major element numbers, its slot the seed's.
  Access counter;
  std::vector<Axis> axes;

  std::span<const Axis> axes_of(const Access& access) const {
    return std::span(axes).subspan(access.first_axis, access.rank);
  }
  bool is_dense(const Access& access) const {
    return access.rank == 1 && axes[access.first_axis].stride == 1;
  }
};

/// A loop of a program: `size` steps of `weight` positions along a tensor axis.
struct Loop {
  int axis = 0;
  std::int64_t weight = 1;
  std::int64_t size = 1;
};

/// Says that a chain's first operand is read with an axis cut into `groups` equal groups: position
/// i * groups + g has element i of group g.
struct AxisShuffle {
  int axis = -1;
  std::int64_t groups = 1;
};

/// Lays `chain` over the box of the destination that starts at `corner`, with `loops` innermost
/// first. No loop may cross a block's edge in any tensor, nor a multiple of the shuffle's `groups`.
Program address(std::span<const Argument> tensors, int dst, const Chain& chain, const Dims& corner,
                std::span<const Loop> loops, Conversion conversion = {}, int seed = -1,
                AxisShuffle shuffle = {});

/// A step whose operand lies along another axis than the destination does, so that it is best read
/// in tiles. The flat index is then (outer, row, middle, column), where the destination is
/// contiguous along columns and the operand along rows.
struct Transposition {
  int step = -1;
  std::int64_t columns = 0;
  std::int64_t middle = 0;
  std::int64_t rows = 0;
  std::int64_t column_stride = 0;  ///< The operand's.
};

Transposition find_transposition(const Program& program);

}  // namespace treadle::detail
