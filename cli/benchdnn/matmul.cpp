#include <algorithm>
#include <bit>

#include "benchdnn/attributes.hpp"
#include "benchdnn/contraction.hpp"

namespace treadle::cli::benchdnn {
namespace {

/// Source, weights and destination. Shapes that disagree are left for the library to refuse.
std::array<Dims, 3> read_shapes(std::string_view text) {
  const Items items = read_items(text, 3);
  std::array<Dims, 3> shapes;
  for (std::size_t i = 0; i < items.size(); ++i) shapes[i] = read_dims(items[i]);
  auto& [src, weights, dst] = shapes;
  if (src.size() < 2 || weights.size() != src.size() ||
      (items.size() > 2 && dst.size() != src.size())) {
    bad_value("'{}' must give shapes of one rank, at least 2: 8x3:3x5", text);
  }
  if (items.size() > 2) return shapes;
  dst = src;
  for (int axis = 0; axis < dst.size() - 2; ++axis) {
    if (dst[axis] == 1) dst[axis] = weights[axis];
  }
  dst[dst.size() - 1] = weights[dst.size() - 1];
  return shapes;
}

Case make_matmul(Combination& given) {
  auto [src, weights, dst] = read_shapes(given.descriptor);
  const int m = src.size() - 2;
  Case problem;
  problem.takes_special_values = false;
  Matmul op;
  // Other sizes that benchdnn leaves to the call are known to the plan here.
  op.runtime_rows = (read_size(given.items("runtime_dims_masks")[0]) & per_axis(m)) != 0;
  if (op.runtime_rows) {
    problem.rows = src[m];
    // The plan is made for a power of two, so that most calls have another number.
    src[m] = dst[m] = std::bit_floor(std::max<std::uint64_t>(src[m], 2));
  }

  const Types types = read_types(given["dt"]);
  op.src = read_tensor(given, 0, src, types);
  op.weights = read_tensor(given, 1, weights, types);
  op.dst = read_tensor(given, 2, dst, types);
  if (const auto type = read_type(given["bia-dt"])) {
    const std::int64_t mask = read_size(given["bia_mask"]);
    Dims dims = dst;
    for (int axis = 0; axis < dims.size(); ++axis) {
      if ((mask & per_axis(axis)) == 0) dims[axis] = 1;
    }
    op.bias = TensorDesc(dims, *type);
  }
  op.math = read_math_mode(given["attr-fpmath"]);
  op.post_ops = read_post_ops(given, op.dst);
  const AxisMask columns = per_axis(m + 1);
  read_quantization(given,
                    {{"src", op.src, op.src_quantization, columns},
                     {"weights", op.weights, op.weights_quantization, columns},
                     {"dst", op.dst, op.dst_quantization, columns}},
                    problem);
  problem.op = op;
  return problem;
}

}  // namespace

Driver matmul_driver() {
  return {contraction_options({}, {{"bia_mask", "2", valid<read_size>},
                                   {"runtime_dims_masks", "0", each_valid<read_size, 2>}}),
          make_matmul};
}

}  // namespace treadle::cli::benchdnn
