#pragma once

#include <vector>

#include "cpu/kernels.hpp"

namespace treadle::detail::cpu {

/// Memory that a thread keeps from one task to the next. A block's size bounds it.
class ThreadBuffer {
 public:
  /// Aligned to a cache line, with room for vectors that reach past the end.
  std::byte* take(std::int64_t bytes) {
    const auto needed = static_cast<std::size_t>(bytes) + cache_line + granule * sizeof(float);
    if (bytes_.size() < needed) bytes_ = std::vector<std::byte>(needed);
    return align_to_line(bytes_.data());
  }

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace treadle::detail::cpu
