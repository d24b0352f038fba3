#pragma once

#include <span>
#include <string_view>

#include "core/argument.hpp"

namespace treadle::detail {

/// Refuses pointers that are null, misaligned or not expected, and outputs that overlap another
/// argument in any way but in place.
void check_call(std::string_view primitive, std::span<const Argument> arguments, Slots slots);

}  // namespace treadle::detail
