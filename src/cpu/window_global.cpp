// Global pooling, whose windows may be of any length.

#include <bit>
#include <cmath>

#include "cpu/window_tiles.hpp"

namespace treadle::detail::cpu {
namespace {

using window::Fold;

/// Elements that are worth a task.
constexpr std::int64_t task_elements = 1 << 16;

/// Planes of one channel that fit a tile, several at a time.
class ShortPlanes final : public Routine {
 public:
  ShortPlanes(const CpuDevice& device, const WindowProblem& problem, Program epilogue,
              window::Global global)
      : device_(device),
        kernels_(window_kernels(device.target)),
        global_(global),
        fold_(problem.fold),
        src_(problem.access(problem.src)),
        epilogue_(device, std::move(epilogue)) {}

  void run(const Call& call) const override {
    const std::int64_t length = global_.length;
    const std::int64_t per_task = std::min(block_size, task_elements / length);
    const std::int64_t per_tile = std::max<std::int64_t>(2 * block_size / length, 1);
    const auto load = device_.map.narrow.load(src_.type);
    device_.threads.run(divide_up(global_.planes, per_task), [&](std::int64_t task) {
      const std::int64_t first = task * per_task;
      const std::int64_t count = std::min(per_task, global_.planes - first);
      TileBuffer<small_tile> in;
      BlockBuffer<float> out;
      for (std::int64_t done = 0; done < count; done += per_tile) {
        const std::int64_t runs = std::min(per_tile, count - done);
        load(call.locate(src_) + (first + done) * length * size_of(src_.type), in.values,
             runs * length);
        kernels_.fold_runs(fold_, in.values, runs, length, out.values + done);
      }
      for (std::int64_t i = 0; i < count; ++i) out.values[i] /= global_.denominator;
      epilogue_.run(call, first, count, out.values);
    });
  }

 private:
  const CpuDevice& device_;
  WindowKernels kernels_;
  window::Global global_;
  Fold fold_;
  Access src_;
  Evaluator<float> epilogue_;
};

/// A task folds a segment of a plane into one block, and then halves that down to one position.
/// The segments of a plane meet in scratch.
class LongPlanes final : public Routine {
 public:
  LongPlanes(const CpuDevice& device, const WindowProblem& problem, Program epilogue,
             window::Global global)
      : device_(device),
        global_(global),
        largest_(problem.fold == Fold::max),
        initial_(problem.initial),
        src_(problem.access(problem.src)),
        combine_(device.map.narrow.apply(
            {.action = Action::binary, .binary = largest_ ? BinaryAlg::max : BinaryAlg::add})),
        epilogue_(device, std::move(epilogue)),
        chunks_(divide_up(global.channels, block_size)),
        block_positions_(
            std::bit_floor<std::uint64_t>(std::max<std::int64_t>(block_size / global.channels, 1))),
        segment_positions_(block_positions_ * (task_elements / block_size)),
        segments_(divide_up(global.length, segment_positions_)) {
    if (segments_ > 1) reserve(global.planes * segments_ * global.channels * sizeof(float));
  }

  void run(const Call& call) const override {
    const auto part = [&](std::int64_t piece, std::int64_t segment) {
      return call.scratch_at<float>(0) +
             (piece / chunks_ * segments_ + segment) * global_.channels + first_channel(piece);
    };
    const std::int64_t pieces = global_.planes * chunks_;
    device_.threads.run(pieces * segments_, [&](std::int64_t task) {
      const std::int64_t piece = task / segments_;
      BlockBuffer<float> folded;
      fold_segment(call, piece, task % segments_, folded.values);
      if (segments_ == 1) return finish(call, piece, folded.values);
      std::copy_n(folded.values, channel_count(piece), part(piece, task % segments_));
    });
    if (segments_ == 1) return;
    device_.threads.run(pieces, [&](std::int64_t piece) {
      double totals[block_size];
      std::fill_n(totals, channel_count(piece), initial_);
      for (std::int64_t segment = 0; segment < segments_; ++segment) {
        const float* values = part(piece, segment);
        for (std::int64_t c = 0, count = channel_count(piece); c < count; ++c) {
          const double x = values[c];
          totals[c] = !largest_ ? totals[c] + x : x > totals[c] || std::isnan(x) ? x : totals[c];
        }
      }
      BlockBuffer<float> folded;
      std::copy_n(totals, channel_count(piece), folded.values);
      finish(call, piece, folded.values);
    });
  }

