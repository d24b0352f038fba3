#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace treadle::cli {

inline double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

/// The median wall time of `call` in microseconds, over about `budget` microseconds.
template <class Call>
double median_wall_time(const Call& call, double budget = 2e5) {
  const auto time = [&](int repeats) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) call();
    const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    return took.count() / repeats;
  };
  time(1);
  // Short calls are timed in batches, so that reading the clock doesn't count.
  const int repeats = static_cast<int>(std::clamp(20 / time(1), 1.0, 100.0));
  std::vector<double> samples;
  double spent = 0;
  while (samples.size() < 5 || spent < budget) {
    samples.push_back(time(repeats));
    spent += samples.back() * repeats;
  }
  return median(samples);
}

}  // namespace treadle::cli
