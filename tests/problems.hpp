#pragma once

// Checks problem files on every implementation that accepts each problem.

#include <filesystem>
#include <functional>
#include <set>

#include "benchdnn/reader.hpp"
#include "engines.hpp"
#include "judge.hpp"
#include "trial.hpp"

namespace treadle::test {

class Problems : public OnEachEngine {
 protected:
  /// Returns the implementations that ran.
  std::set<std::string> check(const std::filesystem::path& file,
                              const std::vector<cli::TrialOptions>& variants,
                              const std::function<bool(const cli::Case&)>& wanted = {}) const {
    std::set<std::string> ran;
    for (cli::Case problem : cli::read_suite(file)) {
      if (problem.skip.starts_with("Treadle has no") || (wanted && !wanted(problem))) continue;
      EXPECT_EQ(problem.skip + problem.unsupported, "") << problem.line;
      for (const std::string& name : tested_entries().exclude)
        problem.plan_options.exclude.push_back(name);
      const std::vector<std::string> names = accepting(problem);
      for (const cli::TrialOptions& options : variants) {
        cli::Expected expected;
        const Stream on = options.cache_bytes == 0
                              ? stream()
                              : Stream(cli::with_cache(engine(), options.cache_bytes));
        for (const std::string& name : names) {
          problem.plan_options.only = {name};
          const cli::Trial trial(problem, on, options);
          EXPECT_EQ(trial.check(&expected).failure, "")
              << name << " --misalign=" << options.misalignment
              << " --cache=" << options.cache_bytes
              << (options.special_values ? " --special " : " ") << problem.line;
          ran.insert(name.substr(name.find(':') + 1));
        }
      }
    }
    return ran;
  }

  /// Also checks that the file reaches the given entries of the GPU's or the CPU's list.
  void check_hard(const char* name, const std::set<std::string>& on_gpu,
                  const std::set<std::string>& on_cpu) const {
    std::vector<cli::TrialOptions> variants{{},
                                            {.seed = 2, .misalignment = 1, .special_values = true}};
    if (engine().kind() == EngineKind::cpu) variants.push_back({.seed = 3, .cache_bytes = 1});
    const std::set<std::string> ran =
        check(std::filesystem::path(TREADLE_PROBLEMS) / name, variants);
    for (const std::string& entry : engine().kind() == EngineKind::cpu ? on_cpu : on_gpu) {
      EXPECT_TRUE(ran.contains(entry)) << entry;
    }
  }

  std::vector<std::string> accepting(const cli::Case& problem) const {
    const bool on_host = problem.cross_engine == cli::CrossEngine::gpu2cpu;
    if (problem.cross_engine != cli::CrossEngine::none) {
      return {on_host || engine().kind() == EngineKind::cpu ? "cpu:map" : "map"};
    }
    std::vector<std::string> names;
    const auto verdicts = std::visit(
        [&](const auto& op) { return explain(engine(), op, tested_entries()); }, problem.op);
    for (const Verdict& verdict : verdicts) {
      if (verdict.accepts) names.push_back(verdict.implementation);
    }
    // A valid request never needs the reference.
    EXPECT_TRUE(!names.empty() && names[0] != "cpu:reference") << problem.line;
    return names;
  }
};

}  // namespace treadle::test
