#include "call.hpp"

namespace treadle::peer {

void build(Call& call, const Shuffle& op) {
  call.add_post_ops(op.post_ops);
  const dnnl::shuffle_forward::primitive_desc desc(
      call.engine, training, translate(op.src), translate(op.dst), op.axis,
      static_cast<int>(op.group_size), call.attributes);
  call.finish(desc, DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
}

void build(Call& call, const ShuffleBackward& op) {
  const Desc diff_src = translate(op.diff_src);
  const Desc diff_dst = translate(op.diff_dst);
  const auto group_size = static_cast<int>(op.group_size);
  const dnnl::shuffle_forward::primitive_desc forward(call.engine, training, diff_src, diff_dst,
                                                      op.axis, group_size);
  const dnnl::shuffle_backward::primitive_desc desc(call.engine, diff_src, diff_dst, op.axis,
                                                    group_size, forward);
  call.finish(desc, DNNL_ARG_DIFF_DST, op.diff_dst, DNNL_ARG_DIFF_SRC, op.diff_src);
}

}  // namespace treadle::peer
