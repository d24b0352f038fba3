#pragma once

// The portable kernels' layer, on CUDA.

#include <cstdint>

#include <type_traits>

#include "gpu/cuda/runtime.hpp"
#include "gpu/kernels/gpu.hpp"

#define TREADLE_DEVICE __device__ __forceinline__

#include "gpu/ptx.hpp"

namespace treadle::detail::gpu {

struct Item {
  TREADLE_DEVICE std::uint32_t group() const { return blockIdx.x; }
  TREADLE_DEVICE int groups() const { return static_cast<int>(gridDim.x); }
  TREADLE_DEVICE int thread() const { return static_cast<int>(threadIdx.x); }
  TREADLE_DEVICE int threads() const { return static_cast<int>(blockDim.x); }
  TREADLE_DEVICE void barrier() const { __syncthreads(); }
  /// A barrier that tells whether any thread's `condition` holds.
  TREADLE_DEVICE bool any(bool condition) const { return __syncthreads_or(condition) != 0; }

  // A launch may overlap the end of the one before, which can also let it start early. A kernel
  // that says `waits_itself` waits before it needs that one's results; any other, at its start.
  TREADLE_DEVICE void wait_for_previous_launch() const {
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
  }
  TREADLE_DEVICE void allow_next_launch() const {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
  }

  TREADLE_DEVICE int lanes() const { return 32; }
  /// A numbering of the work-group in which each sub-group is a run of `lanes()` threads.
  TREADLE_DEVICE int thread_by_sub_group() const { return thread(); }
  TREADLE_DEVICE float shuffle_xor(float value, int mask) const {
    return __shfl_xor_sync(0xffffffff, value, mask);
  }

  // Only launches with `Grid::cluster` above 1 call these two.
  TREADLE_DEVICE void cluster_barrier() const {
#if __CUDA_ARCH__ >= 900
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
#endif
  }
  template <class T>
  TREADLE_DEVICE const T* local_of_peer(const T* own, [[maybe_unused]] int peer) const {
#if __CUDA_ARCH__ >= 900
    return static_cast<const T*>(__cluster_map_shared_rank(own, peer));
#else
    return own;
#endif
  }
};

TREADLE_DEVICE std::uint32_t multiply_high(std::uint32_t a, std::uint32_t b) {
  return __umulhi(a, b);
}
TREADLE_DEVICE std::uint64_t multiply_high(std::uint64_t a, std::uint64_t b) {
  return __umul64hi(a, b);
}

// Accesses of 8 or 16 bytes that the cache should forget first.
template <class Vector>
using StreamedWords = std::conditional_t<sizeof(Vector) == 8, uint2, uint4>;

template <class Vector>
TREADLE_DEVICE Vector load_streaming(const Vector* from) {
  return __builtin_bit_cast(Vector, __ldcs(reinterpret_cast<const StreamedWords<Vector>*>(from)));
}
template <class Vector>
TREADLE_DEVICE void store_streaming(Vector* to, const Vector& value) {
  __stcs(reinterpret_cast<StreamedWords<Vector>*>(to),
         __builtin_bit_cast(StreamedWords<Vector>, value));
}

TREADLE_DEVICE float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
TREADLE_DEVICE float abs(float x) { return fabsf(x); }
TREADLE_DEVICE float copysign(float x, float sign) { return copysignf(x, sign); }
TREADLE_DEVICE float nearest(float x) { return rintf(x); }
TREADLE_DEVICE double nearest(double x) { return rint(x); }
TREADLE_DEVICE float sqrt(float x) { return __fsqrt_rn(x); }

TREADLE_DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

TREADLE_DEVICE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

TREADLE_DEVICE float quick_reciprocal_root(float x) {
  asm("rsqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

template <class Kernel>
concept WaitsItself = Kernel::waits_itself;

template <class Kernel>
__global__ void __launch_bounds__(Kernel::max_threads, Kernel::min_resident)
    entry(const __grid_constant__ Kernel kernel) {
  extern __shared__ __align__(16) std::byte local[];
  if constexpr (!WaitsItself<Kernel>) Item{}.wait_for_previous_launch();
  kernel(Item{}, local);
}

template <class Kernel>
void launch(Queue& queue, const Kernel& kernel, const Grid& grid) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= max_argument_bytes);
  launch_entry(queue, reinterpret_cast<const void*>(&entry<Kernel>), &kernel, grid);
}

}  // namespace treadle::detail::gpu
