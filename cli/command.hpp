#pragma once

#include <iosfwd>
#include <string>
#include <vector>

namespace treadle::cli {

/// The command `treadle`, given the words after its name. Returns the exit status: 0 for success,
/// 2 for words that can't be read, and otherwise 1.
int run_command(const std::vector<std::string>& args, std::ostream& out, std::ostream& err);

}  // namespace treadle::cli
