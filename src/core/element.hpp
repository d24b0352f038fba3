#pragma once

// One element of a type known at run time, on the host.

#include <cstring>

#include "math/dispatch.hpp"

namespace treadle::detail {

template <class Real>
Real read(const void* from, DType type) {
  return with_type(type, [&]<class T>(Type<T>) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return static_cast<Real>(value);
  });
}

inline void write(void* to, DType type, double value, Rounding rounding = Rounding::nearest_even,
                  Overflow overflow = Overflow::standard, std::uint32_t random = 0) {
  with_type(type, [&]<class T>(Type<T>) {
    const T rounded = convert<T>(value, rounding, overflow, random);
    std::memcpy(to, &rounded, sizeof rounded);
  });
}

}  // namespace treadle::detail
