// The element-wise primitives, the normalizations and the windows.

#include "case.hpp"

namespace compare {
namespace {

using Flags = dnnl::normalization_flags;

Desc image_desc(Case& c, Type type, int least_rank = 3, int most_rank = 5) {
  const Dims dims = c.image(least_rank, most_rank);
  return {dims, type, c.image_tag(dims.size())};
}

bool is_floating(const Desc& desc) {
  const Type type = desc.get_data_type();
  return type == Type::f32 || type == Type::bf16 || type == Type::f16;
}

bool has(Flags flags, Flags flag) { return (flags & flag) != Flags::none; }

Flags draw_flags(Case& c) {
  Flags flags = Flags::none;
  for (const Flags flag : {Flags::use_global_stats, Flags::use_scale, Flags::use_shift}) {
    if (c.chance(0.4)) flags |= flag;
  }
  return flags;
}

/// `backward(prop_kind)` makes the descriptor of the backward pass.
template <class Backward>
void run_norm(Case& c, const std::string& name, const dnnl::primitive_desc_base& forward,
              std::int64_t statistics, const Backward& backward) {
  const auto flags = forward.get_flags<Flags>();
  const bool trains = forward.get_prop_kind() == prop_kind::forward_training;
  std::vector<int> moments{DNNL_ARG_VARIANCE};
  if (!has(flags, Flags::rms_norm)) moments.push_back(DNNL_ARG_MEAN);
  std::vector<int> inputs{DNNL_ARG_SRC};
  std::vector<int> outputs{DNNL_ARG_DST};
  std::vector<int> backward_inputs = moments;
  std::vector<int> gradients{DNNL_ARG_DIFF_SRC};
  backward_inputs.insert(backward_inputs.end(), {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST});
  if (has(flags, Flags::use_global_stats)) {
    c.values[DNNL_ARG_VARIANCE] = c.draw(statistics, 0.5, 2);
    inputs.insert(inputs.end(), moments.begin(), moments.end());
  } else if (trains) {
    outputs.insert(outputs.end(), moments.begin(), moments.end());
  }
  if (has(flags, Flags::use_scale)) {
    inputs.push_back(DNNL_ARG_SCALE);
    backward_inputs.push_back(DNNL_ARG_SCALE);
    gradients.push_back(DNNL_ARG_DIFF_SCALE);
  }
  if (has(flags, Flags::use_shift)) {
    inputs.push_back(DNNL_ARG_SHIFT);
    gradients.push_back(DNNL_ARG_DIFF_SHIFT);
  }
  const bool has_parameters = gradients.size() > 1;
  if (has(flags, Flags::fuse_norm_add_relu)) {
    inputs.push_back(DNNL_ARG_SRC_1);
    gradients.push_back(DNNL_ARG_DIFF_SRC_1);
  }
  c.run(name, forward, inputs, outputs);
  if (!trains) return;
  c.run(name + " backward",
        backward(has_parameters || c.chance() ? prop_kind::backward : prop_kind::backward_data),
        backward_inputs, gradients);
  // oneDNN's gradient of RMS normalization has the term for a mean that was never subtracted.
  if (has(flags, Flags::rms_norm) && !has(flags, Flags::use_global_stats)) {
    c.mark_known_fault(DNNL_ARG_DIFF_SRC);
  }
}

/// Large enough that few elements with a tiny variance don't magnify rounding errors.
constexpr float epsilon = 0.125F;

}  // namespace

void eltwise(Case& c) {
  constexpr int functions = dnnl_eltwise_hardswish - dnnl_eltwise_relu + 1;
  const auto index = c.number(0, functions + 6);
  const bool from_dst = index >= functions;
  const auto alg = static_cast<algorithm>(
      from_dst ? dnnl_eltwise_relu_use_dst_for_bwd + index - functions : dnnl_eltwise_relu + index);
  const auto alpha = static_cast<float>(c.real(0.1, 0.9));
  const auto beta = static_cast<float>(alg == algorithm::eltwise_hardswish ||
                                               alg == algorithm::eltwise_hardsigmoid
                                           ? c.real(0.2, 0.7)
                                           : c.real(1, 1.8));
  const Type type = alg == algorithm::eltwise_relu ? c.any_type() : c.floating();
  const Desc src = c.chance(0.7) ? image_desc(c, type, 2) : c.strided(c.image(2), type);
  if (alg == algorithm::eltwise_log || alg == algorithm::eltwise_pow ||
      alg == algorithm::eltwise_sqrt || alg == algorithm::eltwise_sqrt_use_dst_for_bwd) {
    c.values[DNNL_ARG_SRC] = c.draw(volume(src.get_dims()), 0.1, 3);
  }
  const bool trains = c.chance(0.7) && alg != algorithm::eltwise_round && is_floating(src);
  if (!trains) c.add_post_ops(src.get_dims());
  if (!trains && c.chance()) c.in_place[DNNL_ARG_DST] = DNNL_ARG_SRC;
  const dnnl::eltwise_forward::primitive_desc forward(
      c.engine, trains ? prop_kind::forward_training : c.forward(), alg, src, src, alpha, beta,
      c.attr);
  c.run("eltwise", forward, {DNNL_ARG_SRC}, {DNNL_ARG_DST});
  if (!trains) return;
  c.run("eltwise backward",
        dnnl::eltwise_backward::primitive_desc(c.engine, alg, c.or_any(src), src, src, alpha, beta,
                                               forward),
        {from_dst ? DNNL_ARG_DST : DNNL_ARG_SRC, DNNL_ARG_DIFF_DST}, {DNNL_ARG_DIFF_SRC});
}

void binary(Case& c) {
  const auto alg = static_cast<algorithm>(c.number(dnnl_binary_add, dnnl_binary_select));
  const Desc src0 = image_desc(c, c.any_type(), 2);
  const Dims dims = src0.get_dims();
  const Dims part = c.chance() ? dims : c.broadcast(dims);
  const Desc src1 = c.or_any(c.strided(part, c.any_type(), false));
  const Desc dst = c.or_any({dims, c.any_type(), c.image_tag(dims.size())});
  if (alg == algorithm::binary_div) c.values[DNNL_ARG_SRC_1] = c.draw(volume(part), 1, 4);
  c.add_post_ops(dims, true);
  for (const int argument : {DNNL_ARG_SRC_0, DNNL_ARG_SRC_1}) {
    if (c.chance(0.3)) c.add_scales(argument);
  }
  using Pd = dnnl::binary::primitive_desc;
  if (alg != algorithm::binary_select) {
    return c.run("binary", Pd(c.engine, alg, src0, src1, dst, c.attr),
                 {DNNL_ARG_SRC_0, DNNL_ARG_SRC_1}, {DNNL_ARG_DST});
  }
  c.values[DNNL_ARG_SRC_2] = c.draw(volume(dims), 0, 2);
  const Desc condition(dims, Type::s8, c.image_tag(dims.size(), false));
  c.run("binary", Pd(c.engine, alg, src0, src1, condition, dst, c.attr),
        {DNNL_ARG_SRC_0, DNNL_ARG_SRC_1, DNNL_ARG_SRC_2}, {DNNL_ARG_DST});
}

void sum(Case& c) {
  const Dims dims = c.image(2);
  const Type type = c.any_type();
  std::vector<Desc> srcs;
  std::vector<float> scales;
  std::vector<int> inputs;
  for (auto count = c.number(1, 5); count > 0; --count) {
    inputs.push_back(DNNL_ARG_MULTIPLE_SRC + static_cast<int>(srcs.size()));
    srcs.emplace_back(dims, type, c.image_tag(dims.size()));
    scales.push_back(c.pick({1.0F, 0.25F, 2.0F}));
  }
  const Desc dst = c.or_any({dims, c.any_type(), c.image_tag(dims.size())});
  using Pd = dnnl::sum::primitive_desc;
  c.run("sum",
        c.chance() ? Pd(c.engine, scales, srcs, c.attr) : Pd(c.engine, dst, scales, srcs, c.attr),
        inputs, {DNNL_ARG_DST});
}

void prelu(Case& c) {
  const Desc src = image_desc(c, c.floating(), 2);
  const Dims part = c.broadcast(src.get_dims());
  const Desc slope = c.or_any({part, src.get_data_type(), c.image_tag(part.size(), false)});
  const dnnl::prelu_forward::primitive_desc forward(c.engine, prop_kind::forward_training, src,
                                                    slope, c.or_any(src), c.attr);
  c.run("prelu", forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS}, {DNNL_ARG_DST});
  constexpr double unwritten = 64;
  c.values[DNNL_ARG_DIFF_SRC] = Values(volume(src.get_dims()), unwritten);
  c.values[DNNL_ARG_DIFF_WEIGHTS] = Values(volume(part), unwritten);
  c.run("prelu backward",
        dnnl::prelu_backward::primitive_desc(c.engine, src, slope, c.or_any(src), slope, src,
                                             forward),
        {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST},
        {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_WEIGHTS});
  // With a slope for each channel and row, oneDNN leaves both gradients unwritten.
  if (part.size() == 4 && part[0] == 1 && part[1] == src.get_dims()[1] && part[2] > 1 &&
      part[3] == 1) {
    for (const int gradient : {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_WEIGHTS}) {
      c.mark_known_fault(gradient,
                         [](std::size_t, double, double theirs) { return theirs == unwritten; });
    }
  }
}

