// What each subcommand does once its words are read. Each returns the exit status.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "case.hpp"
#include "treadle/engine.hpp"
#include "trial.hpp"

namespace treadle::cli {

struct BenchOptions {
  bool check = true;
  bool json = false;
};

struct RandomOptions {
  int count = 0;
  std::uint64_t seed = 1;
  /// Flags such as "--conv"; none stands for all.
  std::vector<std::string> drivers{};
  /// The words --impl and --skip-impl.
  std::string filters{};
};

int run_check(const std::vector<Case>& cases, const Engine& engine, const TrialOptions& options,
              std::ostream& out);

/// Checks random problems on every entry of each engine that accepts them.
int run_random(const RandomOptions& options, const std::vector<Engine>& engines, std::ostream& out);
/// Prints those problems as a suite file.
int print_random(const RandomOptions& options, std::ostream& out);

int run_bench(const std::vector<Case>& cases, const Engine& engine,
              const TrialOptions& trial_options, const BenchOptions& options, std::ostream& out,
              std::ostream& err);

int run_explain(const std::vector<Case>& cases, const Engine& engine, std::ostream& out);

/// Prints a table of the primitives, directions and types that an engine serves, and its entries
/// for each. `filters` are the words --impl and --skip-impl, in that order.
void print_support(const Engine& engine, const std::string& filters, std::ostream& out);
/// For every engine that loads. No GPU is needed for cuda's table, which is an H100's.
void print_support(const std::string& filters, std::ostream& out, std::ostream& err);

/// Lists the devices whose names start with `prefix`.
int run_devices(std::string_view prefix, std::ostream& out);

}  // namespace treadle::cli
