// Folds of contiguous elements at a list of taps, of which the window family's loops are made.

#if defined(TREADLE_CPU_WINDOW_FOLDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_WINDOW_FOLDS_INL
#undef TREADLE_CPU_WINDOW_FOLDS_INL
#else
#define TREADLE_CPU_WINDOW_FOLDS_INL
#endif

#include <span>

#include "cpu/activations-inl.hpp"
#include "cpu/unrolled-inl.hpp"
#include "cpu/window_kernels.hpp"
#include "math/rounding_up.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

using window::Fold;
using window::Tap;

inline constexpr int lanes = Real::lanes;

/// What a vector of outputs holds so far. Indexed folds take their taps last to first, so that the
/// first of equal values wins, even if they are all -inf.
template <Fold F>
struct Folding {
  /// A comparison's result is itself a NaN, so one instruction keeps track of a maximum's NaNs.
  static constexpr bool flags_nans = F == Fold::max && HWY_TARGET == HWY_AVX2;

  Real value;
  Real index;  ///< Or with `flags_nans`, all bits once there is one.

  /// `tap` is a weight or a number, and `saved` holds the saved indices of `x` in the same form.
  TREADLE_MATH void take(Real x, Real tap, Real saved) {
    if constexpr (F == Fold::sum) {
      value = multiply_add(x, tap, value);
    } else if constexpr (F == Fold::squares) {
      value = multiply_add(x, x, value);
    } else if constexpr (flags_nans) {
      value = at_least(x, value);
      index = hn::VecFromMask(FloatTag(), hn::IsEitherNaN(index.v, x.v));
    } else if constexpr (F == Fold::max) {
      value = select(is_nan(x), x, at_least(value, x));
    } else if constexpr (F == Fold::select) {
      const auto chosen = hn::RebindMask(FloatTag(), hn::Eq(bits_of(saved), bits_of(tap)));
      value = value + Real(hn::IfThenElseZero(chosen, x.v));
    } else {
      take_if((x >= value) | is_nan(x), x, tap);
    }
  }

  /// The same, where lanes with a negative `tap` have none.
  TREADLE_MATH void take_present(Real x, Real tap, Real saved) {
    const auto present = tap >= 0.0F;
    if constexpr (F == Fold::select) {
      take(x, tap, saved);
    } else if constexpr (F == Fold::max_and_index) {
      take_if(((x >= value) | is_nan(x)) & present, x, tap);
    } else if constexpr (F == Fold::max) {
      take(select(present, x, Real(-infinity)), tap, saved);
    } else {
      take(hn::IfThenElseZero(present.m, x.v), tap, saved);
    }
  }

  TREADLE_MATH Real result() const { return flags_nans ? Real(hn::Or(value.v, index.v)) : value; }

 private:
  TREADLE_MATH void take_if(Real::Mask wins, Real x, Real tap) {
    value = select(wins, x, value);
    index = select(wins, tap, index);
  }
};

/// Of two numbers that are equal, it keeps the one that `Folding` would.
TREADLE_MATH Real larger(Real earlier, Real later) {
  return Folding<Fold::max>::flags_nans ? at_least(earlier, later) : at_least(later, earlier);
}

/// Stores neighbouring vectors.
template <Fold F, int N>
TREADLE_MATH void store_all(Folding<F> (&all)[N], const FoldJob& job, std::int64_t place,
                            Real denominator) {
  if (F == Fold::sum && job.divides) {
    unrolled<N>([&](int u) TREADLE_LAMBDA { all[u].value = all[u].value / denominator; });
  }
  const auto store = [&](bool streams) TREADLE_LAMBDA {
    unrolled<N>([&](int u) TREADLE_LAMBDA {
      put(all[u].result().v, job.out + place + u * lanes, streams);
    });
  };
  if (job.streams) {
    store(true);
  } else {
    if constexpr (N > 1) prefetch(job.coming + place, N * lanes);
    store(false);
  }
  if constexpr (F == Fold::max_and_index) {
    unrolled<N>([&](int u)
                    TREADLE_LAMBDA { all[u].index.store(job.out_indices + place + u * lanes); });
  }
}

/// Lists of up to so many taps are kept in registers, by loops of their own.
inline constexpr int few_taps = 5;

/// The saved indices at an offset; anything, for a fold that has none.
template <Fold F, class Index>
TREADLE_MATH const Index* saved_at(const FoldJob& job, std::int64_t offset) {
  return static_cast<const Index*>(F == Fold::select ? job.in_indices : job.in) + offset;
}

