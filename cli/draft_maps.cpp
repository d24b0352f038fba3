// Random problems of the element-wise primitives and the copies.

#include <algorithm>

#include "benchdnn/values.hpp"
#include "draft.hpp"

namespace treadle::cli {
namespace {

/// One of the common types, or one that only reorder takes.
std::string reorder_type(Draft& d) {
  return d.one_in(6) ? d.word("e4m3 e5m2 f64") : d.word("f32 f32 bf16 f16 s32 s8 u8");
}

/// Around the numbers of inputs that share a launch.
std::int64_t count_inputs(Draft& d) {
  return d.one_in(8) ? d.pick({16, 20, 21, 30, 31, 40, 41, 64, 65, 130}) : d.between(1, 5);
}

}  // namespace

void draft_eltwise(Draft& d) {
  const Dims dims = d.dims(d.rank(0));
  const std::string function = d.activation();
  const benchdnn::Items parts = benchdnn::split(function, ':');
  const bool forward = parts[0] == "round" || !d.one_in(3);
  const std::string from_dst = std::string(parts[0]) + "_dst";
  const bool may_use_dst = benchdnn::find_eltwise(from_dst) && !parts[1].starts_with('-');
  d << (forward ? "" : " --dir=BWD_D")
    << " --alg=" << (!forward && may_use_dst && d.one_in(2) ? from_dst : parts[0])
    << " --alpha=" << parts[1] << " --beta=" << parts[2];
  const std::string type = d.data_tensors(dims, forward, true);
  if (forward) d.post_ops(dims, type);
  d << " " << dims;
}

void draft_binary(Draft& d) {
  const int rank = d.rank(0);
  Dims dims = d.dims(rank);
  const std::string alg =
      d.word(d.one_in(2) ? "add mul" : "sub div min max eq ne lt le gt ge select select");
  const Dims first = d.odd() ? d.broadcast(dims) : dims;
  const Dims second = d.broadcast(dims);
  for (int axis = 0; axis < rank; ++axis)
    dims[axis] = first[axis] == 1 ? second[axis] : first[axis];
  const Dims third = d.broadcast(dims);
  const bool select = alg == "select";
  const bool in_place = first == dims && d.one_in(5);

  const std::string first_type = d.type();
  const std::string first_tag = d.tag(first, in_place ? Draft::output : Draft::input);
  const std::string type = in_place ? d.type_as_wide_as(first_type) : d.type();
  d << " --alg=" << alg << " --sdt=" << first_type << ":" << d.type();
  if (select) d << ":" << d.word("s8 u8 f32 bf16 s32");
  d << " --ddt=" << type << " --stag=" << first_tag << ":" << d.tag(second, Draft::input);
  if (select) d << ":" << d.tag(third, Draft::input);
  d << " --dtag=" << (in_place ? first_tag + " --inplace=true" : d.tag(dims, Draft::output));
  d.post_ops(dims, type);
  d.quantization({{"src0", rank}, {"src1", rank}, {"dst", rank}});
  d << " " << first << ":" << second;
  if (select) d << ":" << third;
}

void draft_sum(Draft& d) {
  const std::int64_t count = count_inputs(d);
  const Dims dims = d.dims(d.rank(0), (count + 3) / 4);
  const bool in_place = d.one_in(5);
  const bool are_alike = d.one_in(2);
  const std::string type = d.type();
  const std::string tag = d.tag(dims, in_place ? Draft::output : Draft::input);
  d << " --sdt=" << type;
  for (int i = 1; i < count; ++i) d << ":" << (are_alike ? type : d.type());
  d << " --ddt=" << (in_place ? d.type_as_wide_as(type) : d.type()) << " --stag=" << tag;
  for (int i = 1; i < count && !are_alike; ++i) d << ":" << d.tag(dims, Draft::input);
  d << " --dtag=" << (in_place ? tag + " --inplace=true" : d.tag(dims, Draft::output));
  if (d.one_in(2)) {
    for (int i = 0; i < count; ++i)
      d << (i == 0 ? " --scales=" : ":") << d.word("1 -1 2 0.3 0.5 0");
  }
  d << " " << dims;
}

void draft_prelu(Draft& d) {
  const Dims dims = d.dims(d.rank(1));
  const Dims slope = d.broadcast(dims);
  const bool forward = d.one_in(3);
  const bool in_place = d.one_in(5);
  const std::string read_type = d.type(forward);
  const std::string read_tag = d.tag(dims, in_place ? Draft::output : Draft::input);
  const std::string type = in_place ? d.type_as_wide_as(read_type) : d.type(forward);
  const std::string tag = in_place ? read_tag : d.tag(dims, Draft::output);
  if (forward) {
    d << " --sdt=" << read_type << ":" << d.type() << ":" << type << " --stag=" << read_tag << ":"
      << d.tag(slope, Draft::input) << ":" << tag;
    d.post_ops(dims, type);
  } else {
    d << " --dir=" << d.word("BWD_DW BWD_DW BWD_D") << " --sdt=" << d.float_type() << ":"
      << d.float_type() << ":" << read_type << ":" << type << ":" << d.float_type()
      << " --stag=" << d.tag(dims, Draft::input) << ":" << d.tag(slope, Draft::input) << ":"
      << read_tag << ":" << tag << ":" << d.tag(slope, Draft::output);
  }
  d << (in_place ? " --inplace=true " : " ") << dims << ":" << slope;
}

void draft_reorder(Draft& d) {
  // A transposition, of planes that fill a tile or of tiny ones.
  const bool transposes = d.one_in(4);
  const int rank = transposes ? 3 : d.rank(0);
  Dims dims = d.dims(rank);
  if (transposes) {
    const std::int64_t least = d.one_in(4) ? 1 : 15;
    dims = {1, d.extent(least + d.size(8 * least)), d.extent(least + d.size(8 * least))};
    dims[0] = d.size(d.budget() / (dims[1] * dims[2] + 1));
    d.prefer("abx");
  }
  const bool in_place = !transposes && d.one_in(10);
  const std::string from = reorder_type(d);
  const std::string to = in_place ? d.type_as_wide_as(from) : d.one_in(2) ? from : reorder_type(d);
  const std::string tag = d.tag(dims, in_place ? Draft::output : Draft::input);
  d << " --sdt=" << from << " --ddt=" << to << " --stag=" << tag << " --dtag=";
  if (in_place) {
    d << tag << " --inplace=true";
  } else if (transposes) {
    d << (d.odd() ? d.with_strides(dims, "acb", Draft::output) : "acb");
  } else {
    d << (rank > 0 && !d.one_in(3) ? d.dense_tag(dims) : d.tag(dims, Draft::output));
  }
  if (d.one_in(6)) d << " --attr-rounding-mode=dst:" << d.word("toward_zero up down stochastic");
  if (d.one_in(8)) d << " --saturate=true";
  if (d.odd()) d.post_ops(dims, to, true, from != "f64" && to != "f64");
  d.quantization({{"src", rank}, {"dst", rank}}, from != to && d.one_in(2));
  d << " " << dims;
}

void draft_shuffle(Draft& d) {
  const int rank = d.rank(1);
  Dims dims = d.dims(rank);
  const int axis = d.one_in(2) ? std::min(1, rank - 1) : d.below(rank);
  // A few channels, which make small records where they are last.
  if (axis == 1 && d.one_in(2)) {
    dims[0] *= std::max<std::int64_t>(dims[1] / 16, 1);
    dims[1] = d.pick({4, 6, 8, 8, 9, 10, 12, 16, 16, 24, 32, 64});
    d.prefer("axb");
  }
  const bool forward = d.one_in(2);
  d << (forward ? "" : " --dir=BWD_D") << " --axis=" << axis
    << " --group=" << d.divisor_of(dims[axis]);
  const std::string type = d.data_tensors(dims, true, false);
  if (forward && d.odd()) d.post_ops(dims, type);
  d << " " << dims;
}

void draft_concat(Draft& d) {
  const int rank = d.rank(1);
  const int axis = d.one_in(2) ? std::min(1, rank - 1) : d.below(rank);
  std::vector<Dims> shapes(count_inputs(d));
  const Dims model = d.dims(rank, std::ssize(shapes));
  Dims dims = model;
  dims[axis] = 0;
  for (Dims& shape : shapes) {
    shape = model;
    if (d.one_in(2)) shape[axis] = d.extent(d.size(2 * model[axis]));
    dims[axis] += shape[axis];
  }

  const bool are_alike = d.one_in(2);
  d << " --axis=" << axis << " --sdt=" << d.type();
  for (std::size_t i = 1; i < shapes.size() && !are_alike; ++i) d << ":" << d.type();
  for (const Dims& shape : shapes) {
    d << (&shape == shapes.data() ? " --stag=" : ":") << d.tag(shape, Draft::input);
  }
  const std::string type = d.type();
  d << " --ddt=" << type << " --dtag=" << d.tag(dims, Draft::output);
  if (d.odd()) d.post_ops(dims, type);
  if (d.one_in(2)) {
    d.quantization({{"msrc0", rank, d.one_in(2)}, {"msrc2", rank, true}}, type.ends_with('8'));
  } else {
    d.quantization({{"msrc1", rank}, {"dst", rank}});
  }
  for (const Dims& shape : shapes) d << (&shape == shapes.data() ? " " : ":") << shape;
}

}  // namespace treadle::cli
