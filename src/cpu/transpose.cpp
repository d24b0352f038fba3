// Copies that transpose, with no evaluator.

#include <algorithm>
#include <cstring>
#include <memory>

#include "core/map_problem.hpp"
#include "cpu/transpose_kernels.hpp"
#include "cpu/transposed_tiles.hpp"

namespace treadle::detail::cpu {
namespace {

template <class T, class Transpose>
Answer through_tiles(const CpuDevice& device, const Program& pass, const Transposition& turn,
                     Transpose transpose, bool streaming) {
  return routine_of([=, &device](const Call& call) {
    const TransposedTiles tiles(pass, turn, sizeof(T) == 2 ? 256 : 64);
    auto* dst = reinterpret_cast<T*>(call.locate(pass.dst));
    const std::int64_t pitch = turn.columns * turn.middle;
    device.threads.run(tiles.tasks(), [&](std::int64_t task) {
      const auto storage = std::make_unique_for_overwrite<T[]>(tiles.room());
      T* tile = align_to_line(storage.get());
      const auto read = [&](const std::byte* src, std::int64_t rows, std::int64_t columns) {
        transpose(reinterpret_cast<const T*>(src), turn.column_stride, tile, tiles.pitch(), rows,
                  columns);
      };
      tiles.run(call, task, read, [&](std::int64_t start, std::int64_t length, std::int64_t place) {
        if (streaming) return device.map.stream_copy(dst + start, tile + place, length * sizeof(T));
        // The processor can't foresee the parts of rows.
        if (length <= pitch) {
          for (std::int64_t i = 0; i < length; i += cache_line / sizeof(T))
            __builtin_prefetch(dst + start + 2 * pitch + i);
        }
        std::memcpy(dst + start, tile + place, length * sizeof(T));
      });
      if (streaming) device.map.fence();
    });
  });
}

/// Parts of an axis, of which the last also takes what is left.
struct Parts {
  std::int64_t count() const { return std::max<std::int64_t>(size / each, 1); }
  std::int64_t length(std::int64_t start) const {
    return size - start < 2 * each ? size - start : each;
  }

  std::int64_t size;
  std::int64_t each;
};

bool suits_squares(const Program& pass, const Transposition& turn) {
  const std::int64_t pitch = turn.columns * turn.middle;
  // Lines that lie a multiple of 2 KiB apart would crowd a few of the cache's sets.
  if (pitch % 512 == 0 || turn.column_stride % 512 == 0) return false;
  // A store across two cache lines is slow unless they are near.
  return pitch % least_square == 0 || pass.count <= 1 << 20;
}

Answer without_tiles(const CpuDevice& device, const Program& pass, const Transposition& turn) {
  return routine_of([=, &device, transpose = square_transpose(device.target)](const Call& call) {
    const Parts down{turn.rows, 2 * least_square};
    const Parts across{turn.columns, 16 * least_square};
    const std::int64_t pitch = turn.columns * turn.middle;
    const std::int64_t parts =
        pass.count / turn.columns / turn.rows * across.count() * down.count();
    const std::int64_t batch = divide_up(1 << 13, down.length(0) * across.length(0));
    const Access& operand = pass.steps[0].operand;
    const auto* src = reinterpret_cast<const float*>(call.locate(operand));
    auto* dst = reinterpret_cast<float*>(call.locate(pass.dst));
    device.threads.run_in_batches(parts, batch, [&](std::int64_t i) {
      const TileCorner corner(turn, i, down.count(), across.count(), down.each, across.each);
      transpose(src + Cursor(pass.axes_of(operand), corner.index).offset(), turn.column_stride,
                dst + corner.index, pitch, down.length(corner.row), across.length(corner.column));
    });
  });
}

}  // namespace

// Elements of 16 bits are not widened, which halves a tile and its shuffles.
Answer plan_transpose(const Planner& planner, const MapProblem& problem) {
  if (problem.passes.size() != 1 || !problem.passes[0].conversion.keep_bits ||
      (size_of(problem.passes[0].dst.type) != 2 && size_of(problem.passes[0].dst.type) != 4)) {
    return "it is not a plain copy of 16-bit or 32-bit elements in whole blocks";
  }
  const Program& pass = problem.passes[0];
  const Transposition turn = find_transposition(pass);
  if (turn.step < 0 || std::min(turn.rows, turn.columns) < least_square ||
      !pass.is_dense(pass.dst)) {
    return "it does not transpose 16 by 16 elements or more into a dense tensor";
  }
  const CpuDevice& device = device_of(planner);
  const bool streaming = device.should_stream(bytes_moved(problem.tensors));
  if (size_of(pass.dst.type) == 2) {
    return through_tiles<std::uint16_t>(device, pass, turn, short_transpose(device.target),
                                        streaming);
  }
  if (!streaming && suits_squares(pass, turn)) return without_tiles(device, pass, turn);
  return through_tiles<float>(device, pass, turn, device.map.narrow.transpose(DType::f32),
                              streaming);
}

}  // namespace treadle::detail::cpu
