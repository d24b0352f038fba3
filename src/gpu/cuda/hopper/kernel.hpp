#pragma once

// A persistent work-group. For each side two warps have the copy engine fill its ring, and two
// groups of four warps multiply and run the epilogue.
//
// There is one kernel for all types and tiles: only the short loop over steps exists for each.

#include "gpu/cuda/hopper/ptx.hpp"
#include "gpu/cuda/hopper/wgmma.hpp"
#include "gpu/cuda/tensor/general_epilogue.hpp"
#include "gpu/cuda/tensor/usual_epilogue.hpp"

namespace treadle::detail::gpu::tensor {

/// How a side gets into local memory.
struct Feed {
  Coordinate coordinates[box_coordinates];
  Ring ring;
  Divisor<int> slots;
  Divisor<int> reuse;
  CopyKind kind;
  // The ring again, in the units that `wgmma` counts.
  std::uint32_t shift_units;
  std::uint32_t end_of_shifts;
  std::uint32_t slot_units;
  std::uint32_t ring_units;
};

/// A work-group's tile, and its steps along the terms.
struct Job {
  int first_lines[2];
  int batch;
  int part;
  int first_step;
  int steps;
};

/// Clusters take jobs in turn. Tiles are numbered down a band of rows first, so that those which
/// run together share their factors in the cache.
struct Schedule {
  int jobs;
  Divisor<int> tiles;
  Divisor<int> band_tiles;
  Divisor<int> heights[2];  ///< Of a whole band, and of the last.
  int whole_bands;
  Divisor<int> parts;
  int steps;
  int steps_per_part;
};

struct alignas(CUtensorMap) HopperKernel {
  static constexpr int max_threads = 32 * (4 + consumer_warps);
  static constexpr int min_resident = 1;
  static constexpr bool waits_itself = true;

  CUtensorMap maps[2];
  Feed feeds[2];
  Schedule schedule;
  Divisor<int> stages;
  int cluster;
  int loop;     ///< See `loop_number`.
  int depth;    ///< Terms in a step.
  bool turned;  ///< Only with a usual chain.
  bool alternate;
  /// The launch before this one is of the same call, and they share no output.
  bool follows_sibling;
  TileEpilogue epilogue;

  /// Only 16-bit types can be transposed.
  static constexpr int loops_per_width = 8 + static_cast<int>(Operands::e5m2_e5m2) - 1;
  static int loop_number(int blocks, Operands operands, int transposed) {
    const int kind = static_cast<int>(operands);
    return (blocks - 1) * loops_per_width + (kind < 2 ? kind * 4 + transposed : kind + 6);
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const;
};

/// What a warp knows of its place.
class HopperWarp {
 public:
  TREADLE_DEVICE HopperWarp(const HopperKernel& kernel, Item item, std::byte* local)
      : kernel_(kernel),
        lane_(item.thread() % 32),
        rank_(static_cast<int>(item.group()) & (kernel.cluster - 1)),
        first_job_(static_cast<int>(item.group()) >> (kernel.cluster - 1)),
        clusters_(item.groups() >> (kernel.cluster - 1)),
        local_(local + (-local_address(local) % swizzle_period)),
        barriers_(local_address(local_) + kernel.feeds[1].ring.end + consumer_warps * chunk_bytes) {
  }

  TREADLE_DEVICE void init_barriers() const {
    if (lane_ >= kernel_.stages) return;
    init_barrier(full(lane_), 2);
    init_barrier(empty(lane_), kernel_.cluster * consumer_warps / (kernel_.alternate ? 2 : 1));
    publish_barriers();
  }

