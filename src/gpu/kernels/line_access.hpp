#pragma once

// How the kernels of a `LineProblem` read and write a thread's vectors.

#include "gpu/kernels/chain.hpp"
#include "gpu/line_tiling.hpp"

#define TREADLE_LAMBDA

namespace treadle::detail::gpu {

/// For the platforms that have no instruction for it.
template <class T>
TREADLE_DEVICE T quick_reciprocal_root(T x) {
  return quick_reciprocal(sqrt(x));
}

TREADLE_DEVICE bool all(bool condition) { return condition; }

#include "math/lines-inl.hpp"
#include "math/reductions-inl.hpp"

/// What a kernel does with the inputs that have a value for each position.
enum class ByPosition : std::uint8_t {
  nothing,
  scales_result,    ///< They are a scale and a shift, for `apply`.
  scales_gradient,  ///< The first multiplies dy as it is read.
  normalizes,       ///< They are a mean and a variance, which stand in for scale and shift.
};

/// What the kernels add to a `LineMath`.
template <class Math>
struct LineTraits {
  static constexpr ByPosition by_position = ByPosition::nothing;
  static constexpr bool takes_extra = false;
  static constexpr bool has_post_ops = false;
  /// Its formulas are long, so it holds few elements and has few forms.
  static constexpr bool heavy = false;
};

struct LineTensor {
  std::byte* data = nullptr;
  std::int64_t outer_bytes = 0;  ///< These two are its `LineView`.
  std::int64_t step_bytes = 0;
  DType type = DType::f32;
};

/// A tensor of targets or positions; null if the call has none.
struct SideTensor {
  std::byte* data = nullptr;
  DType type = DType::f32;

  TREADLE_DEVICE float get(std::int64_t i, float absent) const {
    if (data == nullptr) return absent;
    if (type == DType::f32) return reinterpret_cast<const float*>(data)[i];
    const auto bits = reinterpret_cast<const std::uint16_t*>(data)[i];
    return type == DType::bf16 ? float{__builtin_bit_cast(bfloat16, bits)}
                               : float{__builtin_bit_cast(half, bits)};
  }

  /// The tensor and `i` are aligned to a vector.
  template <int N>
  TREADLE_DEVICE Lanes<float, N> get(std::int64_t i, float absent) const {
    Lanes<float, N> values;
    unrolled<N>([&](int lane) { values[lane] = absent; });
    if (data == nullptr) return values;
    return with_float_type(type, [&](auto t) {
      using T = typename decltype(t)::type;
      const Raw<sizeof(T), N> raw =
          *reinterpret_cast<const Raw<sizeof(T), N>*>(data + i * sizeof(T));
      return widen<T>(raw);
    });
  }

  template <class Number>
  TREADLE_DEVICE void set(std::int64_t i, Number value) const {
    if (data == nullptr) return;
    with_common_type(type, [&](auto t) {
      using T = typename decltype(t)::type;
      reinterpret_cast<T*>(data)[i] = convert<T>(value);
    });
  }
};

/// See `LineShape`.
struct TargetDigits {
  TargetDigits() = default;
  explicit TargetDigits(const LineShape& shape)
      : low(shape.low),
        middle(shape.middle),
        middle_is_target(shape.middle_is_target),
        is_line(shape.members() == 1) {}

  TREADLE_DEVICE std::int64_t target_of(std::int64_t line) const {
    if (is_line) return line;
    const std::int64_t upper = divide(line, low);
    const std::int64_t high = divide(upper, middle);
    return middle_is_target ? upper - high * middle : line + (high - upper) * low;
  }
  TREADLE_DEVICE std::int64_t line_of(std::int64_t target, std::int64_t member) const {
    const std::int64_t others = middle_is_target ? member : target;
    const std::int64_t high = divide(others, low);
    return others + (high * (middle - 1) + (middle_is_target ? target : member)) * low;
  }

  Divisor<std::int64_t> low;
  Divisor<std::int64_t> middle;
  bool middle_is_target;
  bool is_line;
};

/// The tensors of targets.
struct Targets {
  TargetDigits digits;
  SideTensor inputs[4];
  SideTensor outputs[2];

