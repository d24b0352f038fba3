// Sum, eltwise, binary and reorder.

#include <algorithm>
#include <cmath>

#include "ops/traits.hpp"
#include "reference/reference.hpp"

namespace treadle::detail::reference {
namespace {

/// Integer arithmetic is exact. Past 2^53 the reference itself is not.
Estimate exact_if(bool integers, Estimate x) {
  const bool whole = x.value == std::trunc(x.value) && std::abs(x.value) < 0x1p53;
  return integers && whole ? Estimate{x.value} : x;
}

bool is_quantized(const Quantization& q) { return q.scale || q.zero_point; }

}  // namespace

void compute(const Sum& op, const Job& job) {
  using Slot = Traits<Sum>;
  const bool integers =
      std::ranges::all_of(op.srcs, [](const TensorDesc& src) { return is_integer(src.dtype()); }) &&
      std::ranges::count(op.scales, 1.0F) == std::ssize(op.scales);
  job.fill(Slot::dst, [&](const Dims& position) {
    double sum = 0;
    double magnitude = 0;
    for (int i = 0; i < std::ssize(op.srcs); ++i) {
      const double term = op.scales[i] * job.at(Slot::srcs + i, position);
      sum += term;
      magnitude += std::isfinite(term) ? std::abs(term) : 0;
    }
    return exact_if(integers, {sum, sum_error(std::ssize(op.srcs), magnitude)});
  });
}

void compute(const Eltwise& op, const Job& job) {
  using Slot = Traits<Eltwise>;
  using enum EltwiseAlg;
  const auto [alg, alpha, beta] = op.function;
  const bool integers = is_integer(op.src.dtype()) && op.post_ops.empty() &&
                        alpha == std::trunc(alpha) && beta == std::trunc(beta) &&
                        (alg == abs || alg == clip || alg == clip_v2 || alg == linear ||
                         alg == relu || alg == round || alg == square);
  job.fill(Slot::dst, [&](const Dims& position) {
    const Estimate x = eltwise(op.function, in_f32({job.at(Slot::src, position)}));
    return job.post_ops(exact_if(integers, x), op.post_ops, Slot::post_ops, Slot::dst, position);
  });
}

void compute(const EltwiseBackward& op, const Job& job) {
  using Slot = Traits<EltwiseBackward>;
  job.fill(Slot::diff_src, [&](const Dims& position) {
    const Estimate slope = op.dst.given()
                               ? derivative_from_dst(op.function, job.at(Slot::dst, position))
                               : derivative(op.function, job.at(Slot::src, position));
    return binary(BinaryAlg::mul, in_f32(slope), {job.at(Slot::diff_dst, position)});
  });
}

void compute(const Binary& op, const Job& job) {
  using Slot = Traits<Binary>;
  const bool integers = is_integer(op.src0.dtype()) && is_integer(op.src1.dtype()) &&
                        op.alg != BinaryAlg::div && op.post_ops.empty() &&
                        !is_quantized(op.src0_quantization) &&
                        !is_quantized(op.src1_quantization) && !is_quantized(op.dst_quantization);
  job.fill(Slot::dst, [&](const Dims& position) {
    const auto source = [&](int slot, int scale) {
      return in_f32(job.dequantize({job.at(slot, position)}, scale, position));
    };
    const Estimate a = source(Slot::src0, Slot::src0_scale);
    const Estimate b = source(Slot::src1, Slot::src1_scale);
    Estimate x = op.alg != BinaryAlg::select              ? binary(op.alg, a, b)
                 : job.at(Slot::condition, position) != 0 ? a
                                                          : b;
    x = job.post_ops(exact_if(integers, x), op.post_ops, Slot::post_ops, Slot::dst, position);
    return job.quantize(x, Slot::dst_scale, position);
  });
}

void compute(const Reorder& op, const Job& job) {
  using Slot = Traits<Reorder>;
  job.fill(Slot::dst, [&](const Dims& position) {
    Estimate x = job.dequantize({job.at(Slot::src, position)}, Slot::src_scale, position);
    x = job.post_ops(x, op.post_ops, Slot::post_ops, Slot::dst, position);
    return job.quantize(x, Slot::dst_scale, position);
  });
}

}  // namespace treadle::detail::reference
