#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quick_reduction_kernels.cpp"
#include "cpu/quick_reduction_kernels.hpp"

#include <hwy/foreach_target.h>

#include "cpu/lane_sums-inl.hpp"
#include "cpu/runs-inl.hpp"
#include "cpu/strip-inl.hpp"
#include "cpu/unrolled-inl.hpp"
#include "math/rounding_up.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int lanes = Real::lanes;

// Each fold takes two vectors of elements at a time into a total.

struct Sum {
  static constexpr float start = 0;

  static TREADLE_MATH Real join(Real a, Real b) { return a + b; }
  static TREADLE_MATH Real take(Real total, Real a, Real b) { return total + (a + b); }
  static TREADLE_MATH float join_lanes(Real total) { return hn::ReduceSum(FloatTag(), total.v); }
  static TREADLE_MATH void store_four(const Real (&totals)[4], float* out) {
    store_four_sums(totals, out);
  }
  static TREADLE_MATH bool is_usual(Real total) { return all(abs(total) < infinity); }
  /// The state's other field.
  static TREADLE_MATH Real second(Real total) { return total * Summation::scale; }
};

struct Magnitudes : Sum {
  static TREADLE_MATH Real take(Real total, Real a, Real b) { return total + (abs(a) + abs(b)); }
  static TREADLE_MATH Real second(Real) { return 0.0F; }
};

struct Squares : Sum {
  static TREADLE_MATH Real take(Real total, Real a, Real b) {
    return total + multiply_add(a, a, b * b);
  }
  static TREADLE_MATH bool is_usual(Real total) {
    return all((total > 1 / (huge * huge)) & (total < huge * huge));
  }
  static TREADLE_MATH Real second(Real) { return 1.0F; }
};

template <bool Largest>
struct Extreme {
  static constexpr float start = Largest ? -infinity : infinity;

  static TREADLE_MATH Real join(Real a, Real b) {
    return Largest ? hn::Max(a.v, b.v) : hn::Min(a.v, b.v);
  }
  TREADLE_MATH Real take(Real total, Real a, Real b) {
    met_nan = met_nan | Real::Mask{hn::IsEitherNaN(a.v, b.v)};
    return join(total, join(a, b));
  }
  static TREADLE_MATH float join_lanes(Real total) {
    return Largest ? hn::ReduceMax(FloatTag(), total.v) : hn::ReduceMin(FloatTag(), total.v);
  }
  static TREADLE_MATH void store_four(const Real (&totals)[4], float* out) {
    unrolled<4>([&](int j) TREADLE_LAMBDA { out[j] = join_lanes(totals[j]); });
  }
  TREADLE_MATH bool is_usual(Real) const { return all(!met_nan); }
  static TREADLE_MATH Real second(Real) { return 0.0F; }

  Real::Mask met_nan{hn::MaskFalse(FloatTag())};
};

/// It reads nearly in the order of memory, and asks for it a few rows ahead.
template <class T, class Fold>
TREADLE_MATH void fold_columns(Fold& fold, const QuickBlock block, float* totals) {
  const std::int64_t pitch = block.x.pitch;
  const std::int64_t lead = divide_up(prefetch_distance / sizeof(T), block.lines) * 4 * pitch;
  const T* x = static_cast<const T*>(block.x.data);
  for (std::int64_t i = 0; i < block.lines; i += lanes) Real(Fold::start).store(totals + i);
  std::int64_t left = block.positions;
  for (; left >= 4; left -= 4, x += 4 * pitch) {
    for_each_vector(block.lines, [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
      Real total = Real::load(totals + i);
      unrolled<2>([&](int pair) TREADLE_LAMBDA {
        const T* first = x + 2 * pair * pitch + i;
        prefetch_chain(first + lead, chain);
        prefetch_chain(first + pitch + lead, chain);
        total = fold.take(total, read(first), read(first + pitch));
      });
      total.store(totals + i);
    });
  }
  for (; left > 0; --left, x += pitch) {
    for (std::int64_t i = 0; i < block.lines; i += lanes) {
      fold.take(Real::load(totals + i), load(x + i, block.lines - i), Fold::start)
          .store(totals + i);
    }
  }
}

