// Copies that transpose many small planes, as a shuffle of channels that are last does. They move
// bytes within a vector or a few.

#include <algorithm>

#include "core/map_problem.hpp"
#include "cpu/evaluator.hpp"
#include "cpu/record_kernels.hpp"
#include "cpu/staged_writes.hpp"

namespace treadle::detail::cpu {
namespace {

constexpr std::int64_t task_bytes = 1 << 17;

/// Where part number `i` of the destination comes from, if each element has `parts`.
std::int64_t source_of(std::span<const Axis> axes, std::int64_t parts, std::int64_t i) {
  const std::int64_t element = i / parts % axes[2].stride;
  const std::int64_t source = element % axes[0].size * axes[0].stride + element / axes[0].size;
  return i + (source - element) * parts;
}

Answer by_bytes(const CpuDevice& device, const Program& pass) {
  const RecordPermute permute = record_permute(device.target);
  if (permute == nullptr) return "this instruction set can't shuffle bytes";
  const auto axes = pass.axes_of(pass.steps[0].operand);
  const int size = size_of(pass.dst.type);
  // The smallest planes share a vector.
  const std::int64_t plane = axes[2].stride * size;
  RecordOrder order{.size = static_cast<int>(std::max<std::int64_t>(16 / plane, 1) * plane)};
  for (int i = 0; i < order.size; ++i)
    order.sources[i] = static_cast<std::uint8_t>(source_of(axes, size, i));
  return routine_of([&device, src = pass.steps[0].operand, dst = pass.dst, order, permute,
                     bytes = pass.count * size](const Call& call) {
    const std::int64_t length = task_bytes / order.size * order.size;
    device.threads.run(divide_up(bytes, length), [&](std::int64_t task) {
      const std::int64_t first = task * length;
      permute(order, call.locate(src) + first, call.locate(dst) + first,
              std::min(length, bytes - first));
    });
  });
}

/// For either kind of mixture, whose records have `size` bytes.
template <class Plan, class Kernel>
Answer mixing(const CpuDevice& device, const Program& pass, bool streaming, Plan mixture,
              Kernel mix, std::int64_t size) {
  return routine_of([=, &device, mixture = std::move(mixture), src = pass.steps[0].operand,
                     dst = pass.dst,
                     records = pass.count * size_of(pass.dst.type) / size](const Call& call) {
    const std::int64_t each = task_bytes / size;
    device.threads.run(divide_up(records, each), [&](std::int64_t task) {
      write_records(device, streaming, call.locate(dst), size, task * each,
                    std::min(records, (task + 1) * each),
                    [&](auto first, auto count, std::byte* to) {
                      const std::byte* from = call.locate(src) + first * size;
                      mix(mixture, &from, to, count);
                    });
    });
  });
}

Answer by_picks(const CpuDevice& device, const Program& pass, bool streaming) {
  const ByteMix mix = byte_mix_kernel(device.target);
  const auto axes = pass.axes_of(pass.steps[0].operand);
  const int size = size_of(pass.dst.type);
  const std::int64_t plane = axes[2].stride * size;
  // A few planes don't repay the table.
  if (mix == nullptr || size > 2 || plane > staged_bytes / 8 || axes[2].size < 64) {
    return "its planes are too large or too few, or its elements too wide";
  }
  std::vector<ByteMixture::Place> places(plane);
  for (int i = 0; i < plane; ++i) places[i] = {0, static_cast<int>(source_of(axes, size, i))};
  std::optional<ByteMixture> mixture = ByteMixture::of({static_cast<int>(plane)}, places);
  // The map's transposes take about as long as six picks of 16 bits.
  const auto is_slow = [&](const ByteMixture::Block& block) { return size * block.count > 12; };
  if (!mixture || std::ranges::all_of(mixture->blocks, is_slow))
    return "neighbouring bytes come from too many places";
  return mixing(device, pass, streaming, std::move(*mixture), mix, plane);
}

Answer by_words(const CpuDevice& device, const Program& pass, bool streaming, Mix mix) {
  const auto axes = pass.axes_of(pass.steps[0].operand);
  const int words = size_of(pass.dst.type) / 2;
  // Beyond that the map's transposes of floats are faster, and soonest its loops for up to four
  // rows or columns.
  const int most = Mixture::longest / (std::min(axes[0].size, axes[1].size) <= 4 ? 2 : 1);
  if (axes[2].stride > most / (words * words)) return "its planes are over 128 to 512 bytes";
  Mixture mixture;
  mixture.add(0, static_cast<int>(axes[2].stride * words));
  for (int i = 0; i < mixture.size; ++i)
    mixture.places[i] = static_cast<std::uint16_t>(source_of(axes, words, i));
  return mixing(device, pass, streaming, mixture, mix, 2 * mixture.size);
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
  if (axes[2].stride * size_of(pass.dst.type) <= RecordOrder::longest)
    return by_bytes(device, pass);
  const bool streaming = device.should_stream(bytes_moved(problem.tensors));
  const Mix mix = mix_kernel(device.target);
  return mix != nullptr && size_of(pass.dst.type) > 1 ? by_words(device, pass, streaming, mix)
                                                      : by_picks(device, pass, streaming);
}

}  // namespace treadle::detail::cpu