void softmax(Case& c) {
  const bool trains = c.chance();
  const Desc src = image_desc(c, trains || c.chance() ? c.floating() : c.byte(), 2);
  const algorithm alg = c.pick({algorithm::softmax_accurate, algorithm::softmax_log});
  const int axis = static_cast<int>(c.number(0, src.get_ndims() - 1));
  if (!trains) c.add_post_ops(src.get_dims());
  if (!is_floating(src)) {
    c.add_scales(DNNL_ARG_SRC);
    c.add_scales(DNNL_ARG_DST);
  }
  const Desc dst =
      trains ? c.or_any(src) : Desc(src.get_dims(), c.pick({Type::f32, Type::s8}), Tag::any);
  const dnnl::softmax_forward::primitive_desc forward(
      c.engine, trains ? prop_kind::forward_training : c.forward(), alg, src, dst, axis, c.attr);
  c.run("softmax", forward, {DNNL_ARG_SRC}, {DNNL_ARG_DST});
  if (!trains) return;
  c.run(
      "softmax backward",
      dnnl::softmax_backward::primitive_desc(c.engine, alg, c.or_any(src), src, src, axis, forward),
      {DNNL_ARG_DST, DNNL_ARG_DIFF_DST}, {DNNL_ARG_DIFF_SRC});
}

