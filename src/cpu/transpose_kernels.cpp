#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/transpose_kernels.cpp"
#include "cpu/transpose_kernels.hpp"

#include <hwy/foreach_target.h>

#include <algorithm>

#include "cpu/memory_kernels-inl.hpp"
#include "cpu/unrolled-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

void transpose_shorts(const std::uint16_t* src, std::int64_t stride, std::uint16_t* out,
                      std::int64_t pitch, std::int64_t rows, std::int64_t columns) {
  constexpr int side = 8;
  constexpr int columns_ahead = 16;
  const hn::CappedTag<std::uint16_t, 2 * side> tag;
  const hn::Full128<std::uint16_t> block;
  constexpr int lanes = hn::MaxLanes(tag);
  if (rows < lanes || columns < side) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t j = 0; j < columns; ++j) out[row * pitch + j] = src[j * stride + row];
    }
    return;
  }
  // The last square of each direction overlaps the one before.
  for (std::int64_t j = 0; j < columns; j += side) {
    const std::int64_t column = std::min(j, columns - side);
    for (std::int64_t i = 0; i < rows; i += lanes) {
      const std::int64_t row = std::min(i, rows - lanes);
      hn::Vec<decltype(tag)> lines[4][side];
      HWY_UNROLL(8)
      for (int k = 0; k < side; ++k) {
        const std::uint16_t* from = src + (column + k) * stride + row;
        __builtin_prefetch(from + columns_ahead * stride);
        lines[0][k] = hn::LoadU(tag, from);
      }
      // Three perfect shuffles transpose each square.
      HWY_UNROLL(12)
      for (int step = 0; step < 12; ++step) {
        const int round = step / 4;
        const int k = step % 4;
        lines[round + 1][2 * k] = hn::InterleaveLower(tag, lines[round][k], lines[round][k + 4]);
        lines[round + 1][2 * k + 1] =
            hn::InterleaveUpper(tag, lines[round][k], lines[round][k + 4]);
      }
      HWY_UNROLL(8)
      for (int k = 0; k < side; ++k) {
        std::uint16_t* to = out + (row + k) * pitch + column;
        hn::StoreU(hn::ExtractBlock<0>(lines[3][k]), block, to);
        if (lanes > side)
          hn::StoreU(hn::ExtractBlock<lanes / side - 1>(lines[3][k]), block, to + side * pitch);
      }
    }
  }
}

/// Of a square with a vector's lanes on each side. It asks for the one beside it.
TREADLE_MATH void transpose_square(const float* from, std::int64_t stride, float* out,
                                   std::int64_t pitch) {
  constexpr int quads = Real::lanes / 4;
  const FloatTag tag;
  Real lines[quads][4];
  unrolled<quads>([&](int q) TREADLE_LAMBDA {
    unrolled<4>([&](int k) TREADLE_LAMBDA {
      lines[q][k] = Real::load(from);
      prefetch(from + least_square * stride, 1);
      from += stride;
    });
    transpose_quads(lines[q]);
  });
  unrolled<4>([&](int k) TREADLE_LAMBDA {
    const auto store = [&](int quad, Real line) TREADLE_LAMBDA {
      float* to = out + (4 * quad + k) * pitch;
      prefetch(to + least_square, 1);
      line.store(to);
    };
    if constexpr (quads == 1) {
      store(0, lines[0][k]);
    } else {
      const Real even = hn::InterleaveEvenBlocks(tag, lines[0][k].v, lines[1][k].v);
      const Real odd = hn::InterleaveOddBlocks(tag, lines[0][k].v, lines[1][k].v);
      if constexpr (quads == 2) {
        store(0, even);
        store(1, odd);
      } else {
        const auto later_even = hn::InterleaveEvenBlocks(tag, lines[2][k].v, lines[3][k].v);
        const auto later_odd = hn::InterleaveOddBlocks(tag, lines[2][k].v, lines[3][k].v);
        store(0, hn::ConcatLowerLower(tag, later_even, even.v));
        store(1, hn::ConcatLowerLower(tag, later_odd, odd.v));
        store(2, hn::ConcatUpperUpper(tag, later_even, even.v));
        store(3, hn::ConcatUpperUpper(tag, later_odd, odd.v));
      }
    }
  });
}

void transpose_squares(const float* src, std::int64_t stride, float* out, std::int64_t pitch,
                       std::int64_t rows, std::int64_t columns) {
  // The last square of each direction overlaps the one before.
  for (std::int64_t j = 0; j < columns; j += Real::lanes) {
    const std::int64_t column = std::min(j, columns - Real::lanes);
    for (std::int64_t i = 0; i < rows; i += Real::lanes) {
      const std::int64_t row = std::min(i, rows - Real::lanes);
      transpose_square(src + column * stride + row, stride, out + row * pitch + column, pitch);
    }
  }
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

ShortTranspose short_transpose(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, transpose_shorts);
}

SquareTranspose square_transpose(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, transpose_squares);
}

}  // namespace treadle::detail::cpu
#endif
