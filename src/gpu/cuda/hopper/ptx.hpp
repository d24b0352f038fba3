#pragma once

// Hopper's barriers and its copy engine.

#include <cuda.h>

#include "gpu/cuda/tensor/ptx.hpp"
#include "gpu/hopper_tiling.hpp"

namespace treadle::detail::gpu::tensor {

// Barriers are addresses in local memory.

TREADLE_DEVICE void init_barrier(std::uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/// Makes new barriers known to the copy engine and to the cluster.
TREADLE_DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// Arrives, and keeps the barrier shut until copies have brought so many bytes.
TREADLE_DEVICE void arrive_expecting(std::uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

/// Arrives at the same barrier of one of the cluster's work-groups.
TREADLE_DEVICE void arrive_at_peer(std::uint32_t barrier, int peer) {
  asm volatile(
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
      "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier),
      "r"(peer)
      : "memory");
}

/// Waits until the phase of that parity is over.
TREADLE_DEVICE void wait_for_phase(std::uint32_t barrier, int parity) {
  asm volatile(
      "{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;"
      "@!over bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Turns of the two groups that multiply. Barrier 0 is the whole work-group's.
TREADLE_DEVICE void wait_for_turn(int group) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(32 * consumer_warps) : "memory");
}
TREADLE_DEVICE void give_turn(int group) {
  asm volatile("bar.arrive %0, %1;" ::"r"(1 + group), "n"(32 * consumer_warps) : "memory");
}

template <int Registers>
TREADLE_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
TREADLE_DEVICE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

TREADLE_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// The reverse of `load_fragment`.
template <bool Transposed>
TREADLE_DEVICE void store_fragment(std::uint32_t to, const Fragment& f) {
  if constexpr (Transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to),
                 "r"(f[0]), "r"(f[1]), "r"(f[2]), "r"(f[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to),
                 "r"(f[0]), "r"(f[1]), "r"(f[2]), "r"(f[3])
                 : "memory");
  }
}

TREADLE_DEVICE uint4 load_unit(std::uint32_t from) {
  uint4 unit;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(unit.x), "=r"(unit.y), "=r"(unit.z), "=r"(unit.w)
               : "r"(from)
               : "memory");
  return unit;
}

/// Comes after a thread's stores to local memory that the copy engine or `wgmma` reads.
TREADLE_DEVICE void show_to_copy_engine() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Starts to store a box of a tensor of three axes. What lies outside it is left out.
TREADLE_DEVICE void start_store(const CUtensorMap* map, std::uint32_t from, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];"
      "cp.async.bulk.commit_group;" ::"l"(map),
      "r"(from), "r"(x), "r"(y), "r"(z)
      : "memory");
}

/// Waits until all but the thread's last so many stores have read their local memory.
template <int Pending>
TREADLE_DEVICE void wait_for_stores_to_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

using Coordinates = Lanes<int, box_coordinates>;

struct BoxCopy {
  const CUtensorMap* map;
  std::uint32_t to;
  std::uint32_t barrier;
};

/// Windows have one to three spatial axes. A box can go to the same place in both work-groups of a
/// cluster.
enum class CopyKind : std::uint8_t { window_1, window_2, window_3, box, box_to_both };
inline constexpr int copy_kinds = 5;

template <CopyKind Kind>
TREADLE_DEVICE void start_box(const BoxCopy& copy, const Coordinates& at) {
  [[maybe_unused]] const auto tap = [&](int axis) {
    return static_cast<std::uint16_t>(at[box_axes + axis]);
  };
  if constexpr (Kind == CopyKind::window_1) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5}], [%2], {%6};" ::"r"(copy.to),
        "l"(copy.map), "r"(copy.barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "h"(tap(0))
        : "memory");
  } else if constexpr (Kind == CopyKind::window_2) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(copy.to),
        "l"(copy.map), "r"(copy.barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
        "h"(tap(0)), "h"(tap(1))
        : "memory");
  } else if constexpr (Kind == CopyKind::window_3) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(copy.to),
        "l"(copy.map), "r"(copy.barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
        "r"(at[4]), "h"(tap(0)), "h"(tap(1)), "h"(tap(2))
        : "memory");
  } else if constexpr (Kind == CopyKind::box) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(copy.to),
        "l"(copy.map), "r"(copy.barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
        "cluster"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;" ::"r"(copy.to),
        "l"(copy.map), "r"(copy.barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
        "r"(at[4]), "h"(std::uint16_t{3})
        : "memory");
  }
}

}  // namespace treadle::detail::gpu::tensor
