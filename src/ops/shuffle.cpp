#include "ops/shuffle.hpp"

namespace treadle::detail {
namespace {

void check_groups(std::string_view primitive, const Dims& dims, int axis, std::int64_t group_size) {
  if (axis < 0 || axis >= dims.size()) {
    invalid("{}: axis is {}; it must be one of the tensor's {} axes", primitive, axis, dims.size());
  }
  if (group_size < 1 || dims[axis] % group_size != 0) {
    invalid("{}: group_size is {}; it must be at least 1 and divide the axis's size, {}", primitive,
            group_size, dims[axis]);
  }
}

}  // namespace

Shuffle Traits<Shuffle>::complete(Shuffle op) {
  const Rules rules{name};
  rules.tensor("src", op.src);
  default_to(op.dst, op.src);
  rules.tensor("dst", op.dst);
  rules.same_dims("dst", op.dst, "src", op.src.dims());
  check_groups(name, op.src.dims(), op.axis, op.group_size);
  rules.post_ops(op.post_ops, op.dst);
  return op;
}

Arguments Traits<Shuffle>::arguments(const Shuffle& op) {
  return with_post_ops({{"src", op.src, Use::input}, output("dst", op.dst)}, op.post_ops);
}

MapProblem Traits<Shuffle>::problem(const Shuffle& op, const Arguments& arguments) {
  ChainBuilder builder(arguments);
  builder.add({.action = Action::load}, src);
  builder.post_ops(op.post_ops, post_ops, dst);
  const AxisShuffle shuffle{op.axis, op.src.dims()[op.axis] / op.group_size};
  return {arguments, dst, std::move(builder.chain), builder.exact, {}, -1, shuffle};
}

std::string Traits<Shuffle>::line(const Shuffle& op, Slots) {
  return text("--shuffle --dir=FWD_D{} --axis={} --group={}{} {}",
              types_and_tags("dt", "tag", {&op.src, &op.dst}), op.axis, op.group_size,
              post_ops_text(op.post_ops), shape_text(op.src.dims()));
}

ShuffleBackward Traits<ShuffleBackward>::complete(ShuffleBackward op) {
  const Rules rules{name};
  rules.tensor("diff_dst", op.diff_dst);
  default_to(op.diff_src, op.diff_dst);
  rules.tensor("diff_src", op.diff_src);
  rules.same_dims("diff_src", op.diff_src, "diff_dst", op.diff_dst.dims());
  check_groups(name, op.diff_dst.dims(), op.axis, op.group_size);
  return op;
}

Arguments Traits<ShuffleBackward>::arguments(const ShuffleBackward& op) {
  return {{"diff_dst", op.diff_dst, Use::input}, output("diff_src", op.diff_src)};
}

MapProblem Traits<ShuffleBackward>::problem(const ShuffleBackward& op, const Arguments& arguments) {
  ChainBuilder builder(arguments);
  builder.add({.action = Action::load}, diff_dst);
  // The inverse of a shuffle swaps the number of groups and their size.
  const AxisShuffle inverse{.axis = op.axis, .groups = op.group_size};
  return {arguments, diff_src, std::move(builder.chain), true, {}, -1, inverse};
}

std::string Traits<ShuffleBackward>::line(const ShuffleBackward& op, Slots) {
  return text("--shuffle --dir=BWD_D{} --axis={} --group={} {}",
              types_and_tags("dt", "tag", {&op.diff_dst, &op.diff_src}), op.axis, op.group_size,
              shape_text(op.diff_dst.dims()));
}

}  // namespace treadle::detail
