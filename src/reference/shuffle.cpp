#include "ops/shuffle.hpp"

#include "reference/reference.hpp"

namespace treadle::detail::reference {

void compute(const Shuffle& op, const Job& job) {
  using Slot = Traits<Shuffle>;
  const std::int64_t groups = op.src.dims()[op.axis] / op.group_size;
  job.fill(Slot::dst, [&](const Dims& position) {
    Dims from = position;
    from[op.axis] = position[op.axis] % groups * op.group_size + position[op.axis] / groups;
    return job.post_ops({job.at(Slot::src, from)}, op.post_ops, Slot::post_ops, Slot::dst,
                        position);
  });
}

void compute(const ShuffleBackward& op, const Job& job) {
  using Slot = Traits<ShuffleBackward>;
  const std::int64_t groups = op.diff_dst.dims()[op.axis] / op.group_size;
  job.fill(Slot::diff_src, [&](const Dims& position) {
    // Where the forward pass puts this element.
    Dims to = position;
    to[op.axis] = position[op.axis] % op.group_size * groups + position[op.axis] / op.group_size;
    return Estimate{job.at(Slot::diff_dst, to)};
  });
}

}  // namespace treadle::detail::reference
