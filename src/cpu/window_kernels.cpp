#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/window_kernels.cpp"
#include "cpu/window_kernels.hpp"

#include <hwy/foreach_target.h>

#include <algorithm>
#include <span>

#include "cpu/runs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

using window::Fold;
using window::Tap;

constexpr int lanes = Real::lanes;

template <int N, class Visit>
TREADLE_MATH void unrolled(const Visit& visit) {
  HWY_UNROLL(8)
  for (int i = 0; i < N; ++i) visit(i);
}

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

  TREADLE_MATH void store(const FoldJob& job, std::int64_t place, Real denominator) const {
    put((F == Fold::sum && job.divides ? value / denominator : value).v, job.out + place,
        job.streams);
    if constexpr (F == Fold::max_and_index) index.store(job.out_indices + place);
  }

 private:
  TREADLE_MATH void take_if(Real::Mask wins, Real x, Real tap) {
    value = select(wins, x, value);
    index = select(wins, tap, index);
  }
};

/// Calls `visit(Constant<N>, at)` for groups of N vectors, `Most` or 1, that cover `size` elements.
/// The last overlaps the one before, if there is one.
template <int Most, class Visit>
TREADLE_MATH void for_each_group(int size, const Visit& visit) {
  std::int64_t at = 0;
  for (; at + Most * lanes <= size; at += Most * lanes) visit(Constant<Most>{}, at);
  if constexpr (Most > 2) {
    for (; at + 2 * lanes <= size; at += 2 * lanes) visit(Constant<2>{}, at);
  }
  const std::int64_t last = std::max(size - lanes, 0);
  for (; at < size; at += lanes) visit(Constant<1>{}, std::min(at, last));
}

/// Lists of up to so many taps are kept in registers, by loops of their own.
constexpr int few_taps = 5;

template <int Count = few_taps, class Visit>
TREADLE_MATH void with_count(int count, const Visit& visit) {
  if constexpr (Count > 1) {
    if (count < Count) return with_count<Count - 1>(count, visit);
  }
  visit(Constant<Count>{});
}

/// The saved indices at an offset; anything, for a fold that has none.
template <Fold F, class Index>
TREADLE_MATH const Index* saved_at(const FoldJob& job, std::int64_t offset) {
  return static_cast<const Index*>(F == Fold::select ? job.in_indices : job.in) + offset;
}

/// Folds `size` contiguous elements at each of a few taps, which `next()` gives last to first.
template <Fold F, int Count, class Index = float, class Next>
TREADLE_MATH void fold_few(const FoldJob& job, int size, int place, float denominator, Next next) {
  const float* in[Count];
  const Index* saved[Count];
  Real taps[Count];
  unrolled<Count>([&](int k) TREADLE_LAMBDA {
    const Tap tap = next();
    in[k] = job.in + tap.offset;
    saved[k] = saved_at<F, Index>(job, tap.offset);
    taps[k] = tap.value;
  });
  for_each_group<2>(size, [&](auto vectors, std::int64_t first) TREADLE_LAMBDA {
    unrolled<decltype(vectors)::value>([&](int u) TREADLE_LAMBDA {
      const std::int64_t at = first + u * lanes;
      Folding<F> all{job.initial, 0.0F};
      unrolled<Count>([&](int k) TREADLE_LAMBDA {
        all.take(Real::load(in[k] + at), taps[k], load(saved[k] + at));
      });
      all.store(job, place + at, denominator);
    });
  });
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
                            std::span<const Tap> across, std::int64_t at, int place,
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
        all[u].take(Real::load(in + u * lanes), tap.value, load(saved + u * lanes));
      });
    }
    if constexpr (ByRow) {
      unrolled<N>([&](int u) TREADLE_LAMBDA {
        totals[u] = totals[u] + all[u].value;
        all[u].value = job.initial;
      });
    }
  }
  unrolled<N>([&](int u) TREADLE_LAMBDA {
    if constexpr (ByRow) all[u].value = totals[u];
    all[u].store(job, place + at + u * lanes, denominator);
  });
}

template <Fold F, class Index = float>
HWY_NOINLINE void fold_any(const FoldJob& shared, std::span<const Tap> down,
                           std::span<const Tap> across, int size, int place, float denominator) {
  const FoldJob job = shared;
  if constexpr (F == Fold::sum || F == Fold::squares) {
    if (down.size() * across.size() > window::longest_sum) {
      return for_each_group<4>(size, [&](auto vectors, std::int64_t at) TREADLE_LAMBDA {
        fold_many<F, decltype(vectors)::value, true>(job, down, across, at, place, denominator);
      });
    }
  }
  constexpr int most = F == Fold::max_and_index ? 4 : 8;  // What the registers hold.
  for_each_group<most>(size, [&](auto vectors, std::int64_t at) TREADLE_LAMBDA {
    fold_many<F, decltype(vectors)::value, false, Index>(job, down, across, at, place, denominator);
  });
}