  TREADLE_DEVICE Given given(std::int64_t target) const {
    return {inputs[0].get(target, 0), inputs[1].get(target, 0), inputs[2].get(target, 1),
            inputs[3].get(target, 0)};
  }
  template <class Results>
  TREADLE_DEVICE void put(std::int64_t target, const Results& results) const {
    outputs[0].set(target, results[0]);
    outputs[1].set(target, results[1]);
  }
};

/// Lines that are the groups of a group normalization, whose scale and shift are by channel.
struct LineGroups {
  Divisor<std::int64_t> count = 1;  ///< In a sample.
  Divisor<int> positions = 1;       ///< Of a channel.
  int channels = 1;                 ///< Of a group.
};

/// One value that multiplies the results, and one that divides those of 8 bits. Each may be null.
struct ResultScales {
  const float* of_src;
  const float* of_dst;
};

struct LineArguments {
  LineTiling t;
  LineTensor whole[LineSlots::roles];
  Targets targets;
  SideTensor by_position[2];
  /// With `ByPosition::normalizes`: the next lines after this many have the next `length` inputs.
  Divisor<std::int64_t> position_period;
  /// Not null in a launch that leaves its sums in scratch, or that starts from the factors there.
  void* partial_states;
  const void* factors;
  bool sums;
  /// The extra tensor is added to the result, and not to x.
  bool adds_after;
  CommonActivation activation;
  ResultScales scales;
};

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

/// The types that a kernel's tensors may have.
enum class Types : std::uint8_t { f32, halves, floats, all };

template <Types Set, class Visit>
TREADLE_DEVICE void with_type_in(DType type, const Visit& visit) {
  if constexpr (Set == Types::f32) {
    visit(Type<float>{});
  } else if constexpr (Set == Types::halves) {
    with_type_of_size<2>(type, visit);
  } else if constexpr (Set == Types::floats) {
    with_float_type(type, visit);
  } else {
    with_common_type(type, visit);
  }
}

/// How vectors lie in their tensors.
enum class Fit : std::uint8_t {
  aligned,
  anywhere,  ///< Whole, at any address.
  cut,       ///< And those at both ends may be partial.
};

/// A thread's V vectors of N. They start at the positions `base + at + j * gap`, and exist while
/// `at + j * gap` is below `end`.
template <int N, int V, Fit F>
struct Places {
  static constexpr int lanes = N;
  static constexpr int vectors = V;

  std::int64_t outer;
  std::int64_t column;
  std::int64_t base;
  int at;
  int gap;
  int end;

  TREADLE_DEVICE bool has(int j) const { return at + j * gap < end; }
  TREADLE_DEVICE std::int64_t position(int j) const { return base + (at + j * gap); }
  TREADLE_DEVICE Window<N> window(int j) const {
    const int start = at + j * gap;
    if constexpr (F == Fit::cut) return {0, at_least(-start, 0), at_most(end - start, N)};
    return {0, 0, N};
  }

  /// Calls `visit(j, address)` for the vectors that exist.
  template <class T, class Visit>
  TREADLE_DEVICE void for_each(const LineTensor& tensor, const Visit& visit) const {
    std::byte* first = tensor.data + outer * tensor.outer_bytes + column * sizeof(T) +
                       position(0) * tensor.step_bytes;
    // Plans see to it that aligned vectors are near each other, so an address is one product.
    constexpr bool near = F == Fit::aligned && N > 1;
    using Stride = std::conditional_t<near, int, std::int64_t>;
    const Stride stride = gap * static_cast<Stride>(tensor.step_bytes);
    unrolled<V>([&](int j) {
      if (has(j)) visit(j, reinterpret_cast<T*>(near ? first + std::int64_t{j} * stride : first));
      if constexpr (!near) first += stride;
    });
  }

  /// Calls `take(j, values)` for each vector; those that don't exist are 0.
  template <Types Set, Reuse When = Reuse::never, class Number = float, class Take>
  TREADLE_DEVICE void read(const LineTensor& tensor, const Take& take) const {
    with_type_in<Set>(tensor.type, [&](auto t) {
      using T = typename decltype(t)::type;
      if constexpr (N == 1) {
        T loaded[V]{};
        for_each<T>(tensor, [&](int j, const T* from) { loaded[j] = *from; });
        using Wide = std::conditional_t<std::is_integral_v<T>, Number, float>;
        // NOLINTNEXTLINE(bugprone-signed-char-misuse)
        unrolled<V>([&](int j) {
          take(j, Lanes<Number, 1>{static_cast<Number>(static_cast<Wide>(loaded[j]))});
        });
      } else {
        using Vector = Raw<sizeof(T), N>;
        Vector loaded[V]{};
        for_each<T>(tensor, [&](int j, const T* from) {
          if constexpr (F == Fit::aligned && When == Reuse::never && sizeof(Vector) >= 8) {
            loaded[j] = load_streaming(reinterpret_cast<const Vector*>(from));
          } else if constexpr (F == Fit::aligned) {
            loaded[j] = *reinterpret_cast<const Vector*>(from);
          } else {
            loaded[j] = load<sizeof(T)>(reinterpret_cast<const std::byte*>(from), window(j));
          }
        });
        unrolled<V>([&](int j) { take(j, widen<T>(loaded[j])); });
      }
    });
  }

