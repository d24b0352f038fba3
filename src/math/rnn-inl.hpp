// The cells of recurrent networks. Included like elementary-inl.hpp, and after functions-inl.hpp.
//
// A `Place` is some units of one sequence in one direction. It has
//   active                               whether the step lies inside the sequence
//   load(rows, plane)                    of f32
//   store(rows, plane, value)            of f32
//   store_factor(rows, plane, value)     of src_layer's type
//   store_any(rows, plane, value)        of the rows' own type
//   has_bytes                            whether those two may be of 8 bits
// Reading is apart from computing, so that a GPU can work while the loads are under way.

using RnnSums = Real[most_rnn_gates];

/// For a divisor from 1 to 2^30. A GPU's own division branches, which would make one gate wait for
/// another.
TREADLE_MATH Real rnn_quotient(Real x, Real divisor) {
  const Real reciprocal = quick_reciprocal(divisor);
  const Real rough = x * reciprocal;
  return fma(fma(-rough, divisor, x), reciprocal, rough);
}

TREADLE_MATH Real rnn_logistic(Real x) {
  const Real e = bounded_exp(copysign(x, -1.0F));
  return rnn_quotient(select(x < 0.0F, e, Real(1.0F)), e + 1.0F);
}

TREADLE_MATH Real rnn_tanh(Real x) {
  const Real t = expm1(at_most(abs(x), Real(10.0F)) * 2.0F);
  return copysign(rnn_quotient(t, t + 2.0F), x);
}

TREADLE_MATH Real rnn_logistic_slope(Real y) {
  return derivative_from_dst<EltwiseAlg::logistic>(y, 0, 0);
}
TREADLE_MATH Real rnn_tanh_slope(Real y) { return derivative_from_dst<EltwiseAlg::tanh>(y, 0, 0); }

/// 0 if the step lacks the tensor.
template <class Place>
TREADLE_MATH Real rnn_load(const Place& place, const RnnRows& rows, int plane = 0,
                           bool wanted = true) {
  return wanted && rows.data != nullptr ? place.load(rows, plane) : Real(0.0F);
}

struct RnnForwardCell {
  Real input[most_rnn_gates];
  Real bias[most_rnn_gates];
  Real hidden;
  Real cell;

  template <class Place>
  TREADLE_MATH void read(const RnnStep& step, const Place& place) {
    hidden = place.load(step.hidden_state, 0);
    cell = rnn_load(place, step.cell_state);
    const auto take = [&](int gate) TREADLE_LAMBDA {
      const bool has = gate < step.sum_planes;
      input[gate] = rnn_load(place, step.input_sums, gate, has);
      bias[gate] = rnn_load(place, step.bias, gate, has || step.stage == RnnStage::lbr_gru);
    };
    take(0), take(1), take(2), take(3);
  }

  static TREADLE_MATH Real activate(const RnnStep& step, Real x) {
    if (step.activation == RnnActivation::tanh) return rnn_tanh(x);
    if (step.activation == RnnActivation::logistic) return rnn_logistic(x);
    return eltwise<EltwiseAlg::relu, false>(x, step.negative_slope, 0.0F);
  }

  template <class Place>
  TREADLE_MATH void finish(const RnnStep& step, const Place& place, const RnnSums& sums) const {
    const bool saves = step.saved.data != nullptr;
    const auto gate = [&](int i) TREADLE_LAMBDA { return (input[i] + bias[i]) + sums[i]; };
    const auto save = [&](int plane, Real value) TREADLE_LAMBDA {
      if (saves) place.store(step.saved, plane, place.active ? value : Real(0.0F));
    };
    const auto element = [&](const RnnRows& rows, Real value) TREADLE_LAMBDA {
      const bool quantizes = Place::has_bytes && rows.type > DType::f16;
      return quantizes ? value / step.data_scale + step.data_zero_point : value;
    };
    const auto pass_on = [&](Real value) TREADLE_LAMBDA {
      place.store_factor(step.next_factor, 0, element(step.next_factor, value));
    };
    const auto blend = [&](Real u, Real o)
                           TREADLE_LAMBDA { return fma(u, hidden, (Real(1.0F) - u) * o); };

    Real h = hidden;
    int hidden_plane = 0;
    if (step.stage == RnnStage::vanilla) {
      h = activate(step, gate(0));
    } else if (step.stage == RnnStage::lstm) {
      const Real i = rnn_logistic(gate(0));
      const Real f = rnn_logistic(gate(1));
      const Real g = rnn_tanh(gate(2));
      const Real o = rnn_logistic(gate(3));
      const Real c = place.active ? fma(f, cell, i * g) : cell;
      h = o * rnn_tanh(c);
      place.store(step.cell_state, 0, c);
      save(0, i), save(1, f), save(2, g), save(3, o);
      if (saves) place.store(step.saved, 4, c);
      hidden_plane = 5;
    } else if (step.stage == RnnStage::gru_second) {
      const Real o = rnn_tanh(gate(0));
      h = blend(cell, o);
      save(2, o);
      hidden_plane = 3;
    } else {
      const Real u = rnn_logistic(gate(0));
      const Real r = rnn_logistic(gate(1));
      if (step.stage == RnnStage::gru_first) {
        place.store(step.cell_state, 0, u);
        save(0, u), save(1, r);
        return pass_on(r * hidden);
      }
      const Real recurrent = sums[2] + bias[3];
      const Real o = rnn_tanh(fma(r, recurrent, input[2] + bias[2]));
      h = blend(u, o);
      save(0, u), save(1, r), save(2, o), save(3, recurrent);
      hidden_plane = 4;
    }
    if (!place.active) h = hidden;
    pass_on(h);
    place.store_any(step.output, 0, element(step.output, place.active ? h : Real(0.0F)));
    place.store(step.hidden_state, 0, h);
    if (saves) place.store(step.saved, hidden_plane, h);
  }
};

