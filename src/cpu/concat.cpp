// A concat that only copies rows. It writes the destination in order, whatever the inputs' widths.

#include <bit>
#include <cstring>

#include "core/concat_problem.hpp"
#include "cpu/evaluator.hpp"

namespace treadle::detail::cpu {
namespace {

constexpr std::int64_t task_bytes = 1 << 17;
/// Rows that are put together in the first-level cache.
constexpr std::int64_t tile_bytes = 8192;
/// Streaming a shorter run would leave most of its cache lines half written.
constexpr std::int64_t long_run = 1024;

using CopyRows = void (*)(std::byte* to, std::int64_t pitch, const std::byte* from,
                          const ConcatRows::Input& input, std::int64_t rows);

/// For rows of at least `Chunk` bytes. The last chunk of each overlaps the one before.
template <int Chunk>
void copy_rows(std::byte* to, std::int64_t pitch, const std::byte* from,
               const ConcatRows::Input& input, std::int64_t rows) {
  const std::int64_t last = input.width - Chunk;
  const std::int64_t from_pitch = input.pitch;
  if (last == 0) {
#pragma GCC unroll 4
    for (std::int64_t row = 0; row < rows; ++row) {
      std::memcpy(to + row * pitch, from + row * from_pitch, Chunk);
    }
    return;
  }
  for (std::int64_t row = 0; row < rows; ++row, to += pitch, from += from_pitch) {
    std::memcpy(to, from, Chunk);
    if constexpr (Chunk == cache_line) {
      for (std::int64_t i = Chunk; i < last; i += Chunk) {
        __builtin_prefetch(from + i + prefetch_distance);
        std::memcpy(to + i, from + i, Chunk);
      }
    }
    __builtin_prefetch(from + prefetch_distance);
    std::memcpy(to + last, from + last, Chunk);
  }
}

CopyRows copier_for(std::int64_t width) {
  constexpr CopyRows copiers[] = {copy_rows<1>,  copy_rows<2>,  copy_rows<4>,         copy_rows<8>,
                                  copy_rows<16>, copy_rows<32>, copy_rows<cache_line>};
  return copiers[std::bit_width(std::min<std::uint64_t>(width, cache_line)) - 1];
}

class RowsRoutine final : public Routine {
 public:
  RowsRoutine(const CpuDevice& device, ConcatRows rows)
      : device_(device),
        rows_(std::move(rows)),
        streaming_(device.should_stream(2 * static_cast<std::size_t>(rows_.rows * rows_.width))) {}

  void run(const Call& call) const override {
    const bool short_runs = rows_.width < long_run * std::ssize(rows_.inputs);
    if (short_runs && rows_.width <= tile_bytes) {
      const std::int64_t rows = task_bytes / rows_.width;
      device_.threads.run(divide_up(rows_.rows, rows), [&](std::int64_t task) {
        copy_tiles(call, task * rows, std::min((task + 1) * rows, rows_.rows));
      });
    } else {
      const std::int64_t bytes = rows_.rows * rows_.width;
      device_.threads.run(divide_up(bytes, task_bytes), [&](std::int64_t task) {
        copy_runs(call, task * task_bytes, std::min((task + 1) * task_bytes, bytes));
      });
    }
  }

 private:
  void copy_tiles(const Call& call, std::int64_t begin, std::int64_t end) const {
    alignas(cache_line) std::byte tile[tile_bytes];
    const bool staged = streaming_ && rows_.pitch == rows_.width;
    const std::int64_t height = tile_bytes / rows_.width;
    for (std::int64_t row = begin; row < end; row += height) {
      const std::int64_t rows = std::min(height, end - row);
      std::byte* to = call.get<std::byte>(rows_.dst) + row * rows_.pitch;
      for (const ConcatRows::Input& input : rows_.inputs) {
        copier_for(input.width)((staged ? tile : to) + input.start, rows_.pitch,
                                call.get<std::byte>(input.slot) + row * input.pitch, input, rows);
      }
      if (staged) device_.map.stream_copy(to, tile, rows * rows_.width);
    }
    if (staged) device_.map.fence();
  }

  /// `begin` and `end` count the destination's bytes.
  void copy_runs(const Call& call, std::int64_t begin, std::int64_t end) const {
    std::int64_t row = begin / rows_.width;
    std::int64_t column = begin % rows_.width;
    auto input = std::ranges::upper_bound(rows_.inputs, column, {}, &ConcatRows::Input::start) - 1;
    for (std::int64_t left = end - begin; left > 0;) {
      const std::int64_t skip = column - input->start;
      const std::int64_t bytes = std::min(left, input->width - skip);
      std::byte* to = call.get<std::byte>(rows_.dst) + row * rows_.pitch + column;
      const std::byte* from = call.get<std::byte>(input->slot) + row * input->pitch + skip;
      if (streaming_ && bytes >= long_run) {
        device_.map.stream_copy(to, from, bytes);
      } else {
        std::memcpy(to, from, bytes);
      }
      left -= bytes;
      if (++input == rows_.inputs.end()) {
        input = rows_.inputs.begin();
        ++row;
      }
      column = input->start;
    }
    if (streaming_) device_.map.fence();
  }

  const CpuDevice& device_;
  ConcatRows rows_;
  bool streaming_;
};

}  // namespace

Answer plan_concat_rows(const Planner& planner, const ConcatProblem& problem) {
  std::optional<ConcatRows> rows = as_rows(problem);
  if (!rows) return not_rows;
  return std::make_unique<RowsRoutine>(device_of(planner), std::move(*rows));
}

}  // namespace treadle::detail::cpu