/// The totals of four short rows of `count` elements, in each lane.
template <class T, class Fold>
TREADLE_MATH void fold_short_rows(Fold& fold, const T* const (&rows)[4], std::int64_t count,
                                  Real (&totals)[4]) {
  // The last vector overlaps the one before.
  const std::int64_t last = (count - 1) / lanes * lanes;
  const Real::Mask overlaps{hn::FirstN(FloatTag(), last + lanes - count)};
  const std::int64_t odd = last % (2 * lanes);
  const T* coming = ahead(rows[3]);
  prefetch(coming, 8 * lanes);
  unrolled<4>([&](int j) TREADLE_LAMBDA {
    const Real rest = select(overlaps, Real(Fold::start), load(rows[j] + count - lanes));
    totals[j] = fold.take(Fold::start, rest, odd != 0 ? load(rows[j]) : Real(Fold::start));
  });
  for (std::int64_t i = odd; i < last; i += 2 * lanes) {
    prefetch(coming + 4 * (i + lanes), 8 * lanes);
    unrolled<4>([&](int j) TREADLE_LAMBDA {
      totals[j] = fold.take(totals[j], load(rows[j] + i), load(rows[j] + i + lanes));
    });
  }
}

/// A long row's total in each lane. In short stretches, rounding errors don't pile up.
template <class T, class Fold>
TREADLE_MATH Real fold_long_row(Fold& fold, const T* x, std::int64_t count) {
  constexpr std::int64_t stretch = 256 * lanes;
  constexpr std::int64_t lead = 4 * prefetch_distance / sizeof(T);
  const std::int64_t whole = count / (4 * lanes) * (4 * lanes);
  Real total = Fold::start;
  for (std::int64_t i = 0; i < whole;) {
    Real parts[2] = {Fold::start, Fold::start};
    for (const std::int64_t end = std::min(whole, i + stretch); i < end; i += 4 * lanes) {
      prefetch(x + i + lead, 4 * lanes);
      unrolled<2>([&](int j) TREADLE_LAMBDA {
        const T* pair = x + i + 2 * j * lanes;
        parts[j] = fold.take(parts[j], load(pair), load(pair + lanes));
      });
    }
    total = Fold::join(total, Fold::join(parts[0], parts[1]));
  }
  for (std::int64_t i = whole; i < count; i += lanes) {
    prefetch(x + i + lead, lanes);
    const std::int64_t at = std::min(i, count - lanes);
    const Real::Mask overlaps{hn::FirstN(FloatTag(), i - at)};
    total = fold.take(total, select(overlaps, Real(Fold::start), load(x + at)), Fold::start);
  }
  return total;
}

template <class T, class Fold>
TREADLE_MATH void fold_rows(Fold& fold, const QuickBlock block, float* totals) {
  Real(Fold::start).store(totals + (block.lines - 1) / lanes * lanes);
  const auto row = [&](std::int64_t line) TREADLE_LAMBDA {
    return static_cast<const T*>(block.x.data) + std::min(line, block.lines - 1) * block.x.pitch;
  };
  if (block.positions <= 256) {
    for (std::int64_t line = 0; line < block.lines; line += 4) {
      const T* const rows[4] = {row(line), row(line + 1), row(line + 2), row(line + 3)};
      Real four[4];
      fold_short_rows(fold, rows, block.positions, four);
      Fold::store_four(four, totals + line);
    }
  } else {
    for (std::int64_t line = 0; line < block.lines; ++line)
      totals[line] = Fold::join_lanes(fold_long_row(fold, row(line), block.positions));
  }
}

template <class T, class Fold, bool Columns>
bool reduce(const QuickBlock& block, LineArrays states) {
  Fold fold{};
  if constexpr (Columns) {
    fold_columns<T>(fold, block, states[0]);
  } else {
    fold_rows<T>(fold, block, states[0]);
  }
  for (std::int64_t i = 0; i < block.lines; i += lanes) {
    const Real total = Real::load(states[0] + i);
    const Real::Mask exists{hn::FirstN(FloatTag(), block.lines - i)};
    if (!fold.is_usual(select(exists, total, Real(1.0F)))) return false;
    Fold::second(total).store(states[1] + i);
  }
  return true;
}

template <class T, bool Columns>
QuickReduction kernel_of(LineKind kind, const LineFormula& f) {
  if (kind == LineKind::summation) return &reduce<T, Sum, Columns>;
  if (kind != LineKind::reduce) return nullptr;
  if (f.alg == ReductionAlg::min) return &reduce<T, Extreme<false>, Columns>;
  if (f.alg == ReductionAlg::max) return &reduce<T, Extreme<true>, Columns>;
  return f.p == 2 ? &reduce<T, Squares, Columns> : &reduce<T, Magnitudes, Columns>;
}

}  // namespace

QuickReduction make_quick_reduction(LineKind kind, const LineFormula& f, DType type, bool columns) {
  return with_common_type(type, [&]<class T>(Type<T>) {
    return columns ? kernel_of<T, true>(kind, f) : kernel_of<T, false>(kind, f);
  });
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

QuickReduction quick_reduction(std::int64_t target, LineKind kind, const LineFormula& formula,
                               DType type, bool columns) {
  return TREADLE_FOR_TARGET(target, make_quick_reduction)(kind, formula, type, columns);
}

}  // namespace treadle::detail::cpu
#endif
