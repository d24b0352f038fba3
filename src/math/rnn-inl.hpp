// The cells of recurrent networks. Included like elementary-inl.hpp, and after functions-inl.hpp.
//
// A `Place` is some units of one sequence in one direction. It has
//   active                               whether the step lies inside the sequence
//   load(rows, plane)                    of f32
//   store(rows, plane, value)            of f32
//   store_rounded(rows, plane, value)    of the rows' own type
// Reading is apart from computing, so that a GPU can multiply while the loads are under way.

using RnnSums = Real[most_rnn_gates];

TREADLE_MATH Real rnn_logistic(Real x) { return logistic(x).value; }
TREADLE_MATH Real rnn_tanh(Real x) { return eltwise<EltwiseAlg::tanh, false>(x, 0.0F, 0.0F); }
TREADLE_MATH Real rnn_logistic_slope(Real y) {
  return derivative_from_dst<EltwiseAlg::logistic>(y, 0, 0);
}
TREADLE_MATH Real rnn_tanh_slope(Real y) { return derivative_from_dst<EltwiseAlg::tanh>(y, 0, 0); }

template <class Place>
TREADLE_MATH Real rnn_load_if(bool wanted, const Place& place, const RnnRows& rows, int plane = 0) {
  return wanted && rows.data != nullptr ? place.load(rows, plane) : Real(0.0F);
}

struct RnnForwardCell {
  Real input[most_rnn_gates];
  Real bias[most_rnn_gates];
  Real hidden;
  Real cell;

  template <class Place>
  TREADLE_MATH RnnForwardCell(const RnnStep& step, const Place& place)
      : hidden(place.load(step.hidden_state, 0)), cell(rnn_load_if(true, place, step.cell_state)) {
    const auto read = [&](int gate) TREADLE_LAMBDA {
      const bool has = gate < step.sum_planes;
      input[gate] = rnn_load_if(has, place, step.input_sums, gate);
      bias[gate] = rnn_load_if(has || step.stage == RnnStage::lbr_gru, place, step.bias, gate);
    };
    read(0), read(1), read(2), read(3);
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
      return value;
    };
    const auto put = [&](const RnnRows& rows, Real value) TREADLE_LAMBDA {
      if (rows.type > DType::f16) value = value / step.data_scale + step.data_zero_point;
      place.store_rounded(rows, 0, value);
    };
    const auto blend = [&](Real u, Real o)
                           TREADLE_LAMBDA { return fma(u, hidden, (Real(1.0F) - u) * o); };

    Real h = hidden;
    int hidden_plane = 0;
    if (step.stage == RnnStage::vanilla) {
      h = activate(step, gate(0));
    } else if (step.stage == RnnStage::lstm) {
      const Real i = save(0, rnn_logistic(gate(0)));
      const Real f = save(1, rnn_logistic(gate(1)));
      const Real g = save(2, rnn_tanh(gate(2)));
      const Real o = save(3, rnn_logistic(gate(3)));
      const Real c = place.active ? fma(f, cell, i * g) : cell;
      place.store(step.cell_state, 0, c);
      if (saves) place.store(step.saved, 4, c);
      h = o * rnn_tanh(c);
      hidden_plane = 5;
    } else if (step.stage == RnnStage::gru_second) {
      h = blend(cell, save(2, rnn_tanh(gate(0))));
      hidden_plane = 3;
    } else {
      const Real u = save(0, rnn_logistic(gate(0)));
      const Real r = save(1, rnn_logistic(gate(1)));
      if (step.stage == RnnStage::gru_first) {
        place.store(step.cell_state, 0, u);
        return put(step.next_factor, r * hidden);
      }
      const Real recurrent = save(3, sums[2] + bias[3]);
      h = blend(u, save(2, rnn_tanh(fma(r, recurrent, input[2] + bias[2]))));
      hidden_plane = 4;
    }
    if (!place.active) h = hidden;
    put(step.next_factor, h);
    put(step.output, place.active ? h : Real(0.0F));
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
  TREADLE_MATH RnnBackwardCell(const RnnStep& step, const Place& place)
      : cell(rnn_load_if(step.stage == RnnStage::lstm, place, step.saved, 4)),
        earlier_hidden(rnn_load_if(true, place, step.earlier_hidden)),
        earlier_cell(rnn_load_if(true, place, step.earlier_cell)),
        diff_hidden(rnn_load_if(true, place, step.hidden_state)),
        diff_cell(rnn_load_if(true, place, step.cell_state)),
        diff_output(rnn_load_if(true, place, step.diff_output)) {
    const auto read = [&](int plane) TREADLE_LAMBDA {
      const bool has = plane == 0 || step.stage != RnnStage::vanilla;
      saved[plane] = rnn_load_if(has, place, step.saved, plane);
    };
    read(0), read(1), read(2), read(3);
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
      place.store_rounded(rows, plane, place.active ? value : Real(0.0F));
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
    return rnn_load_if(plane < step.sum_planes, place, step.sums, plane);
  };
  const RnnSums sums{sum(0), sum(1), sum(2), sum(3)};
  Cell(step, place).finish(step, place, sums);
}
