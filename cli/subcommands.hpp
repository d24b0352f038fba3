// What each subcommand does once its words are read. Each returns the exit status.
#pragma once

#include <iosfwd>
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

int run_check(const std::vector<Case>& cases, const Engine& engine, const TrialOptions& options,
              std::ostream& out);

int run_bench(const std::vector<Case>& cases, const Engine& engine,
              const TrialOptions& trial_options, const BenchOptions& options, std::ostream& out,
              std::ostream& err);

int run_explain(const std::vector<Case>& cases, const Engine& engine, std::ostream& out);

/// Lists the devices whose names start with `prefix`.
int run_devices(std::string_view prefix, std::ostream& out);

}  // namespace treadle::cli
