#pragma once

// What the portable kernels' planning knows of a GPU engine.
//
// A kernel is a trivially copyable function object: `void operator()(Item, std::byte* local)
// const`, with `max_threads`, the largest work-group, and `min_resident`, how many of those must
// fit on a multiprocessor. Each engine's "platform.hpp" defines Item, the math functions and
// `launch`.

#include <cstddef>
#include <cstdint>

#include "core/device.hpp"

namespace treadle::detail::gpu {

/// Work-group sizes are multiples of this, so that every sub-group is full.
inline constexpr int widest_sub_group = 64;
/// The size of a work-group wherever nothing speaks for another. Every device must allow it.
inline constexpr int usual_threads = 256;
/// Intel's GPUs take little more.
inline constexpr std::size_t max_argument_bytes = 1024;

struct DeviceFacts {
  int multiprocessors = 1;
  int max_threads = usual_threads;
  std::size_t local_bytes = 32768;
  bool has_f64 = false;
  /// Work-groups that can read each other's local memory.
  int max_cluster = 1;
};

struct Grid {
  std::int64_t groups = 1;
  int threads = usual_threads;
  std::size_t local_bytes = 0;
  int cluster = 1;
};

/// How work-groups come by the sums of all the elements that are reduced together.
enum class Sharing : std::uint8_t {
  resident,  ///< One work-group has them all.
  cluster,   ///< The work-groups of a cluster share them.
  split,     ///< Any work-groups share them, and meet in scratch between launches.
};

/// Whether what a kernel reads is worth its place in the cache.
enum class Reuse : std::uint8_t { soon, never };

class GpuDevice : public Device {
 public:
  DeviceFacts facts;
};

inline const DeviceFacts& facts_of(const Planner& planner) {
  return static_cast<const GpuDevice&>(planner.device).facts;
}

}  // namespace treadle::detail::gpu
