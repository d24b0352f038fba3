// The cells of recurrent networks, on vectors.

#include "cpu/rnn_kernels.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rnn_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

#include "math/rnn-inl.hpp"

// Types other than f32 and the ends of rows are out of line, which keeps the cells small.

HWY_NOINLINE Real load_part(const float* from, int count) { return load(from, count); }

template <class T>
void store_as(std::byte* data, std::int64_t offset, Real x, int count) {
  Storage<T>* to = reinterpret_cast<Storage<T>*>(data) + offset;
  hn::Vec<StorageTag<T>> stored;
  if constexpr (std::is_same_v<T, float>) {
    stored = x.v;
  } else {
    // A bf16's code comes with its sign extended.
    using Code = std::conditional_t<std::is_same_v<T, bfloat16>, std::int16_t, Storage<T>>;
    const Ints code = narrow<T, Rounding::nearest_even>(x, ints(0));
    stored = hn::BitCast(StorageTag<T>(), hn::DemoteTo(StorageTag<Code>(), code));
  }
  if (count == Real::lanes) return hn::StoreU(stored, StorageTag<T>(), to);
  hn::StoreN(stored, StorageTag<T>(), to, count);
}

HWY_NOINLINE void store_part(std::byte* data, std::int64_t offset, DType type, Real x, int count) {
  switch (type) {
    case DType::bf16: return store_as<bfloat16>(data, offset, x, count);
    case DType::f16: return store_as<half>(data, offset, x, count);
    case DType::s8: return store_as<std::int8_t>(data, offset, x, count);
    case DType::u8: return store_as<std::uint8_t>(data, offset, x, count);
    default: return store_as<float>(data, offset, x, count);
  }
}

struct VectorPlace {
  int direction;
  std::int64_t row;
  std::int64_t units;
  bool active;
  std::int64_t unit = 0;
  int count = Real::lanes;

  TREADLE_MATH std::int64_t offset(const RnnRows& rows, int plane) const {
    return direction * rows.direction_stride + row * rows.row_stride + plane * units + unit;
  }
  TREADLE_MATH Real load(const RnnRows& rows, int plane) const {
    const float* from = reinterpret_cast<const float*>(rows.data) + offset(rows, plane);
    return HWY_LIKELY(count == Real::lanes) ? Real::load(from) : load_part(from, count);
  }
  TREADLE_MATH void store(const RnnRows& rows, int plane, Real x) const {
    if (HWY_LIKELY(count == Real::lanes && rows.type == DType::f32)) {
      x.store(reinterpret_cast<float*>(rows.data) + offset(rows, plane));
    } else {
      store_part(rows.data, offset(rows, plane), rows.type, x, count);
    }
  }
  TREADLE_MATH void store_rounded(const RnnRows& rows, int plane, Real x) const {
    store(rows, plane, x);
  }
};

template <class Cell>
void finish_row(const RnnStep& given, int direction, std::int64_t row, std::int64_t first,
                std::int64_t end) {
  const RnnStep step = given;  // No store can change a copy, so addresses are worked out once.
  VectorPlace place{direction, row, step.units,
                    step.lengths == nullptr || step.times[direction] < step.lengths[row]};
  for (place.unit = first; place.unit < end; place.unit += Real::lanes) {
    place.count = static_cast<int>(std::min<std::int64_t>(end - place.unit, Real::lanes));
    finish_rnn_cell<Cell>(step, place);
  }
}

RnnRowKernel choose_row_kernel(bool backward) {
  return backward ? &finish_row<RnnBackwardCell> : &finish_row<RnnForwardCell>;
}

}  // namespace
}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

RnnRowKernel rnn_row_kernel(std::int64_t target, bool backward) {
  return TREADLE_FOR_TARGET(target, choose_row_kernel)(backward);
}

}  // namespace treadle::detail::cpu
#endif
