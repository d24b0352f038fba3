#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "case.hpp"
#include "treadle/engine.hpp"

namespace treadle::cli {

struct Expected;

struct Report {
  std::int64_t elements = 0;  ///< Compared with the reference.
  std::int64_t wrong = 0;
  double worst = 0;     ///< The largest error, as a share of what the contract allows.
  std::string failure;  ///< The first thing that was wrong; empty if nothing was.

  bool passed() const { return failure.empty(); }
};

/// The side of each tensor on which memory that can't be read begins.
enum class Fence : std::uint8_t { none, before, after };

struct TrialOptions {
  std::uint64_t seed = 1;
  /// Places every tensor this many elements past an aligned address.
  int misalignment = 0;
  /// Mixes NaN, infinities, zeros, subnormals and huge values into element-wise inputs.
  bool special_values = false;
  /// Argument i is misaligned only if bit i % 16 is set.
  std::uint16_t misaligned_slots = 0xffff;
  /// For the CPU's memory only.
  Fence fence = Fence::none;
  /// Puts NaN in a few elements of the data, where it must reach only the results that depend on
  /// it, and between and around the elements of every input, where it must reach none.
  bool stray_nans = false;
  /// The values of a floating-point `src` lie between these, in place of the usual ones.
  std::optional<std::pair<double, double>> range{};
  /// `CpuOptions::cache_bytes`. With 1, small problems take the loops that are meant for large
  /// ones.
  std::size_t cache_bytes = 0;
};

/// The same engine, but with this cache if it is a CPU's.
Engine with_cache(const Engine& engine, std::size_t cache_bytes);

/// The arithmetic of a contraction: its multiplications and additions, and its factors' types.
struct Work {
  double operations = 0;
  DType a = DType::f32;
  DType b = DType::f32;
};

/// A case that is planned and has random data on its engine. Throws `Error` as `plan` does.
class Trial {
 public:
  Trial(const Case& problem, const Stream& stream, const TrialOptions& options = {});
  ~Trial();

  const std::string& implementation() const;
  std::size_t scratch_bytes() const;
  /// What the inputs and outputs hold: the least that a run must move.
  std::size_t bytes() const;
  /// No operations, unless it is a contraction or a recurrent network.
  Work work() const;
  const Stream& stream() const;

  /// Starts the plan once, through the public API.
  void run() const;
  /// Makes the plan again and drops it, so that planning can be timed.
  void replan() const;

  /// Runs on poisoned outputs and scratch. Compares every element with the reference, and checks
  /// that padding is zero and that inputs, gaps and guard bytes are as they were. Trials of one
  /// problem with the same options may share `kept`, so that the reference runs once.
  Report check(Expected* kept = nullptr) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace treadle::cli
