#pragma once

// One output of the window family, straight from the tensors.

#include "gpu/kernels/window.hpp"
#include "math/window_element.hpp"

namespace treadle::detail::gpu {

/// A dense tensor in a kernel's arguments.
template <class Number>
struct ElementReader {
  const std::byte* data;
  DType type;

  TREADLE_DEVICE Number operator()(std::int64_t offset) const {
    return read_element<Number>(data, type, offset);
  }
};

TREADLE_DEVICE float lrn_element(const window::Shape& shape, window::Response response,
                                 bool backward, std::int64_t index, ElementReader<float> src,
                                 ElementReader<float> diff_dst) {
  const auto power = [](float factor, float x, float y) {
    const bool is_finite = abs(factor) < infinity;
    return scaled_pow(is_finite ? factor : 1, x, y) * (is_finite ? 1 : factor);
  };
  return window::response_element<float>(shape, response, backward, index, src, diff_dst, power);
}

}  // namespace treadle::detail::gpu
