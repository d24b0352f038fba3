// Random problems of matmul, inner product, convolution, deconvolution and recurrent networks.

#include <algorithm>

#include "draft.hpp"

namespace treadle::cli {
namespace {

using Int = std::int64_t;

Int elements_of(const Dims& dims) {
  Int product = 1;
  for (const Int size : dims) product *= std::max<Int>(size, 1);
  return product;
}

/// Whether a product suits the draft's budget, where a multiplication costs the reference far less
/// than an element. Small ones come only in small drafts, since they would be most of the draws.
bool suits(const Draft& d, Int elements, Int multiplications) {
  const Int cost = elements + multiplications / 64;
  return cost <= 8 * d.budget() && (cost >= d.budget() / 2 || d.budget() <= 1 << 11);
}

struct FactorTypes {
  std::string src;
  std::string weights;
  std::string dst;
};

FactorTypes draw_types(Draft& d, bool forward, bool has_fp8) {
  FactorTypes types{d.float_type(), d.float_type(), d.one_in(5) ? "f32" : d.float_type()};
  if (!forward) return types;
  const std::string narrow = has_fp8 ? "s8 u8 e4m3 e5m2" : "s8 u8";
  if (d.one_in(4)) {
    types = {d.word("s8 u8"), d.word("s8 s8 u8"), d.word("s32 s32 f32 bf16 f16 s8 u8")};
  } else if (has_fp8 && d.one_in(8)) {
    types = {d.word("e4m3 e5m2"), d.word("e4m3 e5m2"), d.word("f32 bf16 f16 e4m3 e5m2")};
  } else if (d.odd()) {
    std::string& factor = d.one_in(3) ? types.src : types.weights;
    factor = d.word(narrow);
  }
  if (d.odd()) types.dst = d.word("f32 bf16 f16 s32 " + narrow);
  return types;
}

void write_types(Draft& d, const FactorTypes& types) {
  d << " --dt=" << types.src << ":" << types.weights << ":" << types.dst;
  if (d.one_in(types.src == "f32" ? 2 : 10)) d << " --attr-fpmath=" << d.word("tf32 tf32 bf16 any");
}

/// `usual` lists the tags that the fast kernels take.
std::string draw_tag(Draft& d, const Dims& dims, Draft::Role role, std::string_view usual,
                     int whole_axis = -1) {
  const std::string tag = d.odd() && d.one_in(2) ? d.dense_tag(dims, whole_axis) : d.word(usual);
  return tag != "any" && d.odd() && d.one_in(2) ? d.with_strides(dims, tag, role) : tag;
}

/// The options of the three drivers that have a direction.
void write_layer(Draft& d, const Dims& src, const Dims& weights, const Dims& dst,
                 std::string_view weight_tags) {
  const std::string direction = d.word("FWD_B FWD_B FWD_I BWD_D BWD_D BWD_W BWD_WB");
  const bool forward = direction.starts_with("FWD");
  const FactorTypes types = draw_types(d, forward, false);
  d << " --dir=" << direction;
  write_types(d, types);
  if (direction.ends_with('B') && d.one_in(2)) d << " --bia-dt=" << d.type(forward);
  const auto role = [](bool is_written) { return is_written ? Draft::output : Draft::input; };
  const std::string usual = d.one_in(12) ? "aBx16b" : d.word("axb axb axb abx");
  d << " --stag=" << draw_tag(d, src, role(direction == "BWD_D"), usual)
    << " --wtag=" << draw_tag(d, weights, role(direction.starts_with("BWD_W")), weight_tags)
    << " --dtag=" << draw_tag(d, dst, role(forward), usual);
  if (!forward) return;
  d.post_ops(dst, types.dst);
  d.quantization({{"src", src.size()}, {"wei", weights.size()}, {"dst", dst.size()}},
                 types.weights.ends_with('8'));
}

/// A convolution's shapes. The members of its window have the axes of the images.
struct ConvolutionShape {
  Int groups = 1;
  Dims wide;
  Dims narrow;
  Dims kernel;
  Dims strides;
  Dims gaps;
  Dims padding;
};

enum class Channels : std::uint8_t { dense, few, grouped, depthwise };

ConvolutionShape draw_convolution(Draft& d, int rank, Channels channels) {
  const auto some = [&](Int most) {
    return d.extent(d.one_in(2) ? d.size(most) : d.between(1, most));
  };
  Dims dims{d.extent(d.size(d.one_in(8) ? 70 : 4)), some(d.one_in(8) ? 600 : 160)};
  for (int axis = 2; axis < rank; ++axis) dims.push_back(d.size(rank == 3 ? 600 : 70));
  ConvolutionShape c{1, dims, dims, dims, dims, dims, dims};
  c.narrow[1] = some(d.one_in(8) ? 600 : 160);
  if (channels == Channels::few) c.wide[1] = d.between(1, 4);
  if (channels == Channels::grouped) {
    c.groups = d.size(12);
    c.wide[1] = c.groups * some(48);
    c.narrow[1] = c.groups * some(48);
  }
  if (channels == Channels::depthwise) {
    c.groups = c.wide[1] = std::max<Int>(c.wide[1], 1);
    c.narrow[1] = c.groups * (d.odd() ? d.between(1, 3) : 1);
  }

  const Int usual_kernel =
      d.pick({channels == Channels::depthwise ? 3 : 1, 1, 3, 3, 3, 3, 2, 4, 5, 7});
  const Int usual_stride = d.pick({1, 1, 2});
  for (int axis = 2; axis < rank; ++axis) {
    c.kernel[axis] = d.odd() ? d.size(9) : usual_kernel;
    c.strides[axis] = d.odd() ? d.between(1, 4) : usual_stride;
    c.gaps[axis] = d.odd() ? d.below(3) : 0;
    const Int span = (c.kernel[axis] - 1) * (c.gaps[axis] + 1) + 1;
    c.padding[axis] = d.odd() ? d.between(-2, span + 1) : d.pick({0, span / 2, span / 2});
    const Int end = d.odd() ? d.between(-2, span + 1) : c.padding[axis];
    c.narrow[axis] =
        std::max<Int>(c.wide[axis] + c.padding[axis] + end - span, 0) / c.strides[axis] + 1;
  }
  return c;
}

void write_convolution(Draft& d, bool transposed) {
  const auto rank = static_cast<int>(d.pick({3, 4, 4, 4, 4, 5}));
  const auto channels = static_cast<Channels>(d.pick({0, 0, 0, 0, 1, 2, 3, 3}));
  ConvolutionShape c;
  for (bool fits = false; !fits;) {
    c = draw_convolution(d, rank, channels);
    const Int taps = elements_of(std::span(c.kernel.begin() + 2, c.kernel.end()));
    const Int terms = taps * std::max<Int>(c.wide[1] / c.groups, 1);
    const Int elements = elements_of(c.wide) + elements_of(c.narrow);
    // The reference looks up each tap of each element, and that costs as much as 8 products.
    fits = suits(d, elements + terms * c.narrow[1],
                 terms * elements_of(c.narrow) + 8 * taps * elements);
  }

  const Dims& src = transposed ? c.narrow : c.wide;
  const Dims& dst = transposed ? c.wide : c.narrow;
  const bool has_groups = c.groups > 1 || d.odd();
  Dims weights = has_groups ? Dims{c.groups} : Dims{};
  weights.push_back(dst[1] / c.groups);
  weights.push_back(src[1] / c.groups);
  for (int axis = 2; axis < rank; ++axis) weights.push_back(c.kernel[axis]);
  write_layer(d, src, weights, dst,
              has_groups ? "any any abx abxc xbca" : "any axb axb abx xba bax");
  d << " ";
  if (has_groups) d << "g" << c.groups;
  d.image(src);
  d << "oc" << dst[1];
  d.space("o", dst);
  d.space("k", c.kernel);
  d.space("s", c.strides);
  d.space("d", c.gaps);
  d.space("p", c.padding);
}

/// Rows, terms and columns of `batch` products.
Dims draw_product(Draft& d, Int batch) {
  const bool has_few_rows = d.one_in(4);
  for (;;) {
    const Int m = d.extent(d.size(has_few_rows ? 17 : 5000));
    const Int k = d.extent(d.size(d.one_in(4) ? 40000 : 2000) + (has_few_rows ? 62 : 0));
    const Int n = d.extent(d.size(5000));
    if (suits(d, batch * (m * k + k * n + m * n), batch * m * k * n)) return {m, k, n};
  }
}

}  // namespace

void draft_convolution(Draft& d) { write_convolution(d, false); }
void draft_deconvolution(Draft& d) { write_convolution(d, true); }

void draft_inner_product(Draft& d) {
  const Dims product = draw_product(d, 1);
  Dims src{product[0], product[1]};
  for (Int spaces = d.pick({0, 0, 0, 1, 2, 2, 3}); spaces > 0; --spaces) {
    src.push_back(d.size(std::min<Int>(src[1], 7)));
    src[1] /= src[src.size() - 1];
  }
  Dims weights = src;
  weights[0] = product[2];
  write_layer(d, src, weights, {src[0], weights[0]}, "any abx axb axb xba");
  d << " ";
  d.image(src);
  d << "oc" << weights[0];
}

void draft_matmul(Draft& d) {
  const int rank = d.one_in(2) ? 2 : d.rank(2);
  Dims dst = d.shape(rank - 2, d.pick({4, 12, 40}));
  Dims src = d.one_in(4) ? d.broadcast(dst) : dst;
  Dims weights = d.one_in(2) ? d.broadcast(dst) : dst;
  for (int axis = 0; axis < rank - 2; ++axis) dst[axis] = std::max(src[axis], weights[axis]);
  const Dims product = draw_product(d, elements_of(dst));
  for (Dims* dims : {&src, &weights, &dst}) {
    dims->push_back(product[dims == &weights ? 1 : 0]);
    dims->push_back(product[dims == &src ? 1 : 2]);
  }

  const FactorTypes types = draw_types(d, true, true);
  write_types(d, types);
  if (d.one_in(3)) {
    d << " --bia-dt=" << (d.one_in(2) ? "f32" : d.type())
      << " --bia_mask=" << (d.odd() ? d.mask(rank) : 1 << (rank - 1));
  }
  const std::string turned{'x', static_cast<char>('a' + rank - 1),
                           static_cast<char>('a' + rank - 2)};
  // Rows that are given at run time are not blocked, and strides would be for another number.
  const bool has_runtime_rows = d.one_in(8);
  const auto rows_tag = [&](const Dims& dims, Draft::Role role) {
    const std::string usual = d.one_in(5) ? turned : "abx";
    if (!has_runtime_rows) return draw_tag(d, dims, role, usual);
    return d.odd() ? d.dense_tag(dims, rank - 2) : usual;
  };
  d << " --stag=" << rows_tag(src, Draft::input)
    << " --wtag=" << draw_tag(d, weights, Draft::input, "any abx abx " + turned + " " + turned)
    << " --dtag=" << rows_tag(dst, Draft::output);
  if (has_runtime_rows) d << " --runtime_dims_masks=" << (1 << (rank - 2)) << ":0";
  d.post_ops(dst, types.dst, !has_runtime_rows);
  d.quantization({{"src", rank}, {"wei", rank}, {"dst", rank}}, types.weights.ends_with('8'));
  d << " " << src << ":" << weights;
}

void draft_rnn(Draft& d) {
  const std::string cell = d.word("VANILLA_RNN VANILLA_LSTM VANILLA_LSTM VANILLA_GRU LBR_GRU");
  const std::string pass = d.word("FWD_I FWD_I FWD_D BWD_DW BWD_DW");
  const std::string direction = d.word("left2right right2left concat sum");
  const Int layers = d.pick({1, 1, 2, 3});
  Int steps = 0;
  Int batch = 0;
  Int hidden = 0;
  Int inputs = 0;
  for (bool fits = false; !fits;) {
    steps = d.extent(d.size(12));
    batch = d.extent(d.size(140));
    hidden = d.extent(d.size(300));
    inputs = d.one_in(2) ? hidden : d.extent(d.size(300));
    const Int weights = 4 * layers * hidden * (inputs + hidden);
    fits = suits(d, weights + 16 * layers * steps * batch * hidden, 8 * steps * batch * weights);
  }

  d << " --prop=" << pass << " --alg=" << cell << " --direction=" << direction;
  if (cell == "VANILLA_RNN") d << " --activation=" << d.word("TANH RELU LOGISTIC");
  if (cell == "VANILLA_RNN" && d.one_in(2)) d << " --alpha=0.25";
  if (pass == "FWD_I" && d.one_in(4)) {
    d << " --cfg=" << d.word("u8u8u8u8 u8u8u8f32 f32u8f32u8 f32u8f32f32 s8s8s8s8 f32s8f32f32")
      << " --scaling=" << d.word("common per_oc");
  } else {
    for (int i = 0; i < 7; ++i) {
      d << (i == 0 ? " --dt=" : ":") << (i >= 4 && d.one_in(2) ? "f32" : d.float_type());
    }
    if (d.odd()) d << " --attr-fpmath=tf32";
  }
  const std::string usual = d.word("abc abc bac");
  const Int outputs = direction == "concat" ? 2 * hidden : hidden;
  d << " --tag=" << draw_tag(d, {steps, batch, inputs}, Draft::output, usual) << ":"
    << (d.odd() ? d.dense_tag({layers, 2, hidden, 4, hidden}) : d.word("any ldigo ldgoi")) << ":"
    << draw_tag(d, {steps, batch, outputs}, Draft::output, usual);
  const bool has_lengths = d.one_in(3);
  d << (has_lengths ? " --variable-lengths=true" : "")
    << (d.one_in(3) ? " --join-each-layer=true" : "") << (d.odd() ? " --trivial-strides=false" : "")
    << (pass == "BWD_DW" && d.one_in(2) ? " --flags=O" : "");
  for (Int i = 0, count = d.one_in(2) ? 0 : d.between(1, 5); i < count; ++i) {
    d << (i == 0 ? " --without=" : "+")
      << d.word(pass != "BWD_DW"
                    ? "src_iter src_iter_c bias dst_iter dst_iter_c"
                    : "src_iter src_iter_c diff_dst_iter diff_dst_iter_c diff_src_layer diff_bias "
                      "diff_src_iter diff_src_iter_c diff_weights_layer diff_weights_deeper "
                      "diff_weights_iter");
  }
  const bool may_differ =
      steps == 1 && !has_lengths && (cell == "VANILLA_RNN" || cell == "VANILLA_LSTM");
  d << " l" << layers << "t" << steps << "mb" << batch << "sic"
    << (may_differ && d.one_in(2) ? d.size(2 * hidden) : hidden) << "slc" << inputs << "dhc"
    << hidden;
}

}  // namespace treadle::cli
