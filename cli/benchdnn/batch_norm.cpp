#include "benchdnn/norm.hpp"

namespace treadle::cli::benchdnn {
namespace {

Case make_batch_norm(Combination& given) {
  const Keys keys(given.descriptor, {"mb", "ic", "id", "ih", "iw", "eps"});
  const Dims dims = read_image(given, keys);
  const float epsilon = keys.real("eps", default_epsilon);
  const bool forward = read_direction(given["dir"]).forward;
  const TensorDesc dst = read_data_tensors(given, dims, forward).dst;
  const bool adds = has_flag(given, 'A');
  const bool rectifies = adds || has_flag(given, 'R');
  if (forward) {
    BatchNorm op{.epsilon = epsilon};
    if (adds) op.post_ops.emplace_back(BinaryPostOp{BinaryAlg::add, dst});
    if (rectifies) op.post_ops.emplace_back(relu());
    return norm_case(given, dims, op);
  }
  return norm_case(given, dims,
                   BatchNormBackward{.epsilon = epsilon,
                                     .dst = rectifies ? dst : TensorDesc{},
                                     .diff_residual = adds ? dst : TensorDesc{}});
}

}  // namespace

Driver batch_norm_driver() {
  // The last two choose how benchdnn fills and checks its own data.
  return {norm_options(check_norm_flags<'R', 'A'>, {{"mb", "0", valid<read_size>},
                                                    {"check-alg", "", [](std::string_view) {}},
                                                    {"debug-check-ws", "false", valid<read_bool>}}),
          make_batch_norm};
}

}  // namespace treadle::cli::benchdnn
