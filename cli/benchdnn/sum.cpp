#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {
namespace {

/// An option's items, one a source. A single item serves all.
Items per_source(Combination& given, std::string_view option, std::size_t sources) {
  const Items items = given.items(option);
  if (items.size() != 1 && items.size() != sources) {
    bad_value("--{} has {} items; it must have 1, or {} as --sdt has", option, items.size(),
              sources);
  }
  return items.size() == 1 ? Items(sources, items[0]) : items;
}

Case make_sum(Combination& given) {
  const Dims dims = read_dims(given.descriptor);
  const Items types = given.items("sdt");
  const Items tags = per_source(given, "stag", types.size());
  const Items scales = per_source(given, "scales", types.size());

  Sum op;
  for (std::size_t i = 0; i < types.size(); ++i) {
    op.srcs.push_back(tensor(dims, read_type(types[i]).value_or(DType::f32), tags[i]));
    op.scales.push_back(read_float(scales[i]));
  }
  const TensorDesc& first = op.srcs.front();
  op.dst = tensor(dims, read_type(given["ddt"]).value_or(first.dtype()), given["dtag"], first);

  Case problem{.op = op};
  read_in_place(given, first, op.dst, problem);
  return problem;
}

}  // namespace

Driver sum_driver() {
  return {{{"sdt", "f32:f32", each_valid<read_type>},
           {"ddt", "f32", valid<read_type>},
           {"stag", "abx", each_valid<check_tag>},
           {"dtag", "undef", check_tag},
           {"scales", "1", each_valid<read_float>},
           {"inplace", "false", valid<read_bool>}},
          make_sum};
}

}  // namespace treadle::cli::benchdnn
