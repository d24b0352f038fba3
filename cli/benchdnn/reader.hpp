// Reads problems that are written as for oneDNN's benchdnn. docs/command.md has the rules.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "case.hpp"

namespace treadle::cli {

/// The most problems that comma lists may make of one descriptor.
inline constexpr std::size_t max_combinations = 100'000;

/// The most problems that `read_command` holds, at about 2 KB each.
inline constexpr std::size_t max_problems = 1'000'000;

/// Text that can't be read. The message names the file, the line, the word and the rule.
class ReadError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// Hands over a command's problems one by one, in order. Look at `skip` and `unsupported` before
/// running one.
void for_each_case(const std::vector<std::string>& words, const std::function<void(Case)>& take);

std::vector<Case> read_command(const std::vector<std::string>& words);
std::vector<Case> read_line(std::string_view line);

/// One whole command a line, each starting from the defaults. A line of a driver that Treadle
/// lacks gives one skipped case.
std::vector<Case> read_suite(const std::filesystem::path& path);

}  // namespace treadle::cli
