#pragma once

// A persistent work-group. For each side two warps have the copy engine fill its ring, and two
// groups of four warps multiply and run the epilogue.
//
// One kernel has all types and tiles: only the short loop over steps exists for each. A second one
// has the packed epilogue, since both epilogues would not fit the registers.

#include "gpu/cuda/hopper/packed_epilogue.hpp"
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
  int blocks;  ///< Of side 1.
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
  int blocks;
  // The tail's narrower tiles come last, one column after the other.
  int first_tail_job;
  int first_tail_line;
  int tail_blocks;
  Divisor<int> rows;
};

struct alignas(CUtensorMap) HopperArguments {
  static constexpr int max_threads = 32 * (4 + consumer_warps);
  static constexpr int min_resident = 1;
  static constexpr bool waits_itself = true;

  CUtensorMap maps[3];  ///< Of the two sides, and of side 1's tail.
  CUtensorMap dst_map;
  Feed feeds[2];
  Schedule schedule;
  Ring tail;
  Divisor<int> stages;
  int cluster;
  int loop;     ///< Among those of a width.
  int depth;    ///< Terms in a step.
  bool turned;  ///< Only with a usual chain.
  bool alternate;
  bool has_dst_map;
  /// The launch before this one is of the same call, and they share no output.
  bool follows_sibling;
  TileEpilogue epilogue;

  /// Only 16-bit types can be transposed.
  static constexpr int loops_of_halves = 8;
  static constexpr int loops_per_width =
      loops_of_halves + static_cast<int>(Operands::e5m2_e5m2) - 1;
  static int loop_number(Operands operands, int transposed) {
    const int kind = static_cast<int>(operands);
    return kind < 2 ? kind * 4 + transposed : kind + 6;
  }
};

/// What a warp knows of its place.
class HopperWarp {
 public:
  TREADLE_DEVICE HopperWarp(const HopperArguments& kernel, Item item, std::byte* local)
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
    const Coordinate own = feed.coordinates[lane_ % box_coordinates];
    const int pace = own.source == Coordinate::term   ? kernel_.depth
                     : own.source == Coordinate::step ? 1
                                                      : 0;
    const int box = lane_ / box_coordinates;
    int steps_before = 0;
    for (int number = first_job_; number < kernel_.schedule.jobs; number += clusters_) {
      const Job job = job_of(number);
      const bool is_tail = side == 1 && number >= kernel_.schedule.first_tail_job;
      const Ring& ring = is_tail ? kernel_.tail : feed.ring;
      const int box_bytes = ring.box_lines * box_row_bytes;
      const bool has_box = lane_ % box_coordinates == 0 && box < ring.boxes &&
                           (Kind != CopyKind::box_to_both || box % 2 == rank_);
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
        const BoxCopy copy{&kernel_.maps[is_tail ? 2 : side],
                           slot_of(feed, copies) + box * box_bytes, full(cursor.stage)};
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
    const TileEpilogue& epilogue = kernel_.epilogue;
    std::byte* const buffer = local_ + kernel_.feeds[1].ring.end + warp * chunk_bytes;
    int steps_before = 0;
    int turn = 0;
    for (int number = first_job_; number < kernel_.schedule.jobs; number += clusters_, turn ^= 1) {
      const Job job = job_of(number);
      const int first_step = steps_before;
      steps_before += job.steps;
      if (kernel_.alternate && turn != group) continue;

      const ChunkPath path = path_of(job, warp);
      UsualChunks usual(epilogue, path, buffer, lane_, kernel_.turned);
      if (epilogue.is_usual) usual.prepare();
      std::uint32_t sums[most_blocks * chunk_sums];
      sum_tile<HopperArguments::loops_per_width>(sums, number, job, first_step, group);
      if (epilogue.is_usual) {
        usual.finish(sums);
      } else {
        finish_any_chain(epilogue, path, buffer, lane_, sums);
      }
    }
  }

