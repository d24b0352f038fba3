#pragma once

// The loops that resample a part of a long row. They are compiled for each instruction set.

#include "core/window_problem.hpp"
#include "cpu/kernels.hpp"

namespace treadle::detail::cpu {

/// Where the outputs of a part lie among its inputs. Each vector holds whole columns.
struct RowPlaces {
  static constexpr int most_columns = 512;
  static constexpr int most_channels = 4;
  static constexpr int room = most_columns * most_channels + granule;

  int channels;
  int count;     ///< Of output elements.
  bool is_near;  ///< Each vector's inputs lie within two vectors from its first lane's.
  alignas(cache_line) std::int32_t inputs[room];
  /// The weights of a lane's input and of the next column's. The second is 0 if it has none.
  alignas(cache_line) float near[room];
  alignas(cache_line) float far[room];
};

struct RowKernels {
  /// The mapping's divisor must fit an int.
  void (*find_places)(const window::Mapping& along, const window::Box& in, const window::Box& out,
                      RowPlaces& places);
  /// It reads up to a granule past the inputs.
  void (*resample)(const RowPlaces& places, const float* in, float initial, float* out);
};

/// `target` is one of Highway's.
RowKernels row_kernels(std::int64_t target);

}  // namespace treadle::detail::cpu
