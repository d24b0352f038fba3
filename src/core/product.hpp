#pragma once

// A contraction as strided loops. Every form of it is one or more of
//
//   dst[batch, row, column] = sum over term of a[batch, row, term] * b[batch, term, column]
//
// where a row and a term each have up to four axes, and a's element counts as zero if the two lead
// outside its tensor. A convolution's rows are pixels, and its terms a patch of channels and taps.
// The gradient of its weights has them the other way round. Its transpose is a product for each
// phase of the stride, with the taps that meet that phase.

#include <array>
#include <cstdint>
#include <vector>

#include "core/contraction_problem.hpp"

namespace treadle::detail {

/// A position in a's space is one number, with a field for each axis along which a window can leave
/// the tensor. So positions are added like offsets, and all axes are tested at once.
using Position = std::uint64_t;

struct Bounds {
  /// Each field's top bit, which is set if the coordinate is not negative.
  Position guards = 0;
  Position sizes = 0;

  constexpr bool contains(Position at) const { return (at & ~(at - sizes) & guards) == guards; }
};

/// An axis of a product, with what a step along it adds to each tensor's offset.
struct Extent {
  std::int64_t size = 1;
  std::int64_t a = 0;
  std::int64_t b = 0;
  std::int64_t dst = 0;
  Position position = 0;
};

/// Innermost first.
using Extents = std::array<Extent, 4>;

std::int64_t count(std::span<const Extent> axes);
/// The offsets of the flat index `index`. Its size is what is left of the innermost axis.
Extent offsets(std::span<const Extent> axes, std::int64_t index);

/// Pixel y and tap k of a product meet a's position `first` + y * `pixel_step` + k * `tap_step`.
/// They are position `first_pixel` + y * `pixel_period` of their tensor, and likewise for taps.
struct Phase {
  std::int64_t pixels;
  std::int64_t taps;
  std::int64_t first;
  std::int64_t pixel_step;
  std::int64_t tap_step;
  std::int64_t first_pixel = 0;
  std::int64_t pixel_period = 1;
  std::int64_t first_tap = 0;
  std::int64_t tap_period = 1;
};

/// The innermost part of an epilogue's flat index.
enum class Along : std::uint8_t {
  columns,  ///< (batch, row, column)
  rows,     ///< (batch, column, row)
  batch,    ///< (row, batch, column)
};

struct Product {
  /// Offsets are those of the first row and term, which may lie outside a. Without a slot, every
  /// element of b is 1.
  Access a;
  Access b;
  Access dst;
  std::vector<Extent> batch;
  /// Of `rows[0]` and `terms[0]`, at most one moves the position. No axis moves it backwards.
  Extents rows;
  Extents terms;
  Extent columns;
  Position origin = 0;
  Bounds bounds;
  /// If b is packed, `columns.b` leads from a panel to the next, and `terms[0].b` holds for whole
  /// runs of terms.
  Packing packing;

  /// The same axes in terms of dst's, for the chain's operands.
  Dims corner;
  std::vector<Loop> batch_loops;
  std::vector<Loop> row_loops;
  Loop column_loop;
  /// A window's spatial axes before any were merged, innermost first.
  std::vector<Phase> phases;

  bool is_bias_gradient() const { return b.slot < 0; }
  /// Rows and terms have one axis each, and never leave a.
  bool is_plain() const {
    return bounds.guards == 0 && count(rows) == rows[0].size && count(terms) == terms[0].size;
  }
  /// The way in which dst's neighbouring elements lie, of columns and rows.
  Along along() const;
  Program epilogue(const ContractionProblem& problem, Along order) const;
};

/// Why kernels can't take the problem as it is; null if they can.
const char* product_obstacle(const ContractionProblem& problem);

/// Products that write each element of the outputs once. The problem must have no obstacle.
std::vector<Product> lower(const ContractionProblem& problem);

}  // namespace treadle::detail
