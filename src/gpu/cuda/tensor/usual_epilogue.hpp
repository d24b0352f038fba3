#pragma once

// The epilogue of the usual chains.
//
// These kernels have two warps for each scheduler, too few to hide a wait. So here each chunk makes
// one trip through local memory and takes few branches, and all else is read before the products.

#include "gpu/cuda/tensor/usual_steps.hpp"

namespace treadle::detail::gpu::tensor {

/// One warp's chunks. A lane gets two quads of columns in each of four rows.
///
/// A *turned* chunk comes from a product whose sides changed places: it has 64 rows and 16 columns.
class UsualChunks {
 public:
  TREADLE_DEVICE UsualChunks(const TileEpilogue& epilogue, const ChunkPath& path, std::byte* buffer,
                             unsigned lane, bool turned)
      : e_(epilogue), path_(path), buffer_(buffer), lane_(lane), turned_(turned) {}

  /// Starts to read the operands. It comes before the products.
  TREADLE_DEVICE void prepare() {
    const UsualSteps& usual = e_.usual;
    if (usual.scales[0] >= 0) scales_ = read_columns<float, float>(e_.steps[usual.scales[0]]);
    if (usual.scales[1] >= 0) {
      const auto more = read_columns<float, float>(e_.steps[usual.scales[1]]);
      unrolled<usual_run>([&](int i) { scales_[i] *= more[i]; });
    }
    if (usual.bias >= 0) {
      const TileStep& bias = e_.bias;
      bias_type_ = bias.type;
      bias_ = bias.type == DType::f32 ? read_columns<std::uint32_t, std::uint32_t>(bias)
                                      : read_columns<std::uint16_t, std::uint32_t>(bias);
    }
    if (e_.tensor.data == nullptr) return;
    tensor_ = reinterpret_cast<const std::uint16_t*>(e_.tensor.data) +
              e_.offset(e_.tensor.batch, path_.batch);
    Places places{};
#pragma unroll 1
    for (int chunk = 0; chunk < path_.count; ++chunk) {
      move_to(chunk, places);
      unrolled<own_rows>([&](int row) {
        if (places.has(row, 0)) prefetch(tensor_ + places.at(row, 0));
      });
    }
  }

  /// For more chunks with the same columns.
  TREADLE_DEVICE void move_rows(int first_row, int count) {
    path_.first_row = first_row;
    path_.count = count;
  }

  template <int Count>
  TREADLE_DEVICE void finish(const std::uint32_t (&sums)[Count]) {
    std::byte* const dst = e_.dst.data + path_.part * e_.part_bytes +
                           e_.offset(e_.dst.batch, path_.batch) * e_.dst_size;
    if (bias_type_ != DType::f32) {
      widen_bias(bias_, bias_type_);
      bias_type_ = DType::f32;
    }
    const Lanes<const std::byte*, 2> quads{quad_in_buffer(0), quad_in_buffer(1)};
    Places places{};
#pragma unroll 1
    for (int chunk = 0; chunk < path_.count; ++chunk) {
      move_to(chunk, places);
      Raw<2, chunk_sums> tensor{};
      if (e_.tensor.data != nullptr) tensor = read_tensor(places);
      __syncwarp();
      if (turned_) {
        with_chunk(sums, chunk, [&](const std::uint32_t* own) { put_turned(own); });
      } else {
        with_chunk(sums, chunk, [&](const std::uint32_t* own) { put(own); });
      }
      __syncwarp();
      Lanes<float4, 2 * own_rows> taken;
      unrolled<2 * own_rows>([&](int i) {
        taken[i] =
            *reinterpret_cast<const float4*>(quads[i % 2] + i / 2 * (plane_bytes / own_rows));
      });
      ChunkValues x = __builtin_bit_cast(ChunkValues, taken);
      if (e_.from_integers) {
        unrolled<chunk_sums>([&](int i) { x[i] = static_cast<float>(__float_as_int(x[i])); });
      }
      if (e_.step_count > 0) run_steps(x, chunk, tensor);
      write(dst, places, x);
    }
  }

 private:
  static constexpr int own_rows = 4;
  /// The buffer has a plane for the even quads of each row, and one for the odd.
  static constexpr int plane_bytes = chunk_rows * chunk_columns * 2;

