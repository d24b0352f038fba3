#pragma once

// A walk takes a thread through its lines, in one of the `LineForm`s. It has:
//   width             how many lines a thread has at a time, from `line` on, if it `exists`
//   start(round)      moves to the lines of one of its `rounds`
//   read(batch, last) one of the `batches` of a split
//   batch(lane)       what was read of a line, as math/lines-inl.hpp takes it
//   meet(states)      merges those of all threads that share the lines; one of them `leads`
//   apply(factors)    to what was read
//   write(epilogue)   stores that

#include <algorithm>

#include "gpu/kernels/line_access.hpp"

namespace treadle::detail::gpu {

/// Any struct of words, from the lane whose number differs by `mask`.
template <class T>
TREADLE_DEVICE T shuffled(Item item, const T& value, int mask) {
  auto words = __builtin_bit_cast(Lanes<float, sizeof(T) / 4>, value);
  unrolled<sizeof(T) / 4>([&](int i) { words[i] = item.shuffle_xor(words[i], mask); });
  return __builtin_bit_cast(T, words);
}

/// A work-group's share of the lines and positions.
struct LineTile {
  TREADLE_DEVICE LineTile(const LineTiling& t, int number) {
    const int block = divide(number, t.splits);
    split = number - block * t.splits;
    first_line = std::int64_t{block} * t.group_lines;
    first_position = std::int64_t{split} * t.split_positions;
    positions =
        static_cast<int>(clamp<std::int64_t>(t.length - first_position, 0, t.split_positions));
  }

  std::int64_t first_line;
  std::int64_t first_position;
  int split;
  int positions;
};

/// The neighbouring threads that share a contiguous line. The whole work-group calls its functions.
class RowTeam {
 public:
  static std::size_t local_bytes(int threads) { return 16 + threads * 4; }

  TREADLE_DEVICE RowTeam(Item item, const LineTiling& t, std::byte* local)
      : number(divide(item.thread_by_sub_group(), t.across)),
        member(item.thread_by_sub_group() - number * t.copies),
        item_(item),
        t_(t),
        local_(local) {}

  /// Of all members' totals, in each.
  template <class Total, class Join>
  TREADLE_DEVICE Total join(Total total, const Join& join) {
    const int lanes = item_.lanes();
    unrolled<6>([&](int step) {
      const int mask = 1 << step;
      if (mask < lanes && mask < t_.copies) total = join(total, shuffled(item_, total, mask));
    });
    if (t_.copies <= lanes) return total;
    // Two places take turns, which saves a barrier.
    turn_ = item_.threads() * 2 - turn_;
    auto* totals = reinterpret_cast<Total*>(local_ + 16 + turn_) + number * (t_.copies / lanes);
    if (member % lanes == 0) totals[member / lanes] = total;
    item_.barrier();
    total = totals[0];
#pragma unroll 1
    for (int i = 1; i < t_.copies / lanes; ++i) total = join(total, totals[i]);
    return total;
  }

  /// Merges the states of a cluster's work-groups.
  template <class Math, class State>
  TREADLE_DEVICE State across_cluster(const Math& math, State state) const {
    auto* own = reinterpret_cast<State*>(local_);
    if (member == 0) *own = state;
    item_.cluster_barrier();
    state = *item_.local_of_peer(own, member & (t_.splits - 1));
    // Local memory must outlive the peers' reading. After the stores, this would wait for them.
    item_.cluster_barrier();
#pragma unroll 1
    for (int mask = 1; mask < t_.splits; mask *= 2) {
      State other = shuffled(item_, state, mask);
      if ((member & mask) != 0) {
        const State first = other;
        other = state;
        state = first;
      }
      state = math.merge(state, other);
    }
    return state;
  }

  const int number;
  const int member;

 private:
  Item item_;
  const LineTiling& t_;
  std::byte* local_;
  int turn_ = 0;
};

template <class Math, Types Set, bool Extra>
class RowWalk {
  using Traits = LineTraits<Math>;

 public:
  static constexpr LineForm form = LineForm::rows;
  static constexpr int lanes = Set == Types::f32 ? 4 : 8;
  static constexpr int held = Math::has_dy ? 16 : 32;
  static constexpr int vectors = held / lanes;
  static constexpr int max_threads = max_row_threads;
  static constexpr int min_resident = Extra ? 1 : 2;
  static constexpr int width = 1;
  static constexpr int rounds = 1;
  static std::size_t local_bytes(const LineTiling& t) { return RowTeam::local_bytes(t.threads); }

