#include "case.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "treadle/numeric/types.hpp"

namespace compare {
namespace {

/// Each element's offset, in row-major order. It comes from the queries and not from a reorder, so
/// that a library can't agree with itself on a wrong layout.
std::vector<std::int64_t> offsets_of(const Desc& desc) {
  const Dims dims = desc.get_dims();
  const Dims strides = desc.get_strides();
  const Dims sizes = desc.get_inner_blks();
  const Dims axes = desc.get_inner_idxs();
  std::vector<std::int64_t> offsets{desc.get_submemory_offset()};
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    std::vector<std::int64_t> longer(offsets.size() * dims[axis]);
    for (std::int64_t position = 0; position < dims[axis]; ++position) {
      std::int64_t rest = position;
      std::int64_t offset = 0;
      std::int64_t stride = 1;
      for (auto i = std::ssize(sizes); i-- > 0; stride *= sizes[i]) {
        if (axes[i] != axis) continue;
        offset += rest % sizes[i] * stride;
        rest /= sizes[i];
      }
      offset += rest * strides[axis];
      for (std::size_t i = 0; i < offsets.size(); ++i) {
        longer[i * dims[axis] + position] = offsets[i] + offset;
      }
    }
    offsets = std::move(longer);
  }
  return offsets;
}

/// Calls `visit` with a pointer of the elements' type.
template <class Visit>
void as_type(Type type, void* data, const Visit& visit) {
  switch (type) {
    case Type::f32: return visit(static_cast<float*>(data));
    case Type::bf16: return visit(static_cast<treadle::bfloat16*>(data));
    case Type::f16: return visit(static_cast<treadle::half*>(data));
    case Type::f8_e4m3: return visit(static_cast<treadle::e4m3*>(data));
    case Type::f8_e5m2: return visit(static_cast<treadle::e5m2*>(data));
    case Type::s32: return visit(static_cast<std::int32_t*>(data));
    case Type::s8: return visit(static_cast<std::int8_t*>(data));
    case Type::u8: return visit(static_cast<std::uint8_t*>(data));
    default: throw std::logic_error("the test has no such type");
  }
}

/// A sub-memory's nominal size says nothing of where it ends.
std::size_t bytes_of(const Desc& desc) {
  if (desc.get_submemory_offset() == 0) return desc.get_size();
  return (offsets_of(desc).back() + 1) * memory::data_type_size(desc.get_data_type());
}

bool is_integer(Type type) { return type == Type::s32 || type == Type::s8 || type == Type::u8; }

double tolerance_of(Type type) {
  switch (type) {
    case Type::bf16: return 0x1p-7;
    case Type::f16: return 0x1p-9;
    case Type::f8_e4m3: return 0x1p-3;
    case Type::f8_e5m2: return 0x1p-2;
    default: return 2e-5;
  }
}

/// The answers that don't depend on the implementation.
std::string facts_of(const dnnl::primitive_desc_base& pd) {
  std::string facts = "kind " + std::to_string(static_cast<int>(pd.get_kind()));
  // Whether there is a workspace is the implementation's choice.
  const int arguments = dnnl_primitive_desc_query_s32(pd.get(), dnnl_query_num_of_inputs_s32, 0) +
                        dnnl_primitive_desc_query_s32(pd.get(), dnnl_query_num_of_outputs_s32, 0);
  facts += " arguments " + std::to_string(arguments - (pd.workspace_desc().is_zero() ? 0 : 1));
  for (const double value :
       {1.0 * static_cast<int>(pd.get_prop_kind()), 1.0 * static_cast<int>(pd.get_algorithm()),
        1.0 * pd.get_flags(), 1.0 * pd.get_axis(), 1.0 * pd.get_epsilon(), 1.0 * pd.get_alpha(),
        1.0 * pd.get_beta(), 1.0 * pd.get_k(), 1.0 * pd.get_p(), 1.0 * pd.get_local_size(),
        1.0 * pd.get_group_size(), 1.0 * static_cast<int>(pd.get_cell_kind()),
        1.0 * static_cast<int>(pd.get_direction())}) {
    facts += value == 0 ? " 0" : " " + std::to_string(value);
  }
  if (pd.get_kind() == dnnl::primitive::kind::resampling) {
    for (const float factor : pd.get_factors()) facts += " " + std::to_string(factor);
  }
  for (const Dims& dims : {pd.get_strides(), pd.get_dilations(), pd.get_padding_l(),
                           pd.get_padding_r(), pd.get_kernel()}) {
    facts += " [" + text(dims) + "]";
  }
  return facts;
}

/// An argument's shape, and whether the query by kind and index gives its descriptor too.
std::string shapes_of(const dnnl::primitive_desc_base& pd, int argument) {
  using dnnl::query;
  static const std::map<int, std::pair<query, int>> places{
      {DNNL_ARG_SRC, {query::src_md, 0}},
      {DNNL_ARG_MULTIPLE_SRC + 1, {query::src_md, 1}},
      {DNNL_ARG_DST, {query::dst_md, 0}},
      {DNNL_ARG_WEIGHTS, {query::weights_md, 0}},
      {DNNL_ARG_SCALE, {query::weights_md, 0}},
      {DNNL_ARG_DIFF_SRC, {query::diff_src_md, 0}},
      {DNNL_ARG_DIFF_DST, {query::diff_dst_md, 0}},
      {DNNL_ARG_DIFF_WEIGHTS, {query::diff_weights_md, 0}},
      {DNNL_ARG_DIFF_SCALE, {query::diff_weights_md, 0}}};
  const Desc desc = pd.query_md(query::exec_arg_md, argument);
  std::string shapes = " " + std::to_string(argument) + ":" + text(desc.get_dims());
  const auto add = [&](query what, int index) {
    shapes += pd.query_md(what, index) == desc ? "=" : "!";
  };
  const bool is_rnn = pd.get_kind() == dnnl::primitive::kind::rnn;
  if (places.contains(argument)) std::apply(add, places.at(argument));
  if (argument == DNNL_ARG_BIAS) add(query::weights_md, is_rnn ? 2 : 1);
  if (argument == DNNL_ARG_DIFF_BIAS) add(query::diff_weights_md, is_rnn ? 2 : 1);
  if (argument == DNNL_ARG_VARIANCE) {
    add(query::src_md, 2);
    add(query::dst_md, 2);
  }
  return shapes;
}

}  // namespace

