#pragma once

// The portable kernels' layer, on SYCL 2020. Code for NVIDIA's GPUs uses their own instructions.

#include <sycl/sycl.hpp>
#include <type_traits>

#include "gpu/kernels/gpu.hpp"
#include "gpu/sycl/queue.hpp"
#include "treadle/convert.hpp"

#define TREADLE_DEVICE __attribute__((always_inline)) inline

#if defined(__SYCL_DEVICE_ONLY__) && __SYCL_CUDA_ARCH__ >= 800
#include "gpu/sycl/nvptx.hpp"
#define TREADLE_NVPTX
#endif

namespace treadle::detail::gpu {

struct Item {
  sycl::nd_item<1> item;

  std::uint32_t group() const { return item.get_group(0); }
  int groups() const { return static_cast<int>(item.get_group_range(0)); }
  int thread() const { return static_cast<int>(item.get_local_id(0)); }
  int threads() const { return static_cast<int>(item.get_local_range(0)); }
  void barrier() const { sycl::group_barrier(item.get_group()); }

  // Launches never overlap.
  void wait_for_previous_launch() const {}
  void allow_next_launch() const {}

#ifdef TREADLE_NVPTX
  bool any(bool condition) const {
    int result = 0;
    asm volatile(
        "{ .reg .pred p; setp.ne.s32 p, %1, 0; bar.red.or.pred p, 0, p; selp.s32 %0, 1, 0, p; }"
        : "=r"(result)
        : "r"(static_cast<int>(condition))
        : "memory");
    return result != 0;
  }
  int lanes() const { return 32; }
  int thread_by_sub_group() const { return thread(); }
  float shuffle_xor(float value, int mask) const {
    return __nvvm_shfl_sync_bfly_f32(0xffffffff, value, mask, 31);
  }
#else
  /// A barrier that tells whether any thread's `condition` holds.
  bool any(bool condition) const {
    barrier();
    return sycl::any_of_group(item.get_group(), condition);
  }
  int lanes() const { return static_cast<int>(item.get_sub_group().get_max_local_range()[0]); }
  /// A numbering of the work-group in which each sub-group is a run of `lanes()` threads.
  int thread_by_sub_group() const {
    const sycl::sub_group own = item.get_sub_group();
    return static_cast<int>(own.get_group_linear_id() * lanes() + own.get_local_linear_id());
  }
  float shuffle_xor(float value, int mask) const {
    return sycl::permute_group_by_xor(item.get_sub_group(), value, mask);
  }
#endif

  // SYCL has no clusters, so a work-group is its own.
  void cluster_barrier() const { barrier(); }
  template <class T>
  const T* local_of_peer(const T* own, int /*peer*/) const {
    return own;
  }
};

#ifndef TREADLE_NVPTX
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

inline float sqrt(float x) { return sycl::sqrt(x); }
inline float at_most(float x, float limit) { return limit < x ? limit : x; }
inline float at_least(float x, float limit) { return limit > x ? limit : x; }
/// The larger, or a NaN if either is one.
inline float larger(float a, float b) { return sycl::isnan(b) ? b : at_least(a, b); }
inline void prefetch(const void* /*address*/) {}
// The functions in sycl::native promise no accuracy at all.
inline float quick_exp2(float x) { return sycl::exp2(x); }
inline float quick_reciprocal(float x) { return 1 / x; }

template <class T>
float byte_value(std::uint32_t word, int i) {
  return static_cast<T>(word >> 8 * i);
}
template <class T>
std::uint32_t rounded_bytes(const float* x) {
  std::uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    word |= std::uint32_t{static_cast<std::uint8_t>(convert<T>(x[i]))} << 8 * i;
  return word;
}
#endif

inline float fma(float a, float b, float c) { return sycl::fma(a, b, c); }
inline float abs(float x) { return sycl::fabs(x); }
inline float copysign(float x, float sign) { return sycl::copysign(x, sign); }
inline float nearest(float x) { return sycl::rint(x); }
inline double nearest(double x) { return sycl::rint(x); }

#ifdef TREADLE_SYCL_FOR_NVIDIA
/// It takes local memory from DPC++'s extension: beside an accessor, each thread would copy the
/// kernel's arguments to its stack wherever they are indexed at run time.
template <class Kernel>
struct EntryPoint {
  Kernel kernel;

#ifdef TREADLE_NVPTX
  [[intel::max_work_group_size(1, 1, Kernel::max_threads),
    intel::min_work_groups_per_cu(Kernel::min_resident)]]
#endif
  TREADLE_DEVICE void operator()(sycl::nd_item<1> item) const {
    void* local = sycl::ext::oneapi::experimental::get_work_group_scratch_memory();
    kernel(Item{item}, static_cast<std::byte*>(local));
  }
};
#endif

template <class Kernel>
void launch(Queue& queue, const Kernel& kernel, const Grid& grid) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= max_argument_bytes);
  const auto threads = static_cast<std::size_t>(grid.threads);
  const sycl::nd_range<1> range(grid.groups * threads, threads);
  const std::size_t words = grid.local_bytes / sizeof(sycl::uint4) + 1;
  static_cast<SyclQueue&>(queue).submit([&](sycl::handler& handler) {
#ifdef TREADLE_SYCL_FOR_NVIDIA
    namespace ext = sycl::ext::oneapi::experimental;
    const ext::properties local{ext::work_group_scratch_size(words * sizeof(sycl::uint4))};
    ext::nd_launch<Kernel>(handler, ext::launch_config(range, local), EntryPoint<Kernel>{kernel});
#else
    const sycl::local_accessor<sycl::uint4> local(words, handler);
    handler.parallel_for<Kernel>(range, [=](sycl::nd_item<1> item) {
      kernel(Item{item}, reinterpret_cast<std::byte*>(&local[0]));
    });
#endif
  });
}

}  // namespace treadle::detail::gpu
