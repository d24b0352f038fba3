#include "benchdnn/attributes.hpp"
#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {
namespace {

EltwiseName read_eltwise_alg(std::string_view text) {
  const auto name = find_eltwise(text);
  if (!name) bad_value("'{}' must be an eltwise algorithm, such as relu or tanh_dst", text);
  return *name;
}

/// Why the function has no meaning, if it has none. benchdnn skips these too.
std::string_view skip_reason(const Activation& function, bool from_dst, bool forward) {
  switch (function.alg) {
    case EltwiseAlg::clip:
    case EltwiseAlg::clip_v2: return function.beta < function.alpha ? "beta is below alpha" : "";
    case EltwiseAlg::elu:
    case EltwiseAlg::relu:
      return from_dst && function.alpha < 0 ? "with alpha below 0, dst hides the sign of src" : "";
    case EltwiseAlg::round: return forward ? "" : "round has no gradient";
    default: return "";
  }
}

Case make_eltwise(Combination& given) {
  Dims dims = read_dims(given.descriptor);
  if (dims.size() > 0) dims[0] = read_batch(given, dims[0]);
  const bool forward = read_direction(given["dir"]).forward;
  const auto [data, dst, diff_src] = read_data_tensors(given, dims, forward);
  const auto [alg, from_dst] = read_eltwise_alg(given["alg"]);
  const Activation function{alg, read_float(given["alpha"]), read_float(given["beta"])};

  Case problem;
  problem.skip = skip_reason(function, from_dst, forward);
  if (forward) {
    problem.op = Eltwise{data, dst, function, read_post_ops(given, dst)};
    read_in_place(given, data, dst, problem);
  } else {
    EltwiseBackward op{.diff_dst = dst, .diff_src = diff_src, .function = function};
    (from_dst ? op.dst : op.src) = data;
    problem.op = op;
    read_in_place(given, dst, diff_src, problem);
  }
  return problem;
}

}  // namespace

Driver eltwise_driver() {
  return {{{"dir", "FWD_D", valid<read_direction>},
           {"dt", "f32", each_valid<read_type, 3>},
           {"tag", "abx", each_valid<check_tag, 3>},
           {"alg", "relu", valid<read_eltwise_alg>},
           {"alpha", "0", valid<read_float>},
           {"beta", "0", valid<read_float>},
           {"mb", "0", valid<read_size>},
           {"inplace", "false", valid<read_bool>}},
          make_eltwise};
}

}  // namespace treadle::cli::benchdnn
