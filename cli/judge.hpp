#pragma once

// Compares what a call left in memory with the reference.

#include <cstddef>
#include <vector>

#include "core/argument.hpp"
#include "core/operation.hpp"
#include "cpu/threads.hpp"
#include "reference/estimate.hpp"
#include "trial.hpp"

namespace treadle::cli {

/// The reference's results, kept for other runs of one problem on the same data.
struct Expected {
  /// The results hold only for these layouts: an engine chooses its own for packed weights.
  std::vector<TensorDesc> layouts;
  /// By slot, in row-major order.
  std::vector<std::vector<detail::reference::Estimate>> outputs;
};

/// `before` and `after` point to each argument in two copies of the call's memory on the host.
/// Every element and all padding of the outputs in `after` is set back to what it was, so that the
/// copies differ afterwards only where the call wrote out of bounds. `kept`, if given,
/// stands in for the reference where it can, and else takes its results.
Report judge(const detail::Operation& op, const detail::Arguments& arguments, detail::Slots before,
             detail::Slots after, const detail::cpu::Threads& threads, Expected* kept = nullptr);

}  // namespace treadle::cli
