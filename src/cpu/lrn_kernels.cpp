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

void response_terms(window::Response response, const float* x, const float* dy, const float* sums,
                    float* own, float* terms, int count) {
  for_each_power(response, sums, count, [=](std::int64_t at, Real base, Real power) TREADLE_LAMBDA {
    const Real scaled = Real::load(dy + at) * power;
    scaled.store(own + at);
    (scaled * (Real::load(x + at) / base)).store(terms + at);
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

/// Tap number `k` of a vector of windows, with zeros where they lack it.
template <class T, bool Last, class Read>
TREADLE_MATH Real tap(const ChannelRun& run, int k, std::int64_t i, Read read) {
  const Real x = read(static_cast<const T*>(run.taps[k]) + i);
  if (!Last || k == ChannelRun::reach) return x;
  const Real channel = Real::load(run.channels + i);
  const Real limit = run.limits[k];
  return hn::IfThenElseZero((k < ChannelRun::reach ? channel > limit : channel < limit).m, x.v);
}

/// Reads a run's windows, and watches for huge sums of their squares.
template <class T, bool Last>
struct Bases {
  template <class Read>
  TREADLE_MATH Real source(std::int64_t i, Read read) const {
    return tap<T, Last>(run, ChannelRun::reach, i, read);
  }

  template <class Read>
  TREADLE_MATH Real at(std::int64_t i, int chain, Read read) {
    prefetch_chain(static_cast<const T*>(run.taps[ChannelRun::reach]) + run.taps_lead + i, chain);
    Real squares = 0.0F;
    unrolled<ChannelRun::most_taps>([&](int k) TREADLE_LAMBDA {
      const Real x = tap<T, Last>(run, k, i, read);
      squares = k == 0 ? x * x : multiply_add(x, x, squares);
    });
    largest = hn::Max(squares.v, largest.v);  // x86 keeps the second if the first is NaN.
    return multiply_add(squares, response.factor, response.k);
  }

  TREADLE_MATH bool met_huge() const {
    return hn::ReduceMax(FloatTag(), largest.v) > window::Response::most_squares;
  }

  window::Response response;
  ChannelRun run;  // A copy, which a store can't change.
  Real largest = 0.0F;
};

template <class T, bool Last>
bool respond_across(window::Response response, const ChannelRun& run, void* dst) {
  Bases<T, Last> bases{response, run};
  const auto compute = [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
    // As in `usual_power`, but an exact first root takes fewer instructions.
    const Real root = sqrt(bases.at(i, chain, read));
    const Real t = hn::ApproximateReciprocalSqrt(root.v);
    const Real square = t * t;
    const Real miss = hn::NegMulAdd(root.v, square.v, Real(1.0F).v);
    return bases.source(i, read) *
           (square * t * multiply_add(multiply_add(miss, 1.875F, 1.5F), miss, 1.0F));
  };
  // The arithmetic hides the reading of dst, and streaming would cut each run at its cache lines.
  write_run(static_cast<T*>(dst), run.count, false, compute, run.lead);
  return bases.met_huge();
}

template <class T, bool Last>
bool terms_across(window::Response response, const ChannelRun& run, const void* dy, float* own,
                  float* terms) {
  Bases<T, Last> bases{response, run};
  for_each_vector(run.count, [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
    prefetch_chain(static_cast<const T*>(dy) + bases.run.lead + i, chain);
    const Real base = bases.at(i, chain, read);
    const Real scaled = read(static_cast<const T*>(dy) + i) * usual_power(base);
    const Real term = scaled * (bases.source(i, read) / base);
    scaled.store(own + i);
    term.store(terms + i);
  });
  return bases.met_huge();
}

template <class T, bool Last>
void gradient_across(window::Response response, const ChannelRun& terms, const void* x,
                     const float* own, void* dst) {
  const ChannelRun run = terms;
  const Real factor = -2 * response.factor * response.beta;
  const auto compute = [&](std::int64_t i, int, auto read) TREADLE_LAMBDA {
    Real sum = tap<float, Last>(run, 0, i, WholeVector{});
    unrolled<ChannelRun::most_taps - 1>(
        [&](int k) TREADLE_LAMBDA { sum = sum + tap<float, Last>(run, k + 1, i, WholeVector{}); });
    return multiply_add(factor * read(static_cast<const T*>(x) + i), sum, Real::load(own + i));
  };
  write_run(static_cast<T*>(dst), run.count, false, compute, run.lead);
}

template <class T, bool Last>
constexpr ShortLrnKernels kernels_of{&respond_across<T, Last>, &terms_across<T, Last>,
                                     &gradient_across<T, Last>};

ShortLrnKernels short_kernels(DType type, bool channels_last) {
  return with_float_type(type, [&]<class T>(Type<T>) {
    return channels_last ? kernels_of<T, true> : kernels_of<T, false>;
  });
}

}  // namespace

LrnKernels make_lrn_kernels() {
  return {.has_huge = has_huge,
          .respond = respond,
          .response_terms = response_terms,
          .response_gradient = response_gradient,
          .short_kernels = HWY_ARCH_X86 ? short_kernels : nullptr};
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
