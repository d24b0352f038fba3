// Descriptors, names, and the primitives that copy.

#include <dnnl_debug.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "case.hpp"
#include "treadle/numeric/types.hpp"

namespace compare {
namespace {

template <class Enum>
std::string names(const char* (*name)(Enum), int first, int last) {
  std::string all;
  for (int value = first; value <= last; ++value)
    all += name(static_cast<Enum>(value)) + std::string(" ");
  return all;
}

int rank_of(Tag tag) {
  const std::string name = dnnl_fmt_tag2str(static_cast<dnnl_format_tag_t>(tag));
  return static_cast<int>(std::ranges::find_if(name, ::isdigit) - name.begin());
}

/// One of those that are small enough for a test.
Tag any_tag(Case& c) {
  while (true) {
    const auto tag = static_cast<Tag>(c.number(dnnl_a, dnnl_format_tag_last - 1));
    if (Desc(Dims(rank_of(tag), 2), Type::u8, tag).get_size() <= 4096) return tag;
  }
}

std::string reshaped(const Desc& desc, const Dims& dims) {
  const Desc made = desc.reshape(dims, true);
  return " to " + text(dims) + ": " + (made ? text(made) : "impossible");
}

/// What comes back from the getters of a clone of attributes that have everything set.
std::string attribute_facts() {
  dnnl::post_ops chain;
  chain.append_sum(0.5F, 3, Type::u8);
  chain.append_eltwise(algorithm::eltwise_clip, 1, 2);
  chain.append_binary(algorithm::binary_max, {{2, 3}, Type::s8, Tag::ba});
  chain.append_prelu(5);
  chain.append_dw(Type::s8, Type::f32, Type::u8, 3, 2, 1);
  dnnl::primitive_attr set;
  set.set_post_ops(chain);
  set.set_fpmath_mode(dnnl::fpmath_mode::tf32, true);
  set.set_accumulation_mode(dnnl::accumulation_mode::relaxed);
  set.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  set.set_rounding_mode(DNNL_ARG_DST, dnnl::rounding_mode::stochastic);
  set.set_deterministic(true);
  set.set_dropout({{4}, Type::u8, Tag::a});
  set.set_rnn_data_qparams(6, 7);
  set.set_rnn_weights_qparams(24, {8, 9});
  dnnl_primitive_attr_t clone = nullptr;
  dnnl_primitive_attr_clone(&clone, set.get());
  dnnl::primitive_attr attr(clone);
  chain = attr.get_post_ops();

  std::string facts;
  const auto add = [&](auto... values) {
    ((facts += std::to_string(static_cast<double>(values)) + " "), ...);
  };
  float x = 0, y = 0;
  int number = 0;
  bool flag = false;
  Type type{}, bias_type{}, dst_type{};
  memory::dim kernel = 0, stride = 0, padding = 0;
  algorithm alg{};
  dnnl::fpmath_mode math{};
  Desc operand, mask;
  std::vector<float> scales;
  for (int i = 0; i < chain.len(); ++i) add(chain.kind(i));
  chain.get_params_sum(0, x, number, type);
  add(x, number, type);
  chain.get_params_eltwise(1, alg, x, y);
  add(alg, x, y);
  chain.get_params_binary(2, alg, operand);
  chain.get_params_prelu(3, number);
  chain.get_params_dw(4, type, bias_type, dst_type, kernel, stride, padding);
  add(alg, number, type, bias_type, dst_type, kernel, stride, padding);
  attr.get_fpmath_mode(math, flag);
  attr.get_dropout(mask);
  attr.get_rnn_data_qparams(x, y);
  attr.get_rnn_weights_qparams(number, scales);
  add(math, flag, x, y, number, scales.size(), scales.back(), attr.get_accumulation_mode(),
      attr.get_scratchpad_mode(), attr.get_rounding_mode(DNNL_ARG_DST),
      attr.get_rounding_mode(DNNL_ARG_DIFF_SRC), attr.get_deterministic());
  return facts + text(operand) + " " + text(mask);
}

}  // namespace

void constants(Case& c) {
  c.steps.push_back({"attributes", attribute_facts()});
  c.steps.push_back(
      {"names",
       names(dnnl_status2str, 0, dnnl_not_required) + names(dnnl_dt2str, 0, dnnl_f4_e2m1) +
           names(dnnl_fpmath_mode2str, 0, 4) + names(dnnl_accumulation_mode2str, 0, 5) +
           names(dnnl_engine_kind2str, 0, 2) + names(dnnl_sparse_encoding2str, 0, 3) +
           names(dnnl_fmt_tag2str, 0, dnnl_format_tag_last - 1) + names(dnnl_fmt_kind2str, 0, 2) +
           names(dnnl_prop_kind2str, dnnl_forward, dnnl_forward) +
           names(dnnl_prim_kind2str, 0, dnnl_group_normalization) +
           names(dnnl_alg_kind2str, dnnl_eltwise_relu, dnnl_eltwise_hardswish) +
           names(dnnl_alg_kind2str, dnnl_resampling_nearest, dnnl_reduction_norm_lp_power_p_sum) +
           names(dnnl_rnn_flags2str, 0, 1) + names(dnnl_rnn_direction2str, 0, 4) +
           names(dnnl_scratchpad_mode2str, 0, 1) + names(dnnl_rounding_mode2str, 0, 1) +
           names(dnnl_quantization_mode2str, 0, 3) + names(dnnl_cpu_isa2str, 0, 1) +
           names(dnnl_cpu_isa_hints2str, 0, 1) + names(dnnl_runtime2str, 0, 2)});

  for (int value = dnnl_a; value < dnnl_format_tag_last; ++value) {
    const auto tag = static_cast<Tag>(value);
    Dims dims(rank_of(tag));
    for (std::int64_t& size : dims) size = c.number(2, dims.size() > 6 ? 5 : 150);
    const Type type = c.pick({Type::f32, Type::bf16, Type::u8, Type::s4, Type::f64});
    Dims open = dims;
    open[c.number(0, std::ssize(dims) - 1)] = DNNL_RUNTIME_DIM_VAL;
    // oneDNN's header has a few tags that its library refuses.
    const Desc desc(dims, type, tag, true);
    c.steps.push_back({.name = "tag", .is_refused = !desc});
    if (desc) c.steps.back().facts = text(desc) + ", " + text(Desc(open, type, tag));
  }
}

void views(Case& c) {
  // oneDNN refuses some reshapes only because of the stride of an axis of size 1.
  Dims dims = c.image(4, 4);
  for (std::int64_t& size : dims) ++size;
  const Desc desc = c.chance() ? Desc(dims, Type::f32, c.image_tag(4)) : c.strided(dims, Type::s8);
  std::vector<int> places(4);
  std::iota(places.begin(), places.end(), 0);
  for (int& place : places) std::swap(place, places[c.number(0, 3)]);
  Desc copy = desc;
  std::string facts = text(desc) + " permuted " + text(desc.permute_axes(places)) +
                      (Desc(copy.get_blob()) == desc ? " same" : " other");
  // What oneDNN's documentation promises for each of its four basic steps.
  if (desc.get_inner_nblks() == 0) {
    facts += reshaped(desc, {dims[0], 1, dims[1], dims[2], dims[3], 1});
    facts += reshaped(desc, {dims[0], dims[1], dims[2] * dims[3]});
    facts += reshaped(desc, {volume(dims)});
    if (dims[1] % 2 == 0) facts += reshaped(desc, {dims[0], 2, dims[1] / 2, dims[2], dims[3]});
  } else {
    facts += reshaped(desc, {dims[0], dims[1], dims[2] * dims[3]});
  }
  const std::int64_t first =
      desc.get_inner_nblks() == 0 ? c.number(0, dims[1] - 1) : dims[1] / 16 * 16;
  facts += " part " + text(desc.submemory_desc({1, dims[1] - first, dims[2], 1},
                                               {dims[0] - 1, first, 0, c.number(0, dims[3] - 1)}));
  c.steps.push_back({"views", facts});
}

void reorder(Case& c) {
  const Tag tag = any_tag(c);
  Dims dims(rank_of(tag));
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    dims[axis] = c.number(1, dims.size() > 6 ? 2 : axis < 2 ? 11 : 3);
  }
  const auto type = [&] {
    return c.chance(0.9) ? c.any_type() : c.pick({Type::f8_e4m3, Type::f8_e5m2});
  };
  Desc src(dims, type(), tag);
  Desc dst = c.strided(dims, type());
  if (c.chance()) std::swap(src, dst);
  c.is_exact = c.chance();
  if (!c.is_exact) {
    const auto axis = c.number(0, std::ssize(dims) - 1);
    const int scaled = c.pick({DNNL_ARG_SRC, DNNL_ARG_DST});
    c.add_scales(scaled, 1 << axis, dims[axis]);
    if (src.get_data_type() == Type::u8) c.add_zero_point(DNNL_ARG_SRC);
    if (dst.get_data_type() == Type::u8) c.add_zero_point(DNNL_ARG_DST);
    if (c.chance(0.3) && scaled == DNNL_ARG_SRC) {
      dnnl::post_ops chain;
      chain.append_sum(0.5F);
      c.attr.set_post_ops(chain);
    }
  }
  c.run("reorder", dnnl::reorder::primitive_desc(c.engine, src, c.engine, dst, c.attr),
        {DNNL_ARG_SRC}, {DNNL_ARG_DST});
  // oneDNN rounds f32 to f16 first, and so twice, which can move a result by one step. With scales,
  // the tolerance covers that.
  const Type to = dst.get_data_type();
  if (c.is_exact && src.get_data_type() == Type::f32 &&
      (to == Type::f8_e4m3 || to == Type::f8_e5m2)) {
    c.mark_known_fault(
        DNNL_ARG_DST, [to, given = c.values[DNNL_ARG_SRC]](std::size_t i, double, double theirs) {
          const float once = treadle::half(given[i]);
          return theirs ==
                 (to == Type::f8_e4m3 ? float{treadle::e4m3(once)} : float{treadle::e5m2(once)});
        });
  }

