#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "core/program.hpp"
#include "math/rounding_up.hpp"

namespace treadle::detail::cpu {

/// Walks a tensor's offsets from a flat index on, a run of its innermost axis at a time.
class Cursor {
 public:
  Cursor(std::span<const Axis> axes, std::int64_t index) : axes_(axes) {
    const std::size_t last = axes.size() - 1;
    for (std::size_t i = 0; i < last; ++i) {
      position_[i] = index % axes[i].size;
      index /= axes[i].size;
      offset_ += position_[i] * axes[i].stride;
    }
    position_[last] = index;
    offset_ += index * axes[last].stride;
  }

  std::int64_t offset() const { return offset_; }
  /// Elements left on the innermost axis.
  std::int64_t run() const { return axes_[0].size - position_[0]; }

  /// Moves on by at most `run()` elements.
  void advance(std::int64_t count) {
    position_[0] += count;
    offset_ += count * axes_[0].stride;
    for (std::size_t i = 0; i + 1 < axes_.size() && position_[i] == axes_[i].size; ++i) {
      offset_ += axes_[i + 1].stride - axes_[i].size * axes_[i].stride;
      position_[i] = 0;
      ++position_[i + 1];
    }
  }

  /// Calls `visit(done, offset, length)` for each run of the next `count` elements.
  template <class Visit>
  void for_each_run(std::int64_t count, const Visit& visit) {
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t length = std::min(run(), count - done);
      visit(done, offset_, length);
      advance(length);
      done += length;
    }
  }

 private:
  std::span<const Axis> axes_;
  std::array<std::int64_t, max_rank + max_blocks> position_;  // As many as `axes_` are set.
  std::int64_t offset_ = 0;
};

}  // namespace treadle::detail::cpu