  /// Takes every other step of one side, since a warp needs longer to start a copy than a narrow
  /// tile does for its step. Each eight lanes have a box, and each of them one of its coordinates.
  template <CopyKind Kind>
  TREADLE_DEVICE void produce(int side, int odd) const {
    const Feed& feed = kernel_.feeds[side];
    const Ring& ring = feed.ring;
    const Coordinate own = feed.coordinates[lane_ % box_coordinates];
    const int pace = own.source == Coordinate::term   ? kernel_.depth
                     : own.source == Coordinate::step ? 1
                                                      : 0;
    const int box = lane_ / box_coordinates;
    const int box_bytes = ring.box_lines * box_row_bytes;
    const bool has_box = lane_ % box_coordinates == 0 && box < ring.boxes &&
                         (Kind != CopyKind::box_to_both || box % 2 == rank_);
    int steps_before = 0;
    for (int number = first_job_; number < kernel_.schedule.jobs; number += clusters_) {
      const Job job = job_of(number);
      const int line = (side == 0 ? job.first_lines[0] : job.first_lines[1]) + box * ring.box_lines;
      const int first_index = pace != 0                        ? job.first_step * pace
                              : own.source == Coordinate::line ? line
                                                               : job.batch;
#pragma unroll 1
      for (int step = (steps_before ^ odd) & 1; step < job.steps; step += 2) {
        const int above = divide(first_index + step * pace, own.below);
        const int value = own.base + own.scale * (above - divide(above, own.size) * own.size);
        Coordinates at;
        unrolled<box_coordinates>(
            [&](int i) { at[i] = __shfl_sync(all_lanes, value, i, box_coordinates); });
        const Cursor cursor = cursor_at(steps_before + step);
        const int copies = divide(steps_before + step, feed.reuse);
        const bool is_new = copies * feed.reuse == steps_before + step;
        const BoxCopy copy{&kernel_.maps[side], slot_of(feed, copies) + box * box_bytes,
                           full(cursor.stage)};
        wait_for_phase(empty(cursor.stage), cursor.parity ^ 1);
        // No lane may still be waiting when the stage is full, and soon empty again.
        __syncwarp();
        if (lane_ == 0) arrive_expecting(copy.barrier, is_new ? ring.boxes * box_bytes : 0);
        if (has_box && is_new) start_box<Kind>(copy, at);
      }
      steps_before += job.steps;
    }
  }

  TREADLE_DEVICE void consume(int warp) const {
    const int group = warp / 4;
    const int group_line = kernel_.alternate ? 0 : group * block_lines;
    const TileEpilogue& epilogue = kernel_.epilogue;
    std::byte* const buffer = local_ + kernel_.feeds[1].ring.end + warp * chunk_bytes;
    int steps_before = 0;
    int turn = 0;
    for (int number = first_job_; number < kernel_.schedule.jobs; number += clusters_, turn ^= 1) {
      const Job job = job_of(number);
      const int first_step = steps_before;
      steps_before += job.steps;
      if (kernel_.alternate && turn != group) continue;

      const ChunkPath path = path_of(job, group_line + warp % 4 * chunk_rows);
      UsualChunks usual(epilogue, path, buffer, lane_, kernel_.turned);
      if (epilogue.is_usual) usual.prepare();

      std::uint32_t sums[most_blocks * chunk_sums];
      // A barrier tells only two phases apart, so stages must be waited for and released in order.
      if (kernel_.alternate && number != first_job_) wait_for_turn(group);

      const Reading reading = start_reading(first_step, group_line);
      with_number<most_blocks * HopperKernel::loops_per_width>(kernel_.loop, [&](auto loop) {
        multiply<decltype(loop)::value>(sums, reading, job.steps);
      });
      if (kernel_.alternate && number + clusters_ < kernel_.schedule.jobs) give_turn(1 - group);

      if (epilogue.is_usual) {
        usual.finish(sums);
      } else {
        finish_any_chain(epilogue, path, buffer, lane_, sums);
      }
    }
  }

 private:
  /// A place in the ring of barriers.
  struct Cursor {
    int stage = 0;
    int parity = 0;

    TREADLE_DEVICE void advance(int stages) {
      if (++stage < stages) return;
      stage = 0;
      parity ^= 1;
    }
  };

