// The table of the contractions' loops. They are compiled together, since each file would read
// Highway's headers again for each instruction set.

#include "cpu/contraction_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/contraction_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/contraction_copies-inl.hpp"
#include "cpu/contraction_few_rows-inl.hpp"
#include "cpu/contraction_panels-inl.hpp"
#include "cpu/contraction_quads-inl.hpp"
#include "cpu/contraction_slides-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::gemm::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86
bool has_vnni() { return is_avx512 && __builtin_cpu_supports("avx512vnni"); }
bool has_bf16() { return is_avx512 && __builtin_cpu_supports("avx512bf16"); }
#else
bool has_vnni() { return false; }
bool has_bf16() { return false; }
#endif

template <bool Extended = is_avx512>
ContractionKernels::Multiply panel_kernel(Word word) {
  if (word == Word::f32) return &multiply_panels<Word::f32>;
  if constexpr (Extended) {
    if (word == Word::bf16_pair) return &multiply_panels<Word::bf16_pair>;
    if (word == Word::byte_quad) return &multiply_panels<Word::byte_quad>;
    if (has_vnni()) return &multiply_panels<Word::s16_pair, true>;
  }
  return &multiply_panels<Word::s16_pair>;
}

ContractionKernels::Multiply few_rows_kernel(DType type, bool by_dots) {
  const auto choose = [&]<class T>(Type<T>) {
    return by_dots ? &multiply_dots<T> : &multiply_sweeps<T>;
  };
  return type == DType::s8 ? choose(Type<std::int8_t>{}) : with_float_type(type, choose);
}

ContractionKernels::Convert convert_kernel(DType type, Word word) {
  switch (word) {
    case Word::byte_quad: return &convert_lines<std::uint8_t, std::uint8_t>;
    case Word::bf16_pair: return &convert_lines<std::int16_t, std::int16_t>;
    case Word::s16_pair:
      return type == DType::s8   ? &convert_lines<std::int8_t, std::int16_t>
             : type == DType::u8 ? &convert_lines<std::uint8_t, std::int16_t>
                                 : &convert_lines<std::int32_t, std::int16_t>;
    default:
      return with_type<false>(type, []<class T>(Type<T>) { return &convert_lines<T, float>; });
  }
}

}  // namespace

ContractionKernels make_contraction_kernels() {
  return {.lanes = lanes,
          .widest_panel = most_vectors * lanes,
          .widest_shuffle = is_baseline ? 1 : lanes / 2,
          .widest_quads = is_baseline ? 0 : most_vectors * lanes / quad,
          .has_byte_quad = has_vnni(),
          .has_bf16_pair = has_bf16(),
          .panels = &panel_kernel<>,
          .quads = &multiply_quads,
          .make_quads = &make_quads,
          .few_rows = &few_rows_kernel,
          .slide =
              [](Spread spread, bool of_weights) {
                return of_weights ? slide_kernel<true>(spread) : slide_kernel<false>(spread);
              },
          .convert = &convert_kernel,
          .interleave =
              [](Word word) {
                return terms_in(word) == 2 ? &interleave_lines<std::uint16_t>
                                           : &interleave_lines<std::uint8_t>;
              },
          .turn = &turn_words};
}

}  // namespace treadle::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu::gemm {

ContractionKernels contraction_kernels(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_contraction_kernels)();
}

}  // namespace treadle::detail::cpu::gemm
#endif
