#pragma once

// The portable kernels' layer, on SYCL 2020.

#include <sycl/sycl.hpp>
#include <type_traits>

#include "gpu/kernels/gpu.hpp"
#include "gpu/sycl/queue.hpp"

#define TREADLE_DEVICE __attribute__((always_inline)) inline

namespace treadle::detail::gpu {

struct Item {
  sycl::nd_item<1> item;

  std::uint32_t group() const { return item.get_group(0); }
  int groups() const { return static_cast<int>(item.get_group_range(0)); }
  int thread() const { return static_cast<int>(item.get_local_id(0)); }
  int threads() const { return static_cast<int>(item.get_local_range(0)); }
  void barrier() const { sycl::group_barrier(item.get_group()); }
  /// A barrier that tells whether any thread's `condition` holds.
  bool any(bool condition) const {
    barrier();
    return sycl::any_of_group(item.get_group(), condition);
  }

  // Launches never overlap.
  void wait_for_previous_launch() const {}
  void allow_next_launch() const {}

  int lanes() const { return static_cast<int>(item.get_sub_group().get_max_local_range()[0]); }
  /// A numbering of the work-group in which each sub-group is a run of `lanes()` threads.
  int thread_by_sub_group() const {
    const sycl::sub_group own = item.get_sub_group();
    return static_cast<int>(own.get_group_linear_id() * lanes() + own.get_local_linear_id());
  }
  float shuffle_xor(float value, int mask) const {
    return sycl::permute_group_by_xor(item.get_sub_group(), value, mask);
  }

  // SYCL has no clusters, so a work-group is its own.
  void cluster_barrier() const { barrier(); }
  template <class T>
  const T* local_of_peer(const T* own, int /*peer*/) const {
    return own;
  }
};

inline std::uint32_t multiply_high(std::uint32_t a, std::uint32_t b) { return sycl::mul_hi(a, b); }
inline std::uint64_t multiply_high(std::uint64_t a, std::uint64_t b) { return sycl::mul_hi(a, b); }

// SYCL 2020 has no cache hints.
template <class Vector>
Vector load_streaming(const Vector* from) {
  return *from;
}
template <class Vector>
void store_streaming(Vector* to, const Vector& value) {
  *to = value;
}

inline float fma(float a, float b, float c) { return sycl::fma(a, b, c); }
inline float abs(float x) { return sycl::fabs(x); }
inline float copysign(float x, float sign) { return sycl::copysign(x, sign); }
inline float nearest(float x) { return sycl::rint(x); }
inline double nearest(double x) { return sycl::rint(x); }
inline float sqrt(float x) { return sycl::sqrt(x); }
inline float at_most(float x, float limit) { return limit < x ? limit : x; }
inline float at_least(float x, float limit) { return limit > x ? limit : x; }
// The functions in sycl::native promise no accuracy at all.
inline float quick_exp2(float x) { return sycl::exp2(x); }
inline float quick_reciprocal(float x) { return 1 / x; }

template <class Kernel>
void launch(Queue& queue, const Kernel& kernel, const Grid& grid) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= max_argument_bytes);
  static_cast<SyclQueue&>(queue).submit([&](sycl::handler& handler) {
    const sycl::local_accessor<sycl::uint4> local(grid.local_bytes / sizeof(sycl::uint4) + 1,
                                                  handler);
    const auto threads = static_cast<std::size_t>(grid.threads);
    handler.parallel_for<Kernel>(sycl::nd_range<1>(grid.groups * threads, threads),
                                 [=](sycl::nd_item<1> item) {
                                   kernel(Item{item}, reinterpret_cast<std::byte*>(&local[0]));
                                 });
  });
}

}  // namespace treadle::detail::gpu
