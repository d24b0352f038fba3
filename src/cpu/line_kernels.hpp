#pragma once

// The loops of a `LineProblem`, for each instruction set. They work on tiles of floats.

#include <cstddef>
#include <cstdint>

#include "core/line_formula.hpp"

namespace treadle::detail::cpu {

/// Up to four arrays with a float for each line, padded to whole granules.
struct LineArrays {
  float* data;
  std::int64_t pitch;

  float* operator[](int array) const { return data + array * pitch; }
};

struct Panel {
  const float* data = nullptr;
  std::int64_t pitch = 0;
};

/// Some positions of some lines. In rows, a panel's pitch leads from line to line. A row shorter
/// than a vector has one to spare before it. In columns the pitch leads from position to position,
/// and the last vector of lines is read and written whole.
struct LineTile {
  bool columns = false;
  std::int64_t lines = 0;
  std::int64_t positions = 0;
  Panel x{};
  Panel dy{};
  float* out = nullptr;  ///< Like a panel; in rows it may be x or dy.
  std::int64_t out_pitch = 0;
  /// A value for each position.
  const float* scale = nullptr;
  const float* shift = nullptr;
};

/// Memory that the loops ask for while they compute. The third stream is for those that have a dy.
struct Upcoming {
  const std::byte* next[3]{};
  std::size_t step = 0;  ///< Bytes of each for 32 elements of a pass.
};

struct LineKernels {
  /// Sets the lines' states, or merges into them.
  void (*sum)(const LineFormula& f, const LineTile& tile, LineArrays given, LineArrays states,
              bool merges, Upcoming& upcoming);
  void (*merge)(const LineFormula& f, LineArrays states, LineArrays others, std::int64_t count);
  void (*finish)(const LineFormula& f, LineArrays states, LineArrays given, LineArrays factors,
                 LineArrays outputs, std::int64_t count);
  /// Null if the kind only reduces.
  void (*apply)(const LineFormula& f, const LineTile& tile, LineArrays factors, Upcoming& upcoming);
  int state_size;
  int passes;  ///< Of `sum`, over a tile.
  bool streams;
};

struct LineHelpers {
  /// out[column * out_pitch + row] = in[row * pitch + column]. Both have room for three more
  /// rows and columns.
  void (*turn)(Panel in, std::int64_t rows, std::int64_t columns, float* out,
               std::int64_t out_pitch);
  /// Adds the tile's dy * (x - mean) / deviation to `of_scale`, and its dy to `of_shift`, position
  /// by position. `factors` are those of `LineKind::norm_gradient`.
  void (*add_by_position)(const LineTile& tile, LineArrays factors, float* of_scale,
                          float* of_shift);
};

/// With `whole_lines`, `apply` gets the very tile that `sum` just had.
LineKernels line_kernels(std::int64_t target, LineKind kind, const LineFormula& formula,
                         bool whole_lines);
LineHelpers line_helpers(std::int64_t target);

}  // namespace treadle::detail::cpu
