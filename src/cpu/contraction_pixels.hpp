#pragma once

// Where the sliding kernels find a factor's pixels.

#include <algorithm>

#include "cpu/contraction_stencil_kernels.hpp"

namespace treadle::detail::cpu::gemm {

/// A track's pixels as the kernels read them.
struct PixelList {
  /// Where the first lies or would lie, and those that do lie inside the tensor.
  struct Key {
    std::uintptr_t address = 0;
    std::int64_t first = 0;
    std::int64_t end = 0;
    friend bool operator==(const Key&, const Key&) = default;
  };

  Key key;
  PixelRun inside;
  std::uintptr_t* pixels;
  float* copy;

  /// Gives each of `length` pixels an address.
  void spell_out(std::int64_t length, const float* zeros) const {
    std::uintptr_t* out = std::fill_n(pixels, key.first, reinterpret_cast<std::uintptr_t>(zeros));
    auto [pixel, step] = inside;
    for (std::int64_t left = key.end - key.first; left > 0; --left, pixel += step) *out++ = pixel;
    std::fill_n(out, length - key.end, reinterpret_cast<std::uintptr_t>(zeros));
  }
};

/// One band of a factor's channels. Pixels are read where they are, or else copied as f32.
struct PixelSource {
  ContractionKernels::Convert convert;
  std::int32_t zero_point;
  int size;
  std::uintptr_t address;
  // In elements.
  std::int64_t step;
  std::int64_t stride;
  std::int64_t channels;
  std::int64_t pitch;  ///< What the kernel reads of each pixel.
  /// A pixel that starts before this can be read in place.
  std::uintptr_t limit;

  bool is_in_place() const { return limit != 0; }

  void fetch(const PixelList::Key& key, PixelList& list) const {
    const std::int64_t count = key.end - key.first;
    const std::uintptr_t pixel = key.address + key.first * step * size;
    list.key = key;
    list.inside = {pixel, step * size};
    if (pixel + (count - 1) * step * size < limit) return;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the track may start outside the tensor.
    convert({reinterpret_cast<const std::byte*>(pixel), step, stride,
             reinterpret_cast<std::byte*>(list.copy), pitch, count, channels, zero_point});
    list.inside = {reinterpret_cast<std::uintptr_t>(list.copy), pitch * word_bytes};
  }
};

}  // namespace treadle::detail::cpu::gemm
