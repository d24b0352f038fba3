#include "call.hpp"

namespace treadle::peer {

void build(Call& call, const Sum& op) {
  std::vector<Desc> srcs;
  srcs.reserve(op.srcs.size());
  for (const TensorDesc& src : op.srcs) srcs.push_back(translate(src));
  const dnnl::sum::primitive_desc desc(call.engine, translate(op.dst), op.scales, srcs);
  call.finish(desc, DNNL_ARG_MULTIPLE_SRC, op.srcs[0], DNNL_ARG_DST, op.dst);
  for (int i = 1; i < std::ssize(op.srcs); ++i) call.add(DNNL_ARG_MULTIPLE_SRC + i, op.srcs[i]);
}

void build(Call& call, const Eltwise& op) {
  call.add_post_ops(op.post_ops);
  const auto [alg, alpha, beta] = op.function;
  const dnnl::eltwise_forward::primitive_desc desc(call.engine, inference, translate(alg),
                                                   translate(op.src), translate(op.dst), alpha,
                                                   beta, call.attributes);
  call.finish(desc, DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
}

void build(Call& call, const EltwiseBackward& op) {
  const TensorDesc& tensor = op.dst.given() ? op.dst : op.src;
  const Desc data = translate(tensor);
  const auto [alg, alpha, beta] = op.function;
  const dnnl::algorithm algorithm = translate(alg, op.dst.given());
  const dnnl::eltwise_forward::primitive_desc forward(call.engine, training, algorithm, data, data,
                                                      alpha, beta);
  const dnnl::eltwise_backward::primitive_desc desc(call.engine, algorithm, translate(op.diff_src),
                                                    translate(op.diff_dst), data, alpha, beta,
                                                    forward);
  call.finish(desc, DNNL_ARG_DIFF_DST, op.diff_dst, DNNL_ARG_DIFF_SRC, op.diff_src);
  call.add(op.dst.given() ? DNNL_ARG_DST : DNNL_ARG_SRC, tensor);
}

void build(Call& call, const Binary& op) {
  call.add_post_ops(op.post_ops);
  call.add_quantization(DNNL_ARG_SRC_0, "src0", op.src0, op.src0_quantization);
  call.add_quantization(DNNL_ARG_SRC_1, "src1", op.src1, op.src1_quantization);
  call.add_quantization(DNNL_ARG_DST, "dst", op.dst, op.dst_quantization);
  const auto describe = [&](const auto&... tensors) {
    return dnnl::binary::primitive_desc(call.engine, translate(op.alg), translate(tensors)...,
                                        call.attributes);
  };
  const auto desc = op.condition.given() ? describe(op.src0, op.src1, op.condition, op.dst)
                                         : describe(op.src0, op.src1, op.dst);
  call.finish(desc, DNNL_ARG_SRC_0, op.src0, DNNL_ARG_DST, op.dst);
  call.add(DNNL_ARG_SRC_1, op.src1);
  if (op.condition.given()) call.add(DNNL_ARG_SRC_2, op.condition);
}

void build(Call& call, const Reorder& op) {
  if (op.rounding != Rounding::nearest_even || op.overflow != Overflow::standard) {
    throw Refusal("oneDNN's reorder on the CPU has one way to round");
  }
  call.add_post_ops(op.post_ops);
  call.add_quantization(DNNL_ARG_SRC, "src", op.src, op.src_quantization);
  call.add_quantization(DNNL_ARG_DST, "dst", op.dst, op.dst_quantization);
  const dnnl::reorder::primitive_desc desc(call.engine, translate(op.src), call.engine,
                                           translate(op.dst), call.attributes);
  call.finish(desc, DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
}

}  // namespace treadle::peer
