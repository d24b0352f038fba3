// Forward passes with channels last that go straight from tensor to tensor: those of 8 and 16 bits,
// for which a tile of f32 would take longer than the rest, nearest resampling, and that of volumes.

#include <algorithm>

#include "core/window_problem.hpp"
#include "cpu/evaluator.hpp"
#include "cpu/raw_window_kernels.hpp"
#include "math/rounding_up.hpp"

namespace treadle::detail::cpu {
namespace {

using enum window::Dimension;

class RawWindow final : public Routine {
 public:
  RawWindow(const CpuDevice& device, const WindowProblem& problem, const WindowLayout& layout,
            PixelFold fold, bool copies)
      : device_(device),
        shape_(layout.shape),
        fold_(fold),
        initial_(problem.initial),
        src_(problem.src),
        dst_(layout.epilogue.dst),
        pixel_(shape_[channels].outputs() * size_of(dst_.type)),
        streaming_(device.should_stream(bytes_moved(problem.tensors)) &&
                   pixel_ % (copies ? PixelRow::least_pixel : cache_line) == 0),
        rows_(shape_.output_count() / shape_.output_pitch(height)),
        task_columns_(std::min(shape_[width].outputs(), most_columns)) {
    // A task lists its columns, and is to outweigh that and its start.
    const std::int64_t least =
        divide_up((1 << 17) / (window::most_taps(shape_) + 2) + 1, task_columns_ * pixel_);
    task_rows_ = std::max(least, rows_ * parts() / (4 * device.threads.count()));
  }

  void run(const Call& call) const override {
    const std::int64_t down = divide_up(rows_, task_rows_);
    device_.threads.run(parts() * down, [&](std::int64_t task) {
      const std::int64_t column = task / down * task_columns_;
      const std::int64_t row = task % down * task_rows_;
      run_rows(call, {row, std::min(task_rows_, rows_ - row)},
               {column, std::min(task_columns_, shape_[width].outputs() - column)});
    });
  }

 private:
  static constexpr std::int64_t most_columns = 512;

  std::int64_t parts() const { return divide_up(shape_[width].outputs(), task_columns_); }

  void run_rows(const Call& call, window::Range rows, window::Range columns) const {
    const window::Mapping& across = shape_[width];
    PixelRow::Column table[most_columns];
    for (std::int64_t i = 0; i < columns.count; ++i) {
      const std::int64_t w = columns.start + i;
      const window::Range taps = across.taps(w);
      table[i] = {taps.start * pixel_,
                  static_cast<int>(taps.count),
                  static_cast<float>(across.denominator(w)),
                  {across.weight<float>(w, taps.start), across.weight<float>(w, taps.start + 1)}};
    }
    std::byte* const dst = call.locate(dst_);
    PixelRow::Input inputs[PixelRow::most_taps];
    PixelRow job{.rows = {},
                 .columns = {table, table + columns.count},
                 .tap_step = std::min(across.dilation, across.src_size) * pixel_,
                 .pixel = pixel_,
                 .initial = initial_,
                 .denominator = 1,
                 .out = nullptr,
                 .streams = streaming_ && bytes_to_line(dst) == 0};
    for (std::int64_t row = rows.start; row < rows.start + rows.count; ++row) {
      const std::int64_t slice = row / shape_[height].outputs();
      const std::int64_t plane = slice / shape_[depth].outputs();
      const std::int64_t h = row - slice * shape_[height].outputs();
      const std::int64_t d = slice - plane * shape_[depth].outputs();
      const window::Range ds = shape_[depth].taps(d);
      const window::Range hs = shape_[height].taps(h);
      PixelRow::Input* next = inputs;
      for (std::int64_t i = 0, z = ds.start; i < ds.count; ++i, z += ds.step) {
        const std::int64_t first = (plane * shape_[depth].inputs() + z) * shape_[height].inputs();
        for (std::int64_t j = 0, y = hs.start; j < hs.count; ++j, y += hs.step) {
          *next++ = {call.get<std::byte>(src_) + (first + y) * across.inputs() * pixel_,
                     shape_[depth].weight<float>(d, z) * shape_[height].weight<float>(h, y)};
        }
      }
      job.rows = {inputs, next};
      job.denominator =
          static_cast<float>(shape_[depth].denominator(d) * shape_[height].denominator(h));
      job.out = dst + (row * across.outputs() + columns.start) * pixel_;
      fold_(job);
    }
    if (job.streams) device_.map.fence();
  }

  const CpuDevice& device_;
  window::Shape shape_;
  PixelFold fold_;
  float initial_;
  int src_;
  Access dst_;
  std::int64_t pixel_;
  bool streaming_;
  std::int64_t rows_;
  std::int64_t task_columns_;
  std::int64_t task_rows_;
};

PixelWork work_of(window::Fold fold, const window::Shape& shape) {
  if (fold == window::Fold::max) return PixelWork::largest;
  if (shape.divides()) return PixelWork::mean;
  const auto has_one_tap = [](const window::Mapping& axis) {
    return axis.low == axis.high && axis.taps(0).count == 1 &&
           axis.taps(axis.outputs() - 1).count == 1;
  };
  return std::ranges::all_of(shape.axes, has_one_tap) ? PixelWork::copy : PixelWork::weighted_sum;
}

}  // namespace

Answer plan_raw_window(const Planner& planner, const WindowProblem& problem) {
  const WindowLayout layout = problem.tiled_layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const window::Shape& shape = layout.shape;
  const DType type = problem.desc(problem.src).dtype();
  if (!layout.is_plain() || layout.epilogue.dst.type != type) {
    return "it has post-ops, or the tensors are not dense and of one type";
  }
  if (shape[channels].outputs() < std::max(8, PixelRow::least_pixel / size_of(type))) {
    return "it needs 8 channels last, or 16 of bytes";
  }
  if (window::tap_count_obstacle(shape) != nullptr ||
      window::most_taps(shape) > PixelRow::most_taps) {
    return "the window is too large";
  }
  if (window::is_indexed(problem.fold) ||
      std::ranges::any_of(shape.axes, &window::Mapping::backward)) {
    return "it is a backward pass, or saves indices";
  }
  const CpuDevice& device = device_of(planner);
  const PixelWork work = work_of(problem.fold, shape);
  if (type == DType::f32 && work == PixelWork::weighted_sum && window::most_taps(shape) <= 4) {
    return "tiles are faster for f32 with so few taps";
  }
  const PixelFold fold = pixel_fold(device.target, work, type, shape[channels].outputs());
  if (fold == nullptr) return "its elements are wide, or its channels too few for a sum";
  return std::make_unique<RawWindow>(device, problem, layout, fold, work == PixelWork::copy);
}

}  // namespace treadle::detail::cpu
