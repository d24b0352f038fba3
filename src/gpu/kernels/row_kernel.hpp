#pragma once

// The commonest `LineProblem`: a contiguous line fits in the registers of a team or a cluster, or
// has nothing to sum. With no loops and no scratch, this takes half the instructions of
// `LineKernel`.

#include "gpu/kernels/row_team.hpp"

namespace treadle::detail::gpu {

enum class RowExtra : std::uint8_t {
  none,
  residual,  ///< It is added to x.
  packed,    ///< 16-bit elements are kept as they are in memory, and so twice as many.
  groups,    ///< The lines are `LineGroups`.
};

/// With `Fit::cut` the lines are dense. Their vectors are then aligned to x's memory, and reach
/// into the neighbouring lines. With `Types::floats` each tensor has a type of its own, and those
/// of 16 bits fill half a vector. `Types::all` adds 8 bits and `ResultScales`.
template <class Math, Types Set, Fit F, RowExtra Extra = RowExtra::none>
struct RowKernel {
  static constexpr bool has_residual = Extra == RowExtra::residual;
  static constexpr bool is_packed = Extra == RowExtra::packed;
  static constexpr bool mixes = Set == Types::floats || Set == Types::all;
  using Traits = LineTraits<Math>;
  static constexpr int size = Set == Types::halves ? 2 : 4;
  static constexpr int lanes = vector_bytes / size;
  static constexpr int held = Math::has_dy ? 16 : is_packed ? 64 : 32;
  static constexpr int vectors = held / lanes;
  static constexpr int max_threads = max_row_threads;
  static constexpr int min_resident = has_residual ? 1 : 2;
  static constexpr LineForm form = LineForm::rows;
  static constexpr int slack = F == Fit::cut ? lanes : 0;
  static std::size_t local_bytes(const LineTiling& t) { return RowTeam::local_bytes(t.threads); }

  using Vector = Raw<size, lanes>;
  using HalfVector = Raw<2, lanes>;
  using QuarterVector = Raw<1, lanes>;
  using Floats = Lanes<float, lanes>;

  /// A thread's part of its line.
  struct Part {
    TREADLE_DEVICE bool has(int j) const { return at + j * gap < end; }
    TREADLE_DEVICE bool has(int j, int i) const {
      return F == Fit::aligned || (mask >> (j * lanes + i) & 1) != 0;
    }
    template <class Visit>
    TREADLE_DEVICE void for_each(const Visit& visit) const {
      unrolled<vectors>([&](int j) {
        if (has(j)) visit(j);
      });
    }
    /// The lanes of a vector that lie from `first` to before `last`.
    TREADLE_DEVICE Window<lanes> window(int j, int first, int last) const {
      return {0, at_least(first - at - j * gap, 0), at_most(last - at - j * gap, lanes)};
    }
    TREADLE_DEVICE std::byte* address(const LineTensor& tensor, int element = size) const {
      return tensor.data + line * tensor.outer_bytes + std::int64_t{base + at} * element;
    }

    TREADLE_DEVICE float count() const { return static_cast<float>(end); }
    template <class Total, class Step, class Join>
    TREADLE_DEVICE Total fold(Total total, const Step& step, const Join& join) {
#ifdef TREADLE_NVPTX
      // Else DPC++ keeps each of its bits in a register from one fold to the next.
      if constexpr (F == Fit::cut && is_packed) asm volatile("" : "+l"(mask));
      if constexpr (F == Fit::cut && !is_packed) asm volatile("" : "+r"(mask));
#endif
      for_each([&](int j) {
        const Floats own = is_packed ? widen(packed[j], type) : x[j];
        unrolled<lanes>([&](int i) {
          if (has(j, i)) step(total, Element{own[i], dy[j][i], 1, 0});
        });
      });
      return team.join(total, join);
    }

    RowTeam team;
    std::int64_t line;
    int base;  ///< The work-group's first position, from which the others count.
    int at;
    int gap;
    int end;
    DType type;
    Unsigned<is_packed ? 8 : 4> mask = 0;  ///< A bit for each lane that is the line's.
    Lanes<Vector, vectors> packed{};
    Floats x[vectors]{};
    Floats dy[vectors]{};
  };

