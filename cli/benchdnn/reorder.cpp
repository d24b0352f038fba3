#include "benchdnn/attributes.hpp"
#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {
namespace {

CrossEngine read_cross_engine(std::string_view text) {
  return static_cast<CrossEngine>(read_choice(text, {"none", "cpu2gpu", "gpu2cpu"}));
}

void read_output_flags(std::string_view text) {
  if (text.empty()) return;
  for (const std::string_view flag : split(text, '+')) {
    read_choice(split(flag, ':')[0], {"s8s8_comp", "zp_comp"});
  }
  unsupported("Treadle has no compensation flags");
}

Case make_reorder(Combination& given) {
  const Dims dims = read_dims(given.descriptor);
  const Items strides = given.items("strides");
  read_output_flags(given["oflag"]);

  Case problem{.op = {}, .cross_engine = read_cross_engine(given["cross-engine"])};
  Reorder op;
  op.src = tensor(dims, read_type(given["sdt"]).value_or(DType::f32),
                  with_strides(given["stag"], strides[0]));
  op.dst = tensor(dims, read_type(given["ddt"]).value_or(op.src.dtype()),
                  with_strides(given["dtag"], item(strides, 1)), op.src);
  op.post_ops = read_post_ops(given, op.dst);
  op.rounding = read_rounding(given, problem);
  op.overflow = read_bool(given["saturate"]) ? Overflow::saturate : Overflow::standard;
  read_quantization(
      given, {{"src", op.src, op.src_quantization}, {"dst", op.dst, op.dst_quantization}}, problem);
  read_in_place(given, op.src, op.dst, problem);
  problem.op = op;
  return problem;
}

}  // namespace

Driver reorder_driver() {
  return {{{"sdt", "f32", valid<read_type>},
           {"ddt", "f32", valid<read_type>},
           {"stag", "abx", check_tag},
           {"dtag", "abx", check_tag},
           {"strides", "", check_strides<2>},
           {"oflag", "", read_output_flags},
           {"cross-engine", "none", valid<read_cross_engine>},
           {"inplace", "false", valid<read_bool>},
           {"saturate", "false", valid<read_bool>}},
          make_reorder};
}

}  // namespace treadle::cli::benchdnn
