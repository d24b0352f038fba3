// The block kernels that read and write tensors.

#if defined(TREADLE_CPU_MEMORY_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_MEMORY_KERNELS_INL
#undef TREADLE_CPU_MEMORY_KERNELS_INL
#else
#define TREADLE_CPU_MEMORY_KERNELS_INL
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>

#include "cpu/convert-inl.hpp"
#include "cpu/kernels.hpp"
#include "math/random.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

template <class Lane, class T>
TREADLE_MATH Vector<Lane> load_as(const T* from) {
  if constexpr (std::is_same_v<T, Lane>) {
    return Vector<Lane>::load(from);
  } else if constexpr (std::is_same_v<Lane, float>) {
    return std::is_same_v<T, half> ? with_canonical_nan(load(from)) : load(from);
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, std::int32_t>) {
    const hn::ScalableTag<double> tag;
    return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<T, decltype(tag)>(), from));
  } else {
    const Real x = load(from, Vector<double>::lanes);
    return hn::PromoteLowerTo(hn::ScalableTag<double>(),
                              (std::is_same_v<T, half> ? with_canonical_nan(x) : x).v);
  }
}

template <class T, class Lane>
void load_block(const void* src, Lane* out, std::int64_t count) {
  constexpr int lanes = Vector<Lane>::lanes;
  const T* from = static_cast<const T*>(src);
  if (count < lanes) {
    T padded[lanes] = {};
    for (std::int64_t i = 0; i < count; ++i) padded[i] = from[i];
    load_as<Lane>(padded).store(out);
    return;
  }
  std::int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    prefetch_ahead(from + i, 4 * lanes);
    HWY_UNROLL(4)
    for (int j = 0; j < 4 * lanes; j += lanes) load_as<Lane>(from + i + j).store(out + i + j);
  }
  for (; i < count; i += lanes) {
    const std::int64_t at = std::min(i, count - lanes);  // The last vector overlaps.
    load_as<Lane>(from + at).store(out + at);
  }
}

template <class T, class Lane>
void accumulate_block(const Lane* x, const void* src, Lane* out, std::int64_t count, Lane alpha,
                      const void* ahead) {
  using V = Vector<Lane>;
  const T* y = static_cast<const T*>(src);
  for (std::int64_t i = 0; i < count; i += 4 * V::lanes) {
    prefetch(static_cast<const T*>(ahead) + i, 4 * V::lanes);
    HWY_UNROLL(4)
    for (std::int64_t j = i; j < i + 4 * V::lanes; j += V::lanes) {
      fma(load_as<Lane>(y + j), V(alpha), V::load(x + j)).store(out + j);
    }
  }
}

template <class Lane>
void fill_block(Lane value, Lane* out, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += Vector<Lane>::lanes) Vector<Lane>(value).store(out + i);
}

template <class Lane>
void spread_block(const Lane* values, std::int64_t size, std::int64_t phase, Lane* out,
                  std::int64_t count) {
  using V = Vector<Lane>;
  const typename V::Tag tag;
  if (size > V::lanes) {
    for (std::int64_t i = 0, run = size - phase; i < count; i += run, run = size)
      fill_block(*values++, out + i, std::min(run, count - i));
    return;
  }
  // A vector of values fills `size` vectors, and each of those has an order of its own.
  const std::int64_t period = size * V::lanes;
  for (std::int64_t first = 0; first < period; first += V::lanes) {
    const V places =
        (V(hn::Iota(tag, 0)) + static_cast<Lane>(phase + first)) / static_cast<Lane>(size);
    const auto whole = hn::ConvertTo(hn::RebindToSigned<typename V::Tag>(), places.v);
    const auto least = hn::BroadcastLane<0>(whole);
    const auto order = hn::IndicesFromVec(tag, hn::Sub(whole, least));
    const Lane* from = values + hn::GetLane(least);
    for (std::int64_t i = first; i < count; i += period, from += V::lanes)
      V(hn::TableLookupLanes(V::load(from).v, order)).store(out + i);
  }
}

