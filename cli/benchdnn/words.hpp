// Cuts the text of a batch file or a suite into words.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::cli::benchdnn {

struct Word {
  std::string text;
  int line = 0;
};

/// The words of a line, and of the lines that backslashes tie to it.
using Line = std::vector<Word>;

/// Leaves out comments and blank lines. Blanks between double quotes belong to their word.
std::vector<Line> split_lines(std::string_view text);

std::vector<Line> read_lines(const std::filesystem::path& path);

}  // namespace treadle::cli::benchdnn
