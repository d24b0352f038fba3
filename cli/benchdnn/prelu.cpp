#include "benchdnn/attributes.hpp"
#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {
namespace {

// Types and tags are SRC:SLOPE, and then DST, or DIFF_DST:DIFF_SRC:DIFF_SLOPE.
Case make_prelu(Combination& given) {
  const auto [dims, slope_dims] = read_two_shapes(given.descriptor);
  const Direction direction = read_direction(given["dir"]);
  const Items types = read_items(given["sdt"], direction.forward ? 3 : 5);
  const Items tags = read_items(given["stag"], direction.forward ? 3 : 5);
  const TensorDesc src = tensor(dims, read_type(types[0]).value_or(DType::f32), tags[0]);
  const auto like = [&](std::size_t i, const Dims& shape, const TensorDesc& model) {
    return tensor(shape, read_type(item(types, i)).value_or(model.dtype()), item(tags, i), model);
  };
  const TensorDesc slope = like(1, slope_dims, src);
  const TensorDesc dst = like(2, dims, src);

  Case problem;
  if (direction.forward) {
    problem.op = PRelu{src, slope, dst, read_post_ops(given, dst)};
    read_in_place(given, src, dst, problem);
  } else {
    const PReluBackward op{src, slope, dst, like(3, dims, src), like(4, slope_dims, slope)};
    if (direction.weights) problem.optional.insert("diff_slope");
    read_in_place(given, dst, op.diff_src, problem);
    problem.takes_special_values = false;
    problem.op = op;
  }
  return problem;
}

}  // namespace

Driver prelu_driver() {
  return {{{"dir", "FWD_D", valid<read_direction>},
           {"sdt", "f32:f32", each_valid<read_type, 5>},
           {"stag", "abx:any", each_valid<check_tag, 5>},
           {"inplace", "false", valid<read_bool>}},
          make_prelu};
}

}  // namespace treadle::cli::benchdnn
