#pragma once

// The walks of `LineKernel` along contiguous lines.

#include "gpu/kernels/row_team.hpp"

namespace treadle::detail::gpu {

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

}  // namespace treadle::detail::gpu
