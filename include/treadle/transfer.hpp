#pragma once

#include "treadle/engine.hpp"
#include "treadle/export.hpp"
#include "treadle/ops/reorder.hpp"
#include "treadle/plan.hpp"

namespace treadle {

/// A reorder from one engine's memory to another's. The source belongs to `from`; every other
/// argument belongs to `to`, which does the arithmetic.
class TREADLE_API Transfer {
 public:
  Transfer(const Engine& from, const Engine& to, const Reorder& op,
           const PlanOptions& options = {});

  /// The plan that runs on `to`.
  const Plan<Reorder>& reorder() const { return reorder_; }

  /// Runs after the calls so far on both streams, and has finished when it returns.
  void operator()(const Stream& from, const Stream& to, const Reorder::Args& args) const;

 private:
  Plan<Reorder> reorder_;
  Plan<Reorder> pack_;  // Closes the source's gaps, which are not ours to read.
};

inline Transfer plan(const Engine& from, const Engine& to, const Reorder& op,
                     const PlanOptions& options = {}) {
  return {from, to, op, options};
}

}  // namespace treadle