/// Stores whole groups of four vectors. With `KeepBits`, T is bf16 and x came from one.
template <class T, Rounding Mode, bool KeepBits>
HWY_NOINLINE void store_groups(const float* x, const std::uint32_t* random, T* to,
                               std::int64_t count, bool saturate, bool streaming) {
  constexpr int lanes = Real::lanes;
  for (std::int64_t i = 0; i < count; i += 4 * lanes) {
    prefetch_ahead(x + i, 4 * lanes);
    if (!streaming) prefetch_ahead(to + i, 4 * lanes);
    Real values[4];
    Ints bits[4];
    HWY_UNROLL(4)
    for (int j = 0; j < 4; ++j) {
      values[j] = Real::load(x + i + j * lanes);
      bits[j] = Mode == Rounding::stochastic
                    ? hn::BitCast(IntTag(), hn::LoadU(BitsTag(), random + i + j * lanes))
                    : ints(0);
    }
    if constexpr (KeepBits) {
      HWY_UNROLL(4)
      for (int j = 0; j < 4; ++j) bits[j] = hn::ShiftRight<16>(bits_of(values[j]));
      pack(bits, to + i, streaming);
    } else {
      if (!std::is_integral_v<T> && saturate) {
        constexpr auto largest = static_cast<float>(std::numeric_limits<T>::max());
        HWY_UNROLL(4)
        for (Real& value : values) value = clamp(value, Real(-largest), Real(largest));
      }
      store4<T, Mode>(values, bits, to + i, streaming);
    }
  }
}

template <class T, Rounding Mode, bool KeepBits = false>
void store_block(const float* x, void* dst, std::int64_t count, const StoreMode& mode) {
  constexpr int group = 4 * Real::lanes;
  const bool saturate = mode.conversion.overflow == Overflow::saturate;
  T* to = static_cast<T*>(dst);
  const std::int64_t whole = count / group * group;
  store_groups<T, Mode, KeepBits>(x, mode.random, to, whole, saturate, mode.streaming);
  if (whole < count) {
    T rest[group];
    const std::uint32_t* random = Mode == Rounding::stochastic ? mode.random + whole : nullptr;
    store_groups<T, Mode, KeepBits>(x + whole, random, rest, group, saturate, false);
    std::memcpy(to + whole, rest, (count - whole) * sizeof(T));
  }
}

/// Doubles to any type in any mode, one at a time.
template <class T>
void store_doubles(const double* x, void* dst, std::int64_t count, const StoreMode& mode) {
  const auto [rounding, overflow, keep_bits] = mode.conversion;
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<T*>(dst)[i] =
        convert<T>(x[i], rounding, overflow, mode.random != nullptr ? mode.random[i] : 0);
  }
}

/// The conversions of doubles that the processor has.
template <class T>
void store_nearest_doubles(const double* x, void* dst, std::int64_t count, const StoreMode& mode) {
  using V = Vector<double>;
  const hn::Rebind<T, V::Tag> tag;
  T* to = static_cast<T*>(dst);
  std::int64_t i = 0;
  for (; i + V::lanes <= count; i += V::lanes) {
    const V value = V::load(x + i);
    if constexpr (std::is_same_v<T, double>) {
      put(value.v, to + i, mode.streaming);
    } else if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(hn::DemoteTo(tag, value.v), tag, to + i);
    } else {
      hn::StoreU(hn::DemoteTo(tag, nearest(select(is_nan(value), V(0.0), value)).v), tag, to + i);
    }
  }
  store_doubles<T>(x + i, to + i, count - i, mode);
}

