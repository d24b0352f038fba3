#pragma once

// A thread's vector of elements: loads, stores and conversions.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/step.hpp"
#include "gpu/kernels/math.hpp"

namespace treadle::detail::gpu {

/// The widest access, and the one that memory-bound kernels aim for.
inline constexpr int vector_bytes = 16;

template <class T, int N>
struct Lanes {
  T values[N];
  TREADLE_DEVICE T& operator[](int i) { return values[i]; }
  TREADLE_DEVICE const T& operator[](int i) const { return values[i]; }
};

/// Calls `visit(i)` for i from 0 to N - 1, unrolled, so that arrays stay in registers.
template <int N, class Visit>
TREADLE_DEVICE void unrolled(const Visit& visit) {
#pragma unroll
  for (int i = 0; i < N; ++i) visit(i);
}

/// N flat indices from `start` on, of which the lanes `first` to `end` - 1 exist.
template <int N>
struct Window {
  std::int64_t start;
  int first;
  int end;

  /// The part of it that lies in 0 to count - 1.
  static TREADLE_DEVICE Window within(std::int64_t start, std::int64_t count) {
    const std::int64_t left = count - start;
    return {start, start < 0 ? static_cast<int>(-start) : 0,
            left >= N  ? N
            : left > 0 ? static_cast<int>(left)
                       : 0};
  }
  TREADLE_DEVICE bool whole() const { return first == 0 && end == N; }
  TREADLE_DEVICE bool empty() const { return first >= end; }
  TREADLE_DEVICE bool has(int lane) const { return lane >= first && lane < end; }
};

/// How many elements before `pointer` the last aligned vector of N starts. Kernels start their
/// windows there, so that tensors which are misaligned alike are still accessed in whole vectors.
TREADLE_INLINE int lead_of(const void* pointer, int size, int n) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(pointer) / size % n);
}

template <int Size>
using Unsigned = std::conditional_t<
    Size == 1, std::uint8_t,
    std::conditional_t<Size == 2, std::uint16_t,
                       std::conditional_t<Size == 4, std::uint32_t, std::uint64_t>>>;

/// N elements of `Size` bytes as they lie in memory. Whole words keep them in few registers.
template <int Size, int N>
struct alignas(Size* N < vector_bytes ? Size * N : vector_bytes) Raw {
  using Bits = Unsigned<Size>;
  using Word = Unsigned<Size == 8 ? 8 : 4>;
  static constexpr int per_word = sizeof(Word) / Size;
  Word words[N / per_word];

  TREADLE_DEVICE Bits get(int i) const {
    return static_cast<Bits>(words[i / per_word] >> (i % per_word * 8 * Size));
  }
  /// The element must be 0 so far.
  TREADLE_DEVICE void set(int i, Bits bits) {
    words[i / per_word] |= static_cast<Word>(bits) << (i % per_word * 8 * Size);
  }
  static TREADLE_DEVICE bool is_aligned(const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer) % alignof(Raw) == 0;
  }
};

/// `from` is the address of lane 0. Lanes outside the window are 0.
template <int Size, int N>
TREADLE_DEVICE Raw<Size, N> load(const std::byte* from, Window<N> window) {
  using R = Raw<Size, N>;
  if (window.whole() && R::is_aligned(from)) return *reinterpret_cast<const R*>(from);
  R raw{};
  unrolled<N>([&](int i) {
    if (window.has(i)) raw.set(i, reinterpret_cast<const typename R::Bits*>(from)[i]);
  });
  return raw;
}

template <int Size, int N>
TREADLE_DEVICE void store(std::byte* to, Window<N> window, const Raw<Size, N>& raw) {
  using R = Raw<Size, N>;
  if (window.whole() && R::is_aligned(to)) {
    *reinterpret_cast<R*>(to) = raw;
    return;
  }
  unrolled<N>([&](int i) {
    if (window.has(i)) reinterpret_cast<typename R::Bits*>(to)[i] = raw.get(i);
  });
}

template <class T, class Number>
concept FloatAndByte = std::is_integral_v<T> && sizeof(T) == 1 && std::is_same_v<Number, float>;

template <class T, class Number = float, int N>
TREADLE_DEVICE Lanes<Number, N> widen(const Raw<sizeof(T), N>& raw) {
  Lanes<Number, N> x;
  unrolled<N>([&](int i) {
    const auto value = __builtin_bit_cast(T, raw.get(i));
    if constexpr (FloatAndByte<T, Number>) {
      x[i] = byte_value<T>(raw.words[i / 4], i % 4);
    } else if constexpr (numeric::Small<T>) {
      x[i] = static_cast<Number>(static_cast<float>(value));
    } else {
      x[i] = static_cast<Number>(value);  // NOLINT(bugprone-signed-char-misuse)
    }
  });
  return x;
}

