// What became of a problem, and the count of that over a command.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <string>
#include <string_view>

#include "case.hpp"
#include "treadle/engine.hpp"
#include "trial.hpp"

namespace treadle::cli {

enum class Status : std::uint8_t { passed, failed, refused, skipped };

std::string_view name(Status status);

struct Outcome {
  Status status = Status::passed;
  std::string reason{};  ///< Empty if it passed.
};

/// Runs `work` unless the case is skipped or unsupported. `work` returns what went wrong, or
/// nothing. What it throws becomes the outcome too, so that the other problems still run.
Outcome attempt(const Case& problem, const std::function<std::string()>& work);

/// The command's options that ask for these, each after a space.
std::string words_of(const TrialOptions& options);

/// Prints a problem that did not pass. One that failed or was refused is printed as the command
/// that checks it alone.
void print_trouble(const Case& problem, const Outcome& outcome, const Engine& engine,
                   const TrialOptions& options, std::ostream& out);

struct Tally {
  int passed = 0;
  int failed = 0;  ///< With those that were refused.
  int skipped = 0;
  std::map<std::string, int> skipped_by_reason{};

  void add(const Outcome& outcome);

  /// Ends with "N passed, N failed, N skipped", or with another `verb` for the first.
  void print(std::ostream& out, std::string_view verb = "passed") const;

  /// A run that checked nothing is no success.
  int exit_status() const { return passed > 0 && failed == 0 ? 0 : 1; }
};

}  // namespace treadle::cli