void reduction(Case& c) {
  const auto alg =
      static_cast<algorithm>(c.number(dnnl_reduction_max, dnnl_reduction_norm_lp_power_p_sum));
  const bool takes_integers =
      alg < algorithm::reduction_norm_lp_max && alg != algorithm::reduction_mul;
  Dims dims = c.image(2);
  Dims kept = c.broadcast(dims);
  const auto axis = c.number(0, std::ssize(dims) - 1);
  dims[axis] += 1;
  kept[axis] = 1;
  const Desc src(dims, takes_integers && c.chance(0.3) ? c.byte() : c.floating(),
                 c.image_tag(dims.size()));
  if (alg == algorithm::reduction_mul) c.values[DNNL_ARG_SRC] = c.draw(volume(dims), 0.9, 1.1);
  const Desc dst = c.or_any(
      {kept, c.chance() ? src.get_data_type() : Type::f32, c.image_tag(dims.size(), false)});
  c.add_post_ops(kept, true);
  const float power = c.pick({1.0F, 2.0F, 1.5F});
  c.run(
      "reduction",
      dnnl::reduction::primitive_desc(c.engine, alg, src, dst, power, c.pick({0.0F, 3.0F}), c.attr),
      {DNNL_ARG_SRC}, {DNNL_ARG_DST});
}

