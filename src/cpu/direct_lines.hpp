#pragma once

// The commonest `LineProblem`s: whole lines of one floating-point type, with no post-ops. Their
// loops go from tensor to tensor, a few lines at a time, so that all stays in the first-level
// cache.

#include "cpu/line_tiles.hpp"

namespace treadle::detail::cpu {

/// Pitches are those of `LineTile`.
struct DirectJob {
  Rows x{};
  Rows dy{};    ///< Or a residual.
  Rows gate{};  ///< If it has data, dy counts only where that is positive.
  void* dst = nullptr;
  std::int64_t dst_pitch = 0;
  void* changed = nullptr;  ///< Receives x plus the residual, or what counts of dy. May be null.
  std::int64_t changed_pitch = 0;
  std::int64_t lines = 0;
  std::int64_t positions = 0;
  const float* scale = nullptr;
  const float* shift = nullptr;
  /// So many rows in turn have scales, shifts and position sums of their own, end to end.
  std::int64_t period = 1;
  /// The lines' means and variances, or slopes and their gradients; and the positions' sums. Each
  /// may be null.
  const float* given[2]{};
  float* outputs[2]{};
  float* position_sums[2]{};
  /// For softmax and a residual: rows of `buffer_pitch` floats, for each line of a batch or for
  /// each position.
  float* buffer = nullptr;
  std::int64_t buffer_pitch = 0;
  bool streaming = false;

  static constexpr std::int64_t largest_batch = 8;
  /// Rows that are summed before they are written.
  std::int64_t batch() const {
    return std::clamp<std::int64_t>(1024 / positions, 1, largest_batch);
  }
  /// Where a row's scale starts.
  std::int64_t phase(std::int64_t line) const {
    return period == 1 ? 0 : line % period * positions;
  }
};

/// False, with nothing written, if the values need the general kernels. Rows never do.
using DirectKernel = bool (*)(const LineFormula& f, const DirectJob& job);

/// Null if the kind has none. With `adds`, a normalization of rows has a residual.
DirectKernel direct_kernel(std::int64_t target, LineKind kind, const LineFormula& formula,
                           DType type, bool columns, bool adds = false);

class DirectLines {
 public:
  DirectLines(const CpuDevice& device, const LineProblem& problem, const TilePlan& plan);

  bool takes_rows() const { return kernel_ != nullptr && !plan_.tiling.in_columns(); }
  /// `sums` are the group's for each position, which this sets unless their data is null.
  void run_rows(const Call& call, Range lines, LineArrays sums) const;
  /// False if the block is left to the tiles.
  bool run_columns(const Call& call, Range lines) const;

  /// Whether `sum` serves, as for batch normalization's gradient, and PReLU's with channels last.
  bool sums() const { return one_pass_ != nullptr || sums_gradient_; }
  /// `given` are the lines' means, or their slopes. For PReLU, it also writes the source's
  /// gradient.
  void sum(const Call& call, Range lines, Range positions, const float* given,
           LineArrays sums) const;

  /// Whether `apply` serves, as for batch normalization.
  bool applies() const { return writer_ != nullptr; }
  void apply(const Call& call, Range lines, Range positions, LineArrays factors) const;

 private:
  void choose_writer(const CpuDevice& device, const LineProblem& problem);
  DirectJob job_of(const Call& call, Range lines, Range positions) const;
  /// A job's rows from this one on.
  Rows from_row(Rows rows, std::int64_t first) const;
  void sum_columns(DirectJob job, const float* given, LineArrays sums, LineArrays spare) const;
  Affine affine_of(LineArrays factors) const;
  /// A few dense columns need no turning: many positions make one row, with the factors repeated.
  template <class Visit>
  void for_joined_rows(const Call& call, Range lines, Range positions, const Visit& visit) const;

  const TilePlan& plan_;
  LineFormula formula_;
  std::array<SideTensor, 4> inputs_;
  std::array<SideTensor, 2> outputs_;
  DirectKernel kernel_ = nullptr;
  DirectKernel one_pass_ = nullptr;
  NormKernels norm_{};
  bool sums_gradient_ = false;
  NormKernels::Write writer_ = nullptr;
  float alpha_ = 0;                 // Of its activation.
  std::optional<Access> residual_;  // What it adds.
};

}  // namespace treadle::detail::cpu
