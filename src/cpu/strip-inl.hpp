// A strip is the batch of math/lines-inl.hpp on a CPU: one line of a tile in rows, or a vector of
// lines of a tile in columns.

#if defined(TREADLE_CPU_STRIP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_STRIP_INL
#undef TREADLE_CPU_STRIP_INL
#else
#define TREADLE_CPU_STRIP_INL
#endif

#include <algorithm>
#include <utility>

#include "cpu/convert-inl.hpp"
#include "cpu/line_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

TREADLE_MATH Real quick_reciprocal_root(Real x) { return quick_reciprocal(sqrt(x)); }
TREADLE_MATH bool all(Real::Mask condition) { return hn::AllTrue(FloatTag(), condition.m); }

#include "math/lines-inl.hpp"
#include "math/reductions-inl.hpp"

template <class Struct>
inline constexpr int fields_in = sizeof(Struct) / sizeof(Real);

/// Field number `I` of a struct of `Real`s. A bit cast would go through memory.
template <int I, int K>
TREADLE_MATH Real field(const Terms<K>& terms) {
  return terms[I];
}

template <int I, class Struct>
TREADLE_MATH Real field(const Struct& value) {
  if constexpr (fields_in<Struct> == 2) {
    const auto& [a, b] = value;
    return I == 0 ? a : b;
  } else {
    const auto& [a, b, c, d] = value;
    return I == 0 ? a : I == 1 ? b : I == 2 ? c : d;
  }
}

/// The struct whose field number i is `get(Constant<i>)`.
template <class Struct, class Get>
TREADLE_MATH Struct from_fields(const Get& get) {
  return [&]<int... I>(std::integer_sequence<int, I...>) TREADLE_LAMBDA {
    return Struct{Real(get(Constant<I>{}))...};
  }(std::make_integer_sequence<int, fields_in<Struct>>{});
}

/// That of a vector of lines, or of one line in every lane.
template <class Struct, bool Columns = true>
TREADLE_MATH Struct get(LineArrays arrays, std::int64_t line) {
  return from_fields<Struct>([&]<int I>(Constant<I>) TREADLE_LAMBDA {
    return Columns ? Real::load(arrays[I] + line) : Real(arrays[I][line]);
  });
}

template <bool Columns = true, int I = 0, class Struct>
TREADLE_MATH void put(const Struct& value, LineArrays arrays, std::int64_t line) {
  if constexpr (Columns) {
    field<I>(value).store(arrays[I] + line);
  } else {
    arrays[I][line] = hn::GetLane(field<I>(value).v);
  }
  if constexpr (I + 1 < fields_in<Struct>) put<Columns, I + 1>(value, arrays, line);
}

/// Joins all lanes, and gives the result in each.
template <int Width = 2, class Total, class Join>
TREADLE_MATH Total join_lanes(const Total& total, const Join& join) {
  const Total joined = join(total, from_fields<Total>([&]<int I>(Constant<I>) TREADLE_LAMBDA {
                              const auto v = field<I>(total).v;
                              if constexpr (Width == Real::lanes)
                                return hn::Reverse(FloatTag(), v);
                              else if constexpr (Width == 2)
                                return hn::Reverse2(FloatTag(), v);
                              else if constexpr (Width == 4)
                                return hn::Reverse4(FloatTag(), v);
                              else
                                return hn::Reverse8(FloatTag(), v);
                            }));
  if constexpr (Width < Real::lanes)
    return join_lanes<2 * Width>(joined, join);
  else
    return joined;
}

/// Once in four vectors: asks for `bytes` of each stream, and moves on.
template <int Streams>
TREADLE_MATH void ask_for(Upcoming& upcoming, int bytes) {
  HWY_UNROLL(3)
  for (int stream = 0; stream < Streams; ++stream) {
    prefetch(upcoming.next[stream], bytes);
    upcoming.next[stream] += upcoming.step * Real::lanes / 8;
  }
}

/// While it computes, it asks for `Streams` of the upcoming memory.
template <bool Columns, int Streams, class T = float>
class Strip {
 public:
  static constexpr int lanes = Real::lanes;
  /// Positions in a vector.
  static constexpr int depth = Columns ? 1 : lanes;

  TREADLE_MATH Strip(const LineTile& tile, std::int64_t line, Upcoming& upcoming)
      : Strip(tile, tile.x.data + line * (Columns ? 1 : tile.x.pitch),
              tile.dy.data + line * (Columns ? 1 : tile.dy.pitch),
              tile.out + line * (Columns ? 1 : tile.out_pitch), upcoming) {}
  TREADLE_MATH Strip(const LineTile& tile, const T* x, const T* dy, float* out, Upcoming& upcoming)
      : tile_(tile), upcoming_(upcoming), x_(x), dy_(dy), out_(out) {}

  TREADLE_MATH Real count() const { return static_cast<float>(tile_.positions); }

