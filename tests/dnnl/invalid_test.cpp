// Valid uses of the C ABI with something broken. Each gets `dnnl_invalid_arguments` or
// `dnnl_unimplemented` and writes nothing, or succeeds at once.

#include <numeric>

#include "careless_caller.hpp"

namespace treadle::test {
namespace {

using Numbers = CarelessCaller::Numbers;
using Tensor = CarelessCaller::Tensor;

/// Mostly small. Where it is not, the tensors of a request still agree.
dnnl_dim_t draw_size(RequestDraws& draws) {
  return draws.one_in(12) ? draws.hard_number() : 2 * (1 + draws.below(3));
}

constexpr int primitive_count = 43;

dnnl_primitive_desc_t describe(CarelessCaller& caller, dnnl_engine_t cpu, int which) {
  const dnnl_dim_t n = draw_size(caller.draws);
  const dnnl_dim_t c = draw_size(caller.draws);
  const dnnl_dim_t h = draw_size(caller.draws);
  const dnnl_dim_t o = draw_size(caller.draws);
  const Tensor none;
  const Tensor x{{n, c, h, 3}};
  const Tensor channels{{1, c, 1, 1}};
  const Tensor y{{n, o, h, 3}};
  const Tensor filters{{o, c, 3, 3}};
  const Tensor bias{{o}};
  const Tensor dense{{o, c, h, 3}};
  const Tensor outputs{{n, o}};
  const Tensor rows{{n, c, h}};
  const Numbers zeros{0, 0};
  const Numbers ones{1, 1};
  const Numbers threes{3, 3};
  const Tensor sequence{{h, n, c}};
  const Tensor state{{1, 1, n, c}};
  const auto weights = [&](dnnl_dim_t gates) { return Tensor{{1, 1, c, gates, c}}; };
  const auto gate_bias = [&](dnnl_dim_t gates) { return Tensor{{1, 1, gates, c}}; };
  const CarelessCaller::AttributesFor attr{x};
  const const_dnnl_primitive_desc_t no_hint = nullptr;
  const unsigned flags = dnnl_use_scale | dnnl_use_shift;
  const unsigned fused = flags | dnnl_fuse_norm_add_relu;
  static constexpr std::array<float, DNNL_MAX_NDIMS> factors{2, 0.5F};
  constexpr auto forward = dnnl_forward_training;
  constexpr auto way = dnnl_unidirectional_left2right;
  // A count may be wrong, but can't be longer than its arrays.
  const auto sources = [&] {
    return std::vector<const_dnnl_memory_desc_t>(
        4097,
        caller.make("tagged", dnnl_memory_desc_create_with_tag, 4, x.dims, x.type, dnnl_acdb));
  };

#define MAKE(name, ...) caller.make(#name, dnnl_##name##_primitive_desc_create, cpu, __VA_ARGS__)
  // These are hints of their backward passes too.
  const auto batch_norm = [&] {
    return MAKE(batch_normalization_forward, forward, x, x, 0.1F, fused, attr);
  };
  const auto pooling = [&] {
    return MAKE(pooling_forward, forward, dnnl_pooling_max, x, x, ones, threes, zeros, ones, ones,
                attr);
  };
  switch (which) {
    case 0: return MAKE(eltwise_forward, forward, dnnl_eltwise_elu, x, x, 1.0F, 0.0F, attr);
    case 1: return MAKE(eltwise_backward, dnnl_eltwise_elu, x, x, x, 1.0F, 0.0F, no_hint, attr);
    case 2: return MAKE(binary, dnnl_binary_add, x, channels, x, attr);
    case 3: return MAKE(sum, x, 2, std::vector(4097, 1.0F).data(), sources().data(), attr);
    case 4: return MAKE(concat, const_dnnl_memory_desc_t{}, 2, 1, sources().data(), attr);
    case 5:
      return caller.make("reorder", dnnl_reorder_primitive_desc_create, x, cpu,
                         Tensor{x.dims, dnnl_s8}, cpu, attr);
    case 6: return MAKE(prelu_forward, forward, x, channels, x, attr);
    case 7: return MAKE(prelu_backward, x, channels, x, channels, x, no_hint, attr);
    case 8: return MAKE(shuffle_forward, forward, x, x, 1, dnnl_dim_t{2}, attr);
    case 9: return MAKE(shuffle_backward, x, x, 1, dnnl_dim_t{2}, no_hint, attr);
    case 10: return MAKE(softmax_forward, forward, dnnl_softmax_log, x, x, 1, attr);
    case 11: return MAKE(softmax_backward, dnnl_softmax_log, x, x, x, 1, no_hint, attr);
    case 12: return MAKE(reduction, dnnl_reduction_norm_lp_sum, x, channels, 2.0F, 0.0F, attr);
    case 13: return batch_norm();
    case 14:
      return MAKE(batch_normalization_backward, dnnl_backward, x, x, x, 0.1F, fused, batch_norm(),
                  attr);
    case 15: return MAKE(group_normalization_forward, forward, x, x, 2L, 0.1F, flags, attr);
    case 16:
      return MAKE(group_normalization_backward, dnnl_backward, x, x, x, 2L, 0.1F, flags, no_hint,
                  attr);
    case 17: return MAKE(layer_normalization_forward, forward, x, x, rows, 0.1F, flags, attr);
    case 18:
      return MAKE(layer_normalization_backward, dnnl_backward, x, x, x, rows, 0.1F, flags, no_hint,
                  attr);
    case 19:
      return MAKE(lrn_forward, forward, dnnl_lrn_across_channels, x, x, o, 1.0F, 1.0F, 1.0F, attr);
    case 20:
      return MAKE(lrn_backward, dnnl_lrn_within_channel, x, x, x, o, 1.0F, 1.0F, 1.0F, no_hint,
                  attr);
    case 21: return pooling();
    case 22:
      return MAKE(pooling_backward, dnnl_pooling_max, x, x, ones, threes, zeros, ones, ones,
                  pooling(), attr);
    case 23:
      return MAKE(resampling_forward, forward, dnnl_resampling_linear, factors.data(), x,
                  const_dnnl_memory_desc_t{}, attr);
    case 24:
      return MAKE(resampling_backward, dnnl_resampling_nearest, factors.data(), x,
                  Tensor{{n, c, o, 5}}, no_hint, attr);
    case 25: return MAKE(matmul, x, Tensor{{1, 1, 3, 3}}, channels, x, attr);
    case 26: return MAKE(inner_product_forward, forward, x, dense, bias, outputs, attr);
    case 27: return MAKE(inner_product_backward_data, x, dense, outputs, no_hint, attr);
    case 28: return MAKE(inner_product_backward_weights, x, dense, bias, outputs, no_hint, attr);
    case 29:
      return MAKE(convolution_forward, forward, dnnl_convolution_direct, x, filters, bias, y, ones,
                  zeros, ones, ones, attr);
    case 30:
      return MAKE(convolution_backward_data, dnnl_convolution_direct, x, filters, y, ones, zeros,
                  ones, ones, no_hint, attr);
    case 31:
      return MAKE(convolution_backward_weights, dnnl_convolution_direct, x, filters, bias, y, ones,
                  zeros, ones, ones, no_hint, attr);
    case 32:
      return MAKE(deconvolution_forward, forward, dnnl_deconvolution_direct, x, filters, bias, y,
                  ones, zeros, ones, ones, attr);
    case 33:
      return MAKE(deconvolution_backward_data, dnnl_deconvolution_direct, x, filters, y, ones,
                  zeros, ones, ones, no_hint, attr);
    case 34:
      return MAKE(deconvolution_backward_weights, dnnl_deconvolution_direct, x, filters, bias, y,
                  ones, zeros, ones, ones, no_hint, attr);
// The tensors of a recurrent network, which a backward pass has twice.
#define NETWORK(gates, biases) \
  sequence, state, weights(gates), weights(gates), gate_bias(biases), sequence, state
#define LSTM \
  sequence, state, state, weights(4), weights(4), none, none, gate_bias(4), sequence, state, state
    case 35:
      return MAKE(vanilla_rnn_forward, forward, dnnl_eltwise_relu, way, NETWORK(1, 1), 0U, 0.0F,
                  0.0F, attr);
    case 36:
      return MAKE(vanilla_rnn_backward, dnnl_backward, dnnl_eltwise_relu, way, NETWORK(1, 1),
                  NETWORK(1, 1), 0U, 0.0F, 0.0F, no_hint, attr);
    case 37: return MAKE(lstm_forward, forward, way, LSTM, 0U, attr);
    case 38: return MAKE(lstm_backward, dnnl_backward, way, LSTM, LSTM, 0U, no_hint, attr);
    case 39: return MAKE(gru_forward, forward, way, NETWORK(3, 3), 0U, attr);
    case 40:
      return MAKE(gru_backward, dnnl_backward, way, NETWORK(3, 3), NETWORK(3, 3), 0U, no_hint,
                  attr);
    case 41: return MAKE(lbr_gru_forward, forward, way, NETWORK(3, 4), 0U, attr);
    default:
      return MAKE(lbr_gru_backward, dnnl_backward, way, NETWORK(3, 4), NETWORK(3, 4), 0U, no_hint,
                  attr);
  }
#undef LSTM
#undef NETWORK
#undef MAKE
}

/// The ids that any of those primitives may have an argument of.
std::vector<int> argument_ids() {
  std::vector<int> ids(DNNL_ARG_DIFF_SHIFT);
  std::iota(ids.begin(), ids.end(), 1);
  for (int i = 0; i < 8; ++i) ids.push_back(DNNL_ARG_MULTIPLE_SRC + i);
  for (const int id : {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}) {
    ids.insert(ids.end(), {DNNL_ARG_ATTR_SCALES | id, DNNL_ARG_ATTR_ZERO_POINTS | id});
  }
  for (const int step : {DNNL_ARG_ATTR_MULTIPLE_POST_OP(0), DNNL_ARG_ATTR_MULTIPLE_POST_OP(1)}) {
    ids.insert(ids.end(), {step | DNNL_ARG_SRC_1, step | DNNL_ARG_WEIGHTS});
  }
  return ids;
}

/// With a stride of 0, few bytes may be many elements.
bool is_small(const_dnnl_memory_desc_t desc) {
  int rank = 0;
  const dnnl_dims_t* dims = nullptr;
  dnnl_memory_desc_query(desc, dnnl_query_ndims_s32, &rank);
  dnnl_memory_desc_query(desc, dnnl_query_dims, static_cast<void*>(&dims));
  const double elements = std::accumulate(*dims, *dims + rank, 1.0, std::multiplies());
  return dnnl_memory_desc_get_size(desc) < 1 << 20 && elements < 1 << 13;
}

/// Executes a small primitive, maybe with one argument wrong.
void execute(CarelessCaller& caller, dnnl_primitive_desc_t pd, dnnl_engine_t cpu,
             dnnl_stream_t stream, RequestLog& log) {
  static const std::vector<int> ids = argument_ids();
  caller.is_careless = false;
  std::vector<std::vector<char>> buffers;
  std::vector<dnnl_exec_arg_t> args;
  for (const int id : ids) {
    const const_dnnl_memory_desc_t desc =
        dnnl_primitive_desc_query_md(pd, dnnl_query_exec_arg_md, id);
    if (!is_small(desc)) return;
    if (dnnl_memory_desc_get_size(desc) == 0) continue;
    void* data = buffers.emplace_back(dnnl_memory_desc_get_size(desc), 1).data();
    args.push_back({id, caller.make("memory", dnnl_memory_create, desc, cpu, data)});
  }
  const int mistake = args.empty() ? -1 : caller.draws.below(8);
  log.note(" then execute, with mistake " + std::to_string(mistake));
  int count = static_cast<int>(args.size());
  const int which = args.empty() ? 0 : caller.draws.below(count);
  if (mistake == 0) args[which].memory = nullptr;
  if (mistake == 1) dnnl_memory_set_data_handle(args[which].memory, nullptr);
  if (mistake == 2) args[which].arg = static_cast<int>(caller.draws.hard_number());
  if (mistake == 3) args.push_back(args[which]);
  count = mistake == 4 ? -count : static_cast<int>(args.size());

  const std::vector<std::vector<char>> before = buffers;
  const dnnl_status_t status =
      dnnl_primitive_execute(caller.make("primitive", dnnl_primitive_create, pd),
                             mistake == 5 ? nullptr : stream, count, args.data());
  if (status == dnnl_success) {
    ++log.ran;
    if (mistake >= 3 && mistake <= 5) log.fault("the call was accepted");
    return;
  }
  ++log.refused_calls;
  if (status != dnnl_invalid_arguments) log.fault(dnnl_status2str(status));
  if (buffers != before) log.fault("the call wrote");
}

/// Descriptors that are made of others, and of blobs with a wrong word.
void make_views(CarelessCaller& caller, dnnl_engine_t cpu, RequestLog& log) {
  const dnnl_dim_t n = draw_size(caller.draws);
  const dnnl_dim_t h = draw_size(caller.draws);
  const Tensor x{{n, 16, h, 2}};
  dnnl_memory_desc_t view = caller.make("clone", dnnl_memory_desc_clone, x);
  std::array<int, DNNL_MAX_NDIMS> order{3, 1, 0, 2};
  if (caller.slips()) caller.draws.among(order) = static_cast<int>(caller.draws.hard_number());
  std::size_t size = 0;
  dnnl_memory_desc_get_blob(nullptr, &size, view);
  Numbers blob(size / sizeof(dnnl_dim_t));
  dnnl_memory_desc_get_blob(reinterpret_cast<std::uint8_t*>(blob.data()), &size, view);
  if (caller.draws.one_in(2)) {
    const int word = caller.draws.below(blob.size());
    blob[word] = caller.draws.hard_number();
    log.note(" word " + std::to_string(word) + " is " + std::to_string(blob[word]));
    view = caller.make("blob", dnnl_memory_desc_create_with_blob,
                       reinterpret_cast<const std::uint8_t*>(blob.data()));
  }
  switch (caller.draws.below(3)) {
    case 0:
      view = caller.make("reshape", dnnl_memory_desc_reshape, view, 5, Numbers{n, 2, 8, 2, h});
      break;
    case 1: view = caller.make("permute", dnnl_memory_desc_permute_axes, view, order.data()); break;
    default:
      view = caller.make("submemory", dnnl_memory_desc_create_submemory, view, Numbers{n, 8, h, 1},
                         Numbers{0, 8, 0, 1});
  }
  dnnl_memory_desc_get_size(view);
  caller.make("reorder", dnnl_reorder_primitive_desc_create, view, cpu, view, cpu,
              const_dnnl_primitive_attr_t{});
}

/// A valid size would need memory to match, so only sizes that can't be had are wrong here.
void multiply(CarelessCaller& caller, RequestLog& log) {
  std::array<dnnl_dim_t, 6> sizes{2, 3, 4, 4, 3, 3};
  const std::array<dnnl_dim_t, 5> wrong{INT64_MIN, -1, 0, 1, INT64_MAX};
  caller.draws.among(sizes) = caller.draws.among(wrong);
  for (const dnnl_dim_t size : sizes) log.note(" " + std::to_string(size));
  const auto [m, n, k, lda, ldb, ldc] = sizes;
  const char transpose = caller.slips() ? 'X' : 'N';
  const float alpha = caller.draws.hard_real();
  const std::array<float, 16> factor{1, 2, 3};
  const void* a = caller.slips() ? nullptr : factor.data();
  const std::vector<std::int32_t> before(16, 7);
  std::vector<std::int32_t> c = before;
  const dnnl_status_t status =
      caller.draws.one_in(2)
          ? dnnl_sgemm(transpose, 'N', m, n, k, alpha, static_cast<const float*>(a), lda,
                       factor.data(), ldb, 0, reinterpret_cast<float*>(c.data()), ldc)
          : dnnl_gemm_u8s8s32(transpose, 'N', 'R', m, n, k, alpha, static_cast<const uint8_t*>(a),
                              lda, 1, reinterpret_cast<const std::int8_t*>(factor.data()), ldb, 0,
                              0, c.data(), ldc, caller.slips() ? nullptr : before.data());
  if (status != dnnl_success && c != before) log.fault("the call wrote");
  caller.expect_answer(status);
}

TEST(Invalid, RequestsGetAStatusOrSucceed) {
  dnnl_engine_t cpu = nullptr;
  dnnl_stream_t stream = nullptr;
  const auto open = [&] {
    ASSERT_EQ(dnnl_engine_create(&cpu, dnnl_cpu, 0), dnnl_success);
    ASSERT_EQ(dnnl_stream_create(&stream, cpu, dnnl_stream_default_flags), dnnl_success);
  };
  const RequestLog log = run_confined(5'000, open, [&](RequestLog& present) {
    CarelessCaller caller(present);
    const int which = static_cast<int>(present.seed % (primitive_count + 6));
    try {
      if (which < primitive_count) {
        execute(caller, describe(caller, cpu, which), cpu, stream, present);
      } else {
        which == primitive_count ? multiply(caller, present) : make_views(caller, cpu, present);
      }
      ++present.accepted;
    } catch (const RefusedByAbi&) {
      ++present.refused;
    }
  });
  EXPECT_EQ(log.faults, 0);
  if (log.refused + log.accepted < 1000) return;
  EXPECT_GT(std::min({log.refused, log.ran, log.refused_calls}), 0);
}

// Otherwise a primitive's requests might all be refused for a mistake of this file's own.
TEST(Invalid, RequestsAreValidBeforeTheyAreBroken) {
  dnnl_engine_t cpu = nullptr;
  ASSERT_EQ(dnnl_engine_create(&cpu, dnnl_cpu, 0), dnnl_success);
  for (int which = 0; which < primitive_count; ++which) {
    RequestLog log;
    for (; log.seed < 20 && log.accepted == 0; ++log.seed) {
      CarelessCaller caller(log);
      caller.is_careless = false;
      try {
        describe(caller, cpu, which);
        ++log.accepted;
      } catch (const RefusedByAbi&) {
        ++log.refused;
      }
    }
    EXPECT_EQ(log.accepted, 1) << log.request.data();
  }
  dnnl_engine_destroy(cpu);
}

}  // namespace
}  // namespace treadle::test
