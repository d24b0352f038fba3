#include "benchdnn/attributes.hpp"
#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {
namespace {

enum class Alg : std::uint8_t { plain, log, masked_as_zero };

Alg read_softmax_alg(std::string_view text) {
  static const Items names{"SOFTMAX",          "LOGSOFTMAX",  "SOFTMAX_INF_AS_ZERO",
                           "softmax_accurate", "softmax_log", "softmax_accurate_inf_as_zero"};
  return static_cast<Alg>(read_choice(text, names) % 3);
}

MaskedRows read_masked_rows(std::string_view text) {
  return static_cast<MaskedRows>(read_choice(text, {"nan", "zero"}));
}

Case make_softmax(Combination& given) {
  Dims dims = read_dims(given.descriptor);
  if (dims.size() > 0) dims[0] = read_batch(given, dims[0]);
  const bool forward = read_direction(given["dir"]).forward;
  const Items types = read_items(given["ddt"], forward ? 1 : 2);
  const Items tags = read_items(given["dtag"], forward ? 1 : 2);
  const TensorDesc src = tensor(dims, read_type(given["sdt"]).value_or(DType::f32), given["stag"]);
  const TensorDesc dst = tensor(dims, read_type(types[0]).value_or(DType::f32), tags[0], src);
  const Alg alg = read_softmax_alg(given["alg"]);
  const int axis = read_int32(given["axis"]);

  Case problem;
  if (forward) {
    Softmax op{.src = src,
               .dst = dst,
               .axis = axis,
               .log = alg == Alg::log,
               .masked_rows = alg == Alg::masked_as_zero ? MaskedRows::zero
                                                         : read_masked_rows(given["masked-rows"]),
               .post_ops = read_post_ops(given, dst)};
    read_quantization(given, {{"src", src, op.src_quantization}, {"dst", dst, op.dst_quantization}},
                      problem);
    read_in_place(given, src, dst, problem);
    problem.op = op;
    // A long row would nearly always hold a NaN.
    problem.takes_special_values = axis >= 0 && axis < dims.size() && dims[axis] < 100;
  } else {
    const TensorDesc diff_dst =
        tensor(dims, read_type(item(types, 1)).value_or(dst.dtype()), item(tags, 1), dst);
    read_in_place(given, diff_dst, src, problem);
    problem.op = SoftmaxBackward{dst, diff_dst, src, axis, alg == Alg::log};
    problem.takes_special_values = false;
  }
  return problem;
}

}  // namespace

Driver softmax_driver() {
  return {{{"dir", "FWD_D", valid<read_direction>},
           {"sdt", "f32", valid<read_type>},
           {"ddt", "f32", each_valid<read_type, 2>},
           {"stag", "abx", check_tag},
           {"dtag", "any", each_valid<check_tag, 2>},
           {"alg", "SOFTMAX", valid<read_softmax_alg>},
           {"axis", "1", valid<read_int32>},
           {"masked-rows", "nan", valid<read_masked_rows>},
           {"mb", "0", valid<read_size>},
           {"inplace", "false", valid<read_bool>}},
          make_softmax};
}

}  // namespace treadle::cli::benchdnn
