#pragma once

// The epilogue of a usual chain that has no scales and a 16-bit dst.
//
// Its steps run on the sums where the tensor cores left them. Only rounded pairs pass through local
// memory, four matrices an instruction, and the copy engine stores them if dst is a plain matrix.

#include "gpu/cuda/hopper/ptx.hpp"
#include "gpu/cuda/tensor/usual_steps.hpp"

namespace treadle::detail::gpu::tensor {

/// One warp's chunks, tile after tile. In local memory a lane has a run of columns in each of four
/// rows. The buffer has two slots: one is filled while the other is stored, or gets its operand.
class PackedChunks {
 public:
  static constexpr int slot_bytes = chunk_rows * chunk_columns * 2;
  static constexpr int buffer_bytes = 2 * slot_bytes;

  /// `dst_map` is null if the lanes store. `buffer` is aligned to the swizzle's period.
  TREADLE_DEVICE PackedChunks(const TileEpilogue& epilogue, const CUtensorMap* dst_map,
                              std::uint32_t buffer, unsigned lane, bool turned)
      : e_(epilogue), dst_map_(dst_map), buffer_(buffer), lane_(lane), turned_(turned) {}

  /// Starts to read a tile's operands. It comes before the products.
  TREADLE_DEVICE void prepare(const ChunkPath& path) {
    path_ = path;
    if (e_.usual.bias >= 0) {
      e_.bias.type == DType::f32 ? read_bias<std::uint32_t>() : read_bias<std::uint16_t>();
    }
    if (e_.tensor.data != nullptr) turned_ ? ask_for_tensor<true>() : ask_for_tensor<false>();
  }

  template <int Count>
  TREADLE_DEVICE void finish(const std::uint32_t (&sums)[Count]) {
    if (e_.usual.bias >= 0) {
      widen_bias(bias_, e_.bias.type);
    } else {
      unrolled<usual_run>([&](int i) { bias_[i] = __float_as_uint(-0.0F); });
    }
    turned_ ? finish_chunks<true>(sums) : finish_chunks<false>(sums);
  }

 private:
  static constexpr int own_rows = 4;
  using Fragments = Lanes<Fragment, 4>;

  /// The offsets in dst of a lane's rows and its run of columns.
  struct Places {
    Lanes<int, own_rows> rows;
    int column;

    TREADLE_DEVICE bool has(int row) const { return (rows[row] != nowhere) & (column != nowhere); }
    TREADLE_DEVICE int at(int row) const { return rows[row] + column; }
  };

  template <bool Turned, int Count>
  TREADLE_DEVICE void finish_chunks(const std::uint32_t (&sums)[Count]) {
    const bool has_tensor = e_.tensor.data != nullptr;
    const bool lanes_store = Turned || dst_map_ == nullptr;
    auto* dst = reinterpret_cast<std::uint16_t*>(e_.dst.data);
    Places next{};
    if (lanes_store) {
      dst += e_.offset(e_.dst.batch, path_.batch);
      move_to<Turned>(0, next);
    }
#pragma unroll 1
    for (int chunk = 0; chunk < path_.count; ++chunk, slot_ ^= slot_bytes) {
      const std::uint32_t slot = buffer_ + slot_;
      const Places places = next;
      if (lanes_store && chunk + 1 < path_.count) move_to<Turned>(chunk + 1, next);
      ChunkValues x = biased<Turned>(sums, chunk);
      if (has_tensor) {
        wait_for_copies<0>();
        __syncwarp();
        if (chunk + 1 < path_.count) start_tensor<Turned>(next, buffer_ + (slot_ ^ slot_bytes));
        if (e_.usual.residual >= 0) combine(e_.tensor, take_tensor<Turned>(slot), x);
      }
      if (e_.usual.activation >= 0) activate(e_.activation, x);
      if (e_.usual.partner >= 0) combine(e_.tensor, take_tensor<Turned>(slot), x);

      const auto pairs = __builtin_bit_cast(
          Fragments, e_.dst.type == DType::bf16 ? narrow<bfloat16>(x) : narrow<half>(x));
      if (!lanes_store) wait_for_stores_to_read<1>();
      __syncwarp();
      unrolled<4>([&](int i) { store_fragment<Turned>(slot + fragment_at<Turned>(i), pairs[i]); });
      if (!lanes_store) show_to_copy_engine();
      __syncwarp();
      if (lanes_store) {
        Lanes<uint4, own_rows> runs;
        unrolled<own_rows>([&](int row) { runs[row] = load_unit(slot + run_at<Turned>(row)); });
        unrolled<own_rows>([&](int row) {
          if (places.has(row)) *reinterpret_cast<uint4*>(dst + places.at(row)) = runs[row];
        });
      } else if (lane_ == 0) {
        start_store(dst_map_, slot, path_.first_column + chunk * chunk_columns, path_.first_row,
                    path_.batch);
      }
    }
  }

