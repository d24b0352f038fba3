// Nearest resampling, max pooling of 8- and 16-bit elements, and average pooling of bytes, with
// channels last. None needs its elements as f32, which would take longer than the rest.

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
        src_(problem.src),
        dst_(layout.epilogue.dst),
        pixel_(shape_[channels].outputs() * size_of(dst_.type)),
        streaming_(device.should_stream(bytes_moved(problem.tensors)) &&
                   pixel_ % (copies ? PixelRow::least_pixel : cache_line) == 0) {}

  void run(const Call& call) const override {
    const std::int64_t columns = shape_[width].outputs();
    const std::int64_t rows = shape_.output_count() / shape_.output_pitch(height);
    const std::int64_t taps = window::most_row_taps(shape_) * window::most_taps(shape_[width]);
    const std::int64_t part = std::min(columns, most_columns);
    const std::int64_t parts = divide_up(columns, part);
    // A task lists its columns, and is to outweigh that and its start.
    const std::int64_t least = divide_up((1 << 17) / (taps + 2) + 1, part * pixel_);
    const std::int64_t each = std::max(least, rows * parts / (8 * device_.threads.count()));
    const std::int64_t down = divide_up(rows, each);
    device_.threads.run(parts * down, [&](std::int64_t task) {
      const std::int64_t column = task / down * part;
      const std::int64_t row = task % down * each;
      run_rows(call, {row, std::min(each, rows - row)}, {column, std::min(part, columns - column)});
    });
  }

 private:
  static constexpr std::int64_t most_columns = 512;

  void run_rows(const Call& call, window::Range rows, window::Range columns) const {
    const window::Mapping& across = shape_[width];
    PixelRow::Column table[most_columns];
    for (std::int64_t i = 0; i < columns.count; ++i) {
      const window::Range taps = across.taps(columns.start + i);
      table[i] = {taps.start * pixel_, static_cast<int>(taps.count),
                  static_cast<float>(across.denominator(columns.start + i))};
    }
    std::byte* const dst = call.locate(dst_);
    const std::byte* inputs[PixelRow::most_taps];
    PixelRow job{.rows = {},
                 .columns = {table, table + columns.count},
                 .tap_step = std::min(across.dilation, across.src_size) * pixel_,
                 .pixel = pixel_,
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
      const std::byte** next = inputs;
      for (std::int64_t i = 0; i < ds.count; ++i) {
        const std::int64_t first =
            (plane * shape_[depth].inputs() + ds.start + i * ds.step) * shape_[height].inputs() +
            hs.start;
        for (std::int64_t j = 0; j < hs.count; ++j) {
          *next++ = call.get<std::byte>(src_) + (first + j * hs.step) * across.inputs() * pixel_;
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
  int src_;
  Access dst_;
  std::int64_t pixel_;
  bool streaming_;
};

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
      window::most_row_taps(shape) * window::most_taps(shape[width]) > PixelRow::most_taps) {
    return "the window is too large";
  }
  const bool is_sum = problem.fold == window::Fold::sum;
  const bool is_mean = is_sum && shape.divides();
  const bool copies =
      is_sum && std::ranges::all_of(shape.axes, [](const window::Mapping& axis) {
        return !axis.backward && axis.weighting == window::Weighting::none && axis.low == axis.high;
      });
  const CpuDevice& device = device_of(planner);
  // A copy is the largest of one tap's bytes.
  const PixelFold fold = pixel_fold(device.target, copies ? DType::u8 : type, is_mean);
  if (fold == nullptr || !(copies || is_mean || problem.fold == window::Fold::max)) {
    return "it is not nearest resampling, a maximum of 8 or 16 bits without indices, or a mean of "
           "bytes";
  }
  return std::make_unique<RawWindow>(device, problem, layout, fold, copies);
}

}  // namespace treadle::detail::cpu