 private:
  // A piece is up to a block of one plane's channels.
  std::int64_t first_channel(std::int64_t piece) const { return piece % chunks_ * block_size; }
  std::int64_t channel_count(std::int64_t piece) const {
    return std::min(block_size, global_.channels - first_channel(piece));
  }

  void fold_segment(const Call& call, std::int64_t piece, std::int64_t segment, float* out) const {
    const BlockKernels<float>& kernels = device_.map.narrow;
    const auto load = kernels.load(src_.type);
    const auto accumulate = kernels.accumulate(src_.type);
    const std::int64_t channels = channel_count(piece);
    const std::int64_t block = block_positions_ * channels;
    const std::int64_t end = std::min(global_.length, (segment + 1) * segment_positions_);
    const std::int64_t first =
        piece / chunks_ * global_.length * global_.channels + first_channel(piece);
    BlockBuffer<float> in;
    kernels.fill(initial_, out, block);
    for (std::int64_t at = segment * segment_positions_; at < end; at += block_positions_) {
      const std::byte* from =
          call.locate(src_) + (first + at * global_.channels) * size_of(src_.type);
      const std::int64_t count = std::min(block_positions_, end - at) * channels;
      if (!largest_ && count % granule == 0) {
        accumulate(out, from, out, count, 1, from + prefetch_distance);
        continue;
      }
      load(from, in.values, count);
      kernels.fill(initial_, in.values + count, block - count);
      combine_(out, in.values, out, block, 0, 0);
    }
    for (std::int64_t half = block / 2, left = block_positions_; left > 1; half /= 2, left /= 2) {
      combine_(out, out + half, out, half, 0, 0);
    }
  }

  void finish(const Call& call, std::int64_t piece, float* values) const {
    const std::int64_t count = channel_count(piece);
    for (std::int64_t c = 0; c < count; ++c) values[c] /= global_.denominator;
    epilogue_.run(call, piece / chunks_ * global_.channels + first_channel(piece), count, values);
  }

  const CpuDevice& device_;
  window::Global global_;
  bool largest_;
  float initial_;
  Access src_;
  BlockKernels<float>::Apply combine_;
  Evaluator<float> epilogue_;
  std::int64_t chunks_;
  std::int64_t block_positions_;
  std::int64_t segment_positions_;
  std::int64_t segments_;
};

}  // namespace

Answer plan_global_window(const Planner& planner, const WindowProblem& problem) {
  WindowLayout layout = problem.tiled_layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const std::optional<window::Global> global = window::as_global(layout.shape);
  if (!global) return "the window is not the whole plane";
  if (window::is_indexed(problem.fold)) return "it has indices";
  const CpuDevice& device = device_of(planner);
  // Below these, a plane's last steps would cost more than its elements.
  constexpr std::int64_t least_run = 16;
  constexpr std::int64_t least_plane = 2048;
  if (global->channels == 1 && global->length >= least_run && global->length <= small_tile) {
    return std::make_unique<ShortPlanes>(device, problem, std::move(layout.epilogue), *global);
  }
  if (global->length < least_run ||
      (global->length <= block_size / 2 && global->length * global->channels < least_plane)) {
    return "the planes are small";
  }
  return std::make_unique<LongPlanes>(device, problem, std::move(layout.epilogue), *global);
}

}  // namespace treadle::detail::cpu
