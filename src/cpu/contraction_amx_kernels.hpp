#pragma once

// The main kernel's products on the tile registers of Intel's AMX.

#include "cpu/contraction_kernels.hpp"

namespace treadle::detail::cpu::gemm {

/// The rows, the words and the columns of one tile register.
inline constexpr int amx_side = 16;
/// Four registers hold so many rows by columns of sums.
inline constexpr int amx_block = 2 * amx_side;
/// It grants so many wishes for each `amx_side` words of such a block.
inline constexpr int amx_wishes = 4;

struct AmxKernels {
  /// As `ContractionKernels::panels`, where each row's words are contiguous.
  ContractionKernels::Multiply multiply = nullptr;
  /// Multiplies `amx_side` words of a block so many times, and touches no tensor.
  void (*spin)(std::int64_t times) = nullptr;
};

/// Null unless `target` is AVX-512, the words are bytes or bf16, and the system grants AMX.
AmxKernels amx_kernels(std::int64_t target, Word word);

}  // namespace treadle::detail::cpu::gemm
