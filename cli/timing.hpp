#pragma once

#include <cstddef>

#include "treadle/engine.hpp"
#include "trial.hpp"

namespace treadle::cli {

/// Medians, in microseconds.
struct Timing {
  double run = 0;   ///< On a GPU: between device events, with the cache flushed before each.
  double host = 0;  ///< How long the call keeps its thread.
  double plan = 0;
};

Timing measure(const Trial& trial);

/// The limit of a memory-bound problem: a plain copy, timed the same way, whose reads and writes
/// add up to `bytes`.
double copy_microseconds(const Stream& stream, std::size_t bytes);

}  // namespace treadle::cli
