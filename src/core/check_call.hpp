#pragma once

#include <span>
#include <string_view>

#include "core/argument.hpp"
#include "treadle/plan.hpp"

namespace treadle::detail {

/// Refuses pointers that are null, misaligned or not expected, and outputs that overlap another
/// argument in any way but in place.
void check_call(std::string_view primitive, std::span<const Argument> arguments, Slots slots);

/// Refuses the caller's scratch, if there is any, where it is too small or overlaps an argument.
void check_scratch(std::string_view primitive, std::span<const Argument> arguments, Slots slots,
                   Scratch scratch, std::size_t needed);

}  // namespace treadle::detail
