#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trial.hpp"

namespace treadle::cli {

struct RandomProblem {
  std::string line;
  TrialOptions options;
};

/// Problem `number` of those that `seed` names. It is valid, and the same on every platform.
/// `drivers` are flags such as "--conv"; none stands for all. Throws `ReadError` at any other word.
RandomProblem random_problem(std::uint64_t seed, std::int64_t number,
                             const std::vector<std::string>& drivers = {});

}  // namespace treadle::cli