// Jobs are copied, since the compiler must assume that a vector's store changes them.
template <Fold F, class Index = float>
HWY_NOINLINE void fold_channels(const FoldJob& shared, const TapTable& columns, int channels) {
  const FoldJob job = shared;
  for (const TapLine row : job.rows->used()) {
    const std::span<const Tap> down = job.rows->taps_of(row);
    for (const TapLine column : columns.used()) {
      job.lookahead->step();
      const std::span<const Tap> across = columns.taps_of(column);
      const int place = row.place + column.place;
      const float denominator = row.denominator * column.denominator;
      const int count = row.count * column.count;
      if (count == 0 || count > few_taps) {
        fold_any<F, Index>(shared, down, across, channels, place, denominator);
        continue;
      }
      int i = row.count - 1;
      int j = column.count;
      const auto next = [&]() TREADLE_LAMBDA {
        if (j == 0) {
          j = column.count;
          --i;
        }
        return combined<F>(down[i], across[--j]);
      };
      with_count(count, [&](auto taps) TREADLE_LAMBDA {
        fold_few<F, decltype(taps)::value, Index>(job, channels, place, denominator, next);
      });
    }
  }
}

template <Fold F>
HWY_NOINLINE void fold_rows(const FoldJob& shared, int size) {
  FoldJob job = shared;
  job.divides = job.streams = false;
  const TapTable& rows = *job.rows;
  for (int r = 0; r < rows.size; r += rows.alike[r]) {
    job.lookahead->step();
    const std::span<const Tap> down = rows.taps_of(rows.lines[r]);
    const int count = rows.lines[r].count;
    if (count == 0 || count > few_taps) {
      const Tap itself{0, 1};
      fold_any<F>(FoldJob(job), down, {&itself, 1}, rows.alike[r] * size, r * size, 1);
      continue;
    }
    int i = count;
    const auto next = [&]() TREADLE_LAMBDA { return down[--i]; };
    with_count(count, [&](auto taps) TREADLE_LAMBDA {
      fold_few<F, decltype(taps)::value>(job, rows.alike[r] * size, r * size, 1, next);
    });
  }
}

using Spread = LaneTable::Spread;

/// Reads the lanes' inputs of one tap.
template <Spread S>
struct LaneReader {
  Ints order;

  TREADLE_MATH Real operator()(const float* base) const {
    const FloatTag tag;
    if constexpr (S == Spread::in_order) {
      return Real::load(base);
    } else if constexpr (S == Spread::one_vector) {
      return hn::TableLookupLanes(hn::LoadU(tag, base), hn::IndicesFromVec(tag, order));
    } else if constexpr (S == Spread::two_vectors) {
      return hn::TwoTablesLookupLanes(tag, hn::LoadU(tag, base), hn::LoadU(tag, base + lanes),
                                      hn::IndicesFromVec(tag, order));
    } else {
      return hn::GatherIndex(tag, base, order);
    }
  }
};

template <class Visit>
TREADLE_MATH void with_spread(Spread spread, const Visit& visit) {
  switch (spread) {
    case Spread::in_order: return visit(Constant<Spread::in_order>{});
    case Spread::one_vector: return visit(Constant<Spread::one_vector>{});
    case Spread::two_vectors: return visit(Constant<Spread::two_vectors>{});
    default: return visit(Constant<Spread::far>{});
  }
}

/// One vector of every row, with its few taps in registers.
template <Fold F, Spread S, int Count>
HWY_NOINLINE void fold_strip(const FoldJob& shared, const LaneTable& columns, int v,
                             LaneRows rows) {
  const FoldJob job = shared;
  const TapLine vector = columns.vectors[v];
  LaneReader<S> readers[Count];
  Real taps[Count];
  const float* in[Count];
  unrolled<Count>([&](int k) TREADLE_LAMBDA {
    const int j = vector.first + Count - 1 - k;
    readers[k].order = hn::Load(IntTag(), columns.offsets + j * lanes);
    taps[k] = Real::load(columns.values + j * lanes);
    in[k] = job.in + columns.bases[j];
  });
  const Real denominator = Real::load(columns.denominators + v * lanes);
  const TapLine* lines = job.rows->lines;
  float* out = job.out + vector.place;
  for (std::int64_t r = 0, at = 0; r < rows.count;
       ++r, at += rows.in_pitch, out += rows.out_pitch) {
    Folding<F> all{job.initial, 0.0F};
    unrolled<Count>(
        [&](int k) TREADLE_LAMBDA { all.take_present(readers[k](in[k] + at), taps[k], taps[k]); });
    if (F == Fold::sum && job.divides) all.value = all.value / (denominator * lines[r].denominator);
    all.value.store(out);
  }
}

