// The formulas of each `LineKind`. Included like elementary-inl.hpp, after functions-inl.hpp, and
// with the lambdas' qualifier TREADLE_LAMBDA, `all(condition)` and `quick_reciprocal_root`. Each
// has:
//   State   what it knows of some elements of a target
//   sum     the State of a batch, which may be empty
//   merge   that of two, of which the first has at least as many elements
//   finish  the target's outputs, and its Factors
//   apply   an element's result, in one of two forms
// A batch has `count()`, and `fold(start, step, join)`, which calls `step(total, element)` for its
// elements in any order, on any number of totals that `join` then brings together.

template <int K>
struct Terms {
  Real values[K];
  TREADLE_MATH Real& operator[](int i) { return values[i]; }
  TREADLE_MATH const Real& operator[](int i) const { return values[i]; }
};

struct Element {
  Real x;
  Real dy;
  Real scale;  ///< These two are its position's.
  Real shift;
};

/// A target's inputs.
struct Given {
  Real mean;  ///< Or the slope.
  Real variance;
  Real scale;
  Real shift;
};

template <class Factors>
struct Finished {
  Factors factors;
  Terms<2> outputs;
};

template <int K>
TREADLE_MATH Terms<K> added(Terms<K> a, const Terms<K>& b) {
  for (int i = 0; i < K; ++i) a[i] = a[i] + b[i];
  return a;
}

template <int K, class Batch, class Step>
TREADLE_MATH Terms<K> sums_of(Batch& batch, const Step& step) {
  Terms<K> zeros;
  for (int i = 0; i < K; ++i) zeros[i] = 0.0F;
  return batch.fold(
      zeros, step, [](const Terms<K>& a, const Terms<K>& b) TREADLE_LAMBDA { return added(a, b); });
}

/// Combines `term(x)` of each element by `op`.
template <class Batch, class Term, class Op>
TREADLE_MATH Real combined(Batch& batch, float start, const Term& term, const Op& op) {
  return batch.fold(
      Terms<1>{{start}},
      [&](Terms<1>& all, const Element& e) TREADLE_LAMBDA { all[0] = op(all[0], term(e.x)); },
      [&](Terms<1> a, Terms<1> b) TREADLE_LAMBDA { return Terms<1>{{op(a[0], b[0])}}; })[0];
}

/// The largest element, or magnitude. It may or may not be a NaN if there is one.
template <bool Magnitude, class Batch>
TREADLE_MATH Real largest(Batch& batch) {
  return combined(
      batch, Magnitude ? 0 : -infinity,
      [](Real x) TREADLE_LAMBDA { return Magnitude ? abs(x) : x; },
      [](Real a, Real b) TREADLE_LAMBDA { return at_least(a, b); });
}

inline constexpr float largest_float = 0x1.fffffep127F;
/// Values beyond `huge` are multiplied by `shrinking` before they are squared.
inline constexpr float huge = 0x1p40F;
inline constexpr float shrinking = 0x1p-74F;

/// What the formulas have unless they say otherwise.
struct LineMath {
  using Number = float;
  using Factors = Terms<1>;
  static constexpr bool has_dy = false;
  static constexpr bool applies = true;
  /// Its factors follow from its inputs alone, so it applies them while it sums.
  static constexpr bool streams = false;

  TREADLE_MATH bool has_other_form() const { return false; }

  LineFormula f;
};

/// Its other form has a scale and a shift for each position.
struct Normalize : LineMath {
  /// The mean is centre + offset, to more bits than a float has.
  struct State {
    Real count;
    Real centre;
    Real offset;
    /// The sum of squared deviations; if negative, minus that of the shrunk deviations.
    Real squares;
  };
  struct Factors {
    Real centre;
    Real factor;
    Real offset;
    Real unused;  ///< Makes it one vector of a GPU.
  };

  template <class Batch>
  TREADLE_MATH State sum(Batch& batch, const Given&) const {
    const Real count = batch.count();
    const Real share = quick_reciprocal(at_least(count, Real(1.0F)));
    const Terms<2> rough = sums_of<2>(batch, [&](Terms<2>& s, const Element& e) TREADLE_LAMBDA {
      s = {{fma(e.x, share, s[0]), fma(abs(e.x), share, s[1])}};
    });
    const auto shrunk = rough[1] > huge;
    const Real unit = select(shrunk, Real(shrinking), Real(1.0F));
    const Real guess = f.centred ? rough[0] * unit : Real(0.0F);
    const Terms<2> about = sums_of<2>(batch, [&](Terms<2>& s, const Element& e) TREADLE_LAMBDA {
      const Real d = fma(e.x, unit, -guess);
      s = {{s[0] + d, fma(d, d, s[1])}};
    });
    const State s = centred(count, share, guess, about);
    const Real back = select(shrunk, Real(1 / shrinking), Real(1.0F));
    return {count, s.centre * back, s.offset * back, select(shrunk, -s.squares, s.squares)};
  }

