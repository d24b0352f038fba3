#pragma once

#include <cstdint>
#include <string_view>

#include "treadle/export.hpp"

namespace treadle {

/// The type of a tensor's elements. Only reorder takes f64, and only it and matmul fp8.
enum class DType : std::uint8_t { f32, bf16, f16, s32, s8, u8, e4m3, e5m2, f64 };

/// Bytes an element.
constexpr int size_of(DType type) {
  switch (type) {
    case DType::f64: return 8;
    case DType::f32:
    case DType::s32: return 4;
    case DType::bf16:
    case DType::f16: return 2;
    default: return 1;
  }
}

constexpr bool is_integer(DType type) {
  return type == DType::s32 || type == DType::s8 || type == DType::u8;
}

TREADLE_API std::string_view name(DType type);

}  // namespace treadle