/// Transposes the 4x4 squares that lie side by side in four vectors.
TREADLE_MATH void transpose_quads(Real (&rows)[4]) {
  const FloatTag tag;
  const auto low_even = hn::InterleaveLower(tag, rows[0].v, rows[2].v);
  const auto high_even = hn::InterleaveUpper(tag, rows[0].v, rows[2].v);
  const auto low_odd = hn::InterleaveLower(tag, rows[1].v, rows[3].v);
  const auto high_odd = hn::InterleaveUpper(tag, rows[1].v, rows[3].v);
  rows[0] = hn::InterleaveLower(tag, low_even, low_odd);
  rows[1] = hn::InterleaveUpper(tag, low_even, low_odd);
  rows[2] = hn::InterleaveLower(tag, high_even, high_odd);
  rows[3] = hn::InterleaveUpper(tag, high_even, high_odd);
}

template <int Quad = 0>
TREADLE_MATH void store_quads(const Real (&rows)[4], float* out, std::int64_t pitch,
                              std::int64_t count = Real::lanes) {
  HWY_UNROLL(4)
  for (int i = 0; i < 4; ++i) {
    if (4 * Quad + i >= count) return;
    hn::StoreU(hn::ExtractBlock<Quad>(rows[i].v), hn::Full128<float>(),
               out + (4 * Quad + i) * pitch);
  }
  if constexpr (4 * Quad + 4 < Real::lanes) store_quads<Quad + 1>(rows, out, pitch, count);
}

/// A transpose to dense rows of 2 or 3 columns.
template <int Columns, class T>
void interleave(const T* from, std::int64_t stride, float* out, std::int64_t rows) {
  for (std::int64_t i = 0; i < rows; i += Real::lanes) {
    const std::int64_t row = std::min(i, rows - Real::lanes);
    prefetch_ahead(out + row * Columns, Columns * Real::lanes);
    const auto line = [&](int column) TREADLE_LAMBDA {
      prefetch_ahead(from + column * stride + row, 1);
      return load_as<float>(from + column * stride + row).v;
    };
    if constexpr (Columns == 2) {
      hn::StoreInterleaved2(line(0), line(1), FloatTag(), out + 2 * row);
    } else {
      hn::StoreInterleaved3(line(0), line(1), line(2), FloatTag(), out + 3 * row);
    }
  }
}

/// A transpose from dense columns of 2 to 4 rows.
template <int Rows, class T>
void deinterleave(const T* from, float* out, std::int64_t pitch, std::int64_t columns) {
  for (std::int64_t j = 0; j < columns; j += Real::lanes) {
    const std::int64_t column = std::min(j, columns - Real::lanes);
    prefetch_ahead(from + column * Rows, Rows * Real::lanes);
    prefetch_ahead(out + column * Rows, Rows * Real::lanes);
    float widened[Rows * Real::lanes];
    const float* mixed = widened;
    if constexpr (std::is_same_v<T, float>) {
      mixed = from + column * Rows;
    } else {
      HWY_UNROLL(4)
      for (int i = 0; i < Rows * Real::lanes; i += Real::lanes) {
        load_as<float>(from + column * Rows + i).store(widened + i);
      }
    }
    Real lines[Rows];
    if constexpr (Rows == 2) {
      hn::LoadInterleaved2(FloatTag(), mixed, lines[0].v, lines[1].v);
    } else if constexpr (Rows == 3) {
      hn::LoadInterleaved3(FloatTag(), mixed, lines[0].v, lines[1].v, lines[2].v);
    } else {
      hn::LoadInterleaved4(FloatTag(), mixed, lines[0].v, lines[1].v, lines[2].v, lines[3].v);
    }
    HWY_UNROLL(4)
    for (int row = 0; row < Rows; ++row) lines[row].store(out + row * pitch + column);
  }
}

/// A transpose from dense columns of fewer rows than a vector has lanes. Each vector reaches into
/// the next columns, so the last few are left; it returns how many are done.
template <class T>
std::int64_t transpose_short_columns(const T* from, float* out, std::int64_t pitch,
                                     std::int64_t rows, std::int64_t columns) {
  std::int64_t column = 0;
  for (; (column + 3) * rows + Real::lanes <= columns * rows; column += 4) {
    prefetch_ahead(from + column * rows, 4 * Real::lanes);
    Real quads[4];
    HWY_UNROLL(4)
    for (int k = 0; k < 4; ++k) quads[k] = load_as<float>(from + (column + k) * rows);
    transpose_quads(quads);
    store_quads(quads, out + column, pitch, rows);
  }
  return column;
}