  LineArguments a;
  Math math;
  LineGroups groups{};

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const int block = divide(static_cast<int>(item.group()), a.t.splits);
    Part p{{item, a.t, local},
           0,
           (static_cast<int>(item.group()) - block * a.t.splits) * a.t.split_positions,
           0,
           a.t.copies * lanes,
           0,
           a.whole[LineSlots::x].type};
    const std::int64_t line = std::int64_t{block} * a.t.group_lines + p.team.number;
    p.line = at_most(line, a.t.lines - 1);
    if (line == p.line)
      p.end = clamp(static_cast<int>(a.t.length) - p.base, 0, a.t.split_positions);
    const int lead =
        F == Fit::cut && p.end > 0 ? lead_of(p.address(a.whole[LineSlots::x]), size, lanes) : 0;
    p.at = p.team.member * lanes - lead;
    if constexpr (F == Fit::cut) {
      p.for_each([&](int j) {
        const Window<lanes> own = p.window(j, 0, p.end);
        p.mask |= decltype(p.mask){(1U << own.end) - (1U << own.first)} << (j * lanes);
      });
    }

    Given given{0, 0, 1, 0};
    if constexpr (Traits::by_position == ByPosition::scales_gradient) {
      if (math.f.centred) given.mean = statistic(a.targets.inputs[0], p);
      given.variance = statistic(a.targets.inputs[1], p);
    }
    const bool sums = Traits::by_position != ByPosition::scales_result || a.sums;
    if (!sums) given = a.targets.given(a.targets.digits.target_of(p.line));
    read_inputs(p);
    typename Math::State state{};
    if (sums) state = math.sum(p, given);
    if (a.t.clustered) state = p.team.across_cluster(math, state);
    const auto finished = math.finish(state, given);

    const auto apply = [&](auto other) {
      p.for_each([&](int j) {
        if constexpr (is_packed) p.x[j] = widen(p.packed[j], p.type);
        unrolled<lanes>([&](int i) {
          p.x[j][i] = Math::template apply<decltype(other)::value>({p.x[j][i], p.dy[j][i], 1, 0},
                                                                   finished.factors);
        });
        if constexpr (is_packed) p.packed[j] = narrow<size>(p.x[j], p.type, false);
      });
    };
    if constexpr (Traits::by_position == ByPosition::scales_result) {
      if (p.team.member == 0 && p.base == 0 && p.end > 0) {
        unrolled<2>([&](int i) {
          if (a.targets.outputs[i].data != nullptr)
            statistic(a.targets.outputs[i], p) = finished.outputs[i];
        });
      }
      apply(Constant<false>{});
      with_position_input(0, p, [&](int j, int i, float scale) { p.x[j][i] *= scale; });
      with_position_input(1, p, [&](int j, int i, float shift) { p.x[j][i] += shift; });
      activate<Set == Types::halves>(a.activation, p.x);
    } else {
      math.has_other_form() ? apply(Constant<true>{}) : apply(Constant<false>{});
    }
    if constexpr (Set == Types::all) {
      const float scale = a.scales.of_src != nullptr ? *a.scales.of_src : 1;
      p.for_each([&](int j) { unrolled<lanes>([&](int i) { p.x[j][i] *= scale; }); });
      const DType type = a.whole[LineSlots::dst].type;
      if (type == DType::s8) return quantize<std::int8_t>(p);
      if (type == DType::u8) return quantize<std::uint8_t>(p);
    }
    write(a.whole[LineSlots::dst], p);
  }

  template <class T>
  TREADLE_DEVICE void quantize(Part& p) const {
    const float scale = a.scales.of_dst != nullptr ? *a.scales.of_dst : 1;
    // This keeps the reciprocal in range. What it takes out of range would saturate, or round to 0.
    const float boost = abs(scale) < 1 ? 0x1p32F : 0x1p-32F;
    const float factor = quick_reciprocal(scale * boost);
    auto* to = reinterpret_cast<QuarterVector*>(p.address(a.whole[LineSlots::dst], 1));
    p.for_each([&](int j) {
      unrolled<lanes>([&](int i) { p.x[j][i] = p.x[j][i] * boost * factor; });
      to[j * a.t.copies] = narrow<T>(p.x[j]);
    });
  }

