#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

namespace treadle::detail::gpu {

/// A positive number, with what turns a division by it into a product: a GPU takes dozens of
/// instructions to divide. `Int` is int or int64, and so is what is divided.
template <class Int>
struct Divisor {
  using Bits = std::make_unsigned_t<Int>;

  Divisor() = default;
  Divisor(std::int64_t divisor)
      : value(static_cast<Int>(divisor)),
        shift(static_cast<int>(std::bit_width(static_cast<Bits>(divisor - 1)))) {
    __extension__ using Wide = unsigned __int128;
    magic = static_cast<Bits>((((Wide{1} << shift) - value) << 8 * sizeof(Int)) / value) + 1;
  }
  constexpr operator Int() const { return value; }

  Int value;
  Bits magic;
  int shift;
};

}  // namespace treadle::detail::gpu
