#pragma once

// Loops for groups of a few channels with no spatial axes. A whole vector of groups shares the
// roots and divisions.

#include "cpu/kernels.hpp"

namespace treadle::detail::cpu {

/// Groups that lie end to end. Every array is padded with a granule, past the groups' own padding.
struct ShortGroups {
  static constexpr int most_groups = 256;
  static constexpr int most_elements = 1024;
  static constexpr int longest = most_elements / 4;
  static constexpr int most_turned = 12;

  const float* x;
  const float* dy;
  float* out;
  int count;
  int size;
  float share;  ///< 1 / size
  float epsilon;
  /// Inputs of the gradient, where those of the padding are finite and its dy is 0.
  float* mean;
  float* variance;
  /// These have an entry for each of a sample's channels, and the first group's are at `channel`.
  const float* scale;
  const float* shift;
  float* channel_sums[2];  ///< Of scale and shift. Null if they are not wanted.
  std::int64_t channel;
  std::int64_t channels;
};

struct ShortGroupKernels {
  struct Scheme {
    /// False if a variance is not finite. The results of such a group are of no use.
    bool (*normalize)(const ShortGroups& job);
    void (*gradient)(const ShortGroups& job);
  };
  /// Four groups share the sums across their vectors, and they are padded to a multiple of that.
  Scheme by_fours;
  /// For groups that would fill little of a vector: they are summed with one in each lane, and
  /// padded to a multiple of 16. The arrays by channel must go on past a sample's end.
  Scheme turned;
  /// Activates results, and stores them as a floating-point type. Null if there is no such loop.
  using Write = void (*)(const float* y, void* dst, std::int64_t count, float alpha,
                         bool streaming);
  Write (*writer)(DType type, FusedActivation::Kind activation);
};

/// `target` is one of Highway's.
ShortGroupKernels short_group_kernels(std::int64_t target);

}  // namespace treadle::detail::cpu
