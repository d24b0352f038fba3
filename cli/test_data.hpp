#pragma once

#include <cstddef>

#include "core/argument.hpp"
#include "cpu/threads.hpp"
#include "trial.hpp"

namespace treadle::cli {

/// An even draw from 64 random bits.
double between(double low, double high, std::uint64_t bits);

/// Fills all the bytes of an argument, gaps too, with values that suit its part in the problem.
void fill_with_data(const Case& problem, const detail::Argument& argument, int slot,
                    const TrialOptions& options, const detail::cpu::Threads& threads,
                    std::byte* memory);

}  // namespace treadle::cli
