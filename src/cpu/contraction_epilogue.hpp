#pragma once

// What becomes of a product's sums. Kernels run the start of the chain in their registers, and the
// evaluator runs the rest.

#include <memory>
#include <optional>

#include "cpu/contraction_runs.hpp"
#include "cpu/evaluator.hpp"

namespace treadle::detail::cpu::gemm {

/// A block's sums in memory.
struct SumsOfBlock {
  float* data;
  std::int64_t pitch;
};

class ProductEpilogue {
 public:
  ProductEpilogue(const CpuDevice& device, const ContractionProblem& problem,
                  const Product& product, const Blocking& blocking);

  /// Kernels leave nothing to `finish`, and store in dst.
  bool is_direct() const { return !rest_; }

  /// All that `finish` does is what a `Narrowing` says, into rows of adjoining columns.
  bool only_narrows() const { return only_narrows_; }
  Narrowing narrowing(const Call& call, const Block& block) const;

  /// Has a kernel run its part of the chain. The block's batch starts at `offset` in dst, and
  /// `row_bias` at its first row.
  void aim(const Call& call, const Block& block, std::int64_t offset, Ending& ending) const;
  /// Runs the rest of the chain.
  void finish(const Call& call, const Block& block, SumsOfBlock sums) const;

 private:
  /// Takes the first steps for the kernels, and returns the others.
  std::span<const Step> take_steps(const ContractionProblem& problem, const Product& product,
                                   bool rows_adjoin, bool takes_row_bias);
  /// Whether the steps are at most dst's one scale and zero point.
  bool take_quantization(const ContractionProblem& problem, std::span<const Step> steps);
  void finish_run(const Call& call, std::int64_t index, std::int64_t count, const float* x) const;

  const CpuDevice& device_;
  const bool by_rows_;
  const std::int64_t rows_;
  const std::int64_t columns_;
  const Access dst_;
  bool to_float_ = true;

  /// The scales, then the bias, over the columns of all batches.
  std::unique_ptr<const Evaluator<float>> by_column_;
  int scales_ = 0;
  /// A bias, over the rows.
  std::unique_ptr<const Evaluator<float>> by_row_;
  int addend_ = -1;  // A slot.
  std::optional<std::array<float, 2>> clamp_;
  std::unique_ptr<const Evaluator<float>> rest_;
  bool only_narrows_ = false;
  // Slots of single numbers.
  int dst_scale_ = -1;
  int dst_zero_point_ = -1;
};

}  // namespace treadle::detail::cpu::gemm
