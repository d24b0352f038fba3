#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/window_kernels.cpp"
#include "cpu/window_kernels.hpp"

#include <hwy/foreach_target.h>

#include <algorithm>
#include <span>

#include "cpu/window_folds-inl.hpp"
#include "cpu/window_lanes-inl.hpp"
#include "cpu/window_maxima-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

// Jobs are copied, since the compiler must assume that a vector's store changes them.
template <Fold F, class Index = float>
HWY_NOINLINE void fold_channels(const FoldJob& shared, const TapTable& columns, int channels) {
  const FoldJob job = shared;
  for (const TapLine row : job.rows->used()) {
    const std::span<const Tap> down = job.rows->taps_of(row);
    for (int w = 0; w < columns.size; ++w) {
      const TapLine column = columns.lines[w];
      const Repeats repeats = columns.repeats[w];
      job.lookahead->step();
      const std::span<const Tap> across = columns.taps_of(column);
      const int place = row.place + column.place;
      const float denominator = row.denominator * column.denominator;
      const int count = row.count * column.count;
      if (F == Fold::max && channels >= lanes && slides(down, across, repeats)) {
        slide_max(shared, down, across, channels, place, repeats);
        continue;
      }
      if (F == Fold::max && try_squares(shared, down, across, channels, place, repeats)) continue;
      // Like those loops, a maximum goes column by column. Which of them runs depends on the tile,
      // and they must all keep the same of two zeros.
      const std::span<const Tap> outer = F == Fold::max ? across : down;
      const std::span<const Tap> inner = F == Fold::max ? down : across;
      if (count == 0 || count > few_taps) {
        fold_any<F, Index>(shared, outer, inner, channels, place, denominator, repeats);
        continue;
      }
      std::size_t i = outer.size() - 1;
      std::size_t j = inner.size();
      const auto next = [&]() TREADLE_LAMBDA {
        if (j == 0) {
          j = inner.size();
          --i;
        }
        return combined<F>(outer[i], inner[--j]);
      };
      with_count<few_taps>(count, [&](auto taps) TREADLE_LAMBDA {
        fold_few<F, decltype(taps)::value, Index>(job, channels, place, denominator, repeats, next);
      });
    }
  }
}

template <Fold F>
HWY_NOINLINE void fold_rows(const FoldJob& shared, int size, Repeats planes) {
  FoldJob job = shared;
  job.divides = job.streams = false;
  const TapTable& rows = *job.rows;
  // Small planes take each group of rows together. A group that is shorter than a vector spills
  // into the next, so the last goes first, and the one before it must not be short.
  const int height = rows.size / planes.count;
  int last = 0;
  int before = 0;
  for (; last + rows.alike[last] < height; last += rows.alike[last]) before = rows.alike[last];
  const bool together = height * size <= 32 * lanes && before * size >= lanes;
  const int end = together ? last : rows.size;
  for (int r = together ? -1 : 0; r < end; r += r < 0 ? 1 : rows.alike[r]) {
    const int first = r < 0 ? last : r;
    fold_row<F>(job, rows.taps_of(rows.lines[first]), rows.alike[first] * size, first * size,
                together ? planes : Repeats{});
  }
}

template <Fold F>
HWY_NOINLINE void fold_runs(const float* in, int runs, int length, float* out) {
  const Real identity = F == Fold::max ? -infinity : 0.0F;
  const int whole = length / lanes * lanes;
  const Real::Mask rest{hn::FirstN(FloatTag(), length - whole)};
  for (int run = 0; run < runs; ++run, in += length) {
    Folding<F> even{identity, 0.0F};
    Folding<F> odd = even;
    even.take(select(rest, Real::load(in + whole), identity), 1.0F, 0.0F);
    if (whole % (2 * lanes) != 0) odd.take(Real::load(in), 1.0F, 0.0F);
    for (int at = whole % (2 * lanes); at < whole; at += 2 * lanes) {
      even.take(Real::load(in + at), 1.0F, 0.0F);
      odd.take(Real::load(in + at + lanes), 1.0F, 0.0F);
    }
    even.take(odd.result(), 1.0F, 0.0F);
    if constexpr (F == Fold::max) {
      const bool has_nan = !hn::AllFalse(FloatTag(), is_nan(even.result()).m);
      out[run] = has_nan ? not_a_number : hn::ReduceMax(FloatTag(), even.value.v);
    } else {
      out[run] = hn::ReduceSum(FloatTag(), even.value.v);
    }
  }
}

}  // namespace

WindowKernels make_window_kernels() {
  return {
      .lanes = lanes,
      .fold_channels =
          [](Fold fold, const FoldJob& job, const TapTable& columns, int channels) {
            if (job.has_byte_indices)
              return fold_channels<Fold::select, std::uint8_t>(job, columns, channels);
            window::with_fold(
                fold, [&](auto f) { fold_channels<decltype(f)::value>(job, columns, channels); });
          },
      .fold_rows =
          [](Fold fold, const FoldJob& job, int size, Repeats planes) {
            if (fold == Fold::squares) return fold_rows<Fold::squares>(job, size, planes);
            (fold == Fold::max ? fold_rows<Fold::max> : fold_rows<Fold::sum>)(job, size, planes);
          },
      .fold_lanes =
          [](Fold fold, const FoldJob& job, const LaneTable& columns, LaneRows rows) {
            window::with_fold(fold,
                              [&](auto f) { fold_lanes<decltype(f)::value>(job, columns, rows); });
          },
      .fold_lanes_first = fold_lanes_first,
      .fold_runs =
          [](Fold fold, const float* in, int runs, int length, float* out) {
            (fold == Fold::max ? fold_runs<Fold::max> : fold_runs<Fold::sum>)(in, runs, length,
                                                                              out);
          },
  };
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
