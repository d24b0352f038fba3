#include "benchdnn/contraction.hpp"

#include "benchdnn/attributes.hpp"

namespace treadle::cli::benchdnn {
namespace {

using detail::LayerPass;

/// The older --cfg joins the types with nothing between them: u8s8f32.
Types read_configuration(std::string_view text) {
  std::string list;
  for (const char letter : text) {
    const bool follows_digit = !list.empty() && list.back() >= '0' && list.back() <= '9';
    if (follows_digit && letter > '9') list += ':';
    list += letter;
  }
  return read_types(list);
}

TensorDesc read_weights(Combination& given, const Dims& dims, int data_rank, const Types& types) {
  try {
    return read_tensor(given, 1, dims, types);
  } catch (const Error&) {
    if (dims.size() == data_rank) throw;
    Dims joined(std::span(dims.begin() + 1, dims.end()));
    joined[0] *= dims[0];
    return read_tensor(given, 1, joined, types);
  }
}

}  // namespace

std::vector<Option> contraction_options(std::vector<Option> first, std::vector<Option> last) {
  first.insert(first.end(), {{"dt", "f32", valid<read_types>},
                             {"bia-dt", "undef", valid<read_type>},
                             {"stag", "any", check_tag},
                             {"wtag", "any", check_tag},
                             {"dtag", "any", check_tag},
                             {"strides", "", check_strides<3>}});
  first.insert(first.end(), last.begin(), last.end());
  return first;
}

Types read_types(std::string_view text) {
  const Items items = read_items(text, 3);
  if (items.size() == 2) bad_value("'{}' must be one type, or SRC:WEI:DST", text);
  const DType src = read_type(items[0]).value_or(DType::f32);
  return {src, read_type(item(items, 1)).value_or(src), read_type(item(items, 2)).value_or(src)};
}

TensorDesc read_tensor(Combination& given, int index, const Dims& dims, const Types& types) {
  constexpr std::array options{"stag", "wtag", "dtag"};
  const std::string tag = with_strides(given[options[index]], item(given.items("strides"), index));
  return tag == "any" ? TensorDesc::any(dims, types[index]) : tensor(dims, types[index], tag);
}

std::vector<Option> layer_options(std::vector<Option> more) {
  more.insert(more.end(), {{"cfg", "", valid<read_configuration>}, {"mb", "0", valid<read_size>}});
  return contraction_options({{"dir", "FWD_B", valid<read_direction>}}, more);
}

Case read_layer(Combination& given, detail::Layer& layer, const Dims& src, const Dims& weights,
                const Dims& dst) {
  const Direction direction = read_direction(given["dir"]);
  layer.pass = direction.forward   ? LayerPass::forward
               : direction.weights ? LayerPass::weights
                                   : LayerPass::data;
  const Types types =
      given["cfg"].empty() ? read_types(given["dt"]) : read_configuration(given["cfg"]);
  layer.src = read_tensor(given, 0, src, types);
  layer.weights = read_weights(given, weights, src.size(), types);
  layer.dst = read_tensor(given, 2, dst, types);
  layer.math = read_math_mode(given["attr-fpmath"]);
  const auto bias_type = read_type(given["bia-dt"]);
  if (bias_type || lowercase(given["dir"]).ends_with('b')) {
    layer.bias = TensorDesc({dst[1]}, bias_type.value_or(DType::f32));
  }

  Case problem;
  problem.takes_special_values = false;
  if (!direction.forward) return problem;
  // Operands follow dst's layout, which the plan makes channels last if it may choose.
  layer.post_ops = read_post_ops(
      given, layer.dst.is_any() ? TensorDesc(dst, types[2], Layout::channels_last) : layer.dst);
  const AxisMask outputs = per_axis(layer.output_axis() + 1) - 1;
  read_quantization(given,
                    {{"src", layer.src, layer.src_quantization},
                     {"weights", layer.weights, layer.weights_quantization, outputs},
                     {"dst", layer.dst, layer.dst_quantization}},
                    problem);
  return problem;
}

}  // namespace treadle::cli::benchdnn