  const Dims shape{c.number(1, 9), c.number(1, 9)};
  const Dims open{DNNL_RUNTIME_DIM_VAL, DNNL_RUNTIME_DIM_VAL};
  c.values.clear();
  c.descs = {{DNNL_ARG_SRC, {shape, Type::f32, Tag::ab}},
             {DNNL_ARG_DST, {shape, Type::s8, Tag::ba}}};
  c.is_exact = true;
  c.run("reorder, run-time sizes",
        dnnl::reorder::primitive_desc(c.engine, {open, Type::f32, Tag::ab}, c.engine,
                                      {open, Type::s8, Tag::ba}),
        {DNNL_ARG_SRC}, {DNNL_ARG_DST});
}

void concat(Case& c) {
  Dims dims = c.image(2, 5);
  const int axis = static_cast<int>(c.number(0, std::ssize(dims) - 1));
  const Type type = c.any_type();
  c.is_exact = c.chance(0.7);
  std::vector<Desc> srcs;
  std::vector<int> inputs;
  std::int64_t total = 0;
  for (auto count = c.number(1, 4); count > 0; --count) {
    total += dims[axis] = c.number(1, 9);
    inputs.push_back(DNNL_ARG_MULTIPLE_SRC + static_cast<int>(srcs.size()));
    srcs.emplace_back(dims, type, c.image_tag(dims.size()));
    if (!c.is_exact && c.chance()) c.add_scales(inputs.back());
  }
  dims[axis] = total;
  const Desc dst = c.or_any({dims, c.any_type(), c.image_tag(dims.size(), false)});
  using Pd = dnnl::concat::primitive_desc;
  c.run("concat",
        c.chance() ? Pd(c.engine, axis, srcs, c.attr) : Pd(c.engine, dst, axis, srcs, c.attr),
        inputs, {DNNL_ARG_DST});
}

void shuffle(Case& c) {
  Dims dims = c.image(2, 5);
  const int axis = static_cast<int>(c.number(0, std::ssize(dims) - 1));
  const int group = static_cast<int>(c.number(1, 4));
  dims[axis] = group * c.number(1, 4);
  const Desc src(dims, c.any_type(), c.image_tag(dims.size()));
  c.is_exact = true;
  const dnnl::shuffle_forward::primitive_desc forward(c.engine, prop_kind::forward_training, src,
                                                      c.or_any(src), axis, group, c.attr);
  c.run("shuffle", forward, {DNNL_ARG_SRC}, {DNNL_ARG_DST});
  c.run("shuffle backward",
        dnnl::shuffle_backward::primitive_desc(c.engine, c.or_any(src), src, axis, group, forward),
        {DNNL_ARG_DIFF_DST}, {DNNL_ARG_DIFF_SRC});
}

}  // namespace compare