struct RnnBackwardCell {
  Real saved[most_rnn_gates];
  Real cell;
  Real earlier_hidden;
  Real earlier_cell;
  Real diff_hidden;
  Real diff_cell;
  Real diff_output;

  template <class Place>
  TREADLE_MATH void read(const RnnStep& step, const Place& place) {
    cell = rnn_load(place, step.saved, 4, step.stage == RnnStage::lstm);
    earlier_hidden = rnn_load(place, step.earlier_hidden);
    earlier_cell = rnn_load(place, step.earlier_cell);
    diff_hidden = rnn_load(place, step.hidden_state);
    diff_cell = rnn_load(place, step.cell_state);
    diff_output = rnn_load(place, step.diff_output);
    const auto take = [&](int plane) TREADLE_LAMBDA {
      const bool has = plane == 0 || step.stage != RnnStage::vanilla;
      saved[plane] = rnn_load(place, step.saved, plane, has);
    };
    take(0), take(1), take(2), take(3);
  }

  static TREADLE_MATH Real slope(const RnnStep& step, Real h) {
    if (step.activation == RnnActivation::tanh) return rnn_tanh_slope(h);
    if (step.activation == RnnActivation::logistic) return rnn_logistic_slope(h);
    return derivative_from_dst<EltwiseAlg::relu>(h, step.negative_slope, 0);
  }

  template <class Place>
  TREADLE_MATH void finish(const RnnStep& step, const Place& place, const RnnSums& sums) const {
    const Real passed = diff_hidden + sums[0];
    if (step.stage == RnnStage::initial_gradient) return place.store(step.output, 0, passed);
    const auto put = [&](const RnnRows& rows, int plane, Real value) TREADLE_LAMBDA {
      place.store_factor(rows, plane, place.active ? value : Real(0.0F));
    };
    const auto put_gate = [&](int plane, Real value) TREADLE_LAMBDA {
      put(step.next_factor, plane, value);
      put(step.diff_gates, plane, value);
    };

    const Real dh = passed + diff_output;
    Real kept = 0.0F;  // What reaches the earlier hidden state, and not through a product.
    if (step.stage == RnnStage::vanilla) {
      put_gate(0, dh * slope(step, saved[0]));
    } else if (step.stage == RnnStage::lstm) {
      const auto& [i, f, g, o] = saved;
      const Real squashed = rnn_tanh(cell);
      const Real dc = fma(dh * o, rnn_tanh_slope(squashed), diff_cell);
      put_gate(0, dc * g * rnn_logistic_slope(i));
      put_gate(1, dc * earlier_cell * rnn_logistic_slope(f));
      put_gate(2, dc * i * rnn_tanh_slope(g));
      put_gate(3, dh * squashed * rnn_logistic_slope(o));
      if (place.active) place.store(step.cell_state, 0, dc * f);
    } else if (step.stage == RnnStage::gru_second) {
      const Real r = saved[1];
      put_gate(0, diff_cell);
      put_gate(1, sums[0] * earlier_hidden * rnn_logistic_slope(r));
      put(step.multiplied, 1, r * earlier_hidden);
      if (place.active) place.store(step.hidden_state, 0, fma(sums[0], r, diff_hidden));
      return;
    } else {
      const auto& [u, r, o, recurrent] = saved;
      const Real diff_u = dh * (earlier_hidden - o) * rnn_logistic_slope(u);
      const Real diff_o = dh * (Real(1.0F) - u) * rnn_tanh_slope(o);
      put(step.diff_gates, 2, diff_o);
      if (step.stage == RnnStage::gru_first) {
        place.store(step.cell_state, 0, diff_u);
        put(step.next_factor, 0, diff_o);
      } else {
        put_gate(0, diff_u);
        put_gate(1, diff_o * recurrent * rnn_logistic_slope(r));
        put(step.next_factor, 2, diff_o * r);
        put(step.diff_gates, 3, diff_o * r);
      }
      kept = dh * u;
    }
    place.store(step.hidden_state, 0, place.active ? kept : passed);
    if (step.multiplied.data != nullptr) put(step.multiplied, 0, earlier_hidden);
    if (step.mask.data != nullptr) place.store(step.mask, 0, Real(place.active ? 1.0F : 0.0F));
  }
};

/// For a step that comes with its sums, or has none.
template <class Cell, class Place>
TREADLE_MATH void finish_rnn_cell(const RnnStep& step, const Place& place) {
  const auto sum = [&](int plane) TREADLE_LAMBDA {
    return rnn_load(place, step.sums, plane, plane < step.sum_planes);
  };
  const RnnSums sums{sum(0), sum(1), sum(2), sum(3)};
  Cell cell;
  cell.read(step, place);
  cell.finish(step, place, sums);
}