/// One vector of N rows from row r on, which share the work of reading the table. If the fold is
/// indexed, they have as many taps.
template <Fold F, Spread S, int N>
TREADLE_MATH void fold_lane_rows(const FoldJob& job, const LaneTable& columns, int v,
                                 LaneRows extent, int r) {
  constexpr bool indexed = window::is_indexed(F);
  const TapLine* rows = job.rows->lines + r;
  const TapLine vector = columns.vectors[v];
  Folding<F> all[N];
  unrolled<N>([&](int u) TREADLE_LAMBDA { all[u] = {job.initial, 0.0F}; });
  for (int i = indexed ? rows[0].count - 1 : 0; i >= 0; --i) {
    std::int64_t offsets[N];
    Real numbers[N];
    unrolled<N>([&](int u) TREADLE_LAMBDA {
      const Tap outer =
          indexed ? job.rows->taps[rows[u].first + i] : Tap{(r + u) * extent.in_pitch, 0};
      offsets[u] = outer.offset;
      numbers[u] = outer.value;
    });
    for (std::int64_t j = vector.first + vector.count - 1; j >= vector.first; --j) {
      const Real tap = Real::load(columns.values + j * lanes);
      const LaneReader<S> read{hn::Load(IntTag(), columns.offsets + j * lanes)};
      const float* in = job.in + columns.bases[j];
      const float* saved = saved_at<F, float>(job, columns.bases[j]);
      unrolled<N>([&](int u) TREADLE_LAMBDA {
        all[u].take_present(read(in + offsets[u]), indexed ? tap + numbers[u] : tap,
                            F == Fold::select ? read(saved + offsets[u]) : tap);
      });
    }
  }
  const Real denominator = Real::load(columns.denominators + v * lanes);
  unrolled<N>([&](int u) TREADLE_LAMBDA {
    const int place = indexed ? rows[u].place : (r + u) * extent.out_pitch;
    all[u].store(job, place + vector.place, denominator * (job.divides ? rows[u].denominator : 1));
  });
}

/// One vector of every row, with any number of taps.
template <Fold F, Spread S>
HWY_NOINLINE void fold_any_strip(const FoldJob& shared, const LaneTable& columns, int v,
                                 LaneRows rows) {
  const FoldJob job = shared;
  for (int r = 0; r < rows.count;) {
    if ((window::is_indexed(F) ? job.rows->alike[r] : rows.count - r) >= 4) {
      fold_lane_rows<F, S, 4>(job, columns, v, rows, r);
      r += 4;
    } else {
      fold_lane_rows<F, S, 1>(job, columns, v, rows, r++);
    }
  }
}

template <Fold F>
HWY_NOINLINE void fold_lanes(const FoldJob& job, const LaneTable& columns, LaneRows rows) {
  constexpr int few = 4;  // Each takes up to three registers.
  for (int v = 0; v < columns.size; ++v) {
    job.lookahead->step();
    const int count = columns.vectors[v].count;
    with_spread(columns.spreads[v], [&](auto spread) TREADLE_LAMBDA {
      constexpr Spread S = decltype(spread)::value;
      if constexpr ((F == Fold::sum || F == Fold::max) && S != Spread::far) {
        if (count > 0 && count <= few) {
          return with_count<few>(count, [&](auto taps) TREADLE_LAMBDA {
            fold_strip<F, S, decltype(taps)::value>(job, columns, v, rows);
          });
        }
      }
      fold_any_strip<F, S>(job, columns, v, rows);
    });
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

void respond(window::Response response, const float* x, const float* sums, float* out, int count) {
  for_each_power(response, sums, count, [=](std::int64_t at, Real, Real power) TREADLE_LAMBDA {
    (Real::load(x + at) * power).store(out + at);
  });
}

template <class T>
void respond_run(window::Response response, const ResponseRun& given) {
  const ResponseRun run = given;
  const auto compute = [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
    prefetch_chain(static_cast<const T*>(run.coming) + i, chain);
    Real x[ResponseRun::most_taps];
    unrolled<ResponseRun::most_taps>(
        [&](int k) TREADLE_LAMBDA { x[k] = read(static_cast<const T*>(run.taps[k]) + i); });
    Real squares = x[0] * x[0];
    unrolled<ResponseRun::most_taps - 1>(
        [&](int k) TREADLE_LAMBDA { squares = multiply_add(x[k + 1], x[k + 1], squares); });
    const Real base = multiply_add(squares, response.factor, response.k);
    return x[0] * hn::IfThenZeroElse((base == infinity).m, usual_power(base).v);
  };
  write_run(static_cast<T*>(run.dst), run.count, run.streaming, compute, run.dst_lead);
}

void respond_across(DType type, window::Response response, const ResponseRun& run) {
  with_float_type(type, [&]<class T>(Type<T>) { return &respond_run<T>; })(response, run);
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

WindowKernels make_window_kernels() {
  return {.lanes = lanes,
          .fold_channels =
              [](Fold fold, const FoldJob& job, const TapTable& columns, int channels) {
                if (job.has_byte_indices)
                  return fold_channels<Fold::select, std::uint8_t>(job, columns, channels);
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
              [](Fold fold, const FoldJob& job, const LaneTable& columns, LaneRows rows) {
                window::with_fold(
                    fold, [&](auto f) { fold_lanes<decltype(f)::value>(job, columns, rows); });
              },
          .fold_runs =
              [](Fold fold, const float* in, int runs, int length, float* out) {
                (fold == Fold::max ? fold_runs<Fold::max> : fold_runs<Fold::sum>)(in, runs, length,
                                                                                  out);
              },
          .respond = respond,
          .response_terms = response_terms,
          .response_gradient = response_gradient,
          .respond_across = HWY_ARCH_X86 ? respond_across : nullptr};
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
