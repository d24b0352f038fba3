// Copies that transpose many small planes, as a shuffle of channels that are last does. They move
// bytes within a vector or a few.

#include <algorithm>
#include <numeric>

#include "core/map_problem.hpp"
#include "cpu/evaluator.hpp"
#include "cpu/record_kernels.hpp"
#include "cpu/staged_writes.hpp"

namespace treadle::detail::cpu {
namespace {

constexpr std::int64_t task_bytes = 1 << 17;

/// With so many planes in a record.
Mixture mixture_of(std::span<const Axis> axes, int size, std::int64_t planes) {
  Mixture mixture{{static_cast<int>(planes * axes[2].stride * size)}, {}};
  mixture.places.reserve(mixture.steps[0]);
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    for (std::int64_t column = 0; column < axes[1].size; ++column) {
      for (std::int64_t row = 0; row < axes[0].size; ++row) {
        const std::int64_t element = plane * axes[2].stride + row * axes[0].stride + column;
        for (int i = 0; i < size; ++i)
          mixture.places.push_back({0, static_cast<int>(element * size + i)});
      }
    }
  }
  return mixture;
}

Answer mixing(const CpuDevice& device, const Program& pass, bool streaming, Mixture mixture,
              Mixer mix) {
  return routine_of([&device, streaming, places = std::move(mixture.places), mix = std::move(mix),
                     src = pass.steps[0].operand, dst = pass.dst,
                     bytes = pass.count * size_of(pass.dst.type)](const Call& call) {
    const std::int64_t size = std::ssize(places);
    const std::int64_t records = bytes / size;
    write_records(device, streaming, call.locate(dst), size, records, task_bytes / size,
                  [&](auto first, auto count, std::byte* to) {
                    const std::byte* from = call.locate(src) + first * size;
                    mix(&from, to, count);
                  });
    // The planes that make no whole record.
    const std::byte* from = call.locate(src) + records * size;
    std::byte* to = call.locate(dst) + records * size;
    for (std::int64_t i = 0; i < bytes % size; ++i) to[i] = from[places[i].offset];
  });
}

Answer by_bytes(const CpuDevice& device, const Program& pass, bool streaming) {
  const auto axes = pass.axes_of(pass.steps[0].operand);
  const int size = size_of(pass.dst.type);
  const std::int64_t plane = axes[2].stride * size;
  const bool is_small = plane <= 4 * byte_block;
  // A few large planes don't repay the table.
  if (!is_small && (size > 2 || plane > staged_bytes / 8 || axes[2].size < 64)) {
    return "its planes are too large or too few, or its elements too wide";
  }
  // The smallest planes share blocks.
  const std::int64_t planes = plane < 2 * byte_block ? byte_block / std::gcd(plane, byte_block) : 1;
  Mixture mixture = mixture_of(axes, size, planes);
  // The map's transposes take about as long as six picks of 16 bits.
  Mixer mix = byte_mixer(device.target, mixture, is_small ? byte_block : 12 / size);
  if (!mix) return "it can't shuffle bytes, or neighbouring ones come from too many places";
  return mixing(device, pass, streaming, std::move(mixture), std::move(mix));
}

Answer by_words(const CpuDevice& device, const Program& pass, bool streaming) {
  const auto axes = pass.axes_of(pass.steps[0].operand);
  const int size = size_of(pass.dst.type);
  const std::int64_t plane = axes[2].stride * size;
  // Beyond that the map's transposes of floats are faster, and soonest its loops for up to four
  // rows or columns.
  const int pieces = most_word_pieces / (std::min(axes[0].size, axes[1].size) <= 4 ? 2 : 1);
  if (plane > pieces * word_piece / (size / 2)) return "its planes are over 64 to 512 bytes";
  Mixture mixture = mixture_of(axes, size, std::max<std::int64_t>(2 * word_piece / plane, 1));
  Mixer mix = word_mixer(device.target, mixture);
  return mixing(device, pass, streaming, std::move(mixture), std::move(mix));
}

}  // namespace

Answer plan_records(const Planner& planner, const MapProblem& problem) {
  if (problem.passes.size() != 1 || !problem.passes[0].conversion.keep_bits) {
    return "it is not a plain copy of whole blocks";
  }
  const Program& pass = problem.passes[0];
  const auto axes = pass.axes_of(pass.steps[0].operand);
  if (!pass.is_dense(pass.dst) || axes.size() != 3 || axes[1].stride != 1 ||
      axes[0].stride != axes[1].size || axes[2].stride != axes[0].size * axes[1].size) {
    return "it does not transpose dense planes";
  }
  const CpuDevice& device = device_of(planner);
  const bool streaming = device.should_stream(bytes_moved(problem.tensors));
  return mixes_words(device.target) && size_of(pass.dst.type) > 1
             ? by_words(device, pass, streaming)
             : by_bytes(device, pass, streaming);
}

}  // namespace treadle::detail::cpu
