#pragma once

#include <cstddef>

#include "core/argument.hpp"
#include "cpu/threads.hpp"
#include "trial.hpp"

namespace treadle::cli {

/// An even draw from 64 random bits.
inline double between(double low, double high, std::uint64_t bits) {
  return low + (high - low) * (static_cast<double>(bits >> 11) * 0x1p-53);
}

/// Fills all the bytes of an argument, gaps too, with values that suit its part in the problem.
void fill_with_data(const Case& problem, const detail::Argument& argument, int slot,
                    const TrialOptions& options, const detail::cpu::Threads& threads,
                    std::byte* memory);

}  // namespace treadle::cli
