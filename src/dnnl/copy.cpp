// Reorder, concat and shuffle.

#include "request.hpp"
#include "treadle/ops/concat.hpp"
#include "treadle/ops/shuffle.hpp"
#include "treadle/transfer.hpp"

using namespace treadle;
using namespace treadle::onednn;

namespace {

Reorder::Args reorder_args(const Call& c) {
  Reorder::Args args{.src = c[DNNL_ARG_SRC],
                     .dst = c[DNNL_ARG_DST],
                     .post_ops = c.post_ops(),
                     .src_quantization = c.quantization(DNNL_ARG_SRC),
                     .dst_quantization = c.quantization(DNNL_ARG_DST)};
  if (const float* scales = c[rnn_weights_scales]) args.src_quantization.scale = scales;
  return args;
}

class TransferRoutine final : public Routine {
 public:
  explicit TransferRoutine(const Transfer& transfer)
      : Routine(transfer.reorder().implementation(), 0), transfer_(transfer) {}

  void run(const Call& call) const override {
    transfer_(call.stream_on(*call.pd().src_engine), call.stream_on(*call.pd().dst_engine),
              reorder_args(call));
  }

  std::shared_ptr<const Routine> next() const override { return nullptr; }

 private:
  Transfer transfer_;
};

/// The attributes of an 8-bit recurrent network also quantize its tensors in a reorder. The type
/// and the rank say whether these are weights or data.
void quantize_for_rnn(Request& r, Reorder& op) {
  const dnnl_primitive_attr& attr = r.attr();
  const DType from = op.src.dtype();
  const DType to = op.dst.dtype();
  if (!attr.values.empty() || !op.post_ops.empty()) return;
  if (op.dst.rank() == 5 && to == DType::s8 && (from == DType::f32 || from == DType::s8)) {
    if (from == DType::f32) op.src_quantization = r.rnn_weights_quantization(op.src, false);
    r.take_rnn_scales();
  } else if ((op.dst.rank() == 3 || op.dst.rank() == 4) && to == DType::u8 && from == DType::f32) {
    if (attr.rnn_data) op.post_ops = {linear(attr.rnn_data->scale, attr.rnn_data->shift)};
    r.take_rnn_scales();
  }
}

void build_reorder(Request& r, Desc src, Desc dst) {
  r.allow(Types::all);
  const auto rebuild = [](Request& again, const dnnl_primitive_desc& pd) {
    build_reorder(again, pd.desc(DNNL_ARG_SRC), pd.desc(DNNL_ARG_DST));
  };
  r.allow_runtime_dims(rebuild, {{DNNL_ARG_SRC, src}, {DNNL_ARG_DST, dst}});
  require(at(src, "src_desc").kind != dnnl_format_kind_any &&
              at(dst, "dst_desc").kind != dnnl_format_kind_any,
          "a reorder's tensors must have layouts");
  Reorder op{.src = r.input(DNNL_ARG_SRC, src), .dst = r.output(DNNL_ARG_DST, dst)};
  op.post_ops = r.post_ops(op.dst);
  op.src_quantization = r.quantization(DNNL_ARG_SRC, op.src);
  op.dst_quantization = r.quantization(DNNL_ARG_DST, op.dst);
  if (r.attr().rnn_data || r.attr().rnn_weights) quantize_for_rnn(r, op);

  const dnnl_engine& from = *r.pd().src_engine;
  const dnnl_engine& to = *r.pd().dst_engine;
  if (from.shares_memory_with(to)) {
    r.plan(op, reorder_args);
  } else {
    r.use(std::make_shared<TransferRoutine>(plan(from.engine, to.engine, op)));
  }
}

Concat::Args concat_args(const Call& c) {
  Concat::Args args{.srcs = c.sources(), .dst = c[DNNL_ARG_DST]};
  for (int i = 0; i < std::ssize(args.srcs) && !c.pd().attr.values.empty(); ++i) {
    args.src_quantizations.push_back(c.quantization(DNNL_ARG_MULTIPLE_SRC + i));
  }
  return args;
}

template <class Op>
Op shuffle_of(Request& r, int axis, dnnl_dim_t group_size) {
  r.fact(dnnl_query_axis_s32, axis);
  r.fact(dnnl_query_group_size_s64, group_size);
  return {.axis = axis, .group_size = group_size};
}

}  // namespace

