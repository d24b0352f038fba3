#include "call.hpp"

namespace treadle::peer {

void build(Call& call, const Concat& op) {
  call.add_post_ops(op.post_ops);
  call.add_quantization(DNNL_ARG_DST, "dst", op.dst, op.dst_quantization);
  std::vector<Desc> srcs;
  for (int i = 0; i < std::ssize(op.srcs); ++i) {
    srcs.push_back(translate(op.srcs[i]));
    call.add_quantization(DNNL_ARG_MULTIPLE_SRC + i, "msrc" + std::to_string(i), op.srcs[i],
                          op.src_quantizations[i]);
    if (i > 0) call.add(DNNL_ARG_MULTIPLE_SRC + i, op.srcs[i]);
  }
  const dnnl::concat::primitive_desc desc(call.engine, translate(op.dst), op.axis, srcs,
                                          call.attributes);
  call.finish(desc, DNNL_ARG_MULTIPLE_SRC, op.srcs[0], DNNL_ARG_DST, op.dst);
}

}  // namespace treadle::peer
