#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/lrn_kernels.cpp"
#include "cpu/lrn_kernels.hpp"

#include <hwy/foreach_target.h>

#include <algorithm>

#include "cpu/activations-inl.hpp"
#include "cpu/unrolled-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int lanes = Real::lanes;

/// base^-3/4, or a NaN if the base is not a positive normal number. From x86's roots of 12 bits, t
/// is nearly base^-1/4, and a series corrects its cube.
TREADLE_MATH Real usual_power(Real base) {
  const Real root = hn::ApproximateReciprocalSqrt(base.v);
  const Real t = root * Real(hn::ApproximateReciprocalSqrt(root.v));
  const Real square = t * t;
  const Real cube = square * t;
  const Real miss = fma(-(base * square), square, Real(1.0F));
  return multiply_add(cube * miss, multiply_add(miss, 0.65625F, 0.75F), cube);
}

/// Calls `use(at, base, base^-beta)` for each vector of sums, maybe twice. Nearly every network has
/// beta = 3/4, which needs no logarithm.
template <class Use>
TREADLE_MATH void for_each_power(window::Response response, const float* sums, int count,
                                 const Use& use) {
  const auto base_at = [&](std::int64_t at) TREADLE_LAMBDA {
    return multiply_add(Real::load(sums + at), response.factor, response.k);
  };
  const bool usual = HWY_ARCH_X86 && response.beta == 0.75F;
  if (usual) {
    Real total = 0.0F;
    for_each_group<2>(count, [&](auto vectors, std::int64_t first) TREADLE_LAMBDA {
      unrolled<decltype(vectors)::value>([&](int u) TREADLE_LAMBDA {
        const Real base = base_at(first + u * lanes);
        const Real power = usual_power(base);
        total = total + power;
        use(first + u * lanes, base, power);
      });
    });
    if (hn::AllFalse(FloatTag(), is_nan(total).m)) return;
  }
  for (int next = 0; next < count; next += lanes) {
    const int at = std::min(next, std::max(count - lanes, 0));
    const Real base = base_at(at);
    const Real quick = usual ? usual_power(base) : Real(not_a_number);
    use(at, base, select(is_nan(quick), scaled_pow(1, base, -response.beta), quick));
  }
}

bool has_huge(const float* sums, int count) {
  const FloatTag tag;
  const auto most = hn::Set(tag, window::Response::most_squares);
  const int whole = count / lanes * lanes;
  auto huge = hn::Gt(hn::LoadN(tag, sums + whole, count - whole), most);
  for (int i = 0; i < whole; i += lanes)
    huge = hn::Or(huge, hn::Gt(hn::LoadU(tag, sums + i), most));
  return !hn::AllFalse(tag, huge);
}

void respond(window::Response response, const float* x, const float* sums, float* out, int count) {
  for_each_power(response, sums, count, [=](std::int64_t at, Real, Real power) TREADLE_LAMBDA {
    (Real::load(x + at) * power).store(out + at);
  });
}

template <class T>
bool respond_run(window::Response response, const ResponseRun& given) {
  const ResponseRun run = given;
  Real largest = 0.0F;
  const auto compute = [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
    prefetch_chain(static_cast<const T*>(run.coming) + i, chain);
    Real x[ResponseRun::most_taps];
    unrolled<ResponseRun::most_taps>(
        [&](int k) TREADLE_LAMBDA { x[k] = read(static_cast<const T*>(run.taps[k]) + i); });
    Real squares = x[0] * x[0];
    unrolled<ResponseRun::most_taps - 1>(
        [&](int k) TREADLE_LAMBDA { squares = multiply_add(x[k + 1], x[k + 1], squares); });
    largest = hn::Max(squares.v, largest.v);  // x86 keeps the second if the first is NaN.
    // As in `usual_power`, but an exact first root takes fewer instructions.
    const Real root = sqrt(multiply_add(squares, response.factor, response.k));
    const Real t = hn::ApproximateReciprocalSqrt(root.v);
    const Real square = t * t;
    const Real miss = hn::NegMulAdd(root.v, square.v, Real(1.0F).v);
    return x[0] * (square * t * multiply_add(multiply_add(miss, 1.875F, 1.5F), miss, 1.0F));
  };
  // The arithmetic hides the reading of dst, and streaming would cut each run at its cache lines.
  write_run(static_cast<T*>(run.dst), run.count, false, compute, run.dst_lead);
  return hn::ReduceMax(FloatTag(), largest.v) > window::Response::most_squares;
}

bool respond_across(DType type, window::Response response, const ResponseRun& run) {
  return with_float_type(type, [&]<class T>(Type<T>) { return &respond_run<T>; })(response, run);
}

void response_terms(window::Response response, const float* x, const float* dy, const float* sums,
                    float* own, float* terms, int count) {
  for_each_power(response, sums, count, [=](std::int64_t at, Real base, Real power) TREADLE_LAMBDA {
    const Real scaled = Real::load(dy + at) * power;
    scaled.store(own + at);
    (scaled * Real::load(x + at) / base).store(terms + at);
  });
}

void response_gradient(window::Response response, const float* x, const float* own, float* terms,
                       int count) {
  const Real factor = -2 * response.factor * response.beta;
  for (int i = 0; i < count; i += lanes) {
    multiply_add(factor * Real::load(x + i), Real::load(terms + i), Real::load(own + i))
        .store(terms + i);
  }
}

}  // namespace

LrnKernels make_lrn_kernels() {
  return {.has_huge = has_huge,
          .respond = respond,
          .response_terms = response_terms,
          .response_gradient = response_gradient,
          .respond_across = HWY_ARCH_X86 ? respond_across : nullptr};
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

LrnKernels lrn_kernels(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_lrn_kernels)();
}

}  // namespace treadle::detail::cpu
#endif
