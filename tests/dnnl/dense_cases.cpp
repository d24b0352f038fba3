// The contractions and the BLAS-like functions.

#include <algorithm>

#include "case.hpp"

namespace compare {
namespace {

struct Types {
  Type src;
  Type weights;
  Type bias;
  Type dst;

  bool is_quantized() const { return weights == Type::s8; }
};

Types draw_types(Case& c) {
  if (c.chance(0.3)) {
    return {c.byte(), Type::s8, Type::f32, c.pick({Type::f32, Type::s32, Type::s8, Type::u8})};
  }
  const Type type = c.floating();
  return {type, type, Type::f32, type};
}

/// `mask` and `count` are those of one scale for each output channel.
void add_quantization(Case& c, int mask, std::int64_t count, bool takes_zero_points) {
  if (c.chance()) c.add_scales(DNNL_ARG_SRC);
  if (c.chance())
    c.chance() ? c.add_scales(DNNL_ARG_WEIGHTS) : c.add_scales(DNNL_ARG_WEIGHTS, mask, count);
  if (c.chance()) c.add_scales(DNNL_ARG_DST);
  if (takes_zero_points && c.chance(0.3)) c.add_zero_point(DNNL_ARG_SRC);
  if (takes_zero_points && c.chance(0.3)) c.add_zero_point(DNNL_ARG_DST);
}

Desc row_major(const Dims& dims, Type type) { return {dims, type, Dims()}; }

/// Each `make` gives the descriptor of a pass.
template <class Forward, class Data, class Weights>
void run_layer(Case& c, const std::string& name, bool trains, const Forward& make_forward,
               const Data& make_data, const Weights& make_weights) {
  const auto forward = make_forward(trains ? prop_kind::forward_training : c.forward());
  c.run(name, forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS}, {DNNL_ARG_DST});
  if (!trains) return;
  c.run(name + " backward data", make_data(forward), {DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST},
        {DNNL_ARG_DIFF_SRC});
  c.run(name + " backward weights", make_weights(forward), {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST},
        {DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS});
}

template <class Forward, class Data, class Weights>
void windows(Case& c, const std::string& name, algorithm alg) {
  Dims wide = c.image();
  const bool has_groups = c.chance(0.4);
  const auto groups = has_groups ? c.number(1, 4) : 1;
  const auto most = has_groups ? c.pick({1, 4}) : 10;
  const auto inputs = c.number(1, most);
  const auto outputs = c.number(1, most);
  Dims narrow = wide;
  Dims shape{outputs, inputs};
  if (has_groups) shape.insert(shape.begin(), groups);
  Dims strides, dilations, begin, end;
  for (std::size_t axis = 2; axis < wide.size(); ++axis) {
    shape.push_back(c.number(1, wide.size() == 5 ? 2 : 3));
    strides.push_back(c.number(1, 2));
    dilations.push_back(c.pick({0, 0, 1}));
    begin.push_back(c.number(0, shape.back() - 1));
    end.push_back(c.number(0, shape.back() - 1));
    const auto span = (shape.back() - 1) * (dilations.back() + 1) + 1;
    wide[axis] = std::max(wide[axis], span);
    narrow[axis] = (wide[axis] + begin.back() + end.back() - span) / strides.back() + 1;
  }
  const bool is_transposed = alg == algorithm::deconvolution_direct;
  Dims in = is_transposed ? narrow : wide;
  Dims out = is_transposed ? wide : narrow;
  in[1] = groups * inputs;
  out[1] = groups * outputs;

  const Types types = draw_types(c);
  const Tag tag = c.image_tag(in.size());
  const Desc src = c.or_any({in, types.src, tag});
  const Desc weights = c.or_any(row_major(shape, types.weights));
  const Desc bias = c.chance() ? c.or_any(row_major({out[1]}, types.bias)) : Desc();
  const Desc dst = c.or_any({out, types.dst, tag});
  const bool trains = !types.is_quantized() && c.chance(0.6);
  if (!trains) c.add_post_ops(out, true);
  if (types.is_quantized()) add_quantization(c, has_groups ? 3 : 1, out[1], true);
  // oneDNN's s8 kernels may want weights with sums behind them, which only its reorder writes.
  c.reordered = {DNNL_ARG_WEIGHTS};
  run_layer(
      c, name, trains,
      [&](prop_kind kind) {
        return typename Forward::primitive_desc(c.engine, kind, alg, src, weights, bias, dst,
                                                strides, dilations, begin, end, c.attr);
      },
      [&](const auto& forward) {
        return typename Data::primitive_desc(c.engine, alg, src, weights, dst, strides, dilations,
                                             begin, end, forward);
      },
      [&](const auto& forward) {
        return typename Weights::primitive_desc(c.engine, alg, src, weights, bias, dst, strides,
                                                dilations, begin, end, forward);
      });
  // oneDNN's integer sums for a single output channel can be wrong here.
  if (is_transposed && types.is_quantized() && out[1] == 1) c.mark_known_fault(DNNL_ARG_DST);
}

/// A row-major tensor whose strides, and sizes along some axes, are left to run time.
Desc with_runtime_axes(const Desc& desc, std::initializer_list<std::size_t> axes) {
  Dims dims = desc.get_dims();
  Dims strides(dims.size(), DNNL_RUNTIME_DIM_VAL);
  strides.back() = 1;
  for (const std::size_t axis : axes) dims[axis] = DNNL_RUNTIME_DIM_VAL;
  return {dims, desc.get_data_type(), strides};
}

template <class T>
std::vector<T> draw_matrix(Case& c, Type type, std::int64_t rows, std::int64_t pitch) {
  const Values drawn = c.draw(rows * pitch, type);
  return {drawn.begin(), drawn.end()};
}

}  // namespace