  /// Where a step's lines are in one side's ring, in units of local memory.
  struct SideCursor {
    std::uint32_t slot;
    std::uint32_t shift;
    std::uint32_t first_slot;

    TREADLE_DEVICE void advance(const Feed& feed) {
      shift += feed.shift_units;
      if (shift < feed.end_of_shifts) return;
      shift = 0;
      slot += feed.slot_units;
      if (slot == first_slot + feed.ring_units) slot = first_slot;
    }
  };

  struct Reading {
    Cursor cursor;
    SideCursor sides[2];
  };

  /// `step` counts all of the work-group's.
  TREADLE_DEVICE Cursor cursor_at(int step) const {
    const int laps = divide(step, kernel_.stages);
    return {step - laps * kernel_.stages, laps & 1};
  }

  /// The address of the slot that comes after so many copies.
  TREADLE_DEVICE std::uint32_t slot_of(const Feed& feed, int copies) const {
    const int slot = copies - divide(copies, feed.slots) * feed.slots;
    return local_address(local_) + feed.ring.start + slot * feed.ring.slot_bytes;
  }

  TREADLE_DEVICE std::uint32_t full(int stage) const { return barriers_ + 16 * stage; }
  TREADLE_DEVICE std::uint32_t empty(int stage) const { return barriers_ + 16 * stage + 8; }

  TREADLE_DEVICE Job job_of(int number) const {
    const Schedule& s = kernel_.schedule;
    const int outer = divide(number, s.tiles);
    const int tile = number - outer * s.tiles;
    const int batch = divide(outer, s.parts);
    const int part = outer - batch * s.parts;
    const int band = divide(tile, s.band_tiles);
    const int in_band = tile - band * s.band_tiles;
    const Divisor<int>& height = s.heights[band < s.whole_bands ? 0 : 1];
    const int column = divide(in_band, height);
    const int row = band * s.heights[0] + in_band - column * height;
    const int first_step = part * s.steps_per_part;
    const auto first_line = [&](int side, int index) {
      const bool is_paired = kernel_.feeds[1 - side].ring.sharers > 1;
      return (is_paired ? 2 * index + rank_ : index) * kernel_.feeds[side].ring.tile_lines;
    };
    return {{first_line(0, row), first_line(1, column)},
            batch,
            part,
            first_step,
            min(s.steps_per_part, s.steps - first_step)};
  }

  /// `line` is the warp's first of the tile's side 0.
  TREADLE_DEVICE ChunkPath path_of(const Job& job, int line) const {
    const int narrow = job.first_lines[0] + line;
    const int wide = job.first_lines[1];
    const int chunks = kernel_.feeds[1].ring.tile_lines / block_lines;
    return kernel_.turned ? ChunkPath{job.batch, job.part, wide, narrow, block_lines, 0, chunks}
                          : ChunkPath{job.batch, job.part, narrow, wide, 0, block_lines, chunks};
  }

  TREADLE_DEVICE Reading start_reading(int step, int group_line) const {
    // The bits of an address above these say which of the cluster's work-groups it is in.
    constexpr std::uint32_t window_bytes = 1 << 18;
    Reading reading{cursor_at(step), {}};
    unrolled<2>([&](int side) {
      const Feed& feed = kernel_.feeds[side];
      const auto unit_after = [&](int copies) {
        return (slot_of(feed, copies) + (side == 0 ? group_line * box_row_bytes : 0)) %
               window_bytes / unit_bytes;
      };
      reading.sides[side] = {unit_after(divide(step, feed.reuse)), 0, unit_after(0)};
    });
    return reading;
  }

  TREADLE_DEVICE void release(int stage) const {
    if (lane_ < kernel_.cluster) arrive_at_peer(empty(stage), lane_);
  }

