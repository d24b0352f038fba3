// A strip is the batch of math/lines-inl.hpp on a CPU: one line of a tile in rows, or a vector of
// lines of a tile in columns.

#if defined(TREADLE_CPU_STRIP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_STRIP_INL
#undef TREADLE_CPU_STRIP_INL
#else
#define TREADLE_CPU_STRIP_INL
#endif

#include <algorithm>

#include "cpu/line_kernels.hpp"
#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

#include "math/lines-inl.hpp"
#include "math/reductions-inl.hpp"

template <class Struct>
inline constexpr int fields_in = sizeof(Struct) / sizeof(Real);

/// A struct of `Real`s whose field number i is `get(i)`.
template <class Struct, class Get>
TREADLE_MATH Struct from_fields(const Get& get) {
  Terms<fields_in<Struct>> fields;
  HWY_UNROLL(4)
  for (int i = 0; i < fields_in<Struct>; ++i) fields[i] = get(i);
  return __builtin_bit_cast(Struct, fields);
}

template <class Struct>
TREADLE_MATH Real field(const Struct& value, int i) {
  return __builtin_bit_cast(Terms<fields_in<Struct>>, value)[i];
}

/// That of a vector of lines, or of one line in every lane.
template <class Struct, bool Columns = true>
TREADLE_MATH Struct get(LineArrays arrays, std::int64_t line) {
  return from_fields<Struct>([&](int i) TREADLE_LAMBDA {
    return Columns ? Real::load(arrays[i] + line) : Real(arrays[i][line]);
  });
}

template <bool Columns = true, class Struct>
TREADLE_MATH void put(const Struct& value, LineArrays arrays, std::int64_t line) {
  HWY_UNROLL(4)
  for (int i = 0; i < fields_in<Struct>; ++i) {
    if constexpr (Columns) {
      field(value, i).store(arrays[i] + line);
    } else {
      arrays[i][line] = hn::GetLane(field(value, i).v);
    }
  }
}

/// Joins all lanes, and gives the result in each.
template <int Width = 2, class Total, class Join>
TREADLE_MATH Total join_lanes(const Total& total, const Join& join) {
  const Total joined = join(total, from_fields<Total>([&](int i) TREADLE_LAMBDA {
                              const auto v = field(total, i).v;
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

template <bool Columns>
class Strip {
 public:
  static constexpr int lanes = Real::lanes;
  /// Lines in a strip, and positions in one of its vectors.
  static constexpr int width = Columns ? lanes : 1;
  static constexpr int depth = Columns ? 1 : lanes;

  TREADLE_MATH Strip(const LineTile& tile, std::int64_t line, Upcoming& upcoming)
      : tile_(tile),
        upcoming_(upcoming),
        x_(tile.x.data + line * (Columns ? 1 : tile.x.pitch)),
        dy_(tile.dy.data + line * (Columns ? 1 : tile.dy.pitch)),
        out_(tile.out + line * (Columns ? 1 : tile.out_pitch)) {}

  TREADLE_MATH Real count() const { return static_cast<float>(tile_.positions); }

  template <class Total, class Step, class Join>
  TREADLE_MATH Total fold(const Total& start, const Step& step, const Join& join) {
    return fold_and_write<false>(
        start,
        [&](Total& total, const Element& e) TREADLE_LAMBDA {
          step(total, e);
          return e.x;
        },
        join);
  }

  /// With `Writes`, what `step` returns goes to the output.
  template <bool Writes, class Total, class Step, class Join>
  TREADLE_MATH Total fold_and_write(const Total& start, const Step& step, const Join& join) {
    // Four chains hide the latency. In short stretches their rounding errors don't pile up.
    constexpr std::int64_t stretch = 4 * 64 * depth;
    const std::int64_t count = tile_.positions;
    Total all = start;
    for (std::int64_t first = 0; first < count; first += stretch) {
      Total chains[4] = {start, start, start, start};
      const std::int64_t end = std::min(count, first + stretch);
      const std::int64_t rest = for_each_vector<Writes>(
          first, end,
          [&](int chain, const Element& e) TREADLE_LAMBDA { return step(chains[chain], e); });
      if (!Columns && rest < end) {
        Total with_all = chains[3];
        write_part<Writes>(step(with_all, part(rest)), rest);
        const Real::Mask exists{hn::FirstN(FloatTag(), end - rest)};
        chains[3] = from_fields<Total>([&](int i) TREADLE_LAMBDA {
          return select(exists, field(with_all, i), field(chains[3], i));
        });
      }
      const Total own = join(join(chains[0], chains[1]), join(chains[2], chains[3]));
      all = first == 0 ? own : join(all, own);
    }
    if constexpr (Columns)
      return all;
    else
      return join_lanes(all, join);
  }

  template <class Compute>
  TREADLE_MATH void write(const Compute& compute) {
    const std::int64_t rest = for_each_vector<true>(
        0, tile_.positions, [&](int, const Element& e) TREADLE_LAMBDA { return compute(e); });
    if (!Columns && rest < tile_.positions) write_part<true>(compute(part(rest)), rest);
  }

 private:
  /// Calls `visit(chain, element)` for the whole vectors, and returns the position after them.
  template <bool Writes, class Visit>
  TREADLE_MATH std::int64_t for_each_vector(std::int64_t at, std::int64_t end, const Visit& visit) {
    // Copies, which a store to the output can't change.
    const LineTile tile = tile_;
    Upcoming upcoming = upcoming_;
    const int step = std::min(upcoming.step * lanes / 8, 8 * lanes);
    const auto compute = [&](int chain, std::int64_t i) TREADLE_LAMBDA {
      const auto in = [&](const float* data, std::int64_t pitch)
                          TREADLE_LAMBDA { return Real::load(data + i * (Columns ? pitch : 1)); };
      const auto own = [&](const float* data) TREADLE_LAMBDA {
        return Columns ? Real(data[i]) : Real::load(data + i);
      };
      return visit(
          chain, {in(x_, tile.x.pitch), in(dy_, tile.dy.pitch), own(tile.scale), own(tile.shift)});
    };
    const auto store = [&](Real y, std::int64_t i) TREADLE_LAMBDA {
      if constexpr (Writes) y.store(out_ + i * (Columns ? tile.out_pitch : 1));
    };
    for (; at + 4 * depth <= end; at += 4 * depth) {
      if (upcoming.next[0] < upcoming.end) {
        HWY_UNROLL(2)
        for (const std::byte*& next : upcoming.next) {
          prefetch(next, 8 * lanes);
          next += step;
        }
      }
      Real results[4];
      HWY_UNROLL(4)
      for (int j = 0; j < 4; ++j) results[j] = compute(j, at + j * depth);
      HWY_UNROLL(4)
      for (int j = 0; j < 4; ++j) store(results[j], at + j * depth);
    }
    upcoming_ = upcoming;
    for (; at + depth <= end; at += depth) store(compute(0, at), at);
    return at;
  }

  /// The end of a row.
  TREADLE_MATH Element part(std::int64_t at) const {
    const auto in = [&](const float* data) TREADLE_LAMBDA {
      return Real(hn::LoadN(FloatTag(), data + at, tile_.positions - at));
    };
    return {in(x_), in(dy_), in(tile_.scale), in(tile_.shift)};
  }

  template <bool Writes>
  TREADLE_MATH void write_part(Real y, std::int64_t at) const {
    if constexpr (Writes) hn::StoreN(y.v, FloatTag(), out_ + at, tile_.positions - at);
  }

  const LineTile& tile_;
  Upcoming& upcoming_;
  const float* x_;
  const float* dy_;
  float* out_;
};

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