std::int64_t volume(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), std::int64_t{1}, std::multiplies());
}

std::string text(const Dims& dims) {
  std::string list;
  for (const std::int64_t size : dims) list += (list.empty() ? "" : "x") + std::to_string(size);
  return list;
}

std::string text(const Desc& desc) {
  const Dims padded = desc.get_padded_dims();
  Dims strides = desc.get_strides();
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (padded[axis] == 1) strides[axis] = 0;  // Any would do.
  }
  return text(desc.get_dims()) + " type " + std::to_string(static_cast<int>(desc.get_data_type())) +
         " padded " + text(padded) + " strides " + text(strides) + " blocks " +
         text(desc.get_inner_blks()) + " on " + text(desc.get_inner_idxs()) + " offset " +
         std::to_string(desc.get_submemory_offset()) + " bytes " + std::to_string(desc.get_size());
}

memory Case::make_memory(const Desc& desc, const dnnl::engine& on, const Values& elements) {
  void* handle = DNNL_MEMORY_ALLOCATE;  // NOLINT(performance-no-int-to-ptr)
  if (desc.get_submemory_offset() > 0) {
    const Desc whole({static_cast<std::int64_t>(bytes_of(desc))}, Type::u8, Tag::a);
    handle = parents_.emplace_back(whole, on).get_data_handle();
  }
  memory made(desc, on, handle);
  if (desc.get_size() == 0) return made;
  void* mapped = made.map_data();
  std::memset(mapped, 0, bytes_of(desc));
  as_type(desc.get_data_type(), mapped, [&]<class T>(T* data) {
    const double* next = elements.data();
    for (const std::int64_t offset : offsets_of(desc)) data[offset] = static_cast<T>(*next++);
  });
  made.unmap_data(mapped);
  return made;
}

Values read_memory(const memory& from) {
  const Desc desc = from.get_desc();
  if (desc.get_size() == 0) return {};
  char* mapped = from.map_data<char>();
  std::vector<char> copy(mapped, mapped + bytes_of(desc));
  from.unmap_data(mapped);
  Values values;
  as_type(desc.get_data_type(), copy.data(), [&]<class T>(T* data) {
    for (const std::int64_t offset : offsets_of(desc)) {
      values.push_back(static_cast<double>(data[offset]));
      data[offset] = T{};
    }
  });
  if (copy != std::vector<char>(copy.size())) values.push_back(NAN);
  return values;
}

