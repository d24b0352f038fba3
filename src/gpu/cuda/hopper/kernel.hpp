#pragma once

// A persistent work-group. Two warps each have the copy engine fill one side's ring, and two groups
// of four warps multiply and run the epilogue.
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
  int shift_bytes;
  int window_rank;  ///< 0 for a plain box.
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

  TREADLE_DEVICE void produce(int side) const {
    const Feed& feed = kernel_.feeds[side];
    const Ring& ring = feed.ring;
    // Each lane works out one coordinate of one box.
    const Coordinate coordinate = feed.coordinates[lane_ % box_coordinates];
    const int box_bytes = ring.box_lines * box_row_bytes;
    const int sharers = ring.sharers;
    Cursor cursor{.parity = 1};
    SideCursor slot{ring.start, 0};
    for (int number = first_job_; number < kernel_.schedule.jobs; number += clusters_) {
      const Job job = job_of(number);
      const int line = (side == 0 ? job.first_lines[0] : job.first_lines[1]) +
                       lane_ / box_coordinates * ring.box_lines;
      int index = coordinate.source == Coordinate::line ? line : job.batch;
      int increment = 0;
      if (coordinate.source == Coordinate::term || coordinate.source == Coordinate::step) {
        increment = coordinate.source == Coordinate::term ? kernel_.depth : 1;
        index = job.first_step * increment;
      }
#pragma unroll 1
      for (int step = 0; step < job.steps; ++step, index += increment) {
        const int above = divide(index, coordinate.below);
        const int value =
            coordinate.base +
            coordinate.scale * (above - divide(above, coordinate.size) * coordinate.size);
        const int boxes = slot.tap == 0 ? ring.boxes : 0;
        wait_for_phase(empty(cursor.stage), cursor.parity);
        if (elect_one()) arrive_expecting(full(cursor.stage), boxes * box_bytes);
#pragma unroll 1
        for (int box = sharers > 1 ? rank_ : 0; box < boxes; box += sharers) {
          Coordinates at;
          unrolled<box_coordinates>(
              [&](int i) { at[i] = __shfl_sync(all_lanes, value, box * box_coordinates + i); });
          if (!elect_one()) continue;
          const BoxCopy copy{&kernel_.maps[side],
                             local_address(local_) + slot.start + box * box_bytes,
                             full(cursor.stage)};
          if (feed.window_rank != 0) {
            copy_window(copy, feed.window_rank, at);
          } else if (sharers > 1) {
            copy_box_to_both(copy, at);
          } else {
            copy_box(copy, at);
          }
        }
        cursor.advance(kernel_.stages);
        slot.advance(feed);
      }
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
      // A barrier tells only two phases apart, so a group must not wait far ahead of the other.
      if (kernel_.alternate && number != first_job_) wait_for_turn(group);
      const bool hands_over = kernel_.alternate && number + clusters_ < kernel_.schedule.jobs;
      const Reading reading = start_reading(first_step, group_line);
      with_number<most_blocks * HopperKernel::loops_per_width>(kernel_.loop, [&](auto loop) {
        multiply<decltype(loop)::value>(sums, reading, job.steps, hands_over ? 1 - group : -1);
      });

      if (epilogue.is_usual) {
        usual.finish(sums);
      } else {
        finish_any_chain(epilogue, path, buffer, lane_, sums);
      }
    }
  }

 private:
  /// The bits of an address above these say which of the cluster's work-groups it is in.
  static constexpr std::uint32_t window_bytes = 1 << 18;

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

  /// A place in one side's ring.
  struct SideCursor {
    int start;
    int tap;

    TREADLE_DEVICE void advance(const Feed& feed) {
      if (++tap < feed.reuse) return;
      tap = 0;
      start += feed.ring.slot_bytes;
      if (start == feed.ring.end) start = feed.ring.start;
    }
  };

  struct Reading {
    Cursor cursor;
    SideCursor slots[2];
    int row_bytes;  ///< Where the group's rows start in a slot of side 0.
  };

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

  /// `step` counts all of the work-group's.
  TREADLE_DEVICE Reading start_reading(int step, int group_row) const {
    const int laps = divide(step, kernel_.stages);
    Reading reading{{step - laps * kernel_.stages, laps % 2}, {}, group_row * box_row_bytes};
    unrolled<2>([&](int side) {
      const Feed& feed = kernel_.feeds[side];
      const int copies = divide(step, feed.reuse);
      const int slot = copies - divide(copies, feed.slots) * feed.slots;
      reading.slots[side] = {feed.ring.start + slot * feed.ring.slot_bytes, 0};
    });
    return reading;
  }

  TREADLE_DEVICE void release(int stage) const {
    if (lane_ < kernel_.cluster) arrive_at_peer(empty(stage), lane_);
  }

  /// `next_group` gets the turn when the last product has started; -1 is none.
  template <int Loop>
  TREADLE_DEVICE void multiply(std::uint32_t* sums, Reading reading, int steps,
                               int next_group) const {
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
        const auto address = [&](int side) {
          const SideCursor& slot = reading.slots[side];
          return local_address(local_) + slot.start + slot.tap * kernel_.feeds[side].shift_bytes;
        };
        const std::uint32_t a = (address(0) + reading.row_bytes) % window_bytes / unit_bytes;
        const std::uint32_t b = address(1) % window_bytes / unit_bytes;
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
        unrolled<2>([&](int side) { reading.slots[side].advance(kernel_.feeds[side]); });
      }
      if (next_group >= 0) give_turn(next_group);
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
    if (warp < 2) own.produce(warp);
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