  TREADLE_DEVICE RowWalk(const LineArguments& a, Item item, const LineTile& tile, std::byte* local)
      : a_(a), tile_(tile), team_(item, a.t, local) {
    line = tile.first_line + team_.number;
    exists = line < a.t.lines;
    leads = exists && team_.member == 0;
  }

  TREADLE_DEVICE void start(int) {}

  template <Reuse When>
  TREADLE_DEVICE void read(int batch, bool is_last) {
    const int done = batch * a_.t.batch_positions;
    const int end = exists ? clamp(tile_.positions - done, 0, a_.t.batch_positions) : 0;
    held_.places = {line, 0, tile_.first_position + done, team_.member * lanes, a_.t.copies * lanes,
                    end};
    held_.template read<When>(a_, is_last);
    if constexpr (Traits::by_position == ByPosition::scales_gradient) {
      if (a_.by_position[0].data == nullptr) return;
      for_each_vector([&](int j) {
        const auto scale = a_.by_position[0].template get<lanes>(held_.places.position(j), 1);
        unrolled<lanes>([&](int i) { held_.dy[j][i] *= scale[i]; });
      });
    }
  }

  TREADLE_DEVICE RowWalk& batch(int) { return *this; }
  TREADLE_DEVICE float count() const { return static_cast<float>(held_.places.end); }

  template <class Total, class Step, class Join>
  TREADLE_DEVICE Total fold(Total total, const Step& step, const Join& join) {
    for_each_vector([&](int j) {
      unrolled<lanes>([&](int i) { step(total, Element{held_.x[j][i], held_.dy[j][i], 1, 0}); });
    });
    return team_.join(total, join);
  }

  template <class States>
  TREADLE_DEVICE void meet(const Math&, States&) {}

  template <bool Other, class Factors>
  TREADLE_DEVICE void apply(const Factors& k) {
    for_each_vector([&](int j) {
      Lanes<float, lanes> scale{};
      Lanes<float, lanes> shift{};
      if constexpr (Other && Traits::by_position == ByPosition::scales_result) {
        scale = a_.by_position[0].template get<lanes>(held_.places.position(j), 1);
        shift = a_.by_position[1].template get<lanes>(held_.places.position(j), 0);
      }
      unrolled<lanes>([&](int i) {
        held_.x[j][i] =
            Math::template apply<Other>({held_.x[j][i], held_.dy[j][i], scale[i], shift[i]}, k[0]);
      });
    });
  }

  TREADLE_DEVICE void write(const NoChain& none) { held_.write(a_, none); }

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

  const LineArguments& a_;
  const LineTile& tile_;
  RowTeam team_;
  Held<Math, Places<lanes, vectors, Fit::aligned>, Set, Extra> held_{};
};

/// The work-group copies its lines to local memory and back as one run of vectors.
template <class Math>
class StagedWalk {
  using Traits = LineTraits<Math>;

 public:
  static constexpr LineForm form = LineForm::staged;
  static constexpr int lanes = staged_lanes;
  static constexpr int held = Math::has_dy ? 16 : 32;
  static constexpr int vectors = held / lanes;
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = Traits::takes_extra ? 3 : 4;
  static constexpr int width = 1;

  static TREADLE_INLINE int room(const LineTiling& t) {
    return (t.group_lines * t.batch_positions + 2 * lanes - 2) / lanes * lanes;
  }
  static std::size_t local_bytes(const LineTiling& t) {
    return room(t) * sizeof(float) * (Math::has_dy ? 2 : 1) + RowTeam::local_bytes(t.threads);
  }

  TREADLE_DEVICE StagedWalk(const LineArguments& a, Item item, const LineTile& tile,
                            std::byte* local)
      : a_(a),
        tile_(tile),
        item_(item),
        x_(reinterpret_cast<float*>(local)),
        dy_(x_ + (Math::has_dy ? room(a.t) : 0)),
        team_(item, a.t, reinterpret_cast<std::byte*>(dy_ + room(a.t))),
        teams_(divide(item.threads(), a.t.across)),
        lines_(
            static_cast<int>(at_most<std::int64_t>(a.t.lines - tile.first_line, a.t.group_lines))) {
    rounds = (lines_ + teams_ - 1) / teams_;
  }

  TREADLE_DEVICE void start(int round) {
    round_ = round;
    own_ = round * teams_ + team_.number;
    line = tile_.first_line + own_;
    exists = own_ < lines_;
    leads = exists && team_.member == 0;
  }

