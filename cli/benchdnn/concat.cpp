#include <algorithm>
#include <cctype>

#include "benchdnn/attributes.hpp"
#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {
namespace {

/// The item of an option for one of the sources. A single item serves all.
std::string_view item_for(const Items& items, std::string_view option, std::size_t i,
                          std::size_t sources) {
  if (items.size() != 1 && items.size() != sources) {
    bad_value("--{} has {} items; it must have 1, or one for each of the {} shapes", option,
              items.size(), sources);
  }
  return items[items.size() == 1 ? 0 : i];
}

/// Reads one entry of --attr-scales or --attr-zero-points, which is for `dst` or `msrcN`.
void read_entry(std::string_view option, std::string_view entry, Concat& op, Case& problem) {
  Combination alone{.values = {{"attr-scales", ""}, {"attr-zero-points", ""}}};
  alone.values[option] = entry;
  const std::string_view argument = split(entry, ':')[0];
  if (!argument.starts_with("msrc")) {
    return read_quantization(alone, {{"dst", op.dst, op.dst_quantization}}, problem);
  }
  const std::int64_t i = read_size(argument.substr(4));
  // Like benchdnn, this passes over sources that the problem lacks.
  if (i >= std::ssize(op.srcs)) return;
  read_quantization(alone, {{argument, op.srcs[i], op.src_quantizations[i]}}, problem);
  // That stored a value under benchdnn's name for the source, by which oneDNN's peer finds it. The
  // test data go by the argument's label.
  const std::string field = option == "attr-scales" ? "scale" : "zero_point";
  const std::string label = "src_quantizations." + field + "[" + std::to_string(i) + "]";
  const auto value = problem.constants.find(std::string(argument) + "_quantization." + field);
  problem.constants.erase(label);
  if (value != problem.constants.end()) problem.constants[label] = value->second;
}

void read_quantizations(Combination& given, Concat& op, Case& problem) {
  op.src_quantizations.resize(op.srcs.size());
  // The plus sign of an exponent separates nothing.
  const auto separates = [](char sign, unsigned char next) {
    return sign == '+' && std::isdigit(next) == 0;
  };
  for (const std::string_view option : {"attr-scales", "attr-zero-points"}) {
    for (std::string_view rest = given[option]; !rest.empty();) {
      const std::size_t length = std::ranges::adjacent_find(rest, separates) - rest.begin();
      read_entry(option, rest.substr(0, length), op, problem);
      rest.remove_prefix(std::min(length + 1, rest.size()));
    }
  }
}

Case make_concat(Combination& given) {
  const Items shapes = split(given.descriptor, ':');
  const Items types = given.items("sdt");
  const Items tags = given.items("stag");
  Concat op{.axis = read_int32(given["axis"])};
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const auto type = read_type(item_for(types, "sdt", i, shapes.size()));
    op.srcs.push_back(tensor(read_dims(shapes[i]), type.value_or(DType::f32),
                             item_for(tags, "stag", i, shapes.size())));
  }

  // An axis or shapes that don't fit are left for the library to refuse.
  const TensorDesc& largest = *std::ranges::max_element(op.srcs, {}, &TensorDesc::elements);
  Dims dims = largest.dims();
  if (op.axis >= 0 && op.axis < dims.size()) {
    dims[op.axis] = 0;
    for (const TensorDesc& src : op.srcs) {
      dims[op.axis] = std::min(dims[op.axis], max_tensor_bytes - 1) + src.dims()[op.axis];
    }
  }
  const DType usual = given["dtag"] == "undef" ? op.srcs[0].dtype() : DType::f32;
  op.dst = tensor(dims, read_type(given["ddt"]).value_or(usual), given["dtag"], largest);
  op.post_ops = read_post_ops(given, op.dst);

  Case problem;
  read_quantizations(given, op, problem);
  problem.op = std::move(op);
  return problem;
}

}  // namespace

Driver concat_driver() {
  return {{{"sdt", "f32", each_valid<read_type>},
           {"ddt", "undef", valid<read_type>},
           {"stag", "abx", each_valid<check_tag>},
           {"dtag", "undef", check_tag},
           {"axis", "1", valid<read_int32>}},
          make_concat};
}

}  // namespace treadle::cli::benchdnn