  static TREADLE_DEVICE float& statistic(const SideTensor& tensor, const Part& p) {
    return reinterpret_cast<float*>(tensor.data)[p.line];
  }

  TREADLE_DEVICE void read_inputs(Part& p) const {
    constexpr int second = Math::has_dy ? LineSlots::dy : LineSlots::extra;
    p.packed = read(a.whole[LineSlots::x], p);
    if constexpr (is_packed) return;
    Lanes<Vector, vectors> other{};
    if constexpr (Math::has_dy || has_residual) other = read(a.whole[second], p);
    if constexpr (mixes) {
      widen_each(p.packed, a.whole[LineSlots::x].type, [&](int j, Floats x) { p.x[j] = x; });
      if constexpr (has_residual) {
        widen_each(other, a.whole[second].type, [&](int j, Floats values) {
          unrolled<lanes>([&](int i) { p.x[j][i] += values[i]; });
        });
      }
    } else {
      // All have one type.
      with_type_in<Set>(a.whole[LineSlots::x].type, [&](auto t) {
        using T = typename decltype(t)::type;
        unrolled<vectors>([&](int j) {
          p.x[j] = widen<T>(p.packed[j]);
          const Floats values = widen<T>(other[j]);
          if constexpr (Math::has_dy) p.dy[j] = values;
          if constexpr (has_residual) unrolled<lanes>([&](int i) { p.x[j][i] += values[i]; });
        });
      });
    }
    if (has_residual && a.whole[LineSlots::changed].data != nullptr)
      write(a.whole[LineSlots::changed], p);
    if constexpr (Traits::by_position == ByPosition::scales_gradient) {
      with_position_input(0, p, [&](int j, int i, float scale) { p.dy[j][i] *= scale; });
    }
  }

  template <class Use>
  static TREADLE_DEVICE void widen_each(const Lanes<Vector, vectors>& loaded, DType type,
                                        const Use& use) {
    with_type_in<Set>(type, [&](auto t) {
      using T = typename decltype(t)::type;
      unrolled<vectors>([&](int j) {
        if constexpr (sizeof(T) == size) {
          use(j, widen<T>(loaded[j]));
        } else if constexpr (sizeof(T) == 1) {
          use(j, widen<T>(QuarterVector{{loaded[j].words[0]}}));
        } else {
          use(j, widen<T>(HalfVector{{loaded[j].words[0], loaded[j].words[1]}}));
        }
      });
    });
  }

  TREADLE_DEVICE Lanes<Vector, vectors> read(const LineTensor& tensor, const Part& p) const {
    Lanes<Vector, vectors> loaded{};
    if constexpr (Set == Types::all) {
      if (tensor.type == DType::s8 || tensor.type == DType::u8) {
        const auto* from = reinterpret_cast<const QuarterVector*>(p.address(tensor, 1));
        p.for_each([&](int j) { loaded[j].words[0] = from[j * a.t.copies].words[0]; });
        return loaded;
      }
    }
    if constexpr (mixes) {
      if (tensor.type != DType::f32) {
        const auto* from = reinterpret_cast<const HalfVector*>(p.address(tensor, 2));
        p.for_each([&](int j) {
          const HalfVector own = load_streaming(from + j * a.t.copies);
          loaded[j] = {{own.words[0], own.words[1], 0, 0}};
        });
        return loaded;
      }
    }
    const std::byte* from = p.address(tensor);
    // Only the ends of the whole tensor, and another alignment than x's, need a careful look.
    const bool whole =
        F == Fit::aligned || (p.line > 0 && p.line + 1 < a.t.lines && Vector::is_aligned(from));
    if (whole) {
      p.for_each([&](int j) {
        loaded[j] = load_streaming(reinterpret_cast<const Vector*>(from + j * p.gap * size));
      });
    } else {
      p.for_each(
          [&](int j) { loaded[j] = load<size>(from + j * p.gap * size, p.window(j, 0, p.end)); });
    }
    return loaded;
  }