/// Bytes are compared as integers, which saves converting them.
template <class Index>
TREADLE_MATH Real load_saved(const Index* from) {
  if constexpr (std::is_same_v<Index, float>) {
    return Real::load(from);
  } else {
    return from_bits(hn::PromoteTo(IntTag(), hn::LoadU(StorageTag<Index>(), from)));
  }
}

template <class Index>
TREADLE_MATH Real value_of(Tap tap) {
  return std::is_same_v<Index, float> ? Real(tap.value)
                                      : from_bits(ints(static_cast<int>(tap.value)));
}

/// Folds `size` contiguous elements at each of a few taps, which `next()` gives last to first.
template <Fold F, int Count, class Index = float, class Next>
TREADLE_MATH void fold_few(const FoldJob& job, int size, std::int64_t place, float denominator,
                           Repeats repeats, Next next) {
  const float* in[Count];
  const Index* saved[Count];
  Real taps[Count];
  unrolled<Count>([&](int k) TREADLE_LAMBDA {
    const Tap tap = next();
    in[k] = job.in + tap.offset;
    saved[k] = saved_at<F, Index>(job, tap.offset);
    taps[k] = value_of<Index>(tap);
  });
  for (std::int64_t i = 0, start = 0; i < repeats.count;
       ++i, start += repeats.in_step, place += repeats.out_step) {
    for_each_group<Count <= 3 && F != Fold::max_and_index ? 4 : 2>(
        size, [&](auto vectors, std::int64_t first) TREADLE_LAMBDA {
          constexpr int N = decltype(vectors)::value;
          Folding<F> all[N];
          unrolled<N>([&](int u) TREADLE_LAMBDA {
            const std::int64_t at = start + first + u * lanes;
            all[u] = {job.initial, 0.0F};
            unrolled<Count>([&](int k) TREADLE_LAMBDA {
              all[u].take(Real::load(in[k] + at), taps[k], load_saved(saved[k] + at));
            });
          });
          store_all(all, job, place + first, denominator);
        });
  }
}

template <Fold F>
TREADLE_MATH Tap combined(Tap outer, Tap inner) {
  return {outer.offset + inner.offset,
          window::is_indexed(F) ? outer.value + inner.value : outer.value * inner.value};
}

/// N vectors of an output with any number of taps. With `ByRow`, each row has a sum of its own,
/// which keeps those of large windows accurate.
template <Fold F, int N, bool ByRow, class Index = float>
TREADLE_MATH void fold_many(const FoldJob& job, std::span<const Tap> down,
                            std::span<const Tap> across, std::int64_t at, std::int64_t place,
                            float denominator) {
  Folding<F> all[N];
  Real totals[N];
  unrolled<N>([&](int u) TREADLE_LAMBDA {
    all[u] = {job.initial, 0.0F};
    totals[u] = job.initial;
  });
  for (auto outer = down.rbegin(); outer != down.rend(); ++outer) {
    for (auto inner = across.rbegin(); inner != across.rend(); ++inner) {
      const Tap tap = combined<F>(*outer, *inner);
      const float* in = job.in + tap.offset + at;
      const Index* saved = saved_at<F, Index>(job, tap.offset + at);
      unrolled<N>([&](int u) TREADLE_LAMBDA {
        all[u].take(Real::load(in + u * lanes), value_of<Index>(tap),
                    load_saved(saved + u * lanes));
      });
    }
    if constexpr (ByRow) {
      unrolled<N>([&](int u) TREADLE_LAMBDA {
        totals[u] = totals[u] + all[u].value;
        all[u].value = job.initial;
      });
    }
  }
  if constexpr (ByRow) unrolled<N>([&](int u) TREADLE_LAMBDA { all[u].value = totals[u]; });
  store_all(all, job, place, denominator);
}

