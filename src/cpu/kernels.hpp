#pragma once

// The loops that are compiled for each instruction set. Everything else in the CPU engine is
// compiled once, and calls these on blocks that stay in the first-level cache.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/program.hpp"

namespace treadle::detail::cpu {

/// Elements that a loop over a buffer may round its count up to: four of the widest vectors.
inline constexpr int granule = 64;
inline constexpr int cache_line = 64;
/// Bytes by which loops ask for memory ahead of their loads.
inline constexpr int prefetch_distance = 2048;

/// To the next start of a cache line; 0 at one.
inline std::size_t bytes_to_line(const void* pointer) {
  return (0 - reinterpret_cast<std::uintptr_t>(pointer)) % cache_line;
}

template <class T>
T* align_to_line(T* pointer) {
  const std::size_t skip = bytes_to_line(pointer) / sizeof(T);
  return pointer + skip;
}

/// How a block is stored.
struct StoreMode {
  Conversion conversion;
  /// Bypass the cache. The destination is then aligned to a cache line.
  bool streaming = false;
  const std::uint32_t* random = nullptr;  ///< One an element, for stochastic rounding.
};

/// Loops over blocks of `Real`, which is float or double. A `Real*` may be read and written up to
/// the next granule; a `void*` points into a tensor, and is touched only up to `count`.
template <class Real>
struct BlockKernels {
  using Load = void (*)(const void* src, Real* out, std::int64_t count);
  using Store = void (*)(const Real* x, void* dst, std::int64_t count, const StoreMode& mode);
  /// out = formula(x, y). For select, `out` holds the saved register on entry.
  using Apply = void (*)(const Real* x, const Real* y, Real* out, std::int64_t count, Real alpha,
                         Real beta);
  /// out = x + alpha * y, with y in a tensor; `count` is whole granules. Meanwhile it asks for
  /// as many bytes at `ahead`.
  using Accumulate = void (*)(const Real* x, const void* y, Real* out, std::int64_t count,
                              Real alpha, const void* ahead);
  /// out[row * pitch + column] = src[column * stride + row]
  using Transpose = void (*)(const void* src, std::int64_t stride, Real* out, std::int64_t pitch,
                             std::int64_t rows, std::int64_t columns);

  Load (*load)(DType type);
  Store (*store)(DType type, Conversion conversion);
  Apply (*apply)(const Formula& formula);
  Accumulate (*accumulate)(DType type);
  Transpose (*transpose)(DType type);
  void (*fill)(Real value, Real* out, std::int64_t count);
  /// out[i] = values[(phase + i) / size]
  void (*spread)(const Real* values, std::int64_t size, std::int64_t phase, Real* out,
                 std::int64_t count);
  /// Like `apply`, past the cache to an `out` that is aligned to a cache line. Null for a formula
  /// that takes long enough to hide a separate store.
  Apply (*apply_streaming)(const Formula& formula);
};

struct MapKernels {
  BlockKernels<float> narrow;
  BlockKernels<double> wide;
  /// A copy that bypasses the cache. Call `fence` after streaming stores, before others read.
  void (*stream_copy)(void* dst, const void* src, std::size_t bytes);
  void (*fence)();
  /// out[i] = random_bits(seed, first + i * step), up to the next granule.
  void (*random)(std::uint64_t seed, std::uint64_t first, std::uint64_t step, std::uint32_t* out,
                 std::int64_t count);
};

/// No activation, or one of those that loops have inline.
struct FusedActivation {
  enum class Kind : std::uint8_t { none, relu, swish, gelu_erf, gelu_tanh };

  /// The function of an eltwise or gradient step, if it is one of these.
  static std::optional<FusedActivation> of(const Formula& f) {
    if (f.eltwise == EltwiseAlg::relu && f.alpha == 0) return {{Kind::relu}};
    // A steeper one would leave its derivative too little room for error.
    if (f.eltwise == EltwiseAlg::swish && f.alpha >= 0.25F && f.alpha <= 2) {
      return {{Kind::swish, f.alpha}};
    }
    if (f.eltwise == EltwiseAlg::gelu_erf) return {{Kind::gelu_erf}};
    if (f.eltwise == EltwiseAlg::gelu_tanh) return {{Kind::gelu_tanh}};
    return {};
  }
  /// What is left of a chain, if that is nothing or one of these.
  static std::optional<FusedActivation> of(std::span<const Step> rest) {
    if (rest.empty()) return FusedActivation{};
    if (rest.size() > 1 || rest[0].action != Action::eltwise) return {};
    return of(rest[0]);
  }

  Kind kind = Kind::none;
  float alpha = 1;
};

/// Two sums over a run of elements.
struct Sums {
  double first = 0;
  double second = 0;

  Sums& operator+=(const Sums& other) {
    first += other.first;
    second += other.second;
    return *this;
  }
};

/// Given the sums of x - centre and of its square over `count` values, those about `pivot`.
inline Sums about(double pivot, double centre, double count, Sums sums) {
  const double shift = centre - pivot;
  return {sums.first + count * shift, sums.second + shift * (2 * sums.first + count * shift)};
}

/// out = a * dy + b * (x - centre) + c, or without dy, b * (x - centre) + c.
struct Affine {
  const float* centre;
  const float* a;
  const float* b;
  const float* c;
};

/// Rows of a tensor.
struct Rows {
  const void* data;
  std::int64_t pitch;  ///< In elements.
};

/// Rows of results from as many of x and dy. Each row has the coefficients of its number, or each
/// column has.
struct AffineRows {
  Rows x;
  Rows dy;
  void* dst;
  std::int64_t dst_pitch;
  std::int64_t rows;
  std::int64_t columns;
  Affine k;
  float alpha;  ///< The activation's.
  bool streaming;
  Rows gate{};            ///< For a gated gradient: dy counts only where this is positive.
  void* gated = nullptr;  ///< Receives what counts of dy, unless it is null.
  std::int64_t gated_pitch = 0;
};

/// The loops of normalization for one type. Arrays of floats are padded to whole granules.
struct NormKernels {
  /// Sums of x - pivot and of its square.
  Sums (*moments)(const void* x, std::int64_t count, double pivot);
  /// Sums of dy and of dy * (x - mean). With a `gate`, dy counts only where that is positive.
  Sums (*gradient_sums)(const void* x, const void* dy, const void* gate, std::int64_t count,
                        float mean);
  /// For each column: a centre near its mean, and the sums of x - centre and of its square.
  void (*column_moments)(Rows x, std::int64_t rows, std::int64_t columns, float* centre, float* sum,
                         float* squares);
  /// For each column: the same. The gate's data may be null.
  void (*column_gradient_sums)(Rows x, Rows dy, Rows gate, std::int64_t rows, std::int64_t columns,
                               const float* mean, float* sum, float* products);
  /// With one set of coefficients for the run, or one for each element. `dy` may be null.
  void (*affine)(const void* x, const void* dy, const Affine& k, float* out, std::int64_t count);
  void (*affine_each)(const void* x, const void* dy, const Affine& k, float* out,
                      std::int64_t count);
  /// The loop that also activates, and stores the source's type. Null if there is none.
  using Write = void (*)(const AffineRows& job);
  /// What the job's `dy` is: a residual is added as it is.
  enum class Second : std::uint8_t { none, gradient, gated_gradient, residual };
  Write (*writer)(bool by_column, Second second, FusedActivation::Kind activation);
};

/// `target` is one of Highway's.
MapKernels map_kernels(std::int64_t target);
NormKernels norm_kernels(std::int64_t target, DType type);

}  // namespace treadle::detail::cpu
