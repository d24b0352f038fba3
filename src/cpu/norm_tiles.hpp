#pragma once

// What the two directions of group normalization share: how the tensor is cut into tasks, and the
// pass that writes the output. The cuts depend on the problem alone, so the sums are added in the
// same order at any thread count.

#include <vector>

#include "core/norm_problem.hpp"
#include "cpu/evaluator.hpp"

namespace treadle::detail::cpu {

/// Channels by positions of one sample.
struct Tile {
  std::int64_t sample = 0;
  std::int64_t channel = 0;
  std::int64_t channels = 0;
  std::int64_t position = 0;
  std::int64_t positions = 0;
};

/// A slab is the least that holds whole groups and is contiguous: a group if channels are first,
/// else a sample. Small slabs are summed and written by one task, while they are in its cache.
/// Large ones are cut into tiles, which are all summed before any is written.
struct NormTiling {
  NormTiling(const NormShape& problem, const NormView& view, DType type);

  Tile slab(std::int64_t index) const;
  Tile tile(std::int64_t slab_index, std::int64_t index) const;

  bool channels_last;
  std::int64_t samples;
  std::int64_t channels;
  std::int64_t positions;
  std::int64_t groups;
  std::int64_t group_channels;
  std::int64_t slab_channels;
  std::int64_t slabs;
  std::int64_t tile_channels;
  std::int64_t tile_positions;
  std::int64_t tiles;  ///< In a slab.
  /// If slabs are whole: how many samples, and how many slabs of each, a task takes.
  std::int64_t task_samples = 1;
  std::int64_t task_slabs = 1;
  /// If they are cut: how many are summed before they are written, so that they stay in the cache.
  std::int64_t wave = 1;

  std::int64_t sample_slabs() const { return channels / slab_channels; }
  std::int64_t slab_groups() const { return slab_channels / group_channels; }
  std::int64_t sample_batches() const { return divide_up(samples, task_samples); }
  std::int64_t tasks() const { return sample_batches() * divide_up(sample_slabs(), task_slabs); }

  /// Calls `visit(sample_batch, slab)` for the whole slabs of a task.
  template <class Visit>
  void for_each_slab(std::int64_t task, const Visit& visit) const {
    const std::int64_t across = divide_up(sample_slabs(), task_slabs);
    const std::int64_t batch = task / across;
    const std::int64_t first = task % across * task_slabs;
    for (std::int64_t n = batch * task_samples; n < std::min(samples, (batch + 1) * task_samples);
         ++n) {
      for (std::int64_t i = first; i < std::min(sample_slabs(), first + task_slabs); ++i) {
        visit(batch, Tile{n, i * slab_channels, slab_channels, 0, positions});
      }
    }
  }
};

inline std::int64_t offset_in(const NormView& view, std::int64_t sample, std::int64_t channel,
                              std::int64_t position) {
  return sample * view.sample_stride +
         (view.channels_last ? position * view.pitch + channel : channel * view.pitch + position);
}

/// An input of a call.
struct NormInput {
  const std::byte* data;
  NormView view;
  int size;  ///< Of an element.

  const std::byte* at(std::int64_t sample, std::int64_t channel, std::int64_t position) const {
    return data + offset_in(view, sample, channel, position) * size;
  }
};

/// How many dense rows of channels are taken as one, so that few channels still fill vectors.
std::int64_t rows_to_join(std::int64_t channels, std::int64_t rows);

/// Arrays of floats with an entry a column, reused from slab to slab of a task.
class Columns {
 public:
  explicit Columns(std::int64_t count)
      : pitch_((divide_up(count, granule) + 1) * granule), values_(4 * pitch_ + granule) {}

  float* operator[](int array) { return align_to_line(values_.data()) + array * pitch_; }
  /// Repeats the first `period` entries of each array up to `count`.
  void repeat(std::int64_t period, std::int64_t count);

 private:
  std::int64_t pitch_;
  std::vector<float> values_;
};

/// Calls `visit(position, rows, joined)` for the stretches of a channels-last tile that are summed
/// in f32: `rows` rows, each of `joined` positions.
template <class Visit>
void for_each_stretch(const Tile& tile, std::int64_t joined, const Visit& visit) {
  constexpr std::int64_t most_rows = 1024;
  const std::int64_t end = tile.position + tile.positions;
  for (std::int64_t position = tile.position; position < end;) {
    const std::int64_t width = end - position >= joined ? joined : 1;
    const std::int64_t rows = std::min(most_rows, (end - position) / width);
    visit(position, rows, width);
    position += rows * width;
  }
}

/// The pass that writes the output.
class NormWriter {
 public:
  NormWriter(const CpuDevice& device, const NormKernels& kernels, NormLayout layout, bool has_dy,
             bool streaming);

  /// `k` has the arrays of an `Affine`, from the tile's first channel on, and repeated for `joined`
  /// rows. `dy` may be null.
  void write(const Call& call, const NormTiling& tiling, const Tile& tile, const NormInput& x,
             const NormInput* dy, Columns& k, std::int64_t joined) const;
  /// Ends a task.
  void finish() const { epilogue_.finish(); }
  const BlockKernels<float>& blocks() const { return epilogue_.kernels(); }

 private:
  void write_fused(const Call& call, const Tile& tile, const NormInput& x, const NormInput& dy,
                   Columns& k, std::int64_t joined) const;

  Evaluator<float> epilogue_;
  decltype(NormKernels::affine) affine_;
  /// Null unless one loop does all, to a destination with the view `dst_`.
  NormKernels::Write fused_ = nullptr;
  NormView dst_;
  float alpha_ = 0;
  bool streaming_;
};

/// Loads `count` of a scale or shift from `first` on, or `absent` if there is none.
void load_parameter(const BlockKernels<float>& kernels, const std::byte* data, DType type,
                    std::int64_t first, std::int64_t count, float absent, float* out);
/// Stores `value_of(channel)`, a double, for a range of a parameter's gradient, if `data` is given.
template <class ValueOf>
void store_parameter(const BlockKernels<float>& kernels, std::byte* data, DType type,
                     std::int64_t first, std::int64_t end, const ValueOf& value_of) {
  if (data == nullptr) return;
  const auto store = kernels.store(type, {});
  BlockBuffer<float> block{};
  for (; first < end; first += block_size) {
    const std::int64_t count = std::min(block_size, end - first);
    for (std::int64_t i = 0; i < count; ++i)
      block.values[i] = static_cast<float>(value_of(first + i));
    store(block.values, data + first * size_of(type), count, {});
  }
}

}  // namespace treadle::detail::cpu
