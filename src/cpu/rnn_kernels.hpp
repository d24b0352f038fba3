#pragma once

#include <cstdint>

#include "core/rnn_step.hpp"

namespace treadle::detail::cpu {

/// Finishes a step, whose sums are given, for the units `first` to `end` - 1 of one sequence.
using RnnRowKernel = void (*)(const RnnStep& step, int direction, std::int64_t row,
                              std::int64_t first, std::int64_t end);

/// `target` is one of Highway's.
RnnRowKernel rnn_row_kernel(std::int64_t target, bool backward);

}  // namespace treadle::detail::cpu
