#pragma once

// A product's factors as Hopper's copy engine (TMA) reads them: boxes of tensors of up to five
// axes, with zeros wherever a box leaves its tensor.

#include "gpu/tensor_cores.hpp"

namespace treadle::detail::gpu::tensor {

/// The bytes of a box's innermost axis: the span of the widest swizzle.
inline constexpr int box_row_bytes = 128;
/// Five coordinates, and then a window's three taps.
inline constexpr int box_axes = 5;
inline constexpr int box_coordinates = 8;

/// One of a box's coordinates: base + scale * (index / below % size).
struct Coordinate {
  /// The index is that of the box's first line or term, of the step along the terms, or of the
  /// batch.
  enum Source : std::uint8_t { line, term, step, batch };

  Source source = line;
  Divisor<int> below{1};
  Divisor<int> size{1};
  int scale = 0;
  int base = 0;
};

struct Boxes {
  Access tensor;
  int rank = box_axes;
  std::array<std::int64_t, box_axes> sizes{1, 1, 1, 1, 1};
  std::array<std::int64_t, box_axes> strides{};  ///< In elements. The first is 1.

  /// A box's second axis runs over a window's pixels, through all spatial axes and the batch. They
  /// start at `lower`, and end at `upper` from the tensor's last position.
  bool is_window = false;
  std::array<int, 3> lower{};
  std::array<int, 3> upper{};
  std::array<int, 3> pixel_steps{1, 1, 1};

  /// The innermost axis has terms. Otherwise it has lines, and the second has terms.
  bool along_terms = true;
  std::array<Coordinate, box_coordinates> coordinates{};
  Lines lines{};

  /// One copy serves so many steps, each of which starts `shift` lines later in it.
  int reuse = 1;
  int shift = 0;
};

struct BoxedProduct {
  std::array<Boxes, 2> sides;
  std::int64_t steps = 0;
};

/// Whether a window has so few channels that most of each step would be zeros.
bool wastes_steps(const ContractionProblem& problem, const Product& product);

/// For a and b, whether the device's best kernel is kept from it by its layout.
std::array<bool, 2> odd_factors(const Facts& facts, const ContractionProblem& problem,
                                const Product& product);

/// Nothing if a factor's layout or window is beyond the copy engine. The product must have terms.
///
/// With `share_taps`, a line of pixels is copied once for all the taps along it. The lines then
/// have gaps, for the padding at each image's edge. Nothing if the window has no such taps.
std::optional<BoxedProduct> find_boxes(const ContractionProblem& problem, const Product& product,
                                       bool share_taps);

}  // namespace treadle::detail::gpu::tensor
