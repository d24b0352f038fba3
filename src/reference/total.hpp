#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "reference/estimate.hpp"

namespace treadle::detail::reference {

/// A sum, and what the contract allows it.
class Total {
 public:
  void add(double term) {
    sum_ += term;
    magnitude_ += std::abs(term);
    ++terms_;
  }
  void add(const Total& other, double factor) {
    sum_ += factor * other.sum_;
    magnitude_ += std::abs(factor) * other.magnitude_;
    terms_ += other.terms_;
  }
  /// `relative` is the error that each term already has.
  Estimate sum(double relative = 0) const {
    return {sum_, sum_error(terms_, magnitude_) + relative * magnitude_};
  }
  /// 0 for no terms.
  Estimate mean(double relative = 0) const {
    const auto count = static_cast<double>(std::max<std::int64_t>(terms_, 1));
    return {sum_ / count, sum_error(terms_, magnitude_ / count) + relative * magnitude_ / count};
  }

 private:
  double sum_ = 0;
  double magnitude_ = 0;
  std::int64_t terms_ = 0;
};

}  // namespace treadle::detail::reference