  TREADLE_DEVICE void write(const LineTensor& tensor, const Part& p) const {
    if constexpr (mixes) {
      if (tensor.type != DType::f32) {
        auto* to = reinterpret_cast<HalfVector*>(p.address(tensor, 2));
        return with_type_of_size<2>(tensor.type, [&](auto t) {
          using T = typename decltype(t)::type;
          p.for_each([&](int j) { store_streaming(to + j * a.t.copies, narrow<T>(p.x[j])); });
        });
      }
    }
    Lanes<Vector, vectors> rounded = p.packed;
    with_type_in<size == 4 ? Types::f32 : Types::halves>(tensor.type, [&](auto t) {
      if constexpr (is_packed) return;
      unrolled<vectors>([&](int j) { rounded[j] = narrow<typename decltype(t)::type>(p.x[j]); });
    });
    std::byte* to = p.address(tensor);
    p.for_each([&](int j) {
      if constexpr (F == Fit::aligned) {
        store_streaming(reinterpret_cast<Vector*>(to + j * p.gap * size), rounded[j]);
      } else {
        store(to + j * p.gap * size, p.window(j, 0, p.end), rounded[j]);
      }
    });
  }

  /// Calls `use(j, i, value)` for each element, if the call has that input.
  template <class Use>
  TREADLE_DEVICE void with_position_input(int number, const Part& p, const Use& use) const {
    const SideTensor& input = a.by_position[number];
    if (input.data == nullptr) return;
    with_float_type(input.type, [&](auto t) {
      using T = typename decltype(t)::type;
      const T* first = reinterpret_cast<const T*>(input.data);
      if constexpr (Extra == RowExtra::groups) {
        first += (p.line - divide(p.line, groups.count) * groups.count) * groups.channels;
      }
      p.for_each([&](int j) {
        const int position = p.base + p.at + j * p.gap;
        const Floats values = Extra == RowExtra::groups && groups.positions > 1
                                  ? of_channels(first, position)
                                  : of_positions(first, position, p, j);
        unrolled<lanes>([&](int i) { use(j, i, values[i]); });
      });
    });
  }

  template <class T>
  TREADLE_DEVICE Floats of_positions(const T* first, int position, const Part& p, int j) const {
    const T* from = first + position;
    if constexpr (F == Fit::aligned) {
      const Raw<sizeof(T), lanes> raw = *reinterpret_cast<const Raw<sizeof(T), lanes>*>(from);
      return widen<T>(raw);
    } else {
      Floats values{};
      if constexpr (std::is_same_v<T, float> && lanes == 8) {
        // A sub-group's loads of single floats would each meet eight lines of the cache.
        if (position >= 3 && position + 12 <= a.t.length) {
          const int lead = lead_of(from, 4, 4);
          const Raw<4, 12> raw = *reinterpret_cast<const Raw<4, 12>*>(from - lead);
          Lanes<float, 12> around = widen<float>(raw);
          unrolled<9>([&](int i) { around[i] = (lead & 2) != 0 ? around[i + 2] : around[i]; });
          unrolled<lanes>([&](int i) { values[i] = (lead & 1) != 0 ? around[i + 1] : around[i]; });
          return values;
        }
      }
      T elements[lanes]{};
      unrolled<lanes>([&](int i) {
        if (p.has(j, i)) elements[i] = from[i];
      });
      unrolled<lanes>([&](int i) { values[i] = elements[i]; });
      return values;
    }
  }

  template <class T>
  TREADLE_DEVICE Floats of_channels(const T* first, int position) const {
    const auto of = [&](int channel) -> float {
      return first[at_most(channel, groups.channels - 1)];
    };
    const auto channel_at = [&](int i) {
      return divide(at_least(position + i, 0), groups.positions);
    };
    Floats values;
    if (groups.positions < lanes) {
      unrolled<lanes>([&](int i) { values[i] = of(channel_at(i)); });
    } else {
      const int channel = channel_at(0);
      const int turn = (channel + 1) * groups.positions - position;
      const float before = of(channel);
      const float after = of(channel + 1);
      unrolled<lanes>([&](int i) { values[i] = i < turn ? before : after; });
    }
    return values;
  }
};

}  // namespace treadle::detail::gpu
