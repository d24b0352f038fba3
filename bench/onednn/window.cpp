#include "call.hpp"

namespace treadle::peer {
namespace {

using dnnl::algorithm;

dnnl::memory::dims values(const Dims& dims, std::int64_t change = 0) {
  dnnl::memory::dims result(dims.begin(), dims.end());
  for (std::int64_t& value : result) value += change;
  return result;
}

/// Adds the workspace, if the primitive has one.
void add_workspace(Call& call) {
  const Desc desc = call.description.workspace_desc();
  if (desc.is_zero()) return;
  void* memory = call.buffers.emplace_back(Engine::cpu(), desc.get_size()).data();
  call.arguments[DNNL_ARG_WORKSPACE] = dnnl::memory(desc, call.engine, memory);
}

/// Fills a backward pass's workspace as a real forward pass does.
void run_forward(Call& call, const dnnl::primitive_desc_base& forward, const TensorDesc& src,
                 const TensorDesc& dst) {
  call.add(DNNL_ARG_SRC, src);
  call.add(DNNL_ARG_DST, dst);
  add_workspace(call);
  dnnl::primitive(forward.get()).execute(call.stream, call.arguments);
  call.stream.wait();
  call.arguments.erase(DNNL_ARG_DST);
}

algorithm algorithm_of(PoolingAlg alg) {
  if (alg == PoolingAlg::max) return algorithm::pooling_max;
  return alg == PoolingAlg::average ? algorithm::pooling_avg_exclude_padding
                                    : algorithm::pooling_avg_include_padding;
}

algorithm algorithm_of(ResamplingAlg alg) {
  return alg == ResamplingAlg::linear ? algorithm::resampling_linear
                                      : algorithm::resampling_nearest;
}

template <class Op>
dnnl::pooling_forward::primitive_desc pooling(const Call& call, const Op& op, dnnl::prop_kind kind,
                                              const TensorDesc& src, const TensorDesc& dst) {
  if (op.ceil_mode || op.kernel.size() == 0) throw Refusal("oneDNN has no such windows");
  return {call.engine,
          kind,
          algorithm_of(op.alg),
          translate(src),
          translate(dst),
          values(op.strides),
          values(op.kernel),
          values(op.dilations, -1),
          values(op.padding_begin),
          values(op.padding_end),
          call.attributes};
}

template <class Op>
dnnl::resampling_forward::primitive_desc resampling(const Call& call, const Op& op,
                                                    const TensorDesc& src, const TensorDesc& dst) {
  if (op.coordinates != Coordinates::half_pixel) throw Refusal("oneDNN has only half pixels");
  return {call.engine,    training,       algorithm_of(op.alg),
          translate(src), translate(dst), call.attributes};
}

template <class Op>
dnnl::lrn_forward::primitive_desc lrn(const Call& call, const Op& op, dnnl::prop_kind kind,
                                      const TensorDesc& dst) {
  if (op.full_window && op.size % 2 == 0) throw Refusal("oneDNN's windows are centred");
  const algorithm alg = op.alg == LrnAlg::across_channels ? algorithm::lrn_across_channels
                                                          : algorithm::lrn_within_channel;
  return {call.engine, kind,    alg,  translate(op.src), translate(dst), op.size,
          op.alpha,    op.beta, op.k, call.attributes};
}

}  // namespace

void build(Call& call, const Pooling& op) {
  call.add_post_ops(op.post_ops);
  call.finish(pooling(call, op, op.save_indices ? training : inference, op.src, op.dst),
              DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
  add_workspace(call);
}

void build(Call& call, const PoolingBackward& op) {
  const auto forward = pooling(call, op, training, op.diff_src, op.diff_dst);
  const dnnl::pooling_backward::primitive_desc desc(
      call.engine, algorithm_of(op.alg), translate(op.diff_src), translate(op.diff_dst),
      values(op.strides), values(op.kernel), values(op.dilations, -1), values(op.padding_begin),
      values(op.padding_end), forward);
  call.finish(desc, DNNL_ARG_DIFF_DST, op.diff_dst, DNNL_ARG_DIFF_SRC, op.diff_src);
  run_forward(call, forward, op.diff_src, op.diff_dst);
  call.arguments.erase(DNNL_ARG_SRC);
}

void build(Call& call, const Resampling& op) {
  call.add_post_ops(op.post_ops);
  call.finish(resampling(call, op, op.src, op.dst), DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
}

void build(Call& call, const ResamplingBackward& op) {
  const auto forward = resampling(call, op, op.diff_src, op.diff_dst);
  const dnnl::resampling_backward::primitive_desc desc(
      call.engine, algorithm_of(op.alg), translate(op.diff_src), translate(op.diff_dst), forward);
  call.finish(desc, DNNL_ARG_DIFF_DST, op.diff_dst, DNNL_ARG_DIFF_SRC, op.diff_src);
}

// As inference, which spares oneDNN a workspace that Treadle does not write either.
void build(Call& call, const Lrn& op) {
  call.add_post_ops(op.post_ops);
  call.finish(lrn(call, op, inference, op.dst), DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
}

void build(Call& call, const LrnBackward& op) {
  const auto forward = lrn(call, op, training, op.diff_dst);
  const dnnl::lrn_backward::primitive_desc desc(
      call.engine, forward.get_algorithm(), translate(op.diff_src), translate(op.diff_dst),
      translate(op.src), op.size, op.alpha, op.beta, op.k, forward);
  call.finish(desc, DNNL_ARG_DIFF_DST, op.diff_dst, DNNL_ARG_DIFF_SRC, op.diff_src);
  run_forward(call, forward, op.src, op.diff_dst);
}

}  // namespace treadle::peer
