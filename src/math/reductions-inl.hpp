// The formulas of the `LineKind`s that only reduce. Included after lines-inl.hpp.

struct ReductionMath : LineMath {
  static constexpr bool applies = false;

  TREADLE_MATH bool takes_root() const { return f.alg <= ReductionAlg::norm_lp_sum; }
  TREADLE_MATH bool adds_epsilon() const {
    return f.alg == ReductionAlg::norm_lp_sum || f.alg == ReductionAlg::norm_lp_power_p_sum;
  }
  TREADLE_MATH Real with_epsilon(Real sum) const {
    return adds_epsilon() ? sum + f.epsilon : at_least(sum, Real(f.epsilon));
  }
  static TREADLE_MATH Finished<Factors> giving(Real result) { return {{}, {{result, result}}}; }
};

/// Sum and mean.
struct Summation : ReductionMath {
  /// The second is the sum scaled down, in case the first overflows.
  using State = Terms<2>;
  static constexpr float scale = 0x1p-64F;

  template <class Batch>
  static TREADLE_MATH State sum(Batch& batch, const Given&) {
    return sums_of<2>(batch, [](State& s, const Element& e) TREADLE_LAMBDA {
      s = {{s[0] + e.x, fma(e.x, Real(scale), s[1])}};
    });
  }
  static TREADLE_MATH State merge(const State& a, const State& b) { return added(a, b); }

  TREADLE_MATH Finished<Factors> finish(const State& s, const Given&) const {
    const bool divides = f.alg == ReductionAlg::mean;
    const auto overflowed = !(abs(s[0]) < infinity);
    const Real total = select(overflowed, s[1], s[0]);
    return giving((divides ? total / f.count : total) *
                  select(overflowed, Real(1 / scale), Real(1.0F)));
  }
};

/// Min, max, and the norms with p = 1 or 2.
struct Reduce : ReductionMath {
  /// For p = 2, the second is the power of two that the elements were multiplied by, so that their
  /// squares are in range.
  using State = Terms<2>;

  static TREADLE_MATH Real scale_for(Real magnitude) {
    return select(magnitude > huge, Real(shrinking),
                  select(magnitude < 1 / huge, Real(0x1p84F), Real(1.0F)));
  }

  template <BinaryAlg Alg, class Batch>
  static TREADLE_MATH State fold(Batch& batch, float start) {
    return {{combined(
                 batch, start, [](Real x) TREADLE_LAMBDA { return x; },
                 [](Real a, Real b) TREADLE_LAMBDA { return binary<Alg>(a, b); }),
             0.0F}};
  }

  template <class Batch>
  TREADLE_MATH State sum(Batch& batch, const Given&) const {
    if (f.alg == ReductionAlg::min) return fold<BinaryAlg::min>(batch, infinity);
    if (f.alg == ReductionAlg::max) return fold<BinaryAlg::max>(batch, -infinity);
    if (f.p == 1) {
      const auto add = [](Terms<1>& s, const Element& e) TREADLE_LAMBDA { s[0] = s[0] + abs(e.x); };
      return {{sums_of<1>(batch, add)[0], 0.0F}};
    }
    const Real scale = scale_for(largest<true>(batch));
    const auto add = [&](Terms<1>& s, const Element& e)
                         TREADLE_LAMBDA { s[0] = fma(e.x * scale, e.x * scale, s[0]); };
    return {{sums_of<1>(batch, add)[0], scale}};
  }

  TREADLE_MATH State merge(const State& a, const State& b) const {
    if (f.alg == ReductionAlg::min) return {{binary<BinaryAlg::min>(a[0], b[0]), 0.0F}};
    if (f.alg == ReductionAlg::max) return {{binary<BinaryAlg::max>(a[0], b[0]), 0.0F}};
    if (f.p != 2) return added(a, b);
    const Real scale = at_most(a[1], b[1]);
    const Real ratio = scale * quick_reciprocal(at_least(a[1], b[1]));
    const auto first_is_larger = a[1] < b[1];
    return {{fma(select(first_is_larger, b[0], a[0]) * ratio, ratio,
                 select(first_is_larger, a[0], b[0])),
             scale}};
  }

  TREADLE_MATH Finished<Factors> finish(State s, const Given&) const {
    if (f.alg < ReductionAlg::norm_lp_max) return giving(s[0]);
    if (f.p == 1) return giving(with_epsilon(s[0]));
    if (!takes_root())
      return giving(with_epsilon(s[0] * quick_reciprocal(s[1]) * quick_reciprocal(s[1])));
    if (adds_epsilon()) {
      const Real scale = scale_for(f.epsilon_root);
      s = merge(s, {{scale * f.epsilon * scale, scale}});
    }
    return giving(at_least(sqrt(s[0]) * quick_reciprocal(s[1]), Real(f.epsilon_root)));
  }
};

