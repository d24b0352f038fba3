#include "ops/sum.hpp"

namespace treadle::detail {

Sum Traits<Sum>::complete(Sum op) {
  const Rules rules{name};
  if (op.srcs.empty()) invalid("sum: srcs is empty; it must have at least 1 tensor");
  if (op.srcs.size() > max_inputs) {
    fail(ErrorCode::limit_exceeded, "sum: {} inputs; the limit is {}", op.srcs.size(), max_inputs);
  }
  const Dims& dims = op.srcs[0].dims();
  for (std::size_t i = 0; i < op.srcs.size(); ++i) {
    const std::string src = "srcs[" + std::to_string(i) + "]";
    rules.tensor(src, op.srcs[i]);
    rules.same_dims(src, op.srcs[i], "srcs[0]", dims);
  }
  default_to(op.dst, op.srcs[0]);
  rules.tensor("dst", op.dst);
  rules.same_dims("dst", op.dst, "srcs[0]", dims);
  if (op.scales.empty()) op.scales.assign(op.srcs.size(), 1);
  if (op.scales.size() != op.srcs.size()) {
    invalid("sum: scales has {} values; it must have one for each of the {} inputs, or none",
            op.scales.size(), op.srcs.size());
  }
  return op;
}

Arguments Traits<Sum>::arguments(const Sum& op) {
  Arguments arguments;
  arguments.reserve(op.srcs.size() + 1);
  arguments.push_back(output("dst", op.dst));
  for (int i = 0; i < std::ssize(op.srcs); ++i) {
    arguments.push_back({"srcs", op.srcs[i], Use::input, true, i});
  }
  return arguments;
}

MapProblem Traits<Sum>::problem(const Sum& op, const Arguments& arguments) {
  // Adding equal terms one by one drifts past the contract's bound, so runs of 64 are added apart.
  constexpr int run = 64;
  const int count = static_cast<int>(op.srcs.size());
  ChainBuilder builder(arguments);
  builder.chain.reserve(count + count / run);
  for (int i = 0; i < count; ++i) {
    const Action action = i == 0 ? Action::load : i % run == 0 ? Action::push : Action::accumulate;
    builder.add({.action = action, .alpha = op.scales[i]}, srcs + i);
    if (i >= run && (i % run == run - 1 || i == count - 1)) {
      builder.add({.action = Action::binary_saved, .binary = BinaryAlg::add});
    }
  }
  return {arguments, dst, std::move(builder.chain)};
}

std::string Traits<Sum>::line(const Sum& op, Slots slots) {
  std::string types;
  std::string tags;
  std::string scales;
  for (std::size_t i = 0; i < op.srcs.size(); ++i) {
    types += text(":{}", treadle::name(op.srcs[i].dtype()));
    tags += ":" + tag_text(op.srcs[i]);
    scales += text(":{}", op.scales[i]);
  }
  return text("--sum --sdt={} --stag={} --scales={}{}{} {}", types.substr(1), tags.substr(1),
              scales.substr(1), types_and_tags("ddt", "dtag", {&op.dst}),
              in_place_text(slots[srcs], slots[dst]), shape_text(op.dst.dims()));
}

}  // namespace treadle::detail