void convolution(Case& c) {
  windows<dnnl::convolution_forward, dnnl::convolution_backward_data,
          dnnl::convolution_backward_weights>(c, "convolution", algorithm::convolution_direct);
}

void deconvolution(Case& c) {
  windows<dnnl::deconvolution_forward, dnnl::deconvolution_backward_data,
          dnnl::deconvolution_backward_weights>(c, "deconvolution",
                                                algorithm::deconvolution_direct);
}

void inner_product(Case& c) {
  const Dims in = c.image(2, 4);
  const Dims out{in[0], c.number(1, 19)};
  Dims shape = in;
  shape[0] = out[1];
  const Types types = draw_types(c);
  const Tag tag = c.image_tag(in.size(), false);
  const Desc src = c.or_any({in, types.src, tag});
  const Desc weights = c.or_any({shape, types.weights, tag});
  const Desc bias = c.chance() ? row_major({out[1]}, types.bias) : Desc();
  const Desc dst = c.or_any(row_major(out, types.dst));
  const bool trains = !types.is_quantized() && c.chance(0.6);
  if (!trains) c.add_post_ops(out, true);
  if (types.is_quantized()) add_quantization(c, 1, out[1], false);
  c.reordered = {DNNL_ARG_WEIGHTS};
  run_layer(
      c, "inner_product", trains,
      [&](prop_kind kind) {
        return dnnl::inner_product_forward::primitive_desc(c.engine, kind, src, weights, bias, dst,
                                                           c.attr);
      },
      [&](const auto& forward) {
        return dnnl::inner_product_backward_data::primitive_desc(c.engine, src, weights, dst,
                                                                 forward);
      },
      [&](const auto& forward) {
        return dnnl::inner_product_backward_weights::primitive_desc(c.engine, src, weights, bias,
                                                                    dst, forward);
      });
}

