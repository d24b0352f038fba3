#pragma once

// `wgmma`: a group of four warps multiplies 64 rows by up to 256 columns, straight from local
// memory.

#include "gpu/cuda/tensor/ptx.hpp"
#include "gpu/hopper_tiling.hpp"

// The instruction lists each of its sums, and only the preprocessor can write such lists.
#define TREADLE_NUMBERS_0                                                                 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
  "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31 "
#define TREADLE_NUMBERS_1                                                                   \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, " \
  "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63 "
#define TREADLE_NUMBERS_2                                                                   \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, " \
  "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95 "
#define TREADLE_NUMBERS_3                                                                    \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, " \
  "%111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, "     \
  "%125, %126, %127 "
#define TREADLE_SUMS_4(i) \
  "+r"(sums[i]), "+r"(sums[(i) + 1]), "+r"(sums[(i) + 2]), "+r"(sums[(i) + 3])
#define TREADLE_SUMS_16(i) \
  TREADLE_SUMS_4(i), TREADLE_SUMS_4((i) + 4), TREADLE_SUMS_4((i) + 8), TREADLE_SUMS_4((i) + 12)
#define TREADLE_SUMS(i) TREADLE_SUMS_16(32 * (i)), TREADLE_SUMS_16(32 * (i) + 16)

namespace treadle::detail::gpu::tensor {

/// Says at which unit of local memory a matrix is, and that it has the copy engine's widest
/// swizzle.
TREADLE_DEVICE std::uint64_t descriptor(std::uint32_t unit) {
  constexpr std::uint32_t next_block = block_lines * box_row_bytes / unit_bytes;
  constexpr std::uint64_t next_eight_rows = swizzle_period / unit_bytes;
  return std::uint64_t{1} << 62 | next_eight_rows << 32 | (unit + (next_block << 16));
}

template <int Columns, Text Types, Text Options>
TREADLE_DEVICE void wgmma_named(std::uint32_t* sums, std::uint64_t a, std::uint64_t b, int adds) {
  if constexpr (Columns == 64) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %34, 0;"
        "wgmma.mma_async.sync.aligned.m64n64%35 {" TREADLE_NUMBERS_0 "}, %32, %33, adds%36; }"
        : TREADLE_SUMS(0)
        : "l"(a), "l"(b), "r"(adds), "C"(Name<Types>::text), "C"(Name<Options>::text));
  } else if constexpr (Columns == 128) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %66, 0;"
        "wgmma.mma_async.sync.aligned.m64n128%67 {" TREADLE_NUMBERS_0 TREADLE_NUMBERS_1
        "}, %64, %65, adds%68; }"
        : TREADLE_SUMS(0), TREADLE_SUMS(1)
        : "l"(a), "l"(b), "r"(adds), "C"(Name<Types>::text), "C"(Name<Options>::text));
  } else if constexpr (Columns == 192) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %98, 0;"
        "wgmma.mma_async.sync.aligned.m64n192%99 {" TREADLE_NUMBERS_0
            TREADLE_NUMBERS_1 TREADLE_NUMBERS_2 "}, %96, %97, adds%100; }"
        : TREADLE_SUMS(0), TREADLE_SUMS(1), TREADLE_SUMS(2)
        : "l"(a), "l"(b), "r"(adds), "C"(Name<Types>::text), "C"(Name<Options>::text));
  } else if constexpr (Columns == 256) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %130, 0;"
        "wgmma.mma_async.sync.aligned.m64n256%131 {" TREADLE_NUMBERS_0 TREADLE_NUMBERS_1
            TREADLE_NUMBERS_2 TREADLE_NUMBERS_3 "}, %128, %129, adds%132; }"
        : TREADLE_SUMS(0), TREADLE_SUMS(1), TREADLE_SUMS(2), TREADLE_SUMS(3)
        : "l"(a), "l"(b), "r"(adds), "C"(Name<Types>::text), "C"(Name<Options>::text));
  }
}

/// Starts one product of two units of terms. Bit i of `Transposed` says that side i's lines are
/// contiguous. If `adds` is 0, it replaces the sums.
template <Operands Kind, int Transposed, int Columns>
TREADLE_DEVICE void wgmma(std::uint32_t* sums, std::uint64_t a, std::uint64_t b, int adds) {
  using enum Operands;
  constexpr Text<13> layouts[] = {", 1, 1, 0, 0", ", 1, 1, 1, 0", ", 1, 1, 0, 1", ", 1, 1, 1, 1"};
  constexpr Text layout = layouts[Transposed];
  constexpr Text signs = ", 1, 1";
  if constexpr (Kind == bf16) wgmma_named<Columns, "k16.f32.bf16.bf16", layout>(sums, a, b, adds);
  if constexpr (Kind == f16) wgmma_named<Columns, "k16.f32.f16.f16", layout>(sums, a, b, adds);
  if constexpr (Kind == tf32) wgmma_named<Columns, "k8.f32.tf32.tf32", signs>(sums, a, b, adds);
  if constexpr (Kind == s8_s8) wgmma_named<Columns, "k32.s32.s8.s8", "">(sums, a, b, adds);
  if constexpr (Kind == s8_u8) wgmma_named<Columns, "k32.s32.s8.u8", "">(sums, a, b, adds);
  if constexpr (Kind == u8_s8) wgmma_named<Columns, "k32.s32.u8.s8", "">(sums, a, b, adds);
  if constexpr (Kind == u8_u8) wgmma_named<Columns, "k32.s32.u8.u8", "">(sums, a, b, adds);
  if constexpr (Kind == e4m3_e4m3)
    wgmma_named<Columns, "k32.f32.e4m3.e4m3", signs>(sums, a, b, adds);
  if constexpr (Kind == e4m3_e5m2)
    wgmma_named<Columns, "k32.f32.e4m3.e5m2", signs>(sums, a, b, adds);
  if constexpr (Kind == e5m2_e4m3)
    wgmma_named<Columns, "k32.f32.e5m2.e4m3", signs>(sums, a, b, adds);
  if constexpr (Kind == e5m2_e5m2)
    wgmma_named<Columns, "k32.f32.e5m2.e5m2", signs>(sums, a, b, adds);
}

/// Comes before the first product, and after any other use of its sums.
TREADLE_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TREADLE_DEVICE void end_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
TREADLE_DEVICE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of the sums across this point.
template <int Count>
TREADLE_DEVICE void pin(std::uint32_t* sums) {
  unrolled<Count>([&](int i) { asm volatile("" : "+r"(sums[i])::"memory"); });
}

/// Starts the products of one step. `a` and `b` count units of local memory.
template <Operands Kind, int Transposed, int Columns>
TREADLE_DEVICE void start_step(std::uint32_t* sums, std::uint32_t a, std::uint32_t b, int adds) {
  // Two units of terms lie beside each other, or are 16 rows of a box.
  constexpr int a_step = ((Transposed & 1) != 0 ? 16 * box_row_bytes : 2 * unit_bytes) / unit_bytes;
  constexpr int b_step = ((Transposed & 2) != 0 ? 16 * box_row_bytes : 2 * unit_bytes) / unit_bytes;
  begin_products();
  unrolled<box_row_bytes / (2 * unit_bytes)>([&](int k) {
    wgmma<Kind, Transposed, Columns>(sums, descriptor(a + k * a_step), descriptor(b + k * b_step),
                                     k > 0 ? 1 : adds);
  });
  end_products();
}

}  // namespace treadle::detail::gpu::tensor