void batch_norm(Case& c) {
  const Desc src = image_desc(c, c.floating(), 2);
  const Flags flags = draw_flags(c) | c.pick({Flags::none, Flags::none, Flags::fuse_norm_relu,
                                              Flags::fuse_norm_add_relu});
  const dnnl::batch_normalization_forward::primitive_desc forward(
      c.engine, c.forward(), src, c.or_any(src), epsilon, flags, c.attr);
  run_norm(c, "batch_norm", forward, src.get_dims()[1], [&](prop_kind kind) {
    return dnnl::batch_normalization_backward::primitive_desc(c.engine, kind, c.or_any(src), src,
                                                              src, epsilon, flags, forward);
  });
}

void group_norm(Case& c) {
  Dims dims = c.image();
  const auto groups = c.number(1, 4);
  dims[1] = groups * c.number(1, 5);
  const prop_kind kind = c.forward();
  const bool infers = kind == prop_kind::forward_inference;
  const Desc src(dims, infers && c.chance(0.3) ? c.byte() : c.floating(),
                 c.image_tag(dims.size(), false));
  if (infers) c.add_post_ops(dims);
  if (!is_floating(src)) {
    c.add_scales(DNNL_ARG_SRC);
    c.add_scales(DNNL_ARG_DST);
  }
  const Flags flags = draw_flags(c);
  const dnnl::group_normalization_forward::primitive_desc forward(
      c.engine, kind, src, c.or_any(src), groups, epsilon, flags, c.attr);
  run_norm(c, "group_norm", forward, dims[0] * groups, [&](prop_kind backward) {
    return dnnl::group_normalization_backward::primitive_desc(
        c.engine, backward, c.or_any(src), src, src, groups, epsilon, flags, forward);
  });
}

void layer_norm(Case& c) {
  const Dims dims = c.image(2, 4);
  const Dims outer(dims.begin(), dims.end() - 1);
  const prop_kind kind = c.forward();
  const bool infers = kind == prop_kind::forward_inference;
  const Type type = infers && c.chance(0.3) ? c.byte() : c.floating();
  const Desc src = c.chance() ? Desc(dims, type, Dims()) : c.strided(dims, type, false);
  const Desc statistics = c.chance() ? Desc() : c.or_any(c.strided(outer, Type::f32, false));
  if (infers) c.add_post_ops(dims);
  if (!is_floating(src)) {
    c.add_scales(DNNL_ARG_SRC);
    c.add_scales(DNNL_ARG_DST);
  }
  const Flags flags = draw_flags(c) | (c.chance(0.3) ? Flags::rms_norm : Flags::none);
  const Type parameters = c.floating();
  const dnnl::layer_normalization_forward::primitive_desc forward(
      c.engine, kind, src, c.or_any(src), statistics, parameters, epsilon, flags, c.attr);
  run_norm(c, "layer_norm", forward, volume(outer), [&](prop_kind backward) {
    return dnnl::layer_normalization_backward::primitive_desc(c.engine, backward, c.or_any(src),
                                                              src, src, statistics, parameters,
                                                              parameters, epsilon, flags, forward);
  });
}

