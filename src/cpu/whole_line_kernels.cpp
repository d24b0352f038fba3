#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/whole_line_kernels.cpp"
#include "cpu/whole_line_kernels.hpp"

#include <hwy/foreach_target.h>

#include "cpu/simd-inl.hpp"
#include "math/whole.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

using WideTag = hn::ScalableTag<std::int64_t>;
using Wide = hn::Vec<WideTag>;
constexpr std::int64_t lanes = hn::MaxLanes(WideTag());

/// Products saturate at each step, and stay scalar.
template <ReductionAlg Alg>
constexpr bool has_vectors = Alg != ReductionAlg::mul;

template <ReductionAlg Alg>
TREADLE_MATH Wide joined(Wide a, Wide b) {
  if constexpr (Alg == ReductionAlg::sum) return hn::Add(a, b);
  return Alg == ReductionAlg::min ? hn::Min(a, b) : hn::Max(a, b);
}

/// Joins four vectors that lie `stride` apart, and `total`.
template <ReductionAlg Alg, class T>
TREADLE_MATH Wide with_four(Wide total, const T* from, std::int64_t stride) {
  const auto at = [&](int i) TREADLE_LAMBDA {
    return hn::PromoteTo(WideTag(), hn::LoadU(hn::Rebind<T, WideTag>(), from + i * stride));
  };
  return joined<Alg>(total, joined<Alg>(joined<Alg>(at(0), at(1)), joined<Alg>(at(2), at(3))));
}

template <ReductionAlg Alg, class T>
std::int64_t fold_row(std::int64_t total, const T* from, std::int64_t length) {
  std::int64_t i = 0;
  if (has_vectors<Alg> && length >= 4 * lanes) {
    Wide all = hn::Set(WideTag(), whole_start(Alg));
    for (; i + 4 * lanes <= length; i += 4 * lanes) all = with_four<Alg>(all, from + i, lanes);
    std::int64_t parts[lanes];
    hn::StoreU(all, WideTag(), parts);
    for (const std::int64_t part : parts) total = whole_step(Alg, total, part);
  }
  for (; i < length; ++i) total = whole_step(Alg, total, from[i]);
  return total;
}

template <ReductionAlg Alg, class T>
void fold_columns(const T* from, const Runs runs, std::int64_t* totals) {
  for (std::int64_t run = 0; run < runs.count; run += 4, from += 4 * runs.stride) {
    const std::int64_t rows = std::min<std::int64_t>(4, runs.count - run);
    std::int64_t i = 0;
    for (; has_vectors<Alg> && rows == 4 && i + lanes <= runs.length; i += lanes) {
      hn::StoreU(with_four<Alg>(hn::LoadU(WideTag(), totals + i), from + i, runs.stride), WideTag(),
                 totals + i);
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t j = i; j < runs.length; ++j)
        totals[j] = whole_step(Alg, totals[j], from[row * runs.stride + j]);
    }
  }
}

template <class T, ReductionAlg Alg>
void fold_runs(const void* data, const Runs& given, bool columns, std::int64_t* totals) {
  Runs runs = given;
  const T* from = static_cast<const T*>(data);
  if (!columns) {
    for (std::int64_t run = 0; run < runs.count; ++run)
      totals[run] = fold_row<Alg>(totals[run], from + run * runs.stride, runs.length);
    return;
  }
  // A few dense columns fill no vector, so many rows are taken as one.
  constexpr std::int64_t rows = 16;
  if (runs.is_contiguous() && runs.length < rows && runs.count >= 4 * rows) {
    const std::int64_t width = rows * runs.length;
    std::int64_t parts[rows * rows];
    std::fill_n(parts, width, whole_start(Alg));
    fold_columns<Alg>(from, {0, runs.count / rows, width, width}, parts);
    for (const std::int64_t* part = parts; part < parts + width; part += runs.length) {
      for (std::int64_t i = 0; i < runs.length; ++i)
        totals[i] = whole_step(Alg, totals[i], part[i]);
    }
    from += runs.count / rows * width;
    runs.count %= rows;
  }
  fold_columns<Alg>(from, runs, totals);
}

template <class T>
WholeFold fold_of(ReductionAlg alg) {
  switch (alg) {
    case ReductionAlg::sum: return &fold_runs<T, ReductionAlg::sum>;
    case ReductionAlg::min: return &fold_runs<T, ReductionAlg::min>;
    case ReductionAlg::max: return &fold_runs<T, ReductionAlg::max>;
    default: return &fold_runs<T, ReductionAlg::mul>;
  }
}

}  // namespace

WholeFold make_whole_fold(DType type, ReductionAlg alg) {
  switch (type) {
    case DType::s8: return fold_of<std::int8_t>(alg);
    case DType::u8: return fold_of<std::uint8_t>(alg);
    default: return fold_of<std::int32_t>(alg);
  }
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

WholeFold whole_fold(std::int64_t target, DType type, ReductionAlg alg) {
  return TREADLE_FOR_TARGET(target, make_whole_fold)(type, alg);
}

}  // namespace treadle::detail::cpu
#endif