  /// The offsets in dst of a lane's rows and quads of columns.
  struct Places {
    Lanes<int, own_rows> rows;
    Lanes<int, 2> columns;

    TREADLE_DEVICE bool has(int row, int quad) const {
      return (rows[row] != nowhere) & (columns[quad] != nowhere);
    }
    TREADLE_DEVICE int at(int row, int quad) const { return rows[row] + columns[quad]; }
  };

  TREADLE_DEVICE bool is_wide() const { return e_.dst_size == 4; }
  TREADLE_DEVICE unsigned lanes_in_row() const { return turned_ ? 2 : 8; }
  TREADLE_DEVICE unsigned first_own_row() const { return turned_ ? lane_ / 2 : lane_ / 8; }

  /// Which of its row's quads a lane has, such that each store covers whole sectors.
  TREADLE_DEVICE unsigned own_quad(int which) const {
    const unsigned place = lane_ & (lanes_in_row() - 1);
    return is_wide() ? place + which * lanes_in_row() : 2 * place + which;
  }

  // The buffer is swizzled so that neither the lanes that fill it nor those that read it share
  // banks.
  TREADLE_DEVICE const std::byte* quad_in_buffer(int which) const {
    const unsigned row = first_own_row();
    const unsigned quad = own_quad(which);
    const unsigned plane = quad % 2;
    const unsigned unit = turned_ ? (2 * row + quad / 2) ^ (row / 4 % 2 * 2) ^ plane
                                  : 8 * row + (quad / 2 ^ row ^ plane * 4);
    return buffer_ + plane * plane_bytes + unit * unit_bytes;
  }

  /// `sums` are as the tensor cores leave them: eight tiles of 16 by 8.
  TREADLE_DEVICE void put(const std::uint32_t* sums) const {
    const unsigned row = lane_ / 4;
    const unsigned plane = lane_ / 2 % 2;
    const unsigned first =
        plane * plane_bytes + (8 * row + (row % 4 ^ plane * 4)) * unit_bytes + lane_ % 2 * 8;
    unrolled<chunk_sums / 2>([&](int i) {
      *reinterpret_cast<uint2*>(buffer_ + (first ^ i / 2 * unit_bytes) +
                                i % 2 * (plane_bytes / 2)) = {sums[2 * i], sums[2 * i + 1]};
    });
  }

  TREADLE_DEVICE void put_turned(const std::uint32_t* sums) const {
    const unsigned plane = lane_ / 16;
    const unsigned first = plane * plane_bytes +
                           (lane_ % 4 * 4 ^ (lane_ & 2) ^ plane) * unit_bytes + lane_ / 4 % 4 * 4;
    unrolled<chunk_sums>([&](int i) {
      const unsigned unit = i % 2 * 2 + i / 2 % 2;
      *reinterpret_cast<std::uint32_t*>(buffer_ + (first ^ unit * unit_bytes) +
                                        i / 4 * (plane_bytes / 8)) = sums[i];
    });
  }

  TREADLE_DEVICE Lanes<int, 2> columns_of(int chunk) const {
    const int first = path_.first_column + chunk * path_.column_step;
    return {index_of(e_.columns, first + 4 * own_quad(0)),
            index_of(e_.columns, first + 4 * own_quad(1))};
  }

  /// Eight lanes hold each chunk's values.
  template <class T, class Held>
  TREADLE_DEVICE Lanes<Held, usual_run> read_columns(const TileStep& step) const {
    const Lanes<int, 2> columns = columns_of(lane_ / 8);
    const T* const first =
        reinterpret_cast<const T*>(step.data) + e_.offset(step.batch, path_.batch);
    Lanes<Held, usual_run> values;
    if (step.quads == Quads::constant) {
      const Held value = *first;
      unrolled<usual_run>([&](int i) { values[i] = value; });
    } else {
      unrolled<usual_run>([&](int i) { values[i] = (first + max(columns[i / 4], 0))[i % 4]; });
    }
    return values;
  }