template <class T, class Lane>
void transpose_block(const void* src, std::int64_t stride, Lane* out, std::int64_t pitch,
                     std::int64_t rows, std::int64_t columns) {
  const T* from = static_cast<const T*>(src);
  std::int64_t done = 0;
  if constexpr (std::is_same_v<Lane, float>) {
    if (rows >= Real::lanes && pitch == columns) {
      if (columns == 2) return interleave<2>(from, stride, out, rows);
      if (columns == 3) return interleave<3>(from, stride, out, rows);
    }
    if (columns >= Real::lanes && stride == rows) {
      if (rows == 2) return deinterleave<2>(from, out, pitch, columns);
      if (rows == 3) return deinterleave<3>(from, out, pitch, columns);
      if (rows == 4) return deinterleave<4>(from, out, pitch, columns);
      if (rows < Real::lanes) done = transpose_short_columns(from, out, pitch, rows, columns);
    }
    if (rows >= Real::lanes && columns >= 4) {
      // The last square of each direction overlaps the one before.
      for (std::int64_t j = 0; j < columns; j += 4) {
        const std::int64_t column = std::min(j, columns - 4);
        for (std::int64_t i = 0; i < rows; i += Real::lanes) {
          const std::int64_t row = std::min(i, rows - Real::lanes);
          Real quads[4];
          HWY_UNROLL(4)
          for (int k = 0; k < 4; ++k) {
            const T* line = from + (column + k) * stride + row;
            hwy::Prefetch(line + 12 * stride);
            quads[k] = load_as<float>(line);
          }
          transpose_quads(quads);
          store_quads(quads, out + row * pitch + column, pitch);
        }
      }
      return;
    }
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = done; column < columns; ++column) {
      const T value = from[column * stride + row];
      out[row * pitch + column] = static_cast<Lane>(value);
    }
  }
}

inline void stream_copy(void* dst, const void* src, std::size_t bytes) {
  const hn::ScalableTag<std::uint8_t> tag;
  auto* to = static_cast<std::uint8_t*>(dst);
  const auto* from = static_cast<const std::uint8_t*>(src);
  std::size_t i = std::min(bytes, bytes_to_line(dst));
  std::memcpy(to, from, i);
  for (; i + cache_line <= bytes; i += cache_line) {
    prefetch_ahead(from + i, cache_line);
    HWY_UNROLL(4)
    for (std::size_t j = i; j < i + cache_line; j += hn::Lanes(tag)) {
      hn::Stream(hn::LoadU(tag, from + j), tag, to + j);
    }
  }
  std::memcpy(to + i, from + i, bytes - i);
}

TREADLE_MATH hn::Vec<BitsTag> hash(hn::Vec<BitsTag> x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(BitsTag(), hash_factor_1));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), hn::Set(BitsTag(), hash_factor_2));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

inline void random_block(std::uint64_t seed, std::uint64_t first, std::uint64_t step,
                         std::uint32_t* out, std::int64_t count) {
  if ((first + (count - 1) * step) >> 32 != first >> 32) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = random_bits(seed, first + i * step);
    return;
  }
  const auto all = [](std::uint64_t x)
                       TREADLE_LAMBDA { return hn::Set(BitsTag(), static_cast<std::uint32_t>(x)); };
  const RandomKeys keys = random_keys(seed, first);
  auto index = hn::Add(hn::Mul(hn::Iota(BitsTag(), 0), all(step)), all(first));
  for (std::int64_t i = 0; i < count; i += Real::lanes) {
    hn::StoreU(hash(hn::Add(hash(hn::Xor(index, all(keys.inner))), all(keys.outer))), BitsTag(),
               out + i);
    index = hn::Add(index, all(step * Real::lanes));
  }
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
