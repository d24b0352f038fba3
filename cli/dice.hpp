#pragma once

// Random choices that are the same on every platform: they use neither floating point nor the
// standard library's distributions.
//
// Compilers evaluate a call's arguments, and the operands of + and *, in different orders. So two
// draws share an expression only where C++ orders them: in braces, or across <<, &&, || and ?:.

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/tensor.hpp"

namespace treadle::cli {

/// The splitmix64 finaliser.
inline std::uint64_t mix(std::uint64_t z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

/// The number at `index` of the sequence that `key` names.
inline std::uint64_t random_at(std::uint64_t key, std::uint64_t index) {
  return mix(key + index * 0x9e3779b97f4a7c15);
}

class Dice {
 public:
  explicit Dice(std::uint64_t key) : key_(key) {}

  /// Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high);
  int below(std::int64_t count) { return static_cast<int>(between(0, count - 1)); }
  bool one_in(int count) { return below(count) == 0; }

  /// What is listed twice comes twice as often.
  std::int64_t pick(std::initializer_list<std::int64_t> values);
  /// One of the words that spaces separate.
  std::string word(std::string_view words);

  /// The numbers below `count`, shuffled.
  std::vector<int> permutation(int count);

  /// From 1 to `most`, evenly over the powers of two, and mostly at or beside a multiple of one.
  std::int64_t size(std::int64_t most);
  /// Sizes whose product is at most `elements`, and seldom far less.
  Dims shape(int rank, std::int64_t elements);
  std::int64_t divisor_of(std::int64_t number);

 private:
  /// From `least`, which is a power of two, to twice that or `most`.
  std::int64_t near_an_edge(std::int64_t least, std::int64_t most);

  std::uint64_t key_;
  std::uint64_t draws_ = 0;
};

}  // namespace treadle::cli