/// Rounds to nearest even.
template <class T, class Number, int N>
TREADLE_DEVICE Raw<sizeof(T), N> narrow(const Lanes<Number, N>& x) {
  Raw<sizeof(T), N> raw{};
  unrolled<N>([&](int i) {
    if constexpr (std::is_same_v<T, Number>) {
      raw.set(i, __builtin_bit_cast(Unsigned<sizeof(T)>, x[i]));
    } else if constexpr (numeric::HasPairInstruction<T, Number>) {
      if (i % 2 == 1) raw.words[i / 2] = numeric::PairInstruction<T, Number>::run(x[i - 1], x[i]);
    } else if constexpr (FloatAndByte<T, Number>) {
      if (i % 4 == 0) raw.words[i / 4] = rounded_bytes<T>(&x[i]);
    } else {
      raw.set(i, __builtin_bit_cast(Unsigned<sizeof(T)>, convert<T>(x[i])));
    }
  });
  return raw;
}

/// Visits the type, which is known to have `Size` bytes.
template <int Size, class Visit>
TREADLE_DEVICE auto with_type_of_size(DType type, const Visit& visit) {
  if constexpr (Size == 8) {
    return visit(Type<double>{});
  } else if constexpr (Size == 4) {
    return type == DType::f32 ? visit(Type<float>{}) : visit(Type<std::int32_t>{});
  } else if constexpr (Size == 2) {
    return type == DType::bf16 ? visit(Type<bfloat16>{}) : visit(Type<half>{});
  } else {
    switch (type) {
      case DType::s8: return visit(Type<std::int8_t>{});
      case DType::u8: return visit(Type<std::uint8_t>{});
      case DType::e4m3: return visit(Type<e4m3>{});
      default: return visit(Type<e5m2>{});
    }
  }
}

/// Visits the type's size, which is 8 only for kernels that compute in double.
TREADLE_DISPATCH
template <class Number = float, class Visit>
TREADLE_INLINE auto with_size(DType type, const Visit& visit) {
  if constexpr (std::is_same_v<Number, double>) {
    if (type == DType::f64) return visit(Constant<8>{});
  }
  if (type == DType::f32 || type == DType::s32) return visit(Constant<4>{});
  if (type == DType::bf16 || type == DType::f16) return visit(Constant<2>{});
  return visit(Constant<1>{});
}

template <class Number = float, int Size, int N>
TREADLE_DEVICE Lanes<Number, N> widen(const Raw<Size, N>& raw, DType type) {
  return with_type_of_size<Size>(
      type, [&](auto t) { return widen<typename decltype(t)::type, Number>(raw); });
}

/// Rounds to nearest even, or keeps the bits of a copy.
template <int Size, class Number, int N>
TREADLE_DEVICE Raw<Size, N> narrow(const Lanes<Number, N>& x, DType type, bool keep_bits) {
  if constexpr (Size == 2 && std::is_same_v<Number, float>) {
    if (keep_bits) {
      Raw<Size, N> raw{};
      unrolled<N>([&](int i) { raw.set(i, numeric::to_bits(x[i]) >> 16); });
      return raw;
    }
  }
  return with_type_of_size<Size>(type,
                                 [&](auto t) { return narrow<typename decltype(t)::type>(x); });
}

/// Rounds in any mode. `random(lane)` is called only for stochastic rounding.
template <int Size, class Number, int N, class Random>
TREADLE_DEVICE Raw<Size, N> narrow(const Lanes<Number, N>& x, DType type, Conversion conversion,
                                   const Random& random) {
  if (conversion.rounding == Rounding::nearest_even && conversion.overflow == Overflow::standard) {
    return narrow<Size>(x, type, conversion.keep_bits);
  }
  Lanes<std::uint32_t, N> bits{};
  if (conversion.rounding == Rounding::stochastic) unrolled<N>([&](int i) { bits[i] = random(i); });
  return with_type_of_size<Size>(type, [&](auto t) {
    using T = typename decltype(t)::type;
    Raw<Size, N> raw{};
    unrolled<N>([&](int i) {
      const T rounded = convert<T>(x[i], conversion.rounding, conversion.overflow, bits[i]);
      raw.set(i, __builtin_bit_cast(Unsigned<Size>, rounded));
    });
    return raw;
  });
}

}  // namespace treadle::detail::gpu
