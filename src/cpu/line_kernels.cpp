#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/line_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/line_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int lanes = Real::lanes;

/// Columns go from the last to the first, which then mends what the last has spilt into the next
/// position. The copies are ones that a store to the output can't change.
template <class Math, class Visit>
TREADLE_MATH void for_each_strip(const LineTile tile, Upcoming& callers, const Visit& visit) {
  constexpr int streams = Math::has_dy ? 3 : 2;
  Upcoming upcoming = callers;
  if (tile.columns) {
    for (std::int64_t line = (tile.lines - 1) / lanes * lanes; line >= 0; line -= lanes) {
      visit(Strip<true, streams>(tile, line, upcoming), line, std::true_type{});
    }
  } else {
    for (std::int64_t line = 0; line < tile.lines; ++line) {
      visit(Strip<false, streams>(tile, line, upcoming), line, std::false_type{});
    }
  }
  callers = upcoming;
}

template <bool Columns, class Math, class Batch>
TREADLE_MATH void sum_strip(const Math& math, Batch& strip, LineArrays given, LineArrays states,
                            std::int64_t line, bool merges) {
  using State = typename Math::State;
  if constexpr (std::is_same_v<Math, QuickNormalize> && Columns) {
    auto state = get<State>(states, line);
    if (merges && math.extend(state, strip)) return put(state, states, line);
  }
  const State own = math.sum(strip, get<Given, Columns>(given, line));
  put<Columns>(merges ? math.merge(get<State, Columns>(states, line), own) : own, states, line);
}

template <class Math>
void sum_tile(const LineFormula& f, const LineTile& tile, LineArrays given, LineArrays states,
              bool merges, Upcoming& upcoming) {
  const auto math = math_of<Math>(f);
  for_each_strip<Math>(
      tile, upcoming, [&](auto strip, std::int64_t line, auto columns) TREADLE_LAMBDA {
        sum_strip<decltype(columns)::value>(math, strip, given, states, line, merges);
      });
}

template <class Math>
void merge_states(const LineFormula& f, LineArrays states, LineArrays others, std::int64_t count) {
  using State = typename Math::State;
  for (std::int64_t i = 0; i < count; i += lanes) {
    put(math_of<Math>(f).merge(get<State>(states, i), get<State>(others, i)), states, i);
  }
}

template <class Math>
void finish_states(const LineFormula& f, LineArrays states, LineArrays given, LineArrays factors,
                   LineArrays outputs, std::int64_t count) {
  const auto math = math_of<Math>(f);
  for (std::int64_t i = 0; i < count; i += lanes) {
    const auto done = math.finish(get<typename Math::State>(states, i), get<Given>(given, i));
    put(done.factors, factors, i);
    put(done.outputs, outputs, i);
  }
}

template <class Math, bool Other>
void apply_tile(const LineFormula&, const LineTile& given, LineArrays factors, Upcoming& upcoming) {
  LineTile tile = given;
  if constexpr (std::is_same_v<Math, KeptSoftmax>) {
    // In place, lanes past the last column must leave the next position as it is.
    tile.x = {tile.out, tile.out_pitch};
    Real(1.0F).store(factors[1] + tile.lines);
  }
  for_each_strip<Math>(
      tile, upcoming, [&](auto strip, std::int64_t line, auto columns) TREADLE_LAMBDA {
        const auto k = get<typename Math::Factors, decltype(columns)::value>(factors, line);
        strip.write([&](const Element& e)
                        TREADLE_LAMBDA { return Math::template apply<Other>(e, k); });
      });
}

template <class Math>
LineKernels kernels_of(const LineFormula& f, int passes) {
  LineKernels kernels{&sum_tile<Math>,
                      &merge_states<Math>,
                      &finish_states<Math>,
                      nullptr,
                      fields_in<typename Math::State>,
                      passes,
                      Math::streams};
  if constexpr (std::is_same_v<Math, KeptSoftmax> || std::is_same_v<Math, QuickRms> ||
                Math::streams) {
    kernels.apply = &apply_tile<Math, false>;
  } else if constexpr (Math::applies) {
    kernels.apply =
        math_of<Math>(f).has_other_form() ? &apply_tile<Math, true> : &apply_tile<Math, false>;
  }
  return kernels;
}

