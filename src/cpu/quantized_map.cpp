// Quantizing, and sums and products of quantized tensors. As steps of the evaluator, these take
// several passes over floats for each byte.

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <utility>

#include "core/element.hpp"
#include "core/map_problem.hpp"
#include "cpu/evaluator.hpp"
#include "cpu/quantized_kernels.hpp"

namespace treadle::detail::cpu {
namespace {

/// A scale or a zero point must hold for so many elements.
constexpr std::int64_t least_run = 256;
constexpr std::int64_t task_size = 1 << 14;

/// A dense tensor of a chain, with its quantization.
struct Quantized {
  Access data;
  std::optional<Access> zero_point;
  std::optional<Access> scale;
};

struct QuantizedChain {
  Quantized x;
  std::optional<Quantized> y;
  Quantized dst;
  BinaryAlg alg = BinaryAlg::add;
  bool rectifies = false;
};

/// Takes a program's steps from the front, each only if it is of the kind asked for.
class ChainReader {
 public:
  explicit ChainReader(const Program& program) : program_(program), steps_(program.steps) {}

  std::optional<QuantizedChain> read() {
    const std::optional<Quantized> first = source(Action::load);
    if (!first) return {};
    QuantizedChain chain{*first, {}, {program_.dst, {}, {}}};
    if (const std::optional<Quantized> second = source(Action::push)) {
      if (!next_is(Action::binary_saved)) return {};
      chain.y = std::exchange(chain.x, *second);
      chain.alg = take().binary;
    } else if (next_is(Action::binary) && program_.is_dense(steps_[0].operand)) {
      chain.alg = steps_[0].binary;
      chain.y = Quantized{take().operand, {}, {}};
    }
    if (next_is(Action::eltwise) && steps_[0].eltwise == EltwiseAlg::relu && steps_[0].alpha == 0) {
      chain.rectifies = true;
      take();
    }
    chain.dst.scale = constant(BinaryAlg::div);
    chain.dst.zero_point = constant(BinaryAlg::add);
    if (!steps_.empty() || (chain.alg != BinaryAlg::add && chain.alg != BinaryAlg::mul)) return {};
    return chain;
  }

 private:
  bool next_is(Action action) const { return !steps_.empty() && steps_[0].action == action; }
  const Step& take() { return std::exchange(steps_, steps_.subspan(1))[0]; }

  std::optional<Access> constant(BinaryAlg alg) {
    if (!next_is(Action::binary) || steps_[0].binary != alg) return {};
    const Axis run = program_.axes_of(steps_[0].operand)[0];
    if (run.stride != 0 || run.size < std::min(least_run, program_.count)) return {};
    return take().operand;
  }

  std::optional<Quantized> source(Action action) {
    if (!next_is(action) || steps_[0].alpha != 1 || !program_.is_dense(steps_[0].operand))
      return {};
    return Quantized{take().operand, constant(BinaryAlg::sub), constant(BinaryAlg::mul)};
  }

  const Program& program_;
  std::span<const Step> steps_;
};

class QuantizedMap final : public Routine {
 public:
  QuantizedMap(const CpuDevice& device, const MapProblem& problem, const QuantizedChain& chain,
               QuantizedKernel kernel)
      : device_(device),
        program_(problem.passes[0]),
        chain_(chain),
        kernel_(kernel),
        streaming_(device.should_stream(bytes_moved(problem.tensors))) {}

  void run(const Call& call) const override {
    device_.threads.run(divide_up(program_.count, task_size), [&](std::int64_t task) {
      const std::int64_t end = std::min(program_.count, (task + 1) * task_size);
      for (std::int64_t index = task * task_size; index < end;) index += run_from(call, index, end);
      if (streaming_) device_.map.fence();
    });
  }

 private:
  /// Runs until a scale or a zero point changes, and returns the number of elements.
  std::int64_t run_from(const Call& call, std::int64_t index, std::int64_t end) const {
    std::int64_t count = end - index;
    const auto value = [&](const std::optional<Access>& access, float absent) {
      if (!access) return absent;
      const Cursor cursor(program_.axes_of(*access), index);
      count = std::min(count, cursor.run());
      return read<float>(call.locate(*access) + cursor.offset() * size_of(access->type),
                         access->type);
    };
    const auto quantization = [&](const Quantized& tensor) {
      return QuantizedRun::Quantization{value(tensor.zero_point, 0), value(tensor.scale, 1)};
    };
    const auto place = [&](const Quantized& tensor) {
      return call.locate(tensor.data) + index * size_of(tensor.data.type);
    };
    const Quantized& y = chain_.y ? *chain_.y : chain_.x;
    // In braces, `count` is read after the quantizations have cut it.
    kernel_({.x = place(chain_.x),
             .y = place(y),
             .dst = place(chain_.dst),
             .of_x = quantization(chain_.x),
             .of_y = quantization(y),
             .of_dst = quantization(chain_.dst),
             .count = count,
             .floor = chain_.rectifies ? 0 : -std::numeric_limits<float>::infinity(),
             .multiplies = chain_.alg == BinaryAlg::mul,
             .is_signed = program_.dst.type == DType::s8,
             .streams = streaming_ && bytes_to_line(place(chain_.dst)) == 0});
    return count;
  }

  const CpuDevice& device_;
  Program program_;
  QuantizedChain chain_;
  QuantizedKernel kernel_;
  bool streaming_;
};

}  // namespace

Answer plan_quantized(const Planner& planner, const MapProblem& problem) {
  if (problem.passes.size() != 1) return "it is not one pass over whole blocks";
  const Program& pass = problem.passes[0];
  if ((pass.dst.type != DType::s8 && pass.dst.type != DType::u8) || !pass.is_dense(pass.dst) ||
      pass.conversion.rounding != Rounding::nearest_even || problem.arithmetic != Arithmetic::f32) {
    return "it does not round f32 to nearest, into dense s8 or u8";
  }
  const std::optional<QuantizedChain> chain = ChainReader(pass).read();
  if (!chain) return "it has more than a sum or a product of dense tensors, ReLU and quantization";
  const CpuDevice& device = device_of(planner);
  const QuantizedKernel kernel =
      quantized_kernel(device.target, chain->x.data.type,
                       chain->y ? std::optional(chain->y->data.type) : std::nullopt);
  if (kernel == nullptr) return "it needs bytes, or one source of f32, bf16 or f16";
  return std::make_unique<QuantizedMap>(device, problem, *chain, kernel);
}

}  // namespace treadle::detail::cpu