Case::Case(unsigned seed, const dnnl::engine& on, bool plainest)
    : engine(on), stream(on), random_(seed), plainest_(plainest) {
  if (chance(0.3)) attr.set_scratchpad_mode(dnnl::scratchpad_mode::user);
}

std::int64_t Case::number(std::int64_t least, std::int64_t most) {
  return least + static_cast<std::int64_t>(random_() % (most - least + 1));
}

double Case::real(double least, double most) {
  return static_cast<float>(least + (most - least) * 0x1p-32 * static_cast<double>(random_()));
}

Dims Case::image(int least_rank, int most_rank) {
  Dims dims{number(1, 3), chance(0.2) ? pick({8, 16}) : number(1, 19)};
  const auto rank = number(least_rank, most_rank);
  while (std::ssize(dims) < rank) dims.push_back(number(1, rank == 3 ? 17 : rank == 4 ? 6 : 4));
  return dims;
}

Tag Case::image_tag(std::size_t rank, bool may_block) {
  static constexpr Tag tags[][4] = {{Tag::ab, Tag::ab, Tag::ab, Tag::ab},
                                    {Tag::abc, Tag::acb, Tag::aBc8b, Tag::aBc16b},
                                    {Tag::abcd, Tag::acdb, Tag::aBcd8b, Tag::aBcd16b},
                                    {Tag::abcde, Tag::acdeb, Tag::aBcde8b, Tag::aBcde16b}};
  return tags[rank - 2][number(0, 1) + (may_block && chance(0.3) ? 2 : 0)];
}

Desc Case::strided(const Dims& dims, Type type, bool may_have_gaps) {
  std::vector<int> order(dims.size());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random_);
  Dims whole = dims;
  Dims strides = dims;
  Dims starts(dims.size());
  const bool has_gaps = may_have_gaps && chance(0.3);
  std::int64_t stride = 1;
  for (const int axis : order) {
    if (has_gaps) whole[axis] += (starts[axis] = number(0, 1)) + number(0, 1);
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(whole[axis], 1);
  }
  const Desc parent(whole, type, strides);
  return has_gaps ? parent.submemory_desc(dims, starts) : parent;
}

Desc Case::or_any(const Desc& desc) {
  return chance(0.4) ? Desc(desc.get_dims(), desc.get_data_type(), Tag::any) : desc;
}

Dims Case::broadcast(Dims dims) {
  for (std::int64_t& size : dims) size = chance() ? 1 : size;
  return dims;
}

Values Case::draw(std::int64_t count, double least, double most) {
  Values drawn(count);
  for (double& value : drawn) value = real(least, most);
  return drawn;
}

// Integers are small, because oneDNN's 8-bit products saturate on some processors.
Values Case::draw(std::int64_t count, Type type) {
  if (!is_integer(type)) return draw(count, -2, 2);
  Values drawn(count);
  for (double& value : drawn) value = static_cast<double>(number(type == Type::u8 ? 0 : -9, 9));
  return drawn;
}

void Case::add_attribute_input(int argument, const Desc& desc, const Values& drawn) {
  attribute_inputs_.push_back(argument);
  descs[argument] = desc;
  values[argument] = drawn;
}

void Case::add_post_ops(const Dims& dst, bool may_sum) {
  dnnl::post_ops chain;
  if (may_sum && chance(0.3)) chain.append_sum(pick({1.0F, 0.5F}));
  for (auto count = pick({0, 0, 1, 2, 3}); count > 0; --count) {
    const int base = DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len());
    const Dims part = broadcast(dst);
    if (chance()) {
      const algorithm alg = pick({algorithm::eltwise_relu, algorithm::eltwise_swish,
                                  algorithm::eltwise_linear, algorithm::eltwise_clip});
      chain.append_eltwise(alg, pick({0.0F, 0.25F}), alg == algorithm::eltwise_relu ? 0.0F : 3.0F);
    } else if (chance(0.8)) {
      const Desc operand = strided(part, Type::f32, false);
      chain.append_binary(pick({algorithm::binary_add, algorithm::binary_sub, algorithm::binary_mul,
                                algorithm::binary_max}),
                          operand);
      add_attribute_input(base | DNNL_ARG_SRC_1, operand, draw(volume(part), Type::f32));
    } else {
      int mask = 0;
      for (std::size_t axis = 0; axis < dst.size(); ++axis) mask |= (part[axis] > 1) << axis;
      chain.append_prelu(mask);
      add_attribute_input(base | DNNL_ARG_WEIGHTS, {{volume(part)}, Type::f32, Tag::a},
                          draw(volume(part), Type::f32));
    }
  }
  attr.set_post_ops(chain);
}