  template <Reuse When>
  TREADLE_DEVICE void read(int batch, bool is_last) {
    if (round_ > 0) return;
    const int done = batch * a_.t.batch_positions;
    position_ = tile_.first_position + done;
    count_ = clamp(tile_.positions - done, 0, a_.t.batch_positions);
    const LineTensor& x = a_.whole[LineSlots::x];
    const int log_size = x.type == DType::s8 || x.type == DType::u8      ? 0
                         : x.type == DType::bf16 || x.type == DType::f16 ? 1
                                                                         : 2;
    const std::int64_t first = tile_.first_line * a_.t.length + position_;
    lead_ =
        static_cast<int>(((reinterpret_cast<std::uintptr_t>(x.data) >> log_size) + first) % lanes);
    if (count_ == 0) lead_ = 0;  // A short last split has empty batches.
    Batch held = vectors_here();
    held.template read<When>(a_, is_last);
    if (a_.t.batch_positions < a_.t.split_positions) item_.barrier();
    for_each_vector(held, [&](int j, int at) {
      *reinterpret_cast<Floats*>(x_ + at) = __builtin_bit_cast(Floats, held.x[j]);
      if constexpr (Math::has_dy)
        *reinterpret_cast<Floats*>(dy_ + at) = __builtin_bit_cast(Floats, held.dy[j]);
    });
    item_.barrier();
  }

  TREADLE_DEVICE StagedWalk& batch(int) { return *this; }
  TREADLE_DEVICE float count() const { return static_cast<float>(count_); }

  template <class Total, class Step, class Join>
  TREADLE_DEVICE Total fold(Total total, const Step& step, const Join& join) {
    for_each_element<false>([&](const Element& e, float&) { step(total, e); });
    return team_.join(total, join);
  }

  template <class States>
  TREADLE_DEVICE void meet(const Math&, States&) {}

  template <bool Other, class Factors>
  TREADLE_DEVICE void apply(const Factors& k) {
    for_each_element<Other && Traits::by_position == ByPosition::scales_result>(
        [&](const Element& e, float& y) { y = Math::template apply<Other>(e, k[0]); });
  }

  template <class Epilogue>
  TREADLE_DEVICE void write(const Epilogue& epilogue) {
    if (round_ + 1 < rounds) return;
    item_.barrier();
    Batch held = vectors_here();
    for_each_vector(held, [&](int j, int at) {
      held.x[j] =
          __builtin_bit_cast(Lanes<float, lanes>, *reinterpret_cast<const Floats*>(x_ + at));
    });
    held.write(a_, epilogue);
  }

  std::int64_t line = 0;
  bool exists = false;
  bool leads = false;
  int rounds;

 private:
  using Batch = Held<Math, Places<lanes, vectors, Fit::cut>, Types::all, Traits::takes_extra>;
  using Floats = Raw<4, lanes>;

  TREADLE_DEVICE Batch vectors_here() const {
    return {{tile_.first_line, 0, position_, item_.thread() * lanes - lead_,
             item_.threads() * lanes, lines_ * count_},
            {},
            {}};
  }

  /// Calls `visit(j, at)` with each vector's place in local memory.
  template <class Visit>
  TREADLE_DEVICE void for_each_vector(const Batch& held, const Visit& visit) const {
    unrolled<vectors>([&](int j) {
      if (held.places.has(j)) visit(j, (item_.thread() + j * item_.threads()) * lanes);
    });
  }

  template <bool Scaled, class Visit>
  TREADLE_DEVICE void for_each_element(const Visit& visit) const {
    const int first = lead_ + own_ * count_;
    const auto one = [&](int i) {
      Element e{x_[first + i], dy_[first + i], 1, 0};
      if constexpr (Traits::by_position == ByPosition::scales_gradient) {
        e.dy *= a_.by_position[0].get(position_ + i, 1);
      } else if constexpr (Scaled) {
        e.scale = a_.by_position[0].get(position_ + i, 1);
        e.shift = a_.by_position[1].get(position_ + i, 0);
      }
      visit(e, x_[first + i]);
    };
    constexpr int together = Traits::heavy ? 1 : 4;
    const int end = exists ? count_ : 0;
    const int step = a_.t.copies;
    int i = team_.member;
#pragma unroll 1
    for (; together > 1 && i + (together - 1) * step < end; i += together * step) {
      unrolled<together>([&](int j) { one(i + j * step); });
    }
#pragma unroll 1
    for (; i < end; i += step) one(i);
  }

  const LineArguments& a_;
  const LineTile& tile_;
  Item item_;
  float* x_;
  float* dy_;
  RowTeam team_;
  int teams_;
  int lines_;
  int round_ = 0;
  int own_ = 0;
  std::int64_t position_ = 0;
  int count_ = 0;
  int lead_ = 0;
};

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
