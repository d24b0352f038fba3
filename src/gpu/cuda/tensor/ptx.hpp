#pragma once

// The instructions of sm_80's tensor cores, and the copies that feed them.

#include "gpu/kernels/vector.hpp"
#include "gpu/tensor_cores.hpp"

namespace treadle::detail::gpu::tensor {

TREADLE_DEVICE std::uint32_t local_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts a copy of one unit, of which only `bytes` are read. The rest becomes zero.
TREADLE_DEVICE void start_copy(std::uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(bytes)
               : "memory");
}

TREADLE_DEVICE void end_group_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending>
TREADLE_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Four matrices of 8 lines by one unit. Lane i gives the address of line i % 8 of matrix i / 8.
using Fragment = Lanes<std::uint32_t, 4>;

template <bool Transposed>
TREADLE_DEVICE Fragment load_fragment(std::uint32_t from) {
  Fragment f;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                 : "r"(from)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                 : "r"(from)
                 : "memory");
  }
  return f;
}

/// A part of an instruction's name, which nvcc's constraint "C" pastes into the assembly.
template <int N>
struct Text {
  constexpr Text(const char (&text)[N]) { std::copy_n(text, N, letters); }
  static constexpr std::size_t size = N;
  char letters[N]{};
};

/// The constraint wants an array of its own.
template <char... All>
struct Letters {
  static constexpr char text[] = {All...};
};
template <Text T, std::size_t... I>
Letters<T.letters[I]...> letters_of(std::index_sequence<I...>);
template <Text T>
using Name = decltype(letters_of<T>(std::make_index_sequence<T.size>()));

template <Text T>
TREADLE_DEVICE void mma_named(std::uint32_t* sums, const Fragment& a, std::uint32_t b0,
                              std::uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.%10 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "C"(Name<T>::text));
}

/// Adds the product of 16 rows and 8 columns, of two units each, to four sums a lane.
template <Operands Kind>
TREADLE_DEVICE void mma(std::uint32_t* sums, const Fragment& a, std::uint32_t b0,
                        std::uint32_t b1) {
  using enum Operands;
  if constexpr (Kind == bf16) mma_named<"m16n8k16.row.col.f32.bf16.bf16.f32">(sums, a, b0, b1);
  if constexpr (Kind == f16) mma_named<"m16n8k16.row.col.f32.f16.f16.f32">(sums, a, b0, b1);
  if constexpr (Kind == tf32) mma_named<"m16n8k8.row.col.f32.tf32.tf32.f32">(sums, a, b0, b1);
  if constexpr (Kind == s8_s8) mma_named<"m16n8k32.row.col.s32.s8.s8.s32">(sums, a, b0, b1);
  if constexpr (Kind == s8_u8) mma_named<"m16n8k32.row.col.s32.s8.u8.s32">(sums, a, b0, b1);
  if constexpr (Kind == u8_s8) mma_named<"m16n8k32.row.col.s32.u8.s8.s32">(sums, a, b0, b1);
  if constexpr (Kind == u8_u8) mma_named<"m16n8k32.row.col.s32.u8.u8.s32">(sums, a, b0, b1);
}

/// The tensor cores would drop the low bits.
TREADLE_DEVICE std::uint32_t round_to_tf32(std::uint32_t bits) {
  asm("cvt.rna.tf32.f32 %0, %0;" : "+r"(bits));
  return bits;
}

/// For measuring the peak: bits that vary as data does, and are a small number in every type.
TREADLE_DEVICE std::uint32_t peak_word(std::uint32_t index) {
  return (index * 0x9e3779b9U ^ index * 0x85ebca6bU >> 13) & 0x87878787U | 0x38383838U;
}

/// Keeps the compiler from dropping sums that nobody wants.
template <int N>
TREADLE_DEVICE void keep(const std::uint32_t (&sums)[N], std::uint32_t* sink) {
  std::uint32_t all = 0;
  unrolled<N>([&](int i) { all |= sums[i]; });
  if (all == 1) *sink = all;
}

/// Calls `visit(Constant<i>)` for the one of N numbers i that equals `number`.
template <int N, int First = 0, class Visit>
TREADLE_DEVICE void with_number(int number, const Visit& visit) {
  if constexpr (N == 1) {
    visit(Constant<First>{});
  } else if (number < First + N / 2) {
    with_number<N / 2, First>(number, visit);
  } else {
    with_number<N - N / 2, First + N / 2>(number, visit);
  }
}

}  // namespace treadle::detail::gpu::tensor
