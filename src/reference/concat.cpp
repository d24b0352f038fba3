#include "ops/concat.hpp"

#include <algorithm>

#include "reference/reference.hpp"

namespace treadle::detail::reference {

void compute(const Concat& op, const Job& job) {
  using Slot = Traits<Concat>;
  std::vector<std::int64_t> starts{0};
  for (const TensorDesc& src : op.srcs) starts.push_back(starts.back() + src.dims()[op.axis]);
  job.fill(Slot::dst, [&](const Dims& position) {
    const auto start = std::ranges::upper_bound(starts, position[op.axis]) - 1;
    const int src = Slot::src(static_cast<int>(start - starts.begin()));
    Dims own = position;
    own[op.axis] -= *start;
    Estimate x = job.dequantize({job.at(src, own)}, src + 1, own);
    x = job.post_ops(x, op.post_ops, Slot::post_ops(op), Slot::dst, position);
    return job.quantize(x, Slot::dst_scale, position);
  });
}

}  // namespace treadle::detail::reference
