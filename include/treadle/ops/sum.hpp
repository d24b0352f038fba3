#pragma once

#include <vector>

#include "treadle/tensor.hpp"

namespace treadle {

/// dst = scales[0] * srcs[0] + scales[1] * srcs[1] + ..., rounded once.
struct TREADLE_API Sum {
  std::vector<TensorDesc> srcs{};  ///< 1 to `max_inputs` tensors of one shape.
  TensorDesc dst{};                ///< Default: dense, with the first source's type and order.
  std::vector<float> scales{};     ///< One a source. Default: all 1.

  struct Args {
    std::vector<const void*> srcs{};
    void* dst = nullptr;
  };
};

}  // namespace treadle
