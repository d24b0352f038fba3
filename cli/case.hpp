#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "core/operation.hpp"
#include "treadle/plan.hpp"

namespace treadle::cli {

/// Which side of a reorder is on the CPU, if the other is on the chosen engine.
enum class CrossEngine : std::uint8_t { none, cpu2gpu, gpu2cpu };

/// One problem: an operation, and what its call is like. Arguments go by their names in the
/// operation's `Args`: "scale", "src_quantization.zero_point".
struct Case {
  detail::Operation op;
  /// The optional arguments that the call passes.
  std::set<std::string> optional{};
  /// Arguments whose every element has this value; the others are random.
  std::map<std::string, double> constants{};
  /// Arguments that need values of their own kind, such as saved indices: from an element's
  /// position and 64 random bits to its value.
  std::map<std::string, std::function<double(const Dims&, std::uint64_t)>> draws{};
  /// Whether inputs may hold huge and infinite values. A long sum of them would leave no output
  /// with anything to check.
  bool takes_special_values = true;
  /// The output shares the memory of the first input, or of diff_dst, where their descriptors
  /// allow it.
  bool in_place = false;
  /// For a matmul with `runtime_rows`: the call's.
  std::int64_t rows = 0;
  CrossEngine cross_engine = CrossEngine::none;
  PlanOptions plan_options{};

  /// A whole command line that gives this problem alone.
  std::string line{};
  /// The problem's name, if it has one.
  std::string name{};
  /// Not empty where this combination of options has no meaning: the reason.
  std::string skip{};
  /// Not empty where the problem has a meaning that Treadle cannot express: the reason. It counts
  /// as refused, and `op` is empty.
  std::string unsupported{};
};

}  // namespace treadle::cli