// In order of the rows, and from the last column to the first, so that what a square writes past
// the end of a row is overwritten.
void turn(Panel in, std::int64_t rows, std::int64_t columns, float* out, std::int64_t out_pitch) {
  const hn::Full128<float> tag;
  for (std::int64_t row = (rows - 1) / 4 * 4; row >= 0; row -= 4) {
    for (std::int64_t column = 0; column < columns; column += 4) {
      const float* from = in.data + row * in.pitch + column;
      const auto a = hn::LoadU(tag, from);
      const auto b = hn::LoadU(tag, from + in.pitch);
      const auto c = hn::LoadU(tag, from + 2 * in.pitch);
      const auto d = hn::LoadU(tag, from + 3 * in.pitch);
      const auto low_even = hn::InterleaveLower(tag, a, c);
      const auto low_odd = hn::InterleaveLower(tag, b, d);
      const auto high_even = hn::InterleaveUpper(tag, a, c);
      const auto high_odd = hn::InterleaveUpper(tag, b, d);
      float* to = out + column * out_pitch + row;
      hn::StoreU(hn::InterleaveLower(tag, low_even, low_odd), tag, to);
      hn::StoreU(hn::InterleaveUpper(tag, low_even, low_odd), tag, to + out_pitch);
      hn::StoreU(hn::InterleaveLower(tag, high_even, high_odd), tag, to + 2 * out_pitch);
      hn::StoreU(hn::InterleaveUpper(tag, high_even, high_odd), tag, to + 3 * out_pitch);
    }
  }
}

void add_by_position(const LineTile& given, LineArrays factors, float* of_scale, float* of_shift) {
  const LineTile tile = given;
  const float* mean = factors[0];
  const float* r = factors[1];
  if (tile.columns) {
    for (std::int64_t i = 0; i < tile.positions; ++i) {
      Terms<2> sums{{0.0F, 0.0F}};
      for (std::int64_t line = 0; line < tile.lines; line += lanes) {
        const Real::Mask exists{hn::FirstN(FloatTag(), tile.lines - line)};
        const Real dy = Real::load(tile.dy.data + i * tile.dy.pitch + line);
        const Real x = Real::load(tile.x.data + i * tile.x.pitch + line) - Real::load(mean + line);
        sums = {{select(exists, fma(x * Real::load(r + line), dy, sums[0]), sums[0]),
                 select(exists, sums[1] + dy, sums[1])}};
      }
      of_scale[i] += hn::ReduceSum(FloatTag(), sums[0].v);
      of_shift[i] += hn::ReduceSum(FloatTag(), sums[1].v);
    }
    return;
  }
  for (std::int64_t line = 0; line < tile.lines; ++line) {
    const float* x = tile.x.data + line * tile.x.pitch;
    const float* dy = tile.dy.data + line * tile.dy.pitch;
    const Real centre = mean[line];
    const Real factor = r[line];
    const auto add = [&](std::int64_t i, Real value, Real gradient) TREADLE_LAMBDA {
      fma((value - centre) * factor, gradient, Real::load(of_scale + i)).store(of_scale + i);
      (gradient + Real::load(of_shift + i)).store(of_shift + i);
    };
    std::int64_t i = 0;
    HWY_UNROLL(2)
    for (; i + lanes <= tile.positions; i += lanes) add(i, Real::load(x + i), Real::load(dy + i));
    if (const std::int64_t rest = tile.positions - i) {
      add(i, hn::LoadN(FloatTag(), x + i, rest), hn::LoadN(FloatTag(), dy + i, rest));
    }
  }
}

}  // namespace

LineKernels make_line_kernels(LineKind kind, const LineFormula& f, bool whole_lines) {
  switch (kind) {
    case LineKind::normalize:
      return f.centred ? kernels_of<QuickNormalize>(f, 1) : kernels_of<QuickRms>(f, 1);
    case LineKind::norm_gradient:
      return f.by_position ? kernels_of<NormGradient<true>>(f, 1)
                           : kernels_of<NormGradient<false>>(f, 1);
    case LineKind::softmax:
      return whole_lines && !f.log ? kernels_of<KeptSoftmax>(f, 2) : kernels_of<SoftmaxMath>(f, 2);
    case LineKind::softmax_gradient: return kernels_of<SoftmaxGradient>(f, 1);
    case LineKind::prelu_gradient: return kernels_of<PReluGradient>(f, 1);
    case LineKind::product: return kernels_of<Product>(f, 1);
    case LineKind::power_sum: return kernels_of<PowerSum>(f, 1);
    case LineKind::summation: return kernels_of<Summation>(f, 1);
    default: return kernels_of<Reduce>(f, 1);
  }
}

LineHelpers make_line_helpers() { return {&turn, &add_by_position}; }

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

LineKernels line_kernels(std::int64_t target, LineKind kind, const LineFormula& formula,
                         bool whole_lines) {
  return TREADLE_FOR_TARGET(target, make_line_kernels)(kind, formula, whole_lines);
}

LineHelpers line_helpers(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_line_helpers)();
}

}  // namespace treadle::detail::cpu
#endif
