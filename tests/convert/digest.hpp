// The inputs and the hash behind data/digests.tsv, for host and device code.
#pragma once

#include <cstdint>

#include "treadle/numeric/config.hpp"

namespace treadle::golden {

using u64 = std::uint64_t;

enum class Kind : std::uint8_t { unsigned_integer, signed_integer, floating };

/// A type, as much of it as a digest needs.
struct Type {
  Kind kind;
  int width;
  u64 first_nan = 0;  ///< The smallest NaN magnitude; 0 if NaNs are to be hashed as they are.

  bool operator==(const Type&) const = default;
};

TREADLE_HOST_DEVICE constexpr u64 ones(int n) { return n == 64 ? ~u64{0} : (u64{1} << n) - 1; }

TREADLE_HOST_DEVICE constexpr u64 mix(u64 z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

/// Input i of a 32-bit or 64-bit type. Most are ties at some bit, or one step from a tie.
TREADLE_HOST_DEVICE constexpr u64 generate(Type type, u64 i) {
  const u64 a = mix((2 * i + 1) * 0x9e3779b97f4a7c15);
  const u64 b = mix((2 * i + 2) * 0x9e3779b97f4a7c15);
  const u64 fill = b & 3;
  const u64 step = (b >> 2) & 3;
  const u64 sign = (b >> 4) & 1;
  const u64 band = (b >> 5) & 7;
  const int size = static_cast<int>((b >> 16) & 0xffff);
  const int position = static_cast<int>((b >> 32) & 0xffff);

  const bool floating = type.kind == Kind::floating;
  const int low_bits = !floating ? size % type.width : type.width == 32 ? 23 : 52;
  const u64 above_tie = fill == 0 ? 0 : fill == 1 ? ~u64{0} : a;
  const u64 low = (step == 3 ? a : (above_tie | 1) << (position % (low_bits + 1))) & ones(low_bits);
  const u64 nudge = step == 3 ? 0 : step - 1;

  if (!floating) {
    const u64 x = ((u64{1} << low_bits) | low) + nudge;
    return (type.kind == Kind::signed_integer && sign != 0 ? 0 - x : x) & ones(type.width);
  }
  // Bands of exponents: any, the integers' range, half's range, and the ends of float and double.
  constexpr int first[] = {0, -2, -2, -27, -27, -152, 125, 1023};
  constexpr int count[] = {2048, 68, 68, 45, 45, 29, 5, 4};
  const int exponent_bits = type.width - 1 - low_bits;
  const u64 exponent =
      (ones(exponent_bits - 1) + first[band] + size % count[band]) & ones(exponent_bits);
  return (((sign << (type.width - 1)) | (exponent << low_bits) | low) + nudge) & ones(type.width);
}

/// The inputs of one digest.
struct Sweep {
  Type source;
  bool generated;
  u64 count;

  TREADLE_HOST_DEVICE constexpr u64 input(u64 i) const {
    return generated ? generate(source, i) : i;
  }
};

enum class Depth : std::uint8_t { quick, full };

constexpr Sweep sweep_of(Type source, Depth depth) {
  const bool full = depth == Depth::full;
  const bool generated = source.width > (full ? 32 : 16);
  return {source, generated, u64{1} << (!generated ? source.width : full ? 28 : 20)};
}

/// What the result for input i adds to a digest, given key = mix(i).
TREADLE_HOST_DEVICE constexpr u64 digest_term(Type type, u64 result, u64 key) {
  const bool nan = type.first_nan != 0 && (result & ones(type.width - 1)) >= type.first_nan;
  return mix((nan ? ones(type.width) : result) ^ key);
}

}  // namespace treadle::golden
