#pragma once

// The walk of `LineKernel` in which a thread keeps to its own lines.

#include "gpu/kernels/line_access.hpp"

namespace treadle::detail::gpu {

/// Merges the states of the `t.copies` threads that have the same columns, and gives them to each.
template <class Math, class States>
TREADLE_DEVICE void meet_in_columns(Item item, const LineTiling& t, int copy, const Math& math,
                                    States& states, std::byte* local) {
  if (t.copies == 1) return;
  constexpr int width = sizeof(States) / sizeof(states[0]);
  auto* posted = reinterpret_cast<std::decay_t<decltype(states[0])>*>(local) + item.thread();
  const auto post = [&] { unrolled<width>([&](int i) { posted[i * t.threads] = states[i]; }); };
#pragma unroll 1
  for (int half = 1 << (31 - numeric::leading_zeros(static_cast<unsigned>(t.copies - 1))); half > 0;
       half /= 2) {
    if (copy >= half && copy < 2 * half) post();
    item.barrier();
    if (copy < half && copy + half < t.copies) {
      unrolled<width>([&](int i) {
        states[i] = math.merge(states[i], posted[i * t.threads + half * t.across]);
      });
    }
  }
  if constexpr (Math::applies && !Math::streams) {
    if (copy == 0) post();
    item.barrier();
    unrolled<width>([&](int i) { states[i] = posted[i * t.threads - copy * t.across]; });
  }
}

/// With N = 1 it is `LineForm::elements`.
template <class Math, int N, bool Extra = LineTraits<Math>::takes_extra, Fit F = Fit::aligned>
class ColumnWalk {
  using Traits = LineTraits<Math>;
  using Number = typename Math::Number;

 public:
  static constexpr LineForm form = N == 1 ? LineForm::elements : LineForm::columns;
  static constexpr int lanes = N;
  static constexpr int held =
      Traits::heavy ? 4 : (N == 1 || F != Fit::aligned ? 16 : 32) / (Math::has_dy ? 2 : 1);
  static constexpr int vectors = held / N;
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = N == 1 || (!Traits::takes_extra && !Math::has_dy) ? 4
                                      : Extra && F == Fit::aligned                      ? 2
                                                                                        : 3;
  static constexpr int width = N;
  static constexpr int rounds = 1;
  static std::size_t local_bytes(const LineTiling& t) {
    return t.copies > 1 ? t.threads * N * sizeof(typename Math::State) : 0;
  }

  TREADLE_DEVICE ColumnWalk(const LineArguments& a, Item item, const LineTile& tile,
                            std::byte* local)
      : a_(a), tile_(tile), item_(item), local_(local), copy_(divide(item.thread(), a.t.across)) {
    line = tile.first_line + (item.thread() - copy_ * a.t.across) * N;
    exists = line < a.t.lines && copy_ < a.t.copies;
    leads = exists && copy_ == 0;
    const std::int64_t outer = divide(line, a.t.inner);
    held_.places = {outer,      line - outer * a.t.inner,   tile.first_position, 0,
                    a.t.copies, exists ? tile.positions : 0};
    if constexpr (Traits::by_position == ByPosition::normalizes) {
      first_statistic_ = divide(line, a.position_period) * a.t.length;
    }
  }

  TREADLE_DEVICE void start(int) {}

  template <Reuse When>
  TREADLE_DEVICE void read(int batch, bool is_last) {
    held_.places.at = batch * a_.t.batch_positions + copy_;
    if constexpr (Traits::by_position == ByPosition::normalizes) read_statistics();
    held_.template read<When>(a_, is_last);
    if constexpr (Traits::by_position == ByPosition::scales_gradient) {
      if (a_.by_position[0].data == nullptr) return;
      for_each_vector([&](int j) {
        const float scale = a_.by_position[0].get(held_.places.position(j), 1);
        unrolled<N>([&](int i) { held_.dy[j][i] *= scale; });
      });
    }
  }

  /// One of the thread's columns.
  struct Column {
    ColumnWalk& walk;
    int lane;

    TREADLE_DEVICE float count() const {
      const auto& places = walk.held_.places;
      if (places.has(vectors - 1)) return vectors;
      float all = 0;
      walk.for_each_vector([&](int) { all += 1; });
      return all;
    }
    template <class Total, class Step, class Join>
    TREADLE_DEVICE Total fold(Total total, const Step& step, const Join&) const {
      walk.for_each_vector([&](int j) { step(total, walk.element(j, lane)); });
      return total;
    }
  };
  TREADLE_DEVICE Column batch(int lane) { return {*this, lane}; }

  template <class States>
  TREADLE_DEVICE void meet(const Math& math, States& states) {
    meet_in_columns(item_, a_.t, copy_, math, states, local_);
  }

  template <bool Other, class Factors>
  TREADLE_DEVICE void apply(const Factors& k) {
    for_each_vector([&](int j) {
      Element e{};
      if constexpr (Other && Traits::by_position == ByPosition::scales_result) {
        e.scale = a_.by_position[0].get(held_.places.position(j), 1);
        e.shift = a_.by_position[1].get(held_.places.position(j), 0);
      }
      unrolled<N>([&](int i) {
        held_.x[j][i] =
            Math::template apply<Other>({held_.x[j][i], held_.dy[j][i], e.scale, e.shift}, k[i]);
      });
    });
  }

  template <class Epilogue>
  TREADLE_DEVICE void write(const Epilogue& epilogue) {
    held_.write(a_, epilogue);
  }

  std::int64_t line;
  bool exists;
  bool leads;

 private:
  template <class Visit>
  TREADLE_DEVICE void for_each_vector(const Visit& visit) {
    unrolled<vectors>([&](int j) {
      if (held_.places.has(j)) visit(j);
    });
  }

  TREADLE_DEVICE auto element(int j, int lane) const {
    if constexpr (std::is_integral_v<Number>) {
      return held_.x[j][lane];
    } else if constexpr (Traits::by_position == ByPosition::normalizes) {
      return Element{held_.x[j][lane], held_.dy[j][lane], statistics_[0][j], statistics_[1][j]};
    } else {
      return Element{held_.x[j][lane], held_.dy[j][lane], 1, 0};
    }
  }

  /// Before the tensors, so that all loads are in flight together.
  TREADLE_DEVICE void read_statistics() {
    unrolled<2>([&](int i) {
      statistics_[i] = {};
      if (a_.by_position[i].data == nullptr) return;
      const auto* first = reinterpret_cast<const float*>(a_.by_position[i].data) +
                          first_statistic_ + held_.places.position(0);
      for_each_vector([&](int j) { statistics_[i][j] = first[j * a_.t.copies]; });
    });
  }

  const LineArguments& a_;
  const LineTile& tile_;
  Item item_;
  std::byte* local_;
  int copy_;
  std::int64_t first_statistic_ = 0;
  Lanes<float, vectors> statistics_[2]{};
  Held<Math, Places<N, vectors, F>, Types::all, Extra> held_{};
};

}  // namespace treadle::detail::gpu