  TREADLE_DEVICE void consume_packed(int warp) const {
    const int group = warp / 4;
    PackedChunks chunks(
        kernel_.epilogue, kernel_.has_dst_map ? &kernel_.dst_map : nullptr,
        local_address(local_) + kernel_.feeds[1].ring.end + warp * PackedChunks::buffer_bytes,
        lane_, kernel_.turned);
    for (int turn = kernel_.alternate ? group : 0;; turn += kernel_.alternate ? 2 : 1) {
      const int number = first_job_ + turn * clusters_;
      if (number >= kernel_.schedule.jobs) break;
      const Job job = job_of(number);
      chunks.prepare(path_of(job, warp));
      std::uint32_t sums[most_blocks * chunk_sums];
      sum_tile<HopperArguments::loops_of_halves>(sums, number, job, turn * job.steps, group);
      chunks.finish(sums);
    }
    wait_for_stores_to_read<0>();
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
    const auto paired = [&](int side, int index) {
      return kernel_.feeds[1 - side].ring.sharers > 1 ? 2 * index + rank_ : index;
    };
    const auto first_line = [&](int side, int index) {
      return paired(side, index) * kernel_.feeds[side].ring.tile_lines;
    };
    if (number >= s.first_tail_job) {
      const int column = divide(number - s.first_tail_job, s.rows);
      const int row = number - s.first_tail_job - column * s.rows;
      const int line = s.first_tail_line + paired(1, column) * s.tail_blocks * block_lines;
      return {{first_line(0, row), line}, 0, 0, 0, s.steps, s.tail_blocks};
    }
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
    return {{first_line(0, row), first_line(1, column)}, batch,   part, first_step,
            min(s.steps_per_part, s.steps - first_step), s.blocks};
  }

  TREADLE_DEVICE ChunkPath path_of(const Job& job, int warp) const {
    const int narrow = job.first_lines[0] + (kernel_.alternate ? warp % 4 : warp) * chunk_rows;
    const int wide = job.first_lines[1];
    const int chunks = job.blocks;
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

  /// It has the first so many `Loops` of each width.
  template <int Loops>
  TREADLE_DEVICE void sum_tile(std::uint32_t* sums, int number, const Job& job, int first_step,
                               int group) const {
    const Reading reading = start_reading(first_step, kernel_.alternate ? 0 : group * block_lines);
    // A barrier tells only two phases apart, so stages must be waited for and released in order.
    if (kernel_.alternate && number != first_job_) wait_for_turn(group);
    with_number<most_blocks * Loops>((job.blocks - 1) * Loops + kernel_.loop, [&](auto loop) {
      constexpr int own = decltype(loop)::value;
      multiply<own / Loops + 1, own % Loops>(sums, reading, job.steps);
    });
    if (kernel_.alternate && number + clusters_ < kernel_.schedule.jobs) give_turn(1 - group);
  }

  template <int Blocks, int Loop>
  TREADLE_DEVICE void multiply(std::uint32_t* sums, Reading reading, int steps) const {
    constexpr int columns = Blocks * block_lines;
    constexpr bool of_halves = Loop < HopperArguments::loops_of_halves;
    constexpr auto kind = static_cast<Operands>(of_halves ? Loop / 4 : Loop - 6);
    constexpr int transposed = of_halves ? Loop % 4 : 0;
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

  const HopperArguments& kernel_;
  int lane_;
  int rank_;  // In the cluster.
  int first_job_;
  int clusters_;
  std::byte* local_;
  std::uint32_t barriers_;
};

/// Each line of the arguments misses the cache once. Warps ask for all at once, not one by one.
TREADLE_DEVICE void warm_arguments(const HopperArguments& kernel, int warp) {
  constexpr int line_words = 16;
  constexpr int warps = HopperArguments::max_threads / 32;
  const auto* const words = reinterpret_cast<const std::uint32_t*>(&kernel.feeds);
  std::uint32_t all = 0;
  unrolled<2>([&](int i) { all |= words[(warp + i * warps) * line_words]; });
  if (all == 0x5eed5eed) __nanosleep(0);  // Any use keeps the loads.
}

template <bool Packs>
struct HopperKernel : HopperArguments {
  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    // The shuffle tells the compiler that a warp's lanes agree.
    const int warp = __shfl_sync(all_lanes, item.thread() / 32, 0);
    warm_arguments(*this, warp);
    const HopperWarp own(*this, item, local);
    if (warp < 2) prefetch_map(maps[warp]);
    if (warp == 2) own.init_barriers();
    if (warp == 3 && has_dst_map) prefetch_map(dst_map);
    if (warp == 4 && tail.tile_lines > 0) prefetch_map(maps[2]);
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
      if constexpr (Packs) {
        own.consume_packed(warp - 4);
      } else {
        own.consume(warp - 4);
      }
    }
    // A work-group's local memory must outlive its peer's copies and arrivals.
    if (cluster > 1) item.cluster_barrier();
  }
};

}  // namespace treadle::detail::gpu::tensor
