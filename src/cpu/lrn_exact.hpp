#pragma once

#include <cmath>

#include "core/element.hpp"
#include "core/implementation.hpp"
#include "core/window_problem.hpp"
#include "math/window_element.hpp"

namespace treadle::detail::cpu {

/// One output at a time, in double.
class ExactLrn {
 public:
  ExactLrn(const LrnProblem& problem, const window::Shape& shape)
      : shape_(shape),
        response_(problem.response),
        src_(problem.access(problem.src)),
        diff_dst_(problem.access(problem.diff_dst)) {}

  double at(const Call& call, std::int64_t index) const {
    const auto reader = [&](const Access& tensor) {
      return [&](std::int64_t i) {
        return read<double>(call.locate(tensor) + i * size_of(tensor.type), tensor.type);
      };
    };
    return window::response_element<double>(
        shape_, response_, diff_dst_.slot >= 0, index, reader(src_), reader(diff_dst_),
        [](double factor, double x, double y) { return factor * std::pow(x, y); });
  }

  void write_at(const Call& call, const Access& dst, std::int64_t index) const {
    write(call.locate(dst) + index * size_of(dst.type), dst.type, at(call, index));
  }

 private:
  window::Shape shape_;
  window::Response response_;
  Access src_;
  Access diff_dst_;
};

}  // namespace treadle::detail::cpu