  template <Types Set>
  TREADLE_DEVICE void write(const LineTensor& tensor, const Lanes<float, N> (&values)[V]) const {
    with_type_in<Set>(tensor.type, [&](auto t) {
      using T = typename decltype(t)::type;
      for_each<T>(tensor, [&](int j, T* to) {
        if constexpr (N == 1) {
          *to = convert<T>(values[j][0]);
        } else if constexpr (F != Fit::aligned) {
          store(reinterpret_cast<std::byte*>(to), window(j), narrow<T>(values[j]));
        } else {
          store_streaming(reinterpret_cast<Raw<sizeof(T), N>*>(to), narrow<T>(values[j]));
        }
      });
    });
  }
};

template <bool Quick, int N, int V>
TREADLE_DEVICE void activate(const CommonActivation& activation, Lanes<float, N> (&x)[V]) {
  Lanes<float, N * V> each;
  unrolled<N * V>([&](int i) { each[i] = x[i / N][i % N]; });
  activation.apply<Quick>(each);
  unrolled<N * V>([&](int i) { x[i / N][i % N] = each[i]; });
}

/// The epilogue of a kernel that has no chain: an addition and an activation at most.
struct NoChain {};

/// Leaves room among a kernel's arguments for the rest.
using LineTable = StepTable<5, 7>;
using ShortChain = BoundChain<LineTable, false>;

/// A thread's batch, in registers. Without `Extra` the call has no extra tensor.
template <class Math, class Where, Types Set, bool Extra>
struct Held {
  using Traits = LineTraits<Math>;
  using Number = typename Math::Number;
  static constexpr int N = Where::lanes;
  static constexpr int V = Where::vectors;
  static constexpr Types floats = Set == Types::all ? Types::floats : Set;

  /// With `is_last`, the inputs are not read again, so the changed one can be stored.
  template <Reuse When>
  TREADLE_DEVICE void read(const LineArguments& a, bool is_last) {
    constexpr Types inputs = Math::has_dy ? floats : Set;
    places.template read<inputs, When, Number>(a.whole[LineSlots::x],
                                               [&](int j, auto v) { x[j] = v; });
    if constexpr (Math::has_dy) {
      places.template read<floats, When>(a.whole[LineSlots::dy], [&](int j, auto v) { dy[j] = v; });
    }
    if constexpr (Extra) {
      if (a.whole[LineSlots::extra].data == nullptr || a.adds_after) return;
      places.template read<floats, When>(a.whole[LineSlots::extra], [&](int j, auto v) {
        unrolled<N>([&](int i) {
          if constexpr (Math::has_dy) {
            dy[j][i] *= derivative<EltwiseAlg::relu, false>(v[i], 0, 0);
          } else {
            x[j][i] += v[i];
          }
        });
      });
      if (is_last && a.whole[LineSlots::changed].data != nullptr) {
        places.template write<floats>(a.whole[LineSlots::changed], Math::has_dy ? dy : x);
      }
    }
  }

  /// Stores x, which holds the results.
  TREADLE_DEVICE void write(const LineArguments& a, const NoChain&) {
    if constexpr (Traits::by_position == ByPosition::scales_result) {
      if (Extra && a.adds_after) {
        places.template read<floats>(a.whole[LineSlots::extra], [&](int j, auto v) {
          unrolled<N>([&](int i) { x[j][i] += v[i]; });
        });
      }
      activate<Set == Types::halves>(a.activation, x);
    }
    places.template write<floats>(a.whole[LineSlots::dst], x);
  }

  /// The vectors take turns in the first's place, so that the chain's code is there once.
  TREADLE_DEVICE void write(const LineArguments& a, const ShortChain& chain) {
#pragma unroll 1
    for (int j = 0; j < V && places.has(j); ++j) {
      Window<N> window = places.window(j);
      window.start = (places.outer * a.t.length + places.position(j)) * a.t.inner + places.column;
      chain.run(x[0], window);
      unrolled<V - 1>([&](int i) { x[i] = x[i + 1]; });
    }
  }

  Where places;
  Lanes<Number, N> x[V];
  Lanes<Number, N> dy[V];
};

}  // namespace treadle::detail::gpu