  /// From the chunk before, of which either the rows or the columns stay.
  TREADLE_DEVICE void move_to(int chunk, Places& places) const {
    if (chunk == 0 || path_.row_step != 0) {
      const int first = path_.first_row + chunk * path_.row_step + first_own_row();
      Lanes<int, own_rows> rows;
      unrolled<own_rows>(
          [&](int i) { rows[i] = index_of(e_.rows, first + i * (turned_ ? 16 : 4)); });
      places.rows = offsets_of(e_.dst_rows, rows);
    }
    if (chunk == 0 || path_.column_step != 0)
      places.columns = offsets_of(e_.dst_columns, columns_of(chunk));
  }

  TREADLE_DEVICE Raw<2, chunk_sums> read_tensor(const Places& places) const {
    Lanes<uint4, own_rows> rows;
    unrolled<own_rows>([&](int row) {
      rows[row] = __ldcs(
          reinterpret_cast<const uint4*>(tensor_ + (places.has(row, 0) ? places.at(row, 0) : 0)));
    });
    return __builtin_bit_cast(Raw<2, chunk_sums>, rows);
  }

  TREADLE_DEVICE void run_steps(ChunkValues& x, int chunk, const Raw<2, chunk_sums>& tensor) const {
    const auto by_columns = [&](const auto& held, const auto& apply) {
      Lanes<std::remove_cvref_t<decltype(held[0])>, usual_run> own;
      unrolled<usual_run>(
          [&](int i) { own[i] = __shfl_sync(all_lanes, held[i], chunk * 8 + lane_ % 8); });
      unrolled<chunk_sums>([&](int i) { x[i] = apply(x[i], own[i % usual_run]); });
    };
    const UsualSteps& usual = e_.usual;
    if (usual.scales[0] >= 0)
      by_columns(scales_, [](float sum, float scale) { return sum * scale; });
    if (usual.bias >= 0)
      by_columns(bias_, [](float sum, std::uint32_t bias) { return sum + __uint_as_float(bias); });
    if (usual.residual >= 0) combine(e_.tensor, tensor, x);
    if (usual.activation >= 0) activate(e_.activation, x);
    if (usual.partner >= 0) combine(e_.tensor, tensor, x);
    if (usual.dst_scale >= 0) {
      const float scale = *reinterpret_cast<const float*>(e_.steps[usual.dst_scale].data);
      divide_by(scale, x);
    }
    if (usual.dst_zero_point >= 0) {
      const auto zero =
          static_cast<float>(*reinterpret_cast<const int*>(e_.steps[usual.dst_zero_point].data));
      unrolled<chunk_sums>([&](int i) { x[i] += zero; });
    }
  }

  TREADLE_DEVICE void write(std::byte* dst, const Places& places, const ChunkValues& x) const {
    const auto store_as = [&](auto type) {
      using T = typename decltype(type)::type;
      constexpr int quads = sizeof(T) == 4 ? 1 : 2;  // In one store.
      using Run = std::conditional_t<sizeof(T) == 1, uint2, uint4>;
      const auto runs = __builtin_bit_cast(Lanes<Run, 2 * own_rows / quads>, narrow<T>(x));
      unrolled<2 * own_rows / quads>([&](int i) {
        const int row = i * quads / 2;
        const int quad = i * quads % 2;
        if (places.has(row, quad))
          *reinterpret_cast<Run*>(reinterpret_cast<T*>(dst) + places.at(row, quad)) = runs[i];
      });
    };
    if (e_.dst.type == DType::bf16) return store_as(Type<bfloat16>{});
    if (e_.dst.type == DType::f16) return store_as(Type<half>{});
    if (e_.dst.type == DType::f32) return store_as(Type<float>{});
    if (e_.dst.type == DType::s32) return store_as(Type<std::int32_t>{});
    if (e_.dst.type == DType::s8) return store_as(Type<std::int8_t>{});
    store_as(Type<std::uint8_t>{});
  }

  const TileEpilogue& e_;
  ChunkPath path_;
  std::byte* buffer_;
  unsigned lane_;
  bool turned_;
  Lanes<float, usual_run> scales_{};
  Lanes<std::uint32_t, usual_run> bias_{};  // As it was read, until `finish`.
  DType bias_type_ = DType::f32;
  const std::uint16_t* tensor_ = nullptr;
};

}  // namespace treadle::detail::gpu::tensor