  template <int Loop>
  TREADLE_DEVICE void multiply(std::uint32_t* sums, Reading reading, int steps) const {
    constexpr int variant = Loop % HopperKernel::loops_per_width;
    constexpr int columns = (Loop / HopperKernel::loops_per_width + 1) * block_lines;
    constexpr auto kind = static_cast<Operands>(variant < 8 ? variant / 4 : variant - 6);
    constexpr int transposed = variant < 8 ? variant % 4 : 0;
    constexpr int count = columns / 2;
    if constexpr (!is_fp8(kind) || columns <= most_blocks_of_fp8 * block_lines) {
      int before = -1;
      if constexpr (is_fp8(kind)) unrolled<count>([&](int i) { sums[i] = 0; });
      __builtin_assume(steps > 0);
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        const std::uint32_t a = reading.sides[0].slot + reading.sides[0].shift;
        const std::uint32_t b = reading.sides[1].slot + reading.sides[1].shift;
        wait_for_phase(full(reading.cursor.stage), reading.cursor.parity);
        if constexpr (is_fp8(kind)) {
          // The tensor cores keep few bits of such sums, so each step's are added up outside them.
          std::uint32_t fresh[count];
          start_step<kind, transposed, columns>(fresh, a, b, 0);
          wait_for_products<0>();
          pin<count>(fresh);
          release(reading.cursor.stage);
          unrolled<count>([&](int i) {
            sums[i] = __float_as_uint(__uint_as_float(sums[i]) + __uint_as_float(fresh[i]));
          });
        } else {
          start_step<kind, transposed, columns>(sums, a, b, step);
          wait_for_products<1>();
          if (before >= 0) release(before);
          before = reading.cursor.stage;
        }
        reading.cursor.advance(kernel_.stages);
        unrolled<2>([&](int side) { reading.sides[side].advance(kernel_.feeds[side]); });
      }

      wait_for_products<0>();
      pin<count>(sums);
      if (before >= 0) release(before);
    }
  }

  const HopperKernel& kernel_;
  int lane_;
  int rank_;  // In the cluster.
  int first_job_;
  int clusters_;
  std::byte* local_;
  std::uint32_t barriers_;
};

/// Each line of the arguments misses the cache once. Warps ask for all at once, not one by one.
TREADLE_DEVICE void warm_arguments(const HopperKernel& kernel, int warp) {
  constexpr int line_words = 16;
  constexpr int warps = HopperKernel::max_threads / 32;
  const auto* const words = reinterpret_cast<const std::uint32_t*>(&kernel.feeds);
  std::uint32_t all = 0;
  unrolled<2>([&](int i) { all |= words[(warp + i * warps) * line_words]; });
  if (all == 0x5eed5eed) __nanosleep(0);  // Any use keeps the loads.
}

TREADLE_DEVICE void HopperKernel::operator()(Item item, std::byte* local) const {
  // The shuffle tells the compiler that a warp's lanes agree.
  const int warp = __shfl_sync(all_lanes, item.thread() / 32, 0);
  warm_arguments(*this, warp);
  const HopperWarp own(*this, item, local);
  if (warp < 2) prefetch_map(maps[warp]);
  if (warp == 2) own.init_barriers();
  if (cluster > 1) {
    item.cluster_barrier();
  } else {
    item.barrier();
  }
  if (!follows_sibling) item.wait_for_previous_launch();
  item.allow_next_launch();

  if (warp < 4) {
    give_up_registers<40>();
    with_number<copy_kinds>(static_cast<int>(feeds[warp % 2].kind), [&](auto kind) {
      own.produce<static_cast<CopyKind>(decltype(kind)::value)>(warp % 2, warp / 2);
    });
    // The next launch waits for this one alone.
    if (follows_sibling) item.wait_for_previous_launch();
  } else {
    claim_registers<232>();
    own.consume(warp - 4);
  }
  // A work-group's local memory must outlive its peer's copies and arrivals.
  if (cluster > 1) item.cluster_barrier();
}

}  // namespace treadle::detail::gpu::tensor