  /// From the sums of x - guess and of its square. On constant data it leaves exact zeros.
  TREADLE_MATH State centred(Real count, Real share, Real guess, const Terms<2>& about) const {
    const Real first = f.centred ? about[0] : Real(0.0F);
    const Real centre = fma(first, share, guess);
    const Real rest = fma(guess - centre, count, first);
    const Real squares = fma(-rest * share, rest, fma(guess - centre, first + rest, about[1]));
    return {count, centre, rest * share, at_least(squares, Real(0.0F))};
  }

  /// Adds a batch that is no larger than what `s` has, in one pass about the centre so far. False
  /// if the values are too large for that.
  template <class Batch>
  TREADLE_MATH bool extend(State& s, Batch& batch) const {
    Terms<2> about = sums_about(batch, s.centre);
    const Real rest = s.count * s.offset;
    about = {{about[0] + rest, about[1] + fma(rest, s.offset, s.squares)}};
    if (!all((about[1] < huge * huge) & (s.squares >= 0.0F))) return false;
    const Real count = s.count + batch.count();
    s = centred(count, quick_reciprocal(at_least(count, Real(1.0F))), s.centre, about);
    return true;
  }

  template <class Batch>
  static TREADLE_MATH Terms<2> sums_about(Batch& batch, Real centre) {
    return sums_of<2>(batch, [&](Terms<2>& s, const Element& e) TREADLE_LAMBDA {
      const Real d = e.x - centre;
      s = {{s[0] + d, fma(d, d, s[1])}};
    });
  }

  static TREADLE_MATH State merge(const State& a, const State& b) {
    const Real count = a.count + b.count;
    const Real weight = b.count * quick_reciprocal(at_least(count, Real(1.0F)));
    const Real apart = (b.centre - a.centre) + (b.offset - a.offset);
    const Real centre = fma(apart, weight, a.centre);
    const auto far_apart = abs(apart) > huge;
    const auto has_shrunk = at_most(a.squares, b.squares) < 0.0F;
    const auto shrunk = has_shrunk | far_apart;
    const Real unit = select(shrunk, Real(shrinking), Real(1.0F));
    const auto own = [&](Real s) TREADLE_LAMBDA { return select(s < 0.0F, -s, s * unit * unit); };
    const Real squares =
        fma(apart * unit * weight, apart * unit * a.count, own(a.squares) + own(b.squares));
    return {count, centre, fma(apart, weight, a.centre - centre) + a.offset,
            select(shrunk, -squares, squares)};
  }

  TREADLE_MATH Finished<Factors> finish(const State& s, const Given& given) const {
    const bool supplied = f.supplied_statistics;
    const Real centre = supplied ? given.mean : s.centre;
    const Real spread = supplied ? given.variance : abs(s.squares) * f.share;
    const auto shrunk = (supplied ? Real(0.0F) : s.squares) < 0.0F;
    const Real root = quick_reciprocal_root(select(shrunk, spread, spread + f.epsilon));
    const Real factor = root * select(shrunk, Real(shrinking), Real(1.0F)) * given.scale;
    const Real back = select(shrunk, Real(1 / shrinking), Real(1.0F));
    return {{centre, factor, supplied ? given.shift : fma(-s.offset, factor, given.shift), 0.0F},
            {{centre + s.offset, spread * back * back}}};
  }

  TREADLE_MATH bool has_other_form() const { return f.by_position; }

  template <bool Other>
  static TREADLE_MATH Real apply(const Element& e, const Factors& k) {
    const Real y = fma(e.x - k.centre, k.factor, k.offset);
    return Other ? fma(y, e.scale, e.shift) : y;
  }
};

/// With r = 1 / sqrt(variance + epsilon) and g = dy * scale,
///   dx = r * (g - mean(g) - (x - mean) * r^2 * mean(g * (x - mean)))
/// In its other form the statistics are constants, and a NaN in x must not reach dx.
template <bool ScaleByPosition>
struct NormGradient : LineMath {
  static constexpr bool has_dy = true;
  using State = Terms<2>;
  struct Factors {
    Real mean;
    Real of_dy;
    Real of_x;
    Real constant;
  };

  static TREADLE_MATH Real gradient(const Element& e) {
    return ScaleByPosition ? e.dy * e.scale : e.dy;
  }

  template <class Batch>
  static TREADLE_MATH State sum(Batch& batch, const Given& given) {
    return sums_of<2>(batch, [&](State& s, const Element& e) TREADLE_LAMBDA {
      s = {{s[0] + gradient(e), fma(gradient(e), e.x - given.mean, s[1])}};
    });
  }

  static TREADLE_MATH State merge(const State& a, const State& b) { return added(a, b); }

  TREADLE_MATH Finished<Factors> finish(const State& s, const Given& given) const {
    const Real r = quick_reciprocal_root(given.variance + f.epsilon);
    const Real of_dy = r * given.scale;
    const Real of_x = s[1] * r * -f.share * r * of_dy;
    return {{given.mean, of_dy, of_x, f.centred ? s[0] * -f.share * of_dy : Real(0.0F)},
            {{s[1] * r, s[0]}}};
  }