void pooling(Case& c) {
  Dims in = c.image();
  Dims out = in;
  Dims strides, kernel, dilations, begin, end;
  for (std::size_t axis = 2; axis < in.size(); ++axis) {
    strides.push_back(c.number(1, 3));
    kernel.push_back(c.number(1, 3));
    dilations.push_back(c.pick({0, 0, 1}));
    begin.push_back(c.number(0, kernel.back() - 1));
    end.push_back(c.number(0, kernel.back() - 1));
    const auto span = (kernel.back() - 1) * (dilations.back() + 1) + 1;
    in[axis] = std::max(in[axis], span);
    out[axis] = (in[axis] + begin.back() + end.back() - span) / strides.back() + 1;
  }
  const algorithm alg = c.pick({algorithm::pooling_max, algorithm::pooling_avg_include_padding,
                                algorithm::pooling_avg_exclude_padding});
  const bool trains = c.chance();
  const Type type = trains ? c.floating() : c.any_type();
  const Tag tag = c.image_tag(in.size());
  const Desc src(in, type, tag);
  const Desc dst = c.or_any({out, type, tag});
  if (!trains) c.add_post_ops(out);
  const dnnl::pooling_forward::primitive_desc forward(
      c.engine, trains ? prop_kind::forward_training : prop_kind::forward_inference, alg, src, dst,
      strides, kernel, dilations, begin, end, c.attr);
  c.run("pooling", forward, {DNNL_ARG_SRC}, {DNNL_ARG_DST});
  if (!trains) return;
  c.run("pooling backward",
        dnnl::pooling_backward::primitive_desc(c.engine, alg, c.or_any(src), dst, strides, kernel,
                                               dilations, begin, end, forward),
        {DNNL_ARG_DIFF_DST}, {DNNL_ARG_DIFF_SRC});
}

void resampling(Case& c) {
  const bool trains = c.chance();
  const Dims in = c.image();
  const Type type = trains ? c.floating() : c.any_type();
  const Tag tag = c.image_tag(in.size());
  const Desc src(in, type, tag);
  const algorithm alg = c.pick({algorithm::resampling_nearest, algorithm::resampling_linear});
  Dims out = in;
  std::vector<float> factors;
  for (std::size_t axis = 2; axis < in.size(); ++axis) {
    out[axis] = c.number(1, in.size() == 5 ? 4 : 8);
    factors.push_back((static_cast<float>(out[axis]) + 0.5F) / static_cast<float>(in[axis]));
  }
  const Desc dst(out, type, tag);
  if (!trains) c.add_post_ops(out, true);
  using Pd = dnnl::resampling_forward::primitive_desc;
  const prop_kind kind = trains ? prop_kind::forward_training : prop_kind::forward_inference;
  const Pd forward = c.chance() ? Pd(c.engine, kind, alg, factors, src, c.attr)
                                : Pd(c.engine, kind, alg, src, c.or_any(dst), c.attr);
  c.run("resampling", forward, {DNNL_ARG_SRC}, {DNNL_ARG_DST});
  if (!trains) return;
  c.run("resampling backward",
        dnnl::resampling_backward::primitive_desc(c.engine, alg, c.or_any(src), dst, forward),
        {DNNL_ARG_DIFF_DST}, {DNNL_ARG_DIFF_SRC});
}

void lrn(Case& c) {
  const Desc src = image_desc(c, c.floating());
  const algorithm alg = c.pick({algorithm::lrn_across_channels, algorithm::lrn_within_channel});
  const auto size = c.number(1, 5);
  const auto alpha = static_cast<float>(c.real(0.1, 1));
  const float beta = c.pick({0.75F, 0.5F});
  const float k = c.pick({1.0F, 2.0F});
  const dnnl::lrn_forward::primitive_desc forward(c.engine, prop_kind::forward_training, alg, src,
                                                  c.or_any(src), size, alpha, beta, k, c.attr);
  c.run("lrn", forward, {DNNL_ARG_SRC}, {DNNL_ARG_DST});
  c.run("lrn backward",
        dnnl::lrn_backward::primitive_desc(c.engine, alg, c.or_any(src), src, src, size, alpha,
                                           beta, k, forward),
        {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST}, {DNNL_ARG_DIFF_SRC});
}

}  // namespace compare
