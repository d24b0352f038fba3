#pragma once

// The epilogue of any chain and any layout. It interprets the steps.

#include "gpu/cuda/tensor/outflow.hpp"

namespace treadle::detail::gpu::tensor {

/// A warp's local memory.
struct alignas(vector_bytes) ChunkBuffer {
  float values[chunk_rows][chunk_columns];
  std::int64_t row_offsets[chunk_rows];

  /// Columns are shuffled in eights, so that the lanes which hold four rows use different banks.
  TREADLE_DEVICE float* at(unsigned row, unsigned column) {
    return &values[row][column ^ row % 4 * 8];
  }

  /// `sums` are a lane's, as the tensor cores leave them: eight tiles of 16 rows by 8 columns.
  TREADLE_DEVICE void take(const std::uint32_t* sums, unsigned lane) {
    unrolled<chunk_sums / 2>([&](int i) {
      *reinterpret_cast<uint2*>(at(lane / 4 + i % 2 * 8, i / 2 * 8 + lane % 4 * 2)) = {
          sums[2 * i], sums[2 * i + 1]};
    });
  }
};
static_assert(sizeof(ChunkBuffer) == chunk_bytes);

/// One warp's work on one chunk. A lane gets four neighbouring columns of eight rows.
class Chunk {
 public:
  TREADLE_DEVICE Chunk(const TileEpilogue& epilogue, ChunkBuffer& buffer, int lane, int batch,
                       int first_row, int first_column)
      : epilogue_(epilogue),
        buffer_(buffer),
        lane_(lane),
        batch_(batch),
        first_column_(first_column),
        row_(index_of(epilogue.rows, first_row + lane % chunk_rows)),
        column_(index_of(epilogue.columns, first_column + own_column())),
        rows_(__ballot_sync(all_lanes, row_ >= 0)) {}

  /// Runs the chain on the sums that the buffer took, and stores them.
  TREADLE_DEVICE void finish(int part) const {
    __syncwarp();
    Values x = from_buffer();
    if (epilogue_.from_integers) {
      unrolled<chunk_sums>([&](int i) { x[i] = static_cast<float>(__float_as_int(x[i])); });
    }
#pragma unroll 1
    for (int i = 0; i < epilogue_.step_count; ++i) {
      const TileStep& step = epilogue_.steps[i];
      if (step.formula.action == Action::eltwise) {
        activate(step.formula, x);
      } else {
        combine(step.formula, x, read(step));
      }
    }
    write(epilogue_.dst.data + part * epilogue_.part_bytes, x);
    __syncwarp();
  }

 private:
  static constexpr int own_rows = 8;
  using Values = Lanes<float, chunk_sums>;
  using Quad = Lanes<float, 4>;

  TREADLE_DEVICE int first_own_row() const { return lane_ / 16 * own_rows; }
  TREADLE_DEVICE int own_column() const { return lane_ % 16 * 4; }
  /// Bit i says whether the lane's quad of its row i exists.
  TREADLE_DEVICE unsigned own_quads() const { return column_ >= 0 ? rows_ >> first_own_row() : 0; }

  TREADLE_DEVICE std::int64_t offset(TileStep::Axes axes, int index) const {
    return epilogue_.offset(axes, index);
  }

  /// One lane works out each row's offset in bytes, for all.
  TREADLE_DEVICE void share_row_offsets(const TileStep& step, int size) const {
    const std::int64_t own = offset(step.batch, batch_) + offset(step.rows, max(row_, 0));
    __syncwarp();
    if (lane_ < chunk_rows) buffer_.row_offsets[lane_] = own * size;
    __syncwarp();
  }

  static TREADLE_DEVICE Quad quad_of(const Values& x, int i) {
    return {x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]};
  }
  static TREADLE_DEVICE void set_quad(Values& x, int i, const Quad& quad) {
    unrolled<4>([&](int j) { x[4 * i + j] = quad[j]; });
  }
  TREADLE_DEVICE Quad get(int i) const {
    const float4 quad =
        *reinterpret_cast<const float4*>(buffer_.at(first_own_row() + i, own_column()));
    return {quad.x, quad.y, quad.z, quad.w};
  }
  TREADLE_DEVICE void put(int i, const Quad& quad) const {
    *reinterpret_cast<float4*>(buffer_.at(first_own_row() + i, own_column())) = {quad[0], quad[1],
                                                                                 quad[2], quad[3]};
  }
  TREADLE_DEVICE Values from_buffer() const {
    Values x;
    unrolled<own_rows>([&](int i) { set_quad(x, i, get(i)); });
    return x;
  }

  /// Calls `visit(address without the row's offset, column)`, with lanes along the columns.
  template <class Visit>
  TREADLE_DEVICE void for_each_element(const TileStep& step, std::byte* data, int size,
                                       const Visit& visit) const {
    share_row_offsets(step, size);
#pragma unroll 1
    for (int at = lane_; at < chunk_columns; at += 32) {
      const int column = index_of(epilogue_.columns, first_column_ + at);
      if (column < 0) continue;
      visit(data + offset(step.columns, column) * size, at);
    }
    __syncwarp();
  }

