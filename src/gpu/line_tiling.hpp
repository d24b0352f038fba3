#pragma once

// How a `LineProblem` is cut into work-groups: a pure function of the problem and the device.

#include <cstdint>

#include "core/line_problem.hpp"
#include "gpu/divisor.hpp"
#include "gpu/kernels/gpu.hpp"
#include "treadle/numeric/config.hpp"

namespace treadle::detail::gpu {

/// How threads hold their lines.
enum class LineForm : std::uint8_t {
  rows,      ///< A team has a contiguous line in registers, in aligned vectors of one size.
  staged,    ///< A work-group has dense lines of any length, types and alignment in local memory.
  columns,   ///< A thread has four neighbouring columns.
  elements,  ///< A thread has one line, with any strides.
};

TREADLE_HOST_DEVICE constexpr bool is_in_rows(LineForm form) {
  return form == LineForm::rows || form == LineForm::staged;
}

inline constexpr int max_row_threads = 512;
inline constexpr int staged_lanes = 8;
inline constexpr int column_lanes = 4;

/// A work-group takes `group_lines` lines in one split of their positions. `copies` threads share a
/// line, and go through it in batches of `batch_positions`.
struct LineTiling {
  std::int64_t lines;
  std::int64_t length;
  Divisor<std::int64_t> inner;
  Divisor<int> splits;
  int split_positions;
  int batch_positions;
  int batches;  ///< In a split.
  int group_lines;
  int copies;
  /// Threads that are numbered together: a line's copies, or in columns one copy's lines.
  Divisor<int> across;
  int threads;
  bool clustered;

  std::int64_t work_groups() const { return (lines + group_lines - 1) / group_lines * splits; }
};

/// What a kernel brings to the choice.
struct LineKernelFacts {
  LineForm form;
  int resident_threads;  ///< That its registers allow a multiprocessor.
  int held;              ///< Elements of each input that a thread has at a time.
  int lanes;             ///< Of a vector.
  int slack;             ///< Elements beside a line that its vectors may hold.
  int inputs;            ///< Whole tensors that it holds.
  int element_bytes;     ///< Of x.
  bool sums;
  bool rereads;        ///< It applies after it has summed.
  bool holds = false;  ///< It takes a split in one batch.
};

LineTiling choose_tiling(const LineShape& shape, const LineKernelFacts& kernel,
                         const DeviceFacts& device, Sharing sharing);

/// Why that way of sharing doesn't suit the problem; null if it does.
const char* objection(const LineShape& shape, const LineKernelFacts& kernel,
                      const DeviceFacts& device, Sharing sharing);

/// The tiling of the launch that merges `parts` states for each of `targets`, as their columns.
LineTiling merge_tiling(std::int64_t targets, std::int64_t parts);

}  // namespace treadle::detail::gpu