/// N vectors of a maximum with three inner taps. Their sum shows whether any may be a NaN, on
/// other units than those that compare; it then stores nothing, and returns false.
template <int N>
TREADLE_MATH bool max_of_threes(const FoldJob& job, std::span<const Tap> outer,
                                const float* const (&inner)[3], std::int64_t at,
                                std::int64_t place) {
  Folding<Fold::max> all[N];
  Real sums[N];
  unrolled<N>([&](int u) TREADLE_LAMBDA {
    all[u] = {job.initial, 0.0F};
    sums[u] = 0.0F;
  });
  constexpr std::int64_t lead = prefetch_distance / 2 / sizeof(float);
  for (const Tap& tap : outer) {
    // Two of them, since the usual stride is 2.
    prefetch(inner[1] + tap.offset + at + lead, N * lanes);
    prefetch(inner[2] + tap.offset + at + lead, N * lanes);
    unrolled<N>([&](int u) TREADLE_LAMBDA {
      Real x[3];
      unrolled<3>([&](int k) TREADLE_LAMBDA {
        x[k] = in_register(Real::load(inner[k] + tap.offset + at + u * lanes).v);
      });
      all[u].value = larger(all[u].value, larger(larger(x[0], x[1]), x[2]));
      sums[u] = sums[u] + ((x[0] + x[1]) + x[2]);
    });
  }
  unrolled<N - 1>([&](int u) TREADLE_LAMBDA { sums[0] = sums[0] + sums[u + 1]; });
  if (!hn::AllFalse(FloatTag(), is_nan(sums[0]).m)) return false;
  store_all(all, job, place, 1.0F);
  return true;
}

/// Asks for the columns that a later output of the row is the first to read. Loops that take a few
/// vectors of each of many taps jump about too much for the processor to foresee them.
template <int N, class T>
TREADLE_MATH void ask_for_columns(const T* later, std::span<const Tap> down,
                                  std::span<const Tap> fresh) {
  for (const Tap& row : down) {
    for (const Tap& column : fresh) prefetch(later + row.offset + column.offset, N * lanes);
  }
}

template <Fold F, class Index = float>
HWY_NOINLINE void fold_any(const FoldJob& shared, std::span<const Tap> outer,
                           std::span<const Tap> inner, int size, std::int64_t place,
                           float denominator, Repeats repeats) {
  const FoldJob job = shared;
  const bool by_threes = F == Fold::max && lanes > 4 && inner.size() == 3;
  const float* threes[3] = {};
  for (int k = 0; by_threes && k < 3; ++k) threes[k] = job.in + inner[k].offset;
  const std::span<const Tap> down = F == Fold::max ? inner : outer;
  std::span<const Tap> fresh;
  std::int64_t lead = 0;
  if (!job.reads_cache && repeats.in_step > 0) {
    fresh = F == Fold::max ? outer : inner;
    while (fresh.front().offset + repeats.in_step <= fresh.back().offset) fresh = fresh.subspan(1);
    lead = round_up(prefetch_distance / 4, repeats.in_step);
  }
  const auto fold = [&](auto most, auto by_row) TREADLE_LAMBDA {
    for (std::int64_t i = 0, start = 0; i < repeats.count;
         ++i, start += repeats.in_step, place += repeats.out_step) {
      for_each_group<decltype(most)::value>(
          size, [&](auto vectors, std::int64_t at) TREADLE_LAMBDA {
            constexpr int N = decltype(vectors)::value;
            if (by_threes && max_of_threes<N>(job, outer, threes, start + at, place + at)) return;
            if (lead != 0) {
              ask_for_columns<N>(job.in + start + at + lead, down, fresh);
              if constexpr (F == Fold::select)
                ask_for_columns<N>(saved_at<F, Index>(job, start + at + lead), down, fresh);
            }
            fold_many<F, N, decltype(by_row)::value, Index>(job, outer, inner, start + at,
                                                            place + at, denominator);
          });
    }
  };
  if constexpr (F == Fold::sum || F == Fold::squares) {
    if (outer.size() * inner.size() > window::longest_sum)
      return fold(Constant<4>{}, std::true_type{});
  }
  // As many as the registers hold.
  constexpr int most = F == Fold::max_and_index || Folding<F>::flags_nans ? 4 : 8;
  fold(Constant<most>{}, std::false_type{});
}

/// Folds `size` contiguous elements at each of a row's taps.
template <Fold F>
TREADLE_MATH void fold_row(const FoldJob& job, std::span<const Tap> down, int size, int place,
                           Repeats repeats = {}) {
  int i = static_cast<int>(down.size());
  if (i == 0 || i > few_taps) {
    const Tap itself{0, 1};
    return fold_any<F>(FoldJob(job), down, {&itself, 1}, size, place, 1, repeats);
  }
  const auto next = [&]() TREADLE_LAMBDA { return down[--i]; };
  with_count<few_taps>(i, [&](auto taps) TREADLE_LAMBDA {
    fold_few<F, decltype(taps)::value>(job, size, place, 1, repeats, next);
  });
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
