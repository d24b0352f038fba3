// Softmax, reduction and PReLU.

#include <array>

#include "call.hpp"

namespace treadle::peer {
namespace {

using Alg = dnnl::algorithm;

Alg softmax_algorithm(bool log) { return log ? Alg::softmax_log : Alg::softmax_accurate; }

}  // namespace

void build(Call& call, const Softmax& op) {
  call.add_post_ops(op.post_ops);
  call.add_quantization(DNNL_ARG_SRC, "src", op.src, op.src_quantization);
  call.add_quantization(DNNL_ARG_DST, "dst", op.dst, op.dst_quantization);
  const dnnl::softmax_forward::primitive_desc desc(call.engine, inference,
                                                   softmax_algorithm(op.log), translate(op.src),
                                                   translate(op.dst), op.axis, call.attributes);
  call.finish(desc, DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
}

void build(Call& call, const SoftmaxBackward& op) {
  const Alg alg = softmax_algorithm(op.log);
  const Desc dst = translate(op.dst);
  const dnnl::softmax_forward::primitive_desc forward(call.engine, training, alg,
                                                      translate(op.diff_src), dst, op.axis);
  const dnnl::softmax_backward::primitive_desc desc(call.engine, alg, translate(op.diff_src),
                                                    translate(op.diff_dst), dst, op.axis, forward);
  call.finish(desc, DNNL_ARG_DIFF_DST, op.diff_dst, DNNL_ARG_DIFF_SRC, op.diff_src);
  call.add(DNNL_ARG_DST, op.dst);
}

void build(Call& call, const Reduction& op) {
  constexpr std::array algorithms{Alg::reduction_sum,
                                  Alg::reduction_mean,
                                  Alg::reduction_min,
                                  Alg::reduction_max,
                                  Alg::reduction_mul,
                                  Alg::reduction_norm_lp_max,
                                  Alg::reduction_norm_lp_sum,
                                  Alg::reduction_norm_lp_power_p_max,
                                  Alg::reduction_norm_lp_power_p_sum};
  call.add_post_ops(op.post_ops);
  const dnnl::reduction::primitive_desc desc(call.engine, algorithms[static_cast<int>(op.alg)],
                                             translate(op.src), translate(op.dst), op.p, op.epsilon,
                                             call.attributes);
  call.finish(desc, DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
}

void build(Call& call, const PRelu& op) {
  if (!op.post_ops.empty()) throw Refusal("oneDNN's PReLU has no post-ops");
  const dnnl::prelu_forward::primitive_desc desc(call.engine, training, translate(op.src),
                                                 translate(op.slope), translate(op.dst));
  call.finish(desc, DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
  call.add(DNNL_ARG_WEIGHTS, op.slope);
}

void build(Call& call, const PReluBackward& op) {
  const Desc src = translate(op.src);
  const Desc slope = translate(op.slope);
  const dnnl::prelu_forward::primitive_desc forward(call.engine, training, src, slope,
                                                    translate(op.diff_dst));
  const dnnl::prelu_backward::primitive_desc desc(call.engine, src, slope, translate(op.diff_src),
                                                  translate(op.diff_slope), translate(op.diff_dst),
                                                  forward);
  call.finish(desc, DNNL_ARG_DIFF_DST, op.diff_dst, DNNL_ARG_DIFF_SRC, op.diff_src);
  call.add(DNNL_ARG_SRC, op.src);
  call.add(DNNL_ARG_WEIGHTS, op.slope);
  call.add(DNNL_ARG_DIFF_WEIGHTS, op.diff_slope);
}

}  // namespace treadle::peer