void Case::add_scales(int argument, int mask, std::int64_t count) {
  attr.set_scales_mask(argument, mask);
  add_attribute_input(DNNL_ARG_ATTR_SCALES | argument, {{count}, Type::f32, Tag::a},
                      draw(count, 0.25, 1.5));
}

void Case::add_zero_point(int argument) {
  attr.set_zero_points_mask(argument, 0);
  add_attribute_input(DNNL_ARG_ATTR_ZERO_POINTS | argument, {{1}, Type::s32, Tag::a},
                      draw(1, Type::u8));
}

void Case::add_grouped(int argument, const Dims& groups, std::int64_t count) {
  attr.set_scales(argument, 3, groups, Type::f32);
  add_attribute_input(DNNL_ARG_ATTR_SCALES | argument, {{count}, Type::f32, Tag::a},
                      draw(count, 0.25, 1.5));
  attr.set_zero_points(argument, 3, groups, Type::s8);
  add_attribute_input(DNNL_ARG_ATTR_ZERO_POINTS | argument, {{count}, Type::s8, Tag::a},
                      draw(count, Type::s8));
}

memory Case::input_memory(int argument, const Desc& desc) {
  if (!reordered.contains(argument)) return make_memory(desc, engine, values[argument]);
  memory plain = make_memory({desc.get_dims(), Type::f32, Dims()}, engine, values[argument]);
  memory made(desc, engine);
  dnnl::reorder(plain, made, reorder_attr).execute(stream, plain, made);
  stream.wait();
  return made;
}

void Case::choose(const dnnl::primitive_desc_base& pd) const {
  while (plainest_ && dnnl_primitive_desc_next_impl(pd.get()) == dnnl_success) {
  }
}

void Case::run(const std::string& name, const dnnl::primitive_desc_base& pd,
               const std::vector<int>& inputs, const std::vector<int>& outputs) {
  choose(pd);
  std::string facts = facts_of(pd);
  description += "\n  " + name + " by " + pd.impl_info_str() + ", " + facts;
  std::unordered_map<int, memory> arguments;
  for (const std::vector<int>& list : {inputs, std::exchange(attribute_inputs_, {}), outputs}) {
    for (const int id : list) {
      const Desc desc = descs.contains(id) ? descs[id] : pd.query_md(dnnl::query::exec_arg_md, id);
      if (!descs.contains(id)) facts += shapes_of(pd, id);
      if (desc.is_zero()) continue;
      // Outputs start with values too, for those that accumulate.
      if (!values.contains(id)) values[id] = draw(volume(desc.get_dims()), desc.get_data_type());
      arguments[id] = in_place.contains(id) ? arguments.at(in_place[id]) : input_memory(id, desc);
      description += "\n    " + std::to_string(id) + ": " + text(desc);
    }
  }
  if (!pd.workspace_desc().is_zero()) {
    if (pd.get_prop_kind() == prop_kind::forward_training)
      workspace_ = {pd.workspace_desc(), engine};
    arguments[DNNL_ARG_WORKSPACE] = workspace_;
  }
  arguments[DNNL_ARG_SCRATCHPAD] = {pd.scratchpad_desc(), engine};

  dnnl::primitive(pd.get()).execute(stream, arguments);
  stream.wait();
  steps.push_back({name, facts});
  for (const int id : outputs) {
    if (!arguments.contains(id)) continue;
    record(id, arguments[id]);
    values[id] = steps.back().results.back().values;
  }
}

void Case::mark_known_fault(int argument, const Fault& fault) {
  std::vector<Result>& results = steps.back().results;
  const auto result = std::ranges::find(results, argument, &Result::argument);
  if (result == results.end()) throw std::logic_error("the last step has no such output");
  result->known_fault = fault;
}

void Case::record(int argument, const memory& from) {
  const Type type = from.get_desc().get_data_type();
  steps.back().results.push_back({argument, is_exact ? 0 : tolerance_of(type),
                                  !is_exact && is_integer(type) ? 1 : float_slack,
                                  read_memory(from)});
}

}  // namespace compare