  template <int Size>
  TREADLE_DEVICE Raw<Size, chunk_sums> fetch(const TileStep& step) const {
    using Bits = Unsigned<Size>;
    using RawQuad = Raw<Size, 4>;
    Lanes<RawQuad, own_rows> quads{};
    if (step.quads == Quads::scattered) {
      for_each_element(step, step.data, Size, [&](const std::byte* top, int column) {
        Lanes<std::uint32_t, chunk_rows> bits{};
        unrolled<chunk_rows>([&](int row) {
          if ((rows_ >> row & 1) != 0)
            bits[row] = *reinterpret_cast<const Bits*>(top + buffer_.row_offsets[row]);
        });
        unrolled<chunk_rows>(
            [&](int row) { *buffer_.at(row, column) = __uint_as_float(bits[row]); });
      });
      unrolled<own_rows>([&](int i) {
        const Quad bits = get(i);
        unrolled<4>([&](int j) { quads[i].set(j, static_cast<Bits>(__float_as_uint(bits[j]))); });
      });
    } else {
      share_row_offsets(step, Size);
      const std::byte* const top = step.data + offset(step.columns, max(column_, 0)) * Size;
      const std::int64_t* const offsets = buffer_.row_offsets + first_own_row();
      // Lines that don't exist have the offset of the first, so no load needs a mask.
      if (step.quads == Quads::aligned) {
        unrolled<own_rows>(
            [&](int i) { quads[i] = *reinterpret_cast<const RawQuad*>(top + offsets[i]); });
      } else {
        unrolled<own_rows>([&](int i) {
          const Bits bits = *reinterpret_cast<const Bits*>(top + offsets[i]);
          unrolled<4>([&](int j) { quads[i].set(j, bits); });
        });
      }
    }
    return __builtin_bit_cast(Raw<Size, chunk_sums>, quads);
  }

  TREADLE_DEVICE Values read(const TileStep& step) const {
    return with_size(step.type, [&](auto size) {
      constexpr int Size = decltype(size)::value;
      if (!step.same_in_all_rows || step.quads != Quads::aligned) {
        return widen(fetch<Size>(step), step.type);
      }
      const std::int64_t at = offset(step.batch, batch_) + offset(step.columns, max(column_, 0));
      const Quad quad =
          widen(*reinterpret_cast<const Raw<Size, 4>*>(step.data + at * Size), step.type);
      Values y;
      unrolled<own_rows>([&](int i) { set_quad(y, i, quad); });
      return y;
    });
  }

  TREADLE_DEVICE void write(std::byte* data, const Values& x) const {
    const TileStep& dst = epilogue_.dst;
    with_size(dst.type, [&](auto size) {
      constexpr int Size = decltype(size)::value;
      using RawQuad = Raw<Size, 4>;
      const auto quads =
          __builtin_bit_cast(Lanes<RawQuad, own_rows>, narrow<Size>(x, dst.type, false));
      if (dst.quads == Quads::aligned) {
        share_row_offsets(dst, Size);
        std::byte* const top = data + offset(dst.columns, max(column_, 0)) * Size;
        const std::int64_t* const offsets = buffer_.row_offsets + first_own_row();
        unrolled<own_rows>([&](int i) {
          if ((own_quads() >> i & 1) != 0) *reinterpret_cast<RawQuad*>(top + offsets[i]) = quads[i];
        });
        return;
      }
      unrolled<own_rows>([&](int i) {
        Quad bits;
        unrolled<4>([&](int j) { bits[j] = __uint_as_float(quads[i].get(j)); });
        put(i, bits);
      });
      for_each_element(dst, data, Size, [&](std::byte* top, int column) {
        unrolled<chunk_rows>([&](int row) {
          if ((rows_ >> row & 1) == 0) return;
          *reinterpret_cast<Unsigned<Size>*>(top + buffer_.row_offsets[row]) =
              static_cast<Unsigned<Size>>(__float_as_uint(*buffer_.at(row, column)));
        });
      });
    });
  }

  /// Unrolled for all functions, this would be most of the kernel's code.
  TREADLE_DEVICE void activate(const Formula& f, Values& x) const {
    if (f.eltwise == EltwiseAlg::relu) {
      return unrolled<chunk_sums>(
          [&](int i) { x[i] = eltwise<EltwiseAlg::relu, false>(x[i], f.alpha, f.beta); });
    }
    unrolled<own_rows>([&](int i) { put(i, quad_of(x, i)); });
#pragma unroll 1
    for (int i = 0; i < own_rows; ++i) {
      Quad quad = get(i);
      apply_eltwise<false>(f, quad);
      put(i, quad);
    }
    x = from_buffer();
  }

  static TREADLE_DEVICE void combine(const Formula& f, Values& x, const Values& y) {
    if (f.action == Action::binary) return apply_binary(f.binary, x, y);
    if (f.action == Action::prelu)
      return unrolled<chunk_sums>([&](int i) { x[i] = prelu(x[i], y[i]); });
    unrolled<chunk_sums>([&](int i) { x[i] = fma(y[i] - f.beta, f.alpha, x[i]); });
  }

  const TileEpilogue& epilogue_;
  ChunkBuffer& buffer_;
  int lane_;
  int batch_;
  int first_column_;
  int row_;        // That of the lane's number, or -1.
  int column_;     // The first of the lane's quad, or -1.
  unsigned rows_;  // A bit for each row that exists.
};

template <int Count>
TREADLE_DEVICE void finish_any_chain(const TileEpilogue& epilogue, const ChunkPath& path,
                                     std::byte* memory, int lane,
                                     const std::uint32_t (&sums)[Count]) {
  auto& buffer = *reinterpret_cast<ChunkBuffer*>(memory);
#pragma unroll 1
  for (int i = 0; i < path.count; ++i) {
    const int row = path.first_row + i * path.row_step;
    const int column = path.first_column + i * path.column_step;
    if (row >= epilogue.rows.count || column >= epilogue.columns.count) return;
    with_chunk(sums, i, [&](const std::uint32_t* own) { buffer.take(own, lane); });
    Chunk(epilogue, buffer, lane, path.batch, row, column).finish(path.part);
  }
}

}  // namespace treadle::detail::gpu::tensor
