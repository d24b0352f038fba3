// `treadle convert VALUE`.
#pragma once

#include <iosfwd>
#include <string>

namespace treadle::cli {

/// Prints the bits, result and error of `value` in each format and mode. `value` is a decimal or
/// hexadecimal number within double's range, inf or nan; anything else throws
/// std::invalid_argument.
void show_conversions(const std::string& value, std::ostream& out);

}  // namespace treadle::cli
