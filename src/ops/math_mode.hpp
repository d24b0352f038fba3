#pragma once

#include <string>

#include "core/fail.hpp"
#include "treadle/math_mode.hpp"

namespace treadle::detail {

/// The option of a problem line; nothing for the default.
inline std::string math_text(MathMode math) {
  constexpr const char* names[] = {"strict", "tf32", "f16", "bf16", "any"};
  return math == MathMode::strict ? "" : text(" --attr-fpmath={}", names[static_cast<int>(math)]);
}

}  // namespace treadle::detail