  TREADLE_MATH bool has_other_form() const { return f.supplied_statistics; }

  template <bool Other>
  static TREADLE_MATH Real apply(const Element& e, const Factors& k) {
    return Other ? gradient(e) * k.of_dy
                 : fma(gradient(e), k.of_dy, fma(e.x - k.mean, k.of_x, k.constant));
  }
};

/// Its other form is the logarithm.
struct SoftmaxMath : LineMath {
  struct State {
    Real max;
    Real sum;  ///< Of exp(x - max).
  };
  struct Factors {
    Real max;
    Real factor;  ///< Or the sum's logarithm.
  };

  /// Infinities count as the largest float, so that their difference is no NaN.
  static TREADLE_MATH Real finite(Real max) {
    return clamp(max, Real(-largest_float), Real(largest_float));
  }
  static TREADLE_MATH Real below(Real x, Real finite_max) {
    return at_most(x, Real(largest_float)) - finite_max;
  }

  template <class Batch>
  static TREADLE_MATH State sum(Batch& batch, const Given&) {
    const Real max = largest<false>(batch);
    const Real top = finite(max);
    return {max, sums_of<1>(batch, [&](Terms<1>& s, const Element& e) TREADLE_LAMBDA {
              s[0] = s[0] + quick_exp2(below(e.x, top) * log2_e);
            })[0]};
  }

  static TREADLE_MATH State merge(const State& a, const State& b) {
    const Real less = quick_exp2(abs(finite(a.max) - finite(b.max)) * -log2_e);
    return {at_least(a.max, b.max),
            select(a.max < b.max, fma(a.sum, less, b.sum), fma(b.sum, less, a.sum))};
  }

  TREADLE_MATH Finished<Factors> finish(const State& s, const Given&) const {
    const float of_masked = !f.zero_masked_rows ? not_a_number : f.log ? infinity : 0;
    const Real factor = f.log ? log(s.sum) : quick_reciprocal(s.sum);
    return {{f.log ? s.max : finite(s.max), select(s.sum == 0.0F, Real(of_masked), factor)}, {}};
  }

  TREADLE_MATH bool has_other_form() const { return f.log; }

  template <bool Other>
  static TREADLE_MATH Real apply(const Element& e, const Factors& k) {
    if constexpr (Other) return select(e.x == k.max, Real(0.0F), e.x - k.max) - k.factor;
    // `quick_exp2` gives no subnormals.
    const Real power = below(e.x, k.max) * log2_e;
    const auto tiny = power < -100.0F;
    const Real y = quick_exp2(select(tiny, power + 64.0F, power)) * k.factor;
    return select(tiny, y * 0x1p-64F, y);
  }
};

/// x is the forward pass's result. Its other form is the logarithm's.
struct SoftmaxGradient : LineMath {
  static constexpr bool has_dy = true;
  using State = Terms<1>;

  template <class Batch>
  TREADLE_MATH State sum(Batch& batch, const Given&) const {
    if (f.log) {
      return sums_of<1>(batch,
                        [](State& s, const Element& e) TREADLE_LAMBDA { s[0] = s[0] + e.dy; });
    }
    return sums_of<1>(
        batch, [](State& s, const Element& e) TREADLE_LAMBDA { s[0] = fma(e.dy, e.x, s[0]); });
  }
  static TREADLE_MATH State merge(const State& a, const State& b) { return added(a, b); }
  static TREADLE_MATH Finished<Factors> finish(const State& s, const Given&) { return {s, {}}; }

  TREADLE_MATH bool has_other_form() const { return f.log; }

  template <bool Other>
  static TREADLE_MATH Real apply(const Element& e, const Factors& k) {
    return Other ? fma(-exp(e.x), k[0], e.dy) : e.x * (e.dy - k[0]);
  }
};

struct PReluGradient : LineMath {
  static constexpr bool has_dy = true;
  static constexpr bool streams = true;
  using State = Terms<1>;

  static TREADLE_MATH Real with_term(Real sum, const Element& e) {
    return select(e.x > 0.0F, sum, fma(e.x, e.dy, sum));
  }
  template <class Batch>
  static TREADLE_MATH State sum(Batch& batch, const Given&) {
    return sums_of<1>(batch,
                      [](State& s, const Element& e) TREADLE_LAMBDA { s[0] = with_term(s[0], e); });
  }
  static TREADLE_MATH State merge(const State& a, const State& b) { return added(a, b); }
  static TREADLE_MATH Finished<Factors> finish(const State& s, const Given& given) {
    return {{{given.mean}}, {{s[0], s[0]}}};
  }

  template <bool>
  static TREADLE_MATH Real apply(const Element& e, const Factors& k) {
    return select(e.x > 0.0F, e.dy, e.dy * unless_nan(e.x, k[0]));
  }
};