  /// The mean of the first few elements, of which there must be 16.
  TREADLE_MATH Real sample() const {
    if constexpr (Columns) {
      return ((at(0).x + at(1).x) + (at(2).x + at(3).x)) * 0.25F;
    } else {
      return Real(hn::SumOfLanes(FloatTag(), at(0).x.v)) * (1.0F / lanes);
    }
  }

  template <class Total, class Step, class Join>
  TREADLE_MATH Total fold(const Total& start, const Step& step, const Join& join) {
    const auto read = [&](Total& total, const Element& e) TREADLE_LAMBDA {
      step(total, e);
      return e.x;
    };
    return fold_and_write<false>(start, read, join);
  }

  /// With `Writes`, what `step` returns goes to the output.
  template <bool Writes, class Total, class Step, class Join>
  TREADLE_MATH Total fold_and_write(const Total& start, const Step& step, const Join& join) {
    Total all = start;
    if (Columns && tile_.positions < 4) {
      for_each_vector<Writes>(0, tile_.positions,
                              [&](auto, const Element& e) TREADLE_LAMBDA { return step(all, e); });
      return all;
    }
    Real last = 0.0F;
    if (has_rest()) {
      Total with_all = start;
      last = step(with_all, at(tile_.positions - lanes));
      const auto overlaps = first_lanes(lanes - tile_.positions % lanes);
      all = from_fields<Total>([&]<int I>(Constant<I>) TREADLE_LAMBDA {
        return select(overlaps, field<I>(start), field<I>(with_all));
      });
    }
    // Four chains hide the latency. In short stretches their rounding errors don't pile up.
    constexpr std::int64_t stretch = 4 * 64 * depth;
    const std::int64_t end = tile_.positions / depth * depth;
    for (std::int64_t first = 0; first < end; first += stretch) {
      Total a = start;
      Total b = start;
      Total c = start;
      Total d = start;
      for_each_vector<Writes>(
          first, std::min(end, first + stretch),
          [&]<int Chain>(Constant<Chain>, const Element& e) TREADLE_LAMBDA {
            return step(Chain == 0 ? a : Chain == 1 ? b : Chain == 2 ? c : d, e);
          });
      all = join(join(join(all, a), b), join(c, d));
    }
    if (Writes && has_rest()) write_last(last);
    if constexpr (Columns) {
      return all;
    } else {
      return join_lanes(all, join);
    }
  }

  template <class Compute>
  TREADLE_MATH void write(const Compute& compute) {
    const Real last = has_rest() ? compute(at(tile_.positions - lanes)) : Real(0.0F);
    for_each_vector<true>(0, tile_.positions / depth * depth,
                          [&](auto, const Element& e) TREADLE_LAMBDA { return compute(e); });
    if (has_rest()) write_last(last);
  }

 private:
  static TREADLE_MATH Real::Mask first_lanes(std::int64_t count) {
    return {hn::FirstN(FloatTag(), count)};
  }

  /// A row's last vector overlaps the one before. It is read first, in case the output is an input.
  TREADLE_MATH bool has_rest() const { return tile_.positions % depth != 0; }

  TREADLE_MATH void write_last(Real y) const {
    float* to = out_ + tile_.positions - lanes;
    if (tile_.positions < lanes)
      y = select(first_lanes(lanes - tile_.positions), Real::load(to), y);
    y.store(to);
  }

  TREADLE_MATH Element at(std::int64_t i) const {
    const auto own = [&](const float* data)
                         TREADLE_LAMBDA { return Columns ? Real(data[i]) : Real::load(data + i); };
    return {load(x_ + i * (Columns ? tile_.x.pitch : 1)),
            load(dy_ + i * (Columns ? tile_.dy.pitch : 1)), own(tile_.scale), own(tile_.shift)};
  }

  /// Calls `visit(chain, element)`.
  template <bool Writes, class Visit>
  TREADLE_MATH void for_each_vector(std::int64_t i, std::int64_t end, const Visit& visit) {
    const auto store = [&](Real y, int j) TREADLE_LAMBDA {
      if constexpr (Writes) y.store(out_ + (i + j * depth) * (Columns ? tile_.out_pitch : 1));
    };
    for (; i + 4 * depth <= end; i += 4 * depth) {
      ask_for<Streams>(upcoming_, (Columns && Streams == 3 ? 16 : 8) * lanes);
      const Real a = visit(Constant<0>{}, at(i));
      const Real b = visit(Constant<1>{}, at(i + depth));
      const Real c = visit(Constant<2>{}, at(i + 2 * depth));
      const Real d = visit(Constant<3>{}, at(i + 3 * depth));
      store(a, 0);
      store(b, 1);
      store(c, 2);
      store(d, 3);
    }
    for (; i < end; i += depth) store(visit(Constant<3>{}, at(i)), 0);
  }

  const LineTile& tile_;
  Upcoming& upcoming_;
  const T* x_;
  const T* dy_;
  float* out_;
};

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
