#pragma once

// Compares what a call left in memory with the reference.

#include <cstddef>
#include <vector>

#include "core/argument.hpp"
#include "core/operation.hpp"
#include "cpu/threads.hpp"
#include "trial.hpp"

namespace treadle::cli {

/// `before` and `after` point to each argument in two copies of the call's memory on the host.
/// Every element and all padding of the outputs in `after` is set back to what it was, so that the
/// copies differ afterwards only where the call wrote out of bounds.
Report judge(const detail::Operation& op, const detail::Arguments& arguments, detail::Slots before,
             detail::Slots after, const detail::cpu::Threads& threads);

}  // namespace treadle::cli
