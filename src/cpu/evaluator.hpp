#pragma once

#include <memory>
#include <vector>

#include "cpu/cursor.hpp"
#include "cpu/device.hpp"
#include "cpu/pointwise.hpp"

namespace treadle::detail::cpu {

/// Elements that a chain is run on at a time: enough to hide a call, and few enough that loading
/// and computing overlap.
inline constexpr std::int64_t block_size = 512;

/// A block, with room for the vectors that reach past its end.
template <class Real>
struct alignas(cache_line) BlockBuffer {
  Real values[block_size + granule];
};

/// Where an operand's elements are, if its runs are too short to be walked one by one. The offsets
/// are those of a few periods of its `inner` axes, along the next axis.
struct OffsetTable {
  explicit OffsetTable(std::span<const Axis> axes);

  std::size_t inner = 0;
  std::int64_t period = 1;
  std::vector<std::int64_t> offsets;
};

/// Runs a program on blocks of its flat index: the map kernel, and every other kernel's epilogue.
template <class Real>
class Evaluator {
 public:
  /// With `streaming`, its stores go past the cache where they can.
  Evaluator(const CpuDevice& device, Program program, bool streaming = false);

  const Program& program() const { return program_; }
  const BlockKernels<Real>& kernels() const { return kernels_; }

  /// Calls `visit(index, count)` for blocks that cover `begin` to `end`, cut at the destination's
  /// cache lines.
  template <class Visit>
  void for_each_block(const Call& call, std::int64_t begin, std::int64_t end,
                      const Visit& visit) const {
    for (std::int64_t index = begin, count = first_block(call, begin, end); index < end;
         index += count, count = std::min(block_size, end - index)) {
      visit(index, count);
    }
  }

  /// Runs one block. An epilogue starts from `x`. If the caller has read the operand of step
  /// `staged_step`, it is in `staged`. Both are padded like a `BlockBuffer`.
  void run(const Call& call, std::int64_t index, std::int64_t count, const Real* x = nullptr,
           int staged_step = -1, const Real* staged = nullptr) const;

  /// Whether `run` takes any number of elements at once: it is one loop from tensor to tensor.
  bool needs_no_blocks() const;

  /// Reads a block of a step's operand. The result is `buffer`, or points into the tensor.
  const Real* fetch(const Call& call, int step, std::int64_t index, std::int64_t count,
                    Real* buffer) const;

  /// The block's place in the destination, if it can be computed right there.
  Real* direct_target(const Call& call, std::int64_t index, std::int64_t count) const;

  /// Ends a task.
  void finish() const {
    if (streaming_) map_.fence();
  }

 private:
  struct StepKernels {
    typename BlockKernels<Real>::Load load = nullptr;
    typename BlockKernels<Real>::Apply apply = nullptr;
    /// Loads and adds in one loop, if the step is a plain addition.
    typename BlockKernels<Real>::Accumulate accumulate = nullptr;
    Real factor = 1;
    std::shared_ptr<const OffsetTable> table{};
  };

  std::int64_t first_block(const Call& call, std::int64_t begin, std::int64_t end) const;
  std::byte* contiguous(const Call& call, const Access& access, std::int64_t index,
                        std::int64_t count) const;
  const void* ahead_of(const Call& call, int step, std::int64_t index, const std::byte* own) const;
  bool run_pointwise(const Call& call, std::int64_t index, std::int64_t count, const Real* staged,
                     Real* buffer) const;
  void run_planes(const Call& call, std::int64_t index, std::int64_t count) const;
  void run_rows(const Call& call, std::int64_t index, std::int64_t count) const;
  void store(const Call& call, const Real* x, std::int64_t index, std::int64_t count) const;

  const MapKernels& map_;
  const BlockKernels<Real>& kernels_;
  Program program_;
  std::vector<StepKernels> steps_;
  typename BlockKernels<Real>::Store store_;
  bool streaming_;
  Pointwise pointwise_;
  bool has_planes_ = false;  // Its y can be given as `Pointwise::Planes`.
  bool has_row_ = false;     // Or as a `Pointwise::Row`.
  /// The last step and the store in one loop, so that reads and writes overlap. May be null.
  typename BlockKernels<Real>::Apply last_streaming_ = nullptr;
};

/// What the tensors of a call hold.
std::size_t bytes_moved(std::span<const Argument> tensors);

}  // namespace treadle::detail::cpu
