#pragma once

#include <cstdint>

#include "treadle/tensor.hpp"

namespace treadle::detail {

// Both questions are hard in general. They are answered by a search of bounded length, and the
// answer is "no" if it runs out.

/// Whether two elements of the tensor provably share an address.
bool overlaps_itself(const TensorDesc& desc);

/// Whether the tensors provably share a byte, when `b` starts `distance` bytes after `a`.
bool overlap(const TensorDesc& a, const TensorDesc& b, std::int64_t distance);

}  // namespace treadle::detail