/// It keeps its exponent apart, so that no order of the factors overflows on the way.
struct Product : ReductionMath {
  struct State {
    Real mantissa;
    Real exponent;
    /// What rounding took, as a share of the mantissa. Factors that repeat are rounded alike, so
    /// their errors would not cancel.
    Real lost;
    Real unused;  ///< Makes it one vector of a GPU.
  };

  static TREADLE_MATH State apart(Real x, Real exponent, Real lost) {
    const auto subnormal = abs(x) < 0x1p-126F;
    Real own = 0.0F;
    const Real mantissa = split(abs(select(subnormal, x * 0x1p24F, x)), own);
    const auto usual = (x != 0.0F) & (abs(x) < infinity);
    return {select(usual, copysign(mantissa, x), x), exponent + select(subnormal, own - 24.0F, own),
            lost, 0.0F};
  }

  static TREADLE_MATH State merge(const State& a, const State& b) {
    const Real product = a.mantissa * b.mantissa;
    const Real rest = fma(a.mantissa, b.mantissa, -product);
    return apart(product, a.exponent + b.exponent,
                 fma(rest, quick_reciprocal(product), fma(a.lost, b.lost, a.lost + b.lost)));
  }

  /// The mantissa, and the exponent or what is lost.
  template <bool Lost, class Batch>
  static TREADLE_MATH Terms<2> fold(Batch& batch) {
    const auto join = [](const Terms<2>& a, const Terms<2>& b) TREADLE_LAMBDA {
      const State both = merge({a[0], a[1], a[1], 0.0F}, {b[0], b[1], b[1], 0.0F});
      return Terms<2>{{both.mantissa, Lost ? both.lost : both.exponent}};
    };
    const auto step = [&](Terms<2>& total, const Element& e) TREADLE_LAMBDA {
      const State own = apart(e.x, 0.0F, 0.0F);
      total = join(total, {{own.mantissa, Lost ? own.lost : own.exponent}});
    };
    return batch.fold(Terms<2>{{1.0F, 0.0F}}, step, join);
  }

  /// Both folds go in the same order, so they round alike.
  template <class Batch>
  static TREADLE_MATH State sum(Batch& batch, const Given&) {
    const Terms<2> rough = fold<false>(batch);
    return {rough[0], rough[1], fold<true>(batch)[1], 0.0F};
  }

  static TREADLE_MATH Finished<Factors> finish(const State& s, const Given&) {
    // After a zero or an infinity, the share is NaN.
    const Real mantissa = select(is_nan(s.lost), s.mantissa, fma(s.mantissa, s.lost, s.mantissa));
    return giving(scale_by(mantissa, clamp(s.exponent, Real(-160.0F), Real(160.0F))));
  }
};

/// The norms with any p.
struct PowerSum : ReductionMath {
  struct State {
    Real unit;  ///< The largest magnitude, if a root follows; else 1.
    Real sum;   ///< Of |x / unit|^p.
  };

  template <class Batch>
  TREADLE_MATH State sum(Batch& batch, const Given&) const {
    const Real unit = takes_root()
                          ? clamp(largest<true>(batch), Real(0x1p-149F), Real(largest_float))
                          : Real(1.0F);
    return {unit, sums_of<1>(batch, [&](Terms<1>& s, const Element& e) TREADLE_LAMBDA {
              s[0] = s[0] + scaled_pow(1, abs(e.x) / unit, f.p);
            })[0]};
  }

  TREADLE_MATH State merge(const State& a, const State& b) const {
    const Real unit = at_least(a.unit, b.unit);
    const Real less = scaled_pow(1, at_most(a.unit, b.unit) / unit, f.p);
    return {unit, select(a.unit < b.unit, fma(a.sum, less, b.sum), fma(b.sum, less, a.sum))};
  }

  TREADLE_MATH Finished<Factors> finish(State s, const Given&) const {
    if (!takes_root()) return giving(with_epsilon(s.sum));
    if (adds_epsilon() && f.epsilon > 0) s = merge(s, {f.epsilon_root, 1.0F});
    return giving(at_least(s.unit * scaled_pow(1, s.sum, 1 / f.p), Real(f.epsilon_root)));
  }
};
