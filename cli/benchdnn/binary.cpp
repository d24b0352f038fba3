#include "benchdnn/attributes.hpp"
#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {
namespace {

BinaryAlg read_binary_alg(std::string_view text) {
  const auto alg = find_binary(text);
  if (!alg) bad_value("'{}' must be a binary algorithm, such as add, ge or select", text);
  return *alg;
}

void check_types(std::string_view text) {
  if (split(text, ':').size() < 2) bad_value("'{}' must give both sources' types: f32:f32", text);
  each_valid<read_type, 3>(text);
}

/// The inputs' shapes. As in benchdnn, later ones get axes of size 1 at the end, up to the first's
/// rank, and select's condition has the first's shape unless it is given.
std::vector<Dims> read_shapes(std::string_view text, bool select) {
  std::vector<Dims> shapes;
  for (const std::string_view shape : read_items(text, select ? 3 : 2)) {
    Dims& dims = shapes.emplace_back(read_dims(shape));
    while (dims.size() < shapes[0].size()) dims.push_back(1);
  }
  if (shapes.size() < 2) bad_value("'{}' must give both sources' shapes: 8x3:1x3", text);
  if (select && shapes.size() == 2) shapes.push_back(shapes[0]);
  return shapes;
}

/// Shapes that disagree are left for the library to refuse.
Dims broadcast(const std::vector<Dims>& shapes) {
  Dims dims = shapes[0];
  for (const Dims& shape : shapes) {
    for (int axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis] == 1) dims[axis] = shape[axis];
    }
  }
  return dims;
}

Case make_binary(Combination& given) {
  Binary op{.alg = read_binary_alg(given["alg"])};
  const bool select = op.alg == BinaryAlg::select;
  const std::vector<Dims> shapes = read_shapes(given.descriptor, select);
  const Items types = given.items("sdt");
  const Items tags = given.items("stag");
  const Items strides = given.items("strides");

  const auto type = [&](std::size_t i, DType fallback) {
    return read_type(item(types, i)).value_or(fallback);
  };
  op.src0 = tensor(shapes[0], type(0, DType::f32), with_strides(tags[0], strides[0]));
  op.src1 = tensor(shapes[1], type(1, DType::f32), with_strides(item(tags, 1), item(strides, 1)),
                   op.src0);
  if (select) op.condition = tensor(shapes[2], type(2, DType::s8), item(tags, 2), op.src0);

  op.dst = tensor(broadcast(shapes), read_type(given["ddt"]).value_or(op.src0.dtype()),
                  with_strides(given["dtag"], item(strides, 2)),
                  op.src1.elements() > op.src0.elements() ? op.src1 : op.src0);
  op.post_ops = read_post_ops(given, op.dst);

  Case problem;
  read_quantization(given,
                    {{"src0", op.src0, op.src0_quantization},
                     {"src1", op.src1, op.src1_quantization},
                     {"dst", op.dst, op.dst_quantization}},
                    problem);
  read_in_place(given, op.src0, op.dst, problem);
  problem.op = op;
  return problem;
}

}  // namespace

Driver binary_driver() {
  return {{{"sdt", "f32:f32", check_types},
           {"ddt", "f32", valid<read_type>},
           {"stag", "abx:any", each_valid<check_tag, 3>},
           {"dtag", "any", check_tag},
           {"strides", "", check_strides<3>},
           {"alg", "add", valid<read_binary_alg>},
           {"inplace", "false", valid<read_bool>}},
          make_binary};
}

}  // namespace treadle::cli::benchdnn
