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

/// The limit of a compute-bound problem: the operations in a microsecond of the engine's arithmetic
/// for the work's types, on data that is at hand.
double peak_rate(const Stream& stream, const Work& work);

}  // namespace treadle::cli
