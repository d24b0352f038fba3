#include "cpu/quantized_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantized_kernels.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <type_traits>

#include "cpu/unrolled-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int group = 4 * Real::lanes;

/// Whole groups of four vectors.
template <class X, class Y, bool HasY>
HWY_NOINLINE void run_groups(const QuantizedRun& shared, const X* x, const Y* y, std::uint8_t* dst,
                             std::int64_t count, bool streams) {
  const QuantizedRun run = shared;  // A copy, which a store can't change.
  const auto dequantized = [](Real value, QuantizedRun::Quantization q)
                               TREADLE_LAMBDA { return (value - q.zero_point) * q.scale; };
  // Bytes with no fractions need none of these steps, and a division is slow.
  const bool dequantizes = run.of_x.zero_point != 0 || run.of_x.scale != 1 ||
                           run.of_y.zero_point != 0 || run.of_y.scale != 1;
  const bool divides = run.of_dst.scale != 1;
  for (std::int64_t i = 0; i < count; i += group) {
    prefetch_ahead(x + i, group);
    if constexpr (HasY) prefetch_ahead(y + i, group);
    Real a[4];
    Real b[4];
    const auto each = [](const auto& step) TREADLE_LAMBDA { unrolled<4>(step); };
    each([&](int u) TREADLE_LAMBDA {
      a[u] = load(x + i + u * Real::lanes);
      b[u] = HasY ? load(y + i + u * Real::lanes) : a[u];
    });
    if (dequantizes) {
      each([&](int u) TREADLE_LAMBDA {
        a[u] = dequantized(a[u], run.of_x);
        b[u] = dequantized(b[u], run.of_y);
      });
    }
    if (HasY && run.multiplies) {
      each([&](int u) TREADLE_LAMBDA { a[u] = a[u] * b[u]; });
    } else if (HasY) {
      each([&](int u) TREADLE_LAMBDA { a[u] = a[u] + b[u]; });
    }
    each([&](int u) TREADLE_LAMBDA { a[u] = at_least(a[u], Real(run.floor)); });
    if (divides) each([&](int u) TREADLE_LAMBDA { a[u] = a[u] / run.of_dst.scale; });
    Ints codes[4];
    each([&](int u) TREADLE_LAMBDA {
      codes[u] =
          narrow<std::uint8_t, Rounding::nearest_even>(a[u] + run.of_dst.zero_point, ints(0));
    });
    run.is_signed ? pack(codes, reinterpret_cast<std::int8_t*>(dst) + i, streams)
                  : pack(codes, dst + i, streams);
  }
}

template <class X, class Y = X, bool HasY = false>
void run_quantized(const QuantizedRun& run) {
  const auto* x = static_cast<const X*>(run.x);
  const auto* y = static_cast<const Y*>(HasY ? run.y : run.x);
  auto* dst = static_cast<std::uint8_t*>(run.dst);
  const std::int64_t whole = run.count / group * group;
  run_groups<X, Y, HasY>(run, x, y, dst, whole, run.streams);
  if (const std::int64_t rest = run.count - whole; rest > 0) {
    X last_x[group] = {};
    Y last_y[group] = {};
    std::uint8_t last[group];
    std::copy_n(x + whole, rest, last_x);
    std::copy_n(y + whole, rest, last_y);
    run_groups<X, Y, HasY>(run, last_x, last_y, last, group, false);
    std::copy_n(last, rest, dst + whole);
  }
}

template <class X>
QuantizedKernel kernel_of_bytes(std::optional<DType> y) {
  if (!y) return run_quantized<X>;
  if (y == DType::s8) return run_quantized<X, std::int8_t, true>;
  return y == DType::u8 ? run_quantized<X, std::uint8_t, true> : nullptr;
}

}  // namespace

QuantizedKernel find_quantized_kernel(DType x, std::optional<DType> y) {
  if (x == DType::s8) return kernel_of_bytes<std::int8_t>(y);
  if (x == DType::u8) return kernel_of_bytes<std::uint8_t>(y);
  if (y || x > DType::f16) return nullptr;
  return with_float_type(x, []<class X>(Type<X>) { return &run_quantized<X>; });
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

QuantizedKernel quantized_kernel(std::int64_t target, DType x, std::optional<DType> y) {
  return TREADLE_FOR_TARGET(target, find_quantized_kernel)(x, y);
}

}  // namespace treadle::detail::cpu
#endif
