#include <algorithm>

#include "benchdnn/norm.hpp"

namespace treadle::cli::benchdnn {
namespace {

/// Checks `TYPE[:TAG]`, or nothing.
void check_tensor(std::string_view text) {
  const Items items = read_items(text, 2);
  read_type(items[0]);
  check_tag(item(items, 1));
}

TensorDesc read_tensor(std::string_view text, const TensorDesc& src) {
  if (text.empty()) return {};
  const Items items = split(text, ':');
  return tensor(src.dims(), read_type(items[0]).value_or(src.dtype()), item(items, 1), src);
}

template <class Op>
Op start(Combination& given, const TensorDesc& src) {
  Op op{.epsilon = read_float(given["eps"]),
        .rms = has_flag(given, 'M'),
        .normalized_axes = read_int32(given["axes"])};
  // As in oneDNN, `any` has the source's order. A wrong count is left for the library to refuse.
  const int kept = src.rank() - std::clamp(op.normalized_axes, 0, src.rank());
  const Dims dims(std::span(src.dims().begin(), kept));
  const Dims strides(std::span(src.strides().begin(), kept));
  op.moments =
      tensor(dims, DType::f32, given["stat_tag"], TensorDesc::strided(dims, DType::f32, strides));
  return op;
}

Case make_layer_norm(Combination& given) {
  const Dims dims = read_dims(given.descriptor);
  const bool forward = read_direction(given["dir"]).forward;
  const TensorDesc src = read_data_tensors(given, dims, forward).src;
  if (!forward) {
    Case problem = norm_case(given, dims, start<LayerNormBackward>(given, src));
    if (!given["residual"].empty()) problem.skip = "a residual is for the forward pass";
    return problem;
  }
  auto op = start<LayerNorm>(given, src);
  op.residual = read_tensor(given["residual"], src);
  op.sum = read_tensor(given["residual-sum"], src);
  Case problem = norm_case(given, dims, op);
  if (op.sum.given()) problem.optional.insert("sum");
  return problem;
}

}  // namespace

Driver layer_norm_driver() {
  return {norm_options(check_norm_flags<'M'>, {{"stat_tag", "any", check_tag},
                                               {"eps", "0.0625", valid<read_float>},
                                               {"axes", "1", valid<read_int32>},
                                               {"residual", "", check_tensor},
                                               {"residual-sum", "", check_tensor}}),
          make_layer_norm};
}

}  // namespace treadle::cli::benchdnn
