#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/window_kernels.cpp"
#include "cpu/window_kernels.hpp"

#include <hwy/foreach_target.h>

#include <algorithm>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

using window::Fold;
using window::Tap;

constexpr int lanes = Real::lanes;

template <int N, class Visit>
TREADLE_MATH void unrolled(const Visit& visit) {
  HWY_UNROLL(4)
  for (int i = 0; i < N; ++i) visit(i);
}

/// Fused only where the processor can.
TREADLE_MATH Real multiply_add(Real a, Real b, Real c) { return hn::MulAdd(a.v, b.v, c.v); }

/// What a vector of outputs holds so far. Indexed folds take their taps last to first, so that the
/// first of equal values wins, even if they are all -inf.
template <Fold F>
struct Folding {
  Real value;
  Real index;

  /// `tap` is a weight or a number, and `saved` holds the saved indices of `x`.
  TREADLE_MATH void take(Real x, Real tap, Real saved) {
    if constexpr (F == Fold::sum) {
      value = multiply_add(x, tap, value);
    } else if constexpr (F == Fold::squares) {
      value = multiply_add(x, x, value);
    } else if constexpr (F == Fold::max) {
      value = select(is_nan(x), x, at_least(value, x));
    } else if constexpr (F == Fold::select) {
      value = value + Real(hn::IfThenElseZero((saved == tap).m, x.v));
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

  TREADLE_MATH void store(const FoldJob& job, int place, Real denominator) const {
    (F == Fold::sum && job.divides ? value / denominator : value).store(job.out + place);
    if constexpr (F == Fold::max_and_index) index.store(job.out_indices + place);
  }

 private:
  TREADLE_MATH void take_if(Real::Mask wins, Real x, Real tap) {
    value = select(wins, x, value);
    index = select(wins, tap, index);
  }
};

/// Calls `visit(Constant<N>, at)` for groups of N vectors that cover `size` elements. The last
/// overlaps the one before, if there is one.
template <class Visit>
TREADLE_MATH void for_each_group(int size, const Visit& visit) {
  int at = 0;
  for (; at + 4 * lanes <= size; at += 4 * lanes) visit(Constant<4>{}, at);
  for (; at + lanes < size && size >= 2 * lanes; at += 2 * lanes) {
    visit(Constant<2>{}, std::min(at, size - 2 * lanes));
  }
  for (; at < size; at += lanes) visit(Constant<1>{}, std::max(std::min(at, size - lanes), 0));
}

template <Fold F, int N>
TREADLE_MATH void fold_output(const FoldJob& job, const TapLine& row, const TapLine& column,
                              const Tap* column_taps, int at) {
  constexpr bool adds = F == Fold::sum || F == Fold::squares;
  Folding<F> all[N];
  unrolled<N>([&](int u) TREADLE_LAMBDA { all[u] = {job.initial, 0.0F}; });
  for (int i = row.count - 1; i >= 0; --i) {
    const Tap outer = job.rows->taps[row.first + i];
    // Each row has a sum of its own, which keeps those of large windows accurate.
    Folding<F> part[N];
    unrolled<N>([&](int u) TREADLE_LAMBDA { part[u] = {adds ? job.initial : all[u].value, all[u].index}; });
    for (int j = column.count - 1; j >= 0; --j) {
      const Tap inner = column_taps[j];
      const std::int64_t offset = std::int64_t{outer.offset} + at + inner.offset;
      const Real tap = window::is_indexed(F) ? outer.value + inner.value : inner.value;
      unrolled<N>([&](int u) TREADLE_LAMBDA {
        part[u].take(Real::load(job.in + offset + u * lanes), tap,
                     F == Fold::select ? Real::load(job.in_indices + offset + u * lanes) : tap);
      });
    }
    unrolled<N>([&](int u) TREADLE_LAMBDA {
      all[u] = {adds ? multiply_add(part[u].value, outer.value, all[u].value) : part[u].value,
                part[u].index};
    });
  }
  unrolled<N>([&](int u) TREADLE_LAMBDA {
    all[u].store(job, row.place + column.place + at + u * lanes,
                 row.denominator * column.denominator);
  });
}

// Jobs and lines are copied, since the compiler must assume that a vector's store changes them.
template <Fold F>
HWY_NOINLINE void fold_channels(const FoldJob job, const TapTable& columns, int channels) {
  for (int r = 0; r < job.rows->size; ++r) {
    const TapLine row = job.rows->lines[r];
    for (int w = 0; w < columns.size; ++w) {
      const TapLine column = columns.lines[w];
      for_each_group(channels, [&](auto vectors, int at) TREADLE_LAMBDA {
        fold_output<F, decltype(vectors)::value>(job, row, column, columns.taps + column.first, at);
      });
    }
  }
}

template <Fold F>
HWY_NOINLINE void fold_rows(const FoldJob job, int size) {
  for (int r = 0; r < job.rows->size; ++r) {
    const Tap* taps = job.rows->taps + job.rows->lines[r].first;
    const int count = job.rows->lines[r].count;
    float* out = job.out + r * size;
    for_each_group(size, [&](auto vectors, int at) TREADLE_LAMBDA {
      constexpr int N = decltype(vectors)::value;
      Folding<F> all[N];
      unrolled<N>([&](int u) TREADLE_LAMBDA { all[u] = {job.initial, 0.0F}; });
      for (int i = 0; i < count; ++i) {
        const float* in = job.in + taps[i].offset + at;
        const Real tap = taps[i].value;
        unrolled<N>([&](int u) TREADLE_LAMBDA { all[u].take(Real::load(in + u * lanes), tap, tap); });
      }
      unrolled<N>([&](int u) TREADLE_LAMBDA { all[u].value.store(out + at + u * lanes); });
    });
  }
}

/// Calls `visit(read)`, where `read(base)` gives the lanes' inputs of one tap.
template <class Visit>
TREADLE_MATH void with_reader(LaneTable::Spread spread, const std::int32_t* offsets,
                              const Visit& visit) {
  using enum LaneTable::Spread;
  const FloatTag tag;
  if (spread == in_order) {
    visit([](const float* base) TREADLE_LAMBDA { return Real::load(base); });
  } else if (spread == one_vector) {
    const auto order = hn::SetTableIndices(tag, offsets);
    visit([&](const float* base) TREADLE_LAMBDA {
      return Real(hn::TableLookupLanes(hn::LoadU(tag, base), order));
    });
  } else if (spread == two_vectors) {
    const auto order = hn::SetTableIndices(tag, offsets);
    visit([&](const float* base) TREADLE_LAMBDA {
      return Real(hn::TwoTablesLookupLanes(tag, hn::LoadU(tag, base), hn::LoadU(tag, base + lanes), order));
    });
  } else {
    const Ints order = hn::Load(IntTag(), offsets);
    visit([&](const float* base) TREADLE_LAMBDA { return Real(hn::GatherIndex(tag, base, order)); });
  }
}

/// N rows from row r on, which share the work of reading the table. They have as many taps.
template <Fold F, int N>
TREADLE_MATH void fold_lane_rows(const FoldJob& job, const LaneTable& columns, int pitch, int r) {
  constexpr bool indexed = window::is_indexed(F);
  const TapLine* rows = job.rows->lines + r;
  for (int v = 0; v < columns.size; ++v) {
    const TapLine vector = columns.vectors[v];
    Folding<F> all[N];
    unrolled<N>([&](int u) TREADLE_LAMBDA { all[u] = {job.initial, 0.0F}; });
    for (int i = indexed ? rows[0].count - 1 : 0; i >= 0; --i) {
      Tap outer[N];
      unrolled<N>([&](int u) TREADLE_LAMBDA {
        outer[u] = indexed ? job.rows->taps[rows[u].first + i] : Tap{(r + u) * pitch, 0};
      });
      for (int j = vector.first + vector.count - 1; j >= vector.first; --j) {
        const Real tap = Real::load(columns.values + j * lanes);
        const int base = columns.taps[j].base;
        with_reader(columns.taps[j].spread, columns.offsets + j * lanes, [&](auto read) TREADLE_LAMBDA {
          unrolled<N>([&](int u) TREADLE_LAMBDA {
            all[u].take_present(read(job.in + base + outer[u].offset),
                                indexed ? tap + outer[u].value : tap,
                                F == Fold::select ? read(job.in_indices + base + outer[u].offset) : tap);
          });
        });
      }
    }
    const Real denominator = Real::load(columns.denominators + v * lanes);
    unrolled<N>([&](int u) TREADLE_LAMBDA {
      all[u].store(job, rows[u].place + vector.place, denominator * rows[u].denominator);
    });
  }
}

template <Fold F>
HWY_NOINLINE void fold_lanes(const FoldJob job, const LaneTable& columns, int pitch) {
  const TapTable& rows = *job.rows;
  const auto is_alike = [&](int a, int b) { return rows.lines[a].count == rows.lines[b].count; };
  for (int r = 0; r < rows.size;) {
    if (r + 4 <= rows.size && (!window::is_indexed(F) || (is_alike(r, r + 1) && is_alike(r, r + 2) &&
                                                          is_alike(r, r + 3)))) {
      fold_lane_rows<F, 4>(job, columns, pitch, r);
      r += 4;
    } else {
      fold_lane_rows<F, 1>(job, columns, pitch, r++);
    }
  }
}

template <Fold F>
HWY_NOINLINE void fold_runs(const float* in, int runs, int length, float* out) {
  const Real identity = F == Fold::max ? -infinity : 0.0F;
  const int whole = length / lanes * lanes;
  const Real::Mask rest{hn::FirstN(FloatTag(), length - whole)};
  for (int run = 0; run < runs; ++run, in += length) {
    Folding<F> even{select(rest, Real::load(in + whole), identity), 0.0F};
    Folding<F> odd{whole % (2 * lanes) != 0 ? Real::load(in) : identity, 0.0F};
    for (int at = whole % (2 * lanes); at < whole; at += 2 * lanes) {
      even.take(Real::load(in + at), 1.0F, 0.0F);
      odd.take(Real::load(in + at + lanes), 1.0F, 0.0F);
    }
    even.take(odd.value, 1.0F, 0.0F);
    if constexpr (F == Fold::max) {
      const bool has_nan = !hn::AllFalse(FloatTag(), is_nan(even.value).m);
      out[run] = has_nan ? not_a_number : hn::ReduceMax(FloatTag(), even.value.v);
    } else {
      out[run] = hn::ReduceSum(FloatTag(), even.value.v);
    }
  }
}

HWY_NOINLINE Real any_power(Real base, float beta) { return scaled_pow(1, base, -beta); }

/// base^-beta. Nearly every network has beta = 3/4, which needs no logarithm.
TREADLE_MATH Real inverse_power(Real base, float beta) {
  if (!HWY_ARCH_X86 || beta != 0.75F) return any_power(base, beta);
  // From x86's roots of 12 bits, t is nearly base^-1/4, and a series corrects its cube.
  const Real root = hn::ApproximateReciprocalSqrt(base.v);
  const Real t = root * Real(hn::ApproximateReciprocalSqrt(root.v));
  const Real square = t * t;
  const Real cube = square * t;
  const Real miss = fma(-(base * square), square, Real(1.0F));
  const Real power = multiply_add(cube * miss, multiply_add(miss, 0.65625F, 0.75F), cube);
  const auto usual = (base > 0x1p-120F) & (base < 0x1p120F);
  return hn::AllTrue(FloatTag(), usual.m) ? power : select(usual, power, any_power(base, beta));
}

void respond(window::Response response, const float* x, float* sums, int count) {
  // What lies past the end must not take the slow way.
  Real(0.0F).store(sums + count);
  for (int i = 0; i < count; i += lanes) {
    const Real base = multiply_add(Real::load(sums + i), response.factor, response.k);
    (Real::load(x + i) * inverse_power(base, response.beta)).store(sums + i);
  }
}

void response_terms(window::Response response, const float* x, float* dy, float* sums, int count) {
  Real(0.0F).store(sums + count);
  for (int i = 0; i < count; i += lanes) {
    const Real base = multiply_add(Real::load(sums + i), response.factor, response.k);
    const Real scaled = Real::load(dy + i) * inverse_power(base, response.beta);
    scaled.store(dy + i);
    (scaled * Real::load(x + i) / base).store(sums + i);
  }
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

WindowKernels make_window_kernels() {
  return {
      .lanes = lanes,
      .fold_channels =
          [](Fold fold, const FoldJob& job, const TapTable& columns, int channels) {
            window::with_fold(fold, [&](auto f) {
              fold_channels<decltype(f)::value>(job, columns, channels);
            });
          },
      .fold_rows =
          [](Fold fold, const FoldJob& job, int size) {
            if (fold == Fold::squares) return fold_rows<Fold::squares>(job, size);
            (fold == Fold::max ? fold_rows<Fold::max> : fold_rows<Fold::sum>)(job, size);
          },
      .fold_lanes =
          [](Fold fold, const FoldJob& job, const LaneTable& columns, int pitch) {
            window::with_fold(fold, [&](auto f) { fold_lanes<decltype(f)::value>(job, columns, pitch); });
          },
      .fold_runs =
          [](Fold fold, const float* in, int runs, int length, float* out) {
            (fold == Fold::max ? fold_runs<Fold::max> : fold_runs<Fold::sum>)(in, runs, length, out);
          },
      .respond = respond,
      .response_terms = response_terms,
      .response_gradient = response_gradient};
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

WindowKernels window_kernels(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_window_kernels)();
}

}  // namespace treadle::detail::cpu
#endif
