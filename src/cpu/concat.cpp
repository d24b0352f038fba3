// A concat that only copies rows. It writes the destination in order, whatever the inputs' widths.

#include <cstring>

#include "core/concat_problem.hpp"
#include "cpu/record_kernels.hpp"
#include "cpu/staged_writes.hpp"

namespace treadle::detail::cpu {
namespace {

constexpr std::int64_t task_bytes = 1 << 17;

/// Whether several rows are best taken as one record, if the inputs' mean width is up to `width`.
/// Wider ones are moved as fast one by one, and a few rows don't repay a table.
bool has_narrow_rows(const ConcatRows& rows, std::int64_t width) {
  const auto is_dense = [](const ConcatRows::Input& input) { return input.pitch == input.width; };
  return rows.pitch == rows.width && rows.width <= width * std::ssize(rows.inputs) &&
         rows.rows >= 1024 && std::ssize(rows.inputs) <= Mixture::most_sources &&
         std::ranges::all_of(rows.inputs, is_dense);
}

/// With `height` rows in a record.
Mixture mixture_of(const ConcatRows& rows, int height) {
  Mixture mixture{{}, std::vector<Mixture::Place>(height * rows.width)};
  for (int source = 0; const ConcatRows::Input& input : rows.inputs) {
    const int width = static_cast<int>(input.width);
    mixture.steps.push_back(height * width);
    for (int i = 0; i < height * width; ++i)
      mixture.places[i / width * rows.width + input.start + i % width] = {source, i};
    ++source;
  }
  return mixture;
}

/// How many rows make a record of words, or 0 if none do.
int height_for_words(const ConcatRows& rows) {
  const auto has_words = [](const ConcatRows::Input& input) { return input.width % 2 == 0; };
  if (!has_narrow_rows(rows, 16) || !std::ranges::all_of(rows.inputs, has_words)) return 0;
  const auto pieces = [&](std::int64_t height) {
    std::int64_t count = 0;
    for (const auto& input : rows.inputs) count += divide_up(height * input.width, word_piece);
    return count;
  };
  const std::int64_t most = std::max<std::int64_t>(4, round_up(pieces(1), 2));
  if (most > most_word_pieces) return 0;
  int height = word_piece / 2;
  while (pieces(height) > most) --height;
  return height;
}

class RowsRoutine final : public Routine {
 public:
  RowsRoutine(const CpuDevice& device, ConcatRows rows)
      : device_(device),
        rows_(std::move(rows)),
        streaming_(device.should_stream(2 * static_cast<std::size_t>(rows_.rows * rows_.width))),
        height_(mixes_words(device.target) ? height_for_words(rows_) : 0) {
    if (height_ > 0) {
      mix_ = word_mixer(device.target, mixture_of(rows_, height_));
    } else if (has_narrow_rows(rows_, 4) && rows_.width < byte_block) {
      height_ = byte_block;
      mix_ = byte_mixer(device.target, mixture_of(rows_, height_), Mixture::most_sources);
    }
  }

  void run(const Call& call) const override {
    const bool short_runs = rows_.width < long_run * std::ssize(rows_.inputs);
    if (short_runs && rows_.width <= staged_bytes) return copy_tiles(call);
    const std::int64_t bytes = rows_.rows * rows_.width;
    device_.threads.run(divide_up(bytes, task_bytes), [&](std::int64_t task) {
      copy_runs(call, task * task_bytes, std::min((task + 1) * task_bytes, bytes));
    });
  }

 private:
  void copy_tiles(const Call& call) const {
    const auto write = [&](std::int64_t row, std::int64_t rows, std::byte* to) {
      const std::int64_t mixed = mix_rows(call, row, rows, to);
      if (mixed == rows) return;
      for (const ConcatRows::Input& input : rows_.inputs) {
        const std::byte* from = call.get<std::byte>(input.slot) + (row + mixed) * input.pitch;
        with_chunk(input.width, [&](auto chunk) {
          copy_rows<decltype(chunk)::value>(to + mixed * rows_.pitch + input.start, rows_.pitch,
                                            from, input.pitch, input.width, rows - mixed);
        });
      }
    };
    std::byte* dst = call.get<std::byte>(rows_.dst);
    if (rows_.pitch == rows_.width) {
      return write_records(device_, streaming_, dst, rows_.width, rows_.rows,
                           task_bytes / rows_.width, write);
    }
    const std::int64_t height = staged_bytes / rows_.width;
    device_.threads.run_in_batches(
        divide_up(rows_.rows, height), task_bytes / staged_bytes, [&](std::int64_t tile) {
          const std::int64_t row = tile * height;
          write(row, std::min(height, rows_.rows - row), dst + row * rows_.pitch);
        });
  }

  /// Returns how many of the rows made whole records.
  std::int64_t mix_rows(const Call& call, std::int64_t row, std::int64_t rows,
                        std::byte* to) const {
    if (!mix_) return 0;
    const std::byte* sources[Mixture::most_sources];
    std::ranges::transform(rows_.inputs, sources, [&](const ConcatRows::Input& input) {
      return call.get<std::byte>(input.slot) + row * input.pitch;
    });
    mix_(sources, to, rows / height_);
    return rows / height_ * height_;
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
  int height_;  // Of a record, in rows.
  Mixer mix_;
};

}  // namespace

Answer plan_concat_rows(const Planner& planner, const ConcatProblem& problem) {
  std::optional<ConcatRows> rows = as_rows(problem);
  if (!rows) return not_rows;
  return std::make_unique<RowsRoutine>(device_of(planner), std::move(*rows));
}

}  // namespace treadle::detail::cpu
