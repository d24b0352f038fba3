// The BLAS-like functions, which run on the CPU and take row-major matrices.

#include <algorithm>
#include <cctype>
#include <optional>

#include "../core/late_calls.hpp"
#include "engine.hpp"
#include "recent.hpp"
#include "status.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/sum.hpp"
#include "treadle/plan.hpp"

using namespace treadle;
using namespace treadle::onednn;

namespace {

/// All that a plan depends on.
struct Gemm {
  DType a_type;
  char transpose_a;
  char transpose_b;
  dnnl_dim_t m, n, k;
  dnnl_dim_t a_pitch, b_pitch, c_pitch;
  float alpha, beta;
  char c_offsets = 0;
  bool has_a_zero_point = false;
  bool has_b_zero_point = false;

  bool operator==(const Gemm&) const = default;
};

struct GemmPlan {
  Gemm gemm;
  Plan<Matmul> product;
  /// For integers, whose post-ops would pass through f32: alpha * product + beta * C + offsets.
  std::optional<Plan<Sum>> finish{};
};

int upper(char letter) { return std::toupper(static_cast<unsigned char>(letter)); }

TensorDesc matrix(DType type, char transpose, dnnl_dim_t rows, dnnl_dim_t columns,
                  dnnl_dim_t pitch) {
  const bool transposed = upper(transpose) == 'T';
  require(transposed || upper(transpose) == 'N', "transa and transb must be N or T");
  require(pitch >= (transposed ? rows : columns), "a leading dimension is less than a row");
  return TensorDesc::strided({rows, columns}, type, transposed ? Dims{1, pitch} : Dims{pitch, 1});
}

GemmPlan plan_gemm(const Gemm& g) {
  const bool is_float = g.a_type == DType::f32;
  // With alpha 0, BLAS reads neither factor.
  const dnnl_dim_t k = g.alpha == 0 ? std::min<dnnl_dim_t>(g.k, 0) : g.k;
  Matmul op{.src = matrix(g.a_type, g.transpose_a, g.m, k, g.a_pitch),
            .weights = matrix(is_float ? DType::f32 : DType::s8, g.transpose_b, k, g.n, g.b_pitch),
            .dst = matrix(is_float ? DType::f32 : DType::s32, 'N', g.m, g.n, g.c_pitch)};
  if (is_float) {
    if (g.alpha != 1) op.post_ops.emplace_back(linear(g.alpha, 0));
    if (g.beta != 0) op.post_ops.emplace_back(SumPostOp{g.beta});
    return {g, plan(cpu_engine(), op)};
  }

  if (g.has_a_zero_point) op.src_quantization.zero_point = per_tensor;
  if (g.has_b_zero_point) op.weights_quantization.zero_point = per_tensor;
  const bool by_row = upper(g.c_offsets) == 'C';
  const bool by_column = upper(g.c_offsets) == 'R';
  require(by_row || by_column || upper(g.c_offsets) == 'F', "offsetc must be F, C or R");
  if (g.alpha == 1 && g.beta == 0) {
    op.bias = TensorDesc({by_row ? g.m : 1, by_column ? g.n : 1}, DType::s32);
    return {g, plan(cpu_engine(), op)};
  }
  const TensorDesc c = std::exchange(op.dst, TensorDesc({g.m, g.n}, DType::s32));
  const auto offsets = TensorDesc::strided(c.dims(), DType::s32, {by_row, by_column});
  Sum sum{.srcs = {op.dst, offsets}, .dst = c, .scales = {g.alpha, 1}};
  if (g.beta != 0) {
    sum.srcs.push_back(c);
    sum.scales.push_back(g.beta);
  }
  return {g, plan(cpu_engine(), op), plan(cpu_engine(), sum)};
}

/// Each thread has its own, so that calls take no lock and share no scratch.
struct GemmThread {
  Stream stream{cpu_engine()};
  Recent<GemmPlan> plans;

  const GemmPlan& plan_for(const Gemm& gemm) {
    return plans.find([&](const GemmPlan& known) { return known.gemm == gemm; },
                      [&] { return plan_gemm(gemm); });
  }
};

GemmThread& this_thread() {
  thread_local GemmThread state;
  return state;
}

/// The body of each of the functions.
template <class Work>
dnnl_status_t run_gemm(const Work& work, const char* function = __builtin_FUNCTION()) noexcept {
  return guarded([&] { detail::on_living_thread(work); }, function);
}

void integer_gemm(Gemm gemm, const void* a, std::int32_t a_zero_point, const void* b,
                  std::int32_t b_zero_point, std::int32_t* c, const std::int32_t* c_offsets) {
  gemm.has_a_zero_point = a_zero_point != 0;
  gemm.has_b_zero_point = b_zero_point != 0;
  GemmThread& thread = this_thread();
  const GemmPlan& planned = thread.plan_for(gemm);
  Matmul::Args args{.src = a, .weights = b};
  if (gemm.has_a_zero_point) args.src_quantization.zero_point = &a_zero_point;
  if (gemm.has_b_zero_point) args.weights_quantization.zero_point = &b_zero_point;
  if (!planned.finish) {
    args.bias = c_offsets;
    args.dst = c;
    return planned.product(thread.stream, args);
  }
  const Buffer product(cpu_engine(), planned.product.op().dst.bytes());
  args.dst = product.data();
  planned.product(thread.stream, args);
  Sum::Args sum{.srcs = {product.data(), c_offsets}, .dst = c};
  if (gemm.beta != 0) sum.srcs.push_back(c);
  (*planned.finish)(thread.stream, sum);
}

}  // namespace

extern "C" {

dnnl_status_t dnnl_sgemm(char transa, char transb, dnnl_dim_t m, dnnl_dim_t n, dnnl_dim_t k,
                         float alpha, const float* a, dnnl_dim_t lda, const float* b,
                         dnnl_dim_t ldb, float beta, float* c, dnnl_dim_t ldc) {
  return run_gemm([&] {
    GemmThread& thread = this_thread();
    thread.plan_for({DType::f32, transa, transb, m, n, k, lda, ldb, ldc, alpha, beta})
        .product(thread.stream, {.src = a, .weights = b, .dst = c});
  });
}

dnnl_status_t dnnl_gemm_u8s8s32(char transa, char transb, char offsetc, dnnl_dim_t m, dnnl_dim_t n,
                                dnnl_dim_t k, float alpha, const uint8_t* a, dnnl_dim_t lda,
                                uint8_t ao, const int8_t* b, dnnl_dim_t ldb, int8_t bo, float beta,
                                int32_t* c, dnnl_dim_t ldc, const int32_t* co) {
  return run_gemm([&] {
    integer_gemm({DType::u8, transa, transb, m, n, k, lda, ldb, ldc, alpha, beta, offsetc}, a, ao,
                 b, bo, c, co);
  });
}

dnnl_status_t dnnl_gemm_s8s8s32(char transa, char transb, char offsetc, dnnl_dim_t m, dnnl_dim_t n,
                                dnnl_dim_t k, float alpha, const int8_t* a, dnnl_dim_t lda,
                                int8_t ao, const int8_t* b, dnnl_dim_t ldb, int8_t bo, float beta,
                                int32_t* c, dnnl_dim_t ldc, const int32_t* co) {
  return run_gemm([&] {
    integer_gemm({DType::s8, transa, transb, m, n, k, lda, ldb, ldc, alpha, beta, offsetc}, a, ao,
                 b, bo, c, co);
  });
}

}  // extern "C"