extern "C" {

dnnl_status_t dnnl_reorder_primitive_desc_create(dnnl_primitive_desc_t* result, Desc src,
                                                 dnnl_engine_t src_engine, Desc dst,
                                                 dnnl_engine_t dst_engine,
                                                 const_dnnl_primitive_attr_t attr) {
  // It runs on the GPU's stream, if either side has one.
  const bool from_cpu = src_engine != nullptr && src_engine->is_cpu();
  const bool to_gpu = dst_engine != nullptr && !dst_engine->is_cpu();
  return create(result, dnnl_reorder, from_cpu && to_gpu ? dst_engine : src_engine, attr,
                [&](Request& r) {
                  r.pd().src_engine = retain(src_engine);
                  r.pd().dst_engine = retain(dst_engine);
                  build_reorder(r, src, dst);
                });
}

dnnl_status_t dnnl_concat_primitive_desc_create(dnnl_primitive_desc_t* result, dnnl_engine_t engine,
                                                Desc dst, int count, int axis, const Desc* srcs,
                                                const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_concat, engine, attr, [&](Request& r) {
    Concat op{.srcs = r.sources(count, srcs), .axis = axis};
    if (dst != nullptr) op.dst = r.output(DNNL_ARG_DST, dst, op.srcs[0]);
    // Producers may have written their results straight into dst.
    for (int i = 0; i < count; ++i) r.allow_overlap(DNNL_ARG_MULTIPLE_SRC + i, {DNNL_ARG_DST});
    if (!r.attr().values.empty()) {
      if (DNNL_ARG_MULTIPLE_SRC + count > DNNL_ARG_ATTR_SCALES) {
        unimplemented("the ids of so many sources are also those of scales");
      }
      for (int i = 0; i < count; ++i) {
        op.src_quantizations.push_back(r.quantization(DNNL_ARG_MULTIPLE_SRC + i, op.srcs[i]));
      }
    }
    const Concat& planned = r.plan(op, concat_args);
    if (dst == nullptr) r.inferred(DNNL_ARG_DST, Role::output, planned.dst);
  });
}

dnnl_status_t dnnl_shuffle_forward_primitive_desc_create(dnnl_primitive_desc_t* result,
                                                         dnnl_engine_t engine,
                                                         dnnl_prop_kind_t prop_kind, Desc src,
                                                         Desc dst, int axis, dnnl_dim_t group_size,
                                                         const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_shuffle, engine, attr, [&](Request& r) {
    r.forward(prop_kind);
    auto op = shuffle_of<Shuffle>(r, axis, group_size);
    op.src = r.input(DNNL_ARG_SRC, src);
    op.dst = r.output(DNNL_ARG_DST, dst, op.src);
    r.plan(op, [](const Call& c) -> Shuffle::Args {
      return {.src = c[DNNL_ARG_SRC], .dst = c[DNNL_ARG_DST]};
    });
  });
}

dnnl_status_t dnnl_shuffle_backward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, Desc diff_src, Desc diff_dst, int axis,
    dnnl_dim_t group_size, const_dnnl_primitive_desc_t hint, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_shuffle, engine, attr, [&](Request& r) {
    r.backward();
    r.allow(Types::usual);
    auto op = shuffle_of<ShuffleBackward>(r, axis, group_size);
    const TensorDesc model = first_layout({diff_dst, diff_src, hinted(hint, DNNL_ARG_DST)});
    op.diff_dst = r.input(DNNL_ARG_DIFF_DST, diff_dst, model);
    op.diff_src = r.output(DNNL_ARG_DIFF_SRC, diff_src, model);
    r.plan(op, [](const Call& c) -> ShuffleBackward::Args {
      return {.diff_dst = c[DNNL_ARG_DIFF_DST], .diff_src = c[DNNL_ARG_DIFF_SRC]};
    });
  });
}

}  // extern "C"
