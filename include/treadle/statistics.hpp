#pragma once

#include <cstdint>

namespace treadle {

/// Where a normalization's mean and variance come from.
enum class Statistics : std::uint8_t { computed, supplied };

}  // namespace treadle
