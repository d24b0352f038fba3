#pragma once

// Every primitive as plain loops in double. It shares no arithmetic with the kernels, and beside
// each result it works out the error that the contract allows.

#include <cstdint>
#include <functional>

#include "core/implementation.hpp"
#include "core/operation.hpp"
#include "cpu/threads.hpp"
#include "reference/estimate.hpp"

namespace treadle::detail::reference {

/// Receives each element of each output, from any thread, after the inputs at its position have
/// been read for the last time. `index` is its number in row-major order.
using Sink =
    std::function<void(int slot, const Dims& position, std::int64_t index, Estimate estimate)>;

/// A call whose tensors are in the host's memory.
struct Job {
  const Arguments& arguments;
  Slots slots;
  const cpu::Threads& threads;
  Sink sink;

  bool has(int slot) const { return slots[slot] != nullptr; }
  const TensorDesc& desc(int slot) const { return arguments[slot].desc; }
  /// An element of a tensor that broadcasts to `position`.
  double at(int slot, const Dims& position) const { return at(slot, position, desc(slot).dtype()); }
  double at(int slot, const Dims& position, DType type) const;

  /// Sends `element(position)` to the sink for every position of an output.
  void fill(int slot, const std::function<Estimate(const Dims&)>& element) const;

  /// A quantization is known by its scale's slot; the zero point's is the next.
  Estimate dequantize(Estimate x, int scale, const Dims& position) const;
  Estimate quantize(Estimate x, int scale, const Dims& position) const;
  Estimate post_ops(Estimate x, const PostOps& chain, int first_operand, int dst,
                    const Dims& position) const;
};

void compute(const GroupNorm& op, const Job& job);
void compute(const GroupNormBackward& op, const Job& job);
void compute(const Sum& op, const Job& job);
void compute(const Eltwise& op, const Job& job);
void compute(const EltwiseBackward& op, const Job& job);
void compute(const Binary& op, const Job& job);
void compute(const Reorder& op, const Job& job);
void compute(const BatchNorm& op, const Job& job);
void compute(const BatchNormBackward& op, const Job& job);
void compute(const LayerNorm& op, const Job& job);
void compute(const LayerNormBackward& op, const Job& job);
void compute(const Softmax& op, const Job& job);
void compute(const SoftmaxBackward& op, const Job& job);
void compute(const Reduction& op, const Job& job);
void compute(const PRelu& op, const Job& job);
void compute(const PReluBackward& op, const Job& job);
void compute(const Concat& op, const Job& job);
void compute(const Shuffle& op, const Job& job);
void compute(const ShuffleBackward& op, const Job& job);
void compute(const Pooling& op, const Job& job);
void compute(const PoolingBackward& op, const Job& job);
void compute(const Resampling& op, const Job& job);
void compute(const ResamplingBackward& op, const Job& job);
void compute(const Lrn& op, const Job& job);
void compute(const LrnBackward& op, const Job& job);
void compute(const Matmul& op, const Job& job);
void compute(const InnerProduct& op, const Job& job);
void compute(const InnerProductBackwardData& op, const Job& job);
void compute(const InnerProductBackwardWeights& op, const Job& job);
void compute(const Convolution& op, const Job& job);
void compute(const ConvolutionBackwardData& op, const Job& job);
void compute(const ConvolutionBackwardWeights& op, const Job& job);
void compute(const Deconvolution& op, const Job& job);
void compute(const DeconvolutionBackwardData& op, const Job& job);
void compute(const DeconvolutionBackwardWeights& op, const Job& job);
void compute(const Rnn& op, const Job& job);
void compute(const RnnBackward& op, const Job& job);

/// Stores `value` as the element number `index` of an output of `op`, rounded as `op` asks.
void store(const Operation& op, Slots slots, std::int64_t index, double value, DType type,
           void* to);

/// Visits the positions of a blocked tensor's padding.
void for_each_padding(const TensorDesc& desc, const std::function<void(const Dims&)>& visit);

/// The last entry of the CPU's lists.
Answer plan(const Planner& planner, const Operation& op, const Arguments& arguments);

}  // namespace treadle::detail::reference