void matmul(Case& c) {
  Dims out(c.number(0, 2));
  for (std::int64_t& size : out) size = c.number(1, 3);
  const std::size_t m = out.size();
  Dims in = out;
  Dims shape = c.broadcast(out);
  const bool has_groups = m == 0 && c.chance(0.3);
  const auto terms = has_groups ? 64 : c.number(1, 24);
  out.insert(out.end(), {c.number(1, 12), c.number(1, 20)});
  in.insert(in.end(), {out[m], terms});
  shape.insert(shape.end(), {terms, out[m + 1]});
  const Types types = has_groups ? Types{Type::f32, Type::s8, Type::f32, Type::f32} : draw_types(c);
  const int columns = 1 << (m + 1);
  using Pd = dnnl::matmul::primitive_desc;
  const std::vector inputs{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS};
  if (types.is_quantized() && !has_groups) add_quantization(c, columns, out[m + 1], true);

  if (!has_groups && c.chance(0.25)) {
    const Desc src = c.descs[DNNL_ARG_SRC] = row_major(in, types.src);
    const Desc dst = c.descs[DNNL_ARG_DST] = row_major(out, types.dst);
    Desc weights = row_major(shape, types.weights);
    if (types.is_quantized() || c.chance()) {
      return c.run(
          "matmul, run-time sizes",
          Pd(c.engine, with_runtime_axes(src, {m}), weights, with_runtime_axes(dst, {m}), c.attr),
          inputs, {DNNL_ARG_DST});
    }
    c.descs[DNNL_ARG_WEIGHTS] = weights;
    return c.run(
        "matmul, run-time sizes",
        Pd(c.engine, with_runtime_axes(src, {m, m + 1}), with_runtime_axes(weights, {m, m + 1}),
           with_runtime_axes(dst, {m, m + 1}), c.attr),
        inputs, {DNNL_ARG_DST});
  }
  std::string name = "matmul";
  if (has_groups) {
    name = "matmul, weights in groups";
    c.attr.set_fpmath_mode(dnnl::fpmath_mode::strict, true);
    c.add_grouped(DNNL_ARG_WEIGHTS, {terms / 2, 1}, 2 * out[1]);
  } else {
    c.reordered = {DNNL_ARG_WEIGHTS};
  }
  const auto layout = [&](const Dims& dims, Type type) {
    return c.or_any(c.chance(0.7) ? row_major(dims, type) : c.strided(dims, type, false));
  };
  const Desc src = layout(in, types.src);
  const Desc weights = layout(shape, types.weights);
  const Desc bias = c.chance() ? row_major(c.broadcast(out), types.bias) : Desc();
  const Desc dst = c.or_any(row_major(out, types.dst));
  c.add_post_ops(out, true);
  c.run(name, Pd(c.engine, src, weights, bias, dst, c.attr), inputs, {DNNL_ARG_DST});
}

void gemm(Case& c) {
  const auto m = c.number(1, 20);
  const auto n = c.number(1, 20);
  const auto k = c.number(1, 20);
  const char transa = c.pick({'N', 't'});
  const char transb = c.pick({'n', 'T'});
  const auto lda = (transa == 'N' ? k : m) + c.number(0, 3);
  const auto ldb = (transb == 'n' ? n : k) + c.number(0, 3);
  const auto ldc = n + c.number(0, 3);
  const float alpha = c.pick({1.0F, 1.0F, -0.5F, 3.0F});
  const float beta = c.pick({0.0F, 0.0F, 1.0F, 2.0F});
  const auto a_rows = transa == 'N' ? m : k;
  const auto b_rows = transb == 'n' ? k : n;
  const auto finish = [&](const char* name, dnnl::status status, const Result& result) {
    c.steps.push_back({name, std::to_string(static_cast<int>(status)), {result}});
  };

  const auto a = draw_matrix<float>(c, Type::f32, a_rows, lda);
  const auto b = draw_matrix<float>(c, Type::f32, b_rows, ldb);
  auto floats = draw_matrix<float>(c, Type::f32, m, ldc);
  dnnl::status status = dnnl::sgemm(transa, transb, m, n, k, alpha, a.data(), lda, b.data(), ldb,
                                    beta, floats.data(), ldc);
  finish("sgemm", status, {.tolerance = 2e-5, .values = {floats.begin(), floats.end()}});

  const char offsetc = c.pick({'F', 'C', 'r'});
  const auto ao = static_cast<std::int8_t>(c.pick({0, 3}));
  const auto bo = static_cast<std::int8_t>(c.pick({0, -2}));
  const auto unsigned_a = draw_matrix<std::uint8_t>(c, Type::u8, a_rows, lda);
  const auto signed_a = draw_matrix<std::int8_t>(c, Type::s8, a_rows, lda);
  const auto signed_b = draw_matrix<std::int8_t>(c, Type::s8, b_rows, ldb);
  const auto offsets = draw_matrix<std::int32_t>(c, Type::s32, 1, std::max(m, n));
  const double slack = alpha == -0.5F ? 1 : 0;
  auto sums = draw_matrix<std::int32_t>(c, Type::s32, m, ldc);
  status = dnnl::gemm_u8s8s32(transa, transb, offsetc, m, n, k, alpha, unsigned_a.data(), lda, ao,
                              signed_b.data(), ldb, bo, beta, sums.data(), ldc, offsets.data());
  finish("gemm_u8s8s32", status, {.slack = slack, .values = {sums.begin(), sums.end()}});
  sums = draw_matrix<std::int32_t>(c, Type::s32, m, ldc);
  status = dnnl::gemm_s8s8s32(transa, transb, offsetc, m, n, k, alpha, signed_a.data(), lda, ao,
                              signed_b.data(), ldb, bo, beta, sums.data(), ldc, offsets.data());
  finish("gemm_s8s8s32", status, {.slack = slack, .values = {sums.begin(), sums.end()}});
}

}  // namespace compare