  /// From the chunk before, of which either the rows or the columns stay.
  template <bool Turned>
  TREADLE_DEVICE void move_to(int chunk, Places& places) const {
    constexpr int runs = Turned ? 2 : 8;
    const int moved = chunk * chunk_columns;
    if (Turned || chunk == 0) {
      Lanes<int, own_rows> rows;
      unrolled<own_rows>([&](int i) {
        rows[i] = index_of(e_.rows, path_.first_row + moved + (i * 32 + lane_) / runs);
      });
      places.rows = offsets_of(e_.dst_rows, rows);
    }
    if (!Turned || chunk == 0) {
      const int column = path_.first_column + moved + lane_ % runs * usual_run;
      places.column = offsets_of<1>(e_.dst_columns, {index_of(e_.columns, column)})[0];
    }
  }

  /// Eight lanes hold each chunk's values: one from each of its runs. Turned, a lane holds its own.
  template <class T>
  TREADLE_DEVICE void read_bias() {
    const int own =
        path_.first_column + (turned_ ? lane_ / 4 : lane_ / 8 * chunk_columns + lane_ % 8);
    const T* const first = reinterpret_cast<const T*>(e_.bias.data) + own;
    const int left = e_.columns.count - own;
    unrolled<usual_run>([&](int i) { bias_[i] = i * usual_run < left ? first[i * usual_run] : 0; });
  }

  template <bool Turned, int Count>
  TREADLE_DEVICE ChunkValues biased(const std::uint32_t (&sums)[Count], int chunk) const {
    Lanes<std::uint32_t, 2 * usual_run> bias;
    unrolled<2 * usual_run>([&](int i) {
      bias[i] = Turned ? bias_[i % 2]
                       : __shfl_sync(all_lanes, bias_[i / 2], chunk * 8 + lane_ % 4 * 2 + i % 2);
    });
    ChunkValues x;
    with_number<Count / chunk_sums>(chunk, [&](auto number) {
      unrolled<chunk_sums>([&](int i) {
        // As plain additions, the branches would become three selections for each value.
        asm volatile("add.f32 %0, %1, %2;"
                     : "=f"(x[i])
                     : "f"(__uint_as_float(sums[decltype(number)::value * chunk_sums + i])),
                       "f"(__uint_as_float(bias[Turned ? i / 2 % 2 : i / 4 * 2 + i % 2])));
      });
    });
    return x;
  }

  // A slot has rows of 128 bytes in the copy engine's swizzle, or turned, 64 rows of 32 bytes.
  // Neither way of access shares banks.
  template <bool Turned>
  TREADLE_DEVICE std::uint32_t run_at(int row) const {
    return (row * 32 + (Turned ? lane_ ^ lane_ / 8 % 2 : lane_ ^ lane_ / 8 ^ row % 2 * 4)) *
           unit_bytes;
  }
  template <bool Turned>
  TREADLE_DEVICE std::uint32_t fragment_at(int i) const {
    return (Turned ? i * 32 + lane_ / 16 * 16 + lane_ % 8 * 2 + (lane_ / 8 ^ lane_ / 4) % 2
                   : lane_ % 16 * 8 + ((2 * i + lane_ / 16) ^ lane_ % 8)) *
           unit_bytes;
  }

  /// The first chunk's operand goes to its slot, and the others' to the second-level cache.
  template <bool Turned>
  TREADLE_DEVICE void ask_for_tensor() {
    tensor_ = reinterpret_cast<const std::uint16_t*>(e_.tensor.data) +
              e_.offset(e_.tensor.batch, path_.batch);
    Places places;
    move_to<Turned>(0, places);
    start_tensor<Turned>(places, buffer_ + slot_);
#pragma unroll 1
    for (int chunk = 1; chunk < path_.count; ++chunk) {
      move_to<Turned>(chunk, places);
      unrolled<own_rows>([&](int row) {
        if (places.has(row)) prefetch(tensor_ + places.at(row));
      });
    }
  }

  template <bool Turned>
  TREADLE_DEVICE void start_tensor(const Places& places, std::uint32_t slot) const {
    unrolled<own_rows>([&](int row) {
      if (places.has(row))
        start_copy(slot + run_at<Turned>(row), tensor_ + places.at(row), unit_bytes);
    });
    end_group_of_copies();
  }

  /// In the order of the sums.
  template <bool Turned>
  TREADLE_DEVICE Raw<2, chunk_sums> take_tensor(std::uint32_t slot) const {
    Fragments fragments;
    unrolled<4>(
        [&](int i) { fragments[i] = load_fragment<Turned>(slot + fragment_at<Turned>(i)); });
    return __builtin_bit_cast(Raw<2, chunk_sums>, fragments);
  }

  const TileEpilogue& e_;
  const CUtensorMap* dst_map_;
  std::uint32_t buffer_;
  std::uint32_t slot_ = 0;  // The next chunk's, in bytes.
  unsigned lane_;
  bool turned_;
  ChunkPath path_{};
  Lanes<std::uint32_t, usual_run> bias_{};  // As it was read, until `finish`.
  const std::uint16_t* tensor_ = nullptr;
};

}  // namespace treadle::detail::gpu::tensor
