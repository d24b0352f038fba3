// A concat that only copies rows. It writes the destination in order, whatever the inputs' widths.

#include <cstring>
#include <numeric>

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
         rows.rows >= 1024 && std::ssize(rows.inputs) <= Mixture::most_pieces &&
         std::ranges::all_of(rows.inputs, is_dense);
}

std::optional<ByteMixture> as_byte_mixture(const ConcatRows& rows) {
  if (!has_narrow_rows(rows, 4) || rows.width >= ByteMixture::block) return {};
  constexpr int height = ByteMixture::block;
  std::vector<int> steps;
  std::vector<ByteMixture::Place> places(height * rows.width);
  for (int source = 0; const ConcatRows::Input& input : rows.inputs) {
    const int width = static_cast<int>(input.width);
    steps.push_back(height * width);
    for (int i = 0; i < height * width; ++i)
      places[i / width * rows.width + input.start + i % width] = {source, i};
    ++source;
  }
  return ByteMixture::of(std::move(steps), places);
}

std::optional<Mixture> as_mixture(const ConcatRows& rows) {
  const auto has_words = [](const ConcatRows::Input& input) { return input.width % 2 == 0; };
  if (!has_narrow_rows(rows, 16) || !std::ranges::all_of(rows.inputs, has_words)) return {};
  const auto pieces = [&](std::int64_t height) {
    std::int64_t count = 0;
    for (const auto& input : rows.inputs)
      count += divide_up(height * input.width / 2, Mixture::piece_size);
    return count;
  };
  const std::int64_t most = std::max<std::int64_t>(4, round_up(pieces(1), 2));
  if (most > Mixture::most_pieces) return {};
  int height = Mixture::piece_size;
  while (pieces(height) > most) --height;
  Mixture mixture;
  for (int source = 0; const ConcatRows::Input& input : rows.inputs) {
    const int words = static_cast<int>(input.width / 2);
    const int place = mixture.add(source++, height * words);
    for (int row = 0; row < height; ++row) {
      std::uint16_t* first = mixture.places + (row * rows.width + input.start) / 2;
      std::iota(first, first + words, place + row * words);
    }
  }
  return mixture;
}

class RowsRoutine final : public Routine {
 public:
  RowsRoutine(const CpuDevice& device, ConcatRows rows)
      : device_(device),
        rows_(std::move(rows)),
        streaming_(device.should_stream(2 * static_cast<std::size_t>(rows_.rows * rows_.width))),
        mix_(mix_kernel(device.target)),
        mixture_(mix_ != nullptr ? as_mixture(rows_) : std::nullopt),
        byte_mix_(byte_mix_kernel(device.target)),
        byte_mixture_(byte_mix_ != nullptr && !mixture_ ? as_byte_mixture(rows_) : std::nullopt) {}

  void run(const Call& call) const override {
    const bool short_runs = rows_.width < long_run * std::ssize(rows_.inputs);
    if (short_runs && rows_.width <= staged_bytes) {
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
      return write_records(device_, streaming_, dst, rows_.width, begin, end, write);
    }
    const std::int64_t height = staged_bytes / rows_.width;
    for (std::int64_t row = begin; row < end; row += height)
      write(row, std::min(height, end - row), dst + row * rows_.pitch);
  }

  /// Returns how many of the rows made whole records.
  std::int64_t mix_rows(const Call& call, std::int64_t row, std::int64_t rows,
                        std::byte* to) const {
    if (!mixture_ && !byte_mixture_) return 0;
    const std::byte* sources[Mixture::most_pieces];
    std::ranges::transform(rows_.inputs, sources, [&](const ConcatRows::Input& input) {
      return call.get<std::byte>(input.slot) + row * input.pitch;
    });
    const std::int64_t height = (mixture_ ? 2 * mixture_->size : byte_mixture_->size) / rows_.width;
    mixture_ ? mix_(*mixture_, sources, to, rows / height)
             : byte_mix_(*byte_mixture_, sources, to, rows / height);
    return rows / height * height;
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
  Mix mix_;
  std::optional<Mixture> mixture_;
  ByteMix byte_mix_;
  std::optional<ByteMixture> byte_mixture_;
};

}  // namespace

Answer plan_concat_rows(const Planner& planner, const ConcatProblem& problem) {
  std::optional<ConcatRows> rows = as_rows(problem);
  if (!rows) return not_rows;
  return std::make_unique<RowsRoutine>(device_of(planner), std::move(*rows));
}

}  // namespace treadle::detail::cpu
