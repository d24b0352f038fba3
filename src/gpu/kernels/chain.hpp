#pragma once

// Runs a chain on a thread's vector: the map kernel, and every other kernel's epilogue.

#include "gpu/kernels/addressing.hpp"
#include "math/random.hpp"

namespace treadle::detail::gpu {

template <bool Quick, class Number, int N>
TREADLE_DEVICE void apply_eltwise(const Formula& f, Lanes<Number, N>& x) {
  const auto alpha = static_cast<Number>(f.alpha);
  const auto beta = static_cast<Number>(f.beta);
  const auto apply = [&](auto alg) {
    unrolled<N>([&](int i) { x[i] = eltwise<decltype(alg)::value, Quick>(x[i], alpha, beta); });
  };
  if constexpr (std::is_same_v<Number, float>) {
    with_alg(f.eltwise, apply);
  } else {
    with_arithmetic_alg(f.eltwise, apply);
  }
}

/// x = dy * f'(x)
template <bool Quick, int N>
TREADLE_DEVICE void apply_gradient(const Formula& f, Lanes<float, N>& x,
                                   const Lanes<float, N>& dy) {
  with_alg(f.eltwise, [&](auto alg) {
    constexpr EltwiseAlg Alg = decltype(alg)::value;
    if (f.action == Action::gradient) {
      unrolled<N>([&](int i) { x[i] = derivative<Alg, Quick>(x[i], f.alpha, f.beta); });
    } else {
      unrolled<N>([&](int i) { x[i] = derivative_from_dst<Alg>(x[i], f.alpha, f.beta); });
    }
  });
  unrolled<N>([&](int i) { x[i] *= dy[i]; });
}

template <class Number, int N>
TREADLE_DEVICE void apply_binary(BinaryAlg binary_alg, Lanes<Number, N>& x,
                                 const Lanes<Number, N>& y) {
  with_alg(binary_alg, [&](auto alg) {
    constexpr BinaryAlg Alg = decltype(alg)::value;
    // A chain with a division never runs in integers.
    if constexpr (Alg != BinaryAlg::div || !std::is_integral_v<Number>) {
      unrolled<N>([&](int i) { x[i] = binary<Alg>(x[i], y[i]); });
    }
  });
}

/// A division is slow for every zero, of which ReLU leaves many. One correction of a product gives
/// the same quotient wherever that is in f32's range.
template <int N>
TREADLE_DEVICE void divide_by(float divisor, Lanes<float, N>& x) {
  const float reciprocal = 1 / divisor;
  if (!(abs(reciprocal) > 0x1p-100F && abs(reciprocal) < 0x1p100F)) {
    return unrolled<N>([&](int i) { x[i] /= divisor; });
  }
  unrolled<N>([&](int i) {
    const float rough = x[i] * reciprocal;
    const float fine = fma(fma(-rough, divisor, x[i]), reciprocal, rough);
    x[i] = abs(rough) < infinity ? fine : rough;
  });
}

/// No activation, or one of the few that kernels have inline so as to need no chain.
struct CommonActivation {
  bool present = false;
  EltwiseAlg alg = EltwiseAlg::relu;
  float alpha = 0;

  /// Takes what is left of a chain, if that is nothing or one such activation.
  bool take(std::span<const Step> rest) {
    if (rest.empty()) return true;
    *this = {true, rest[0].eltwise, rest[0].alpha};
    return rest.size() == 1 && rest[0].action == Action::eltwise &&
           (alg == EltwiseAlg::relu || alg == EltwiseAlg::swish || alg == EltwiseAlg::gelu_erf);
  }

  template <bool Quick, int N>
  TREADLE_DEVICE void apply(Lanes<float, N>& x) const {
    if (!present) return;
    if (alg == EltwiseAlg::swish) {
      unrolled<N>([&](int i) { x[i] = eltwise<EltwiseAlg::swish, Quick>(x[i], alpha, 0.0F); });
    } else if (alg == EltwiseAlg::relu) {
      unrolled<N>([&](int i) { x[i] = eltwise<EltwiseAlg::relu, Quick>(x[i], alpha, 0.0F); });
    } else {
      unrolled<N>([&](int i) { x[i] = eltwise<EltwiseAlg::gelu_erf, Quick>(x[i], alpha, 0.0F); });
    }
  }
};

/// A step, or the destination, with its tensor's address.
struct BoundStep {
  BoundStep() = default;
  BoundStep(const Formula& formula, const Access& access, std::byte* data)
      : data(data),
        formula(formula),
        first_axis(access.first_axis),
        type(access.type),
        rank(static_cast<std::uint8_t>(access.rank)) {}

  std::byte* data;
  Formula formula;
  int first_axis;
  DType type;
  std::uint8_t rank;
};

inline void bind_steps(const Program& program, const Call& call, BoundStep* out) {
  for (const Step& step : program.steps) {
    *out++ = {step, step.operand, step.has_operand() ? call.locate(step.operand) : nullptr};
  }
}

/// A program's steps and axes in the kernel's arguments.
template <std::size_t Steps, std::size_t Axes>
struct StepTable {
  static bool holds(const Program& program) {
    return program.steps.size() <= Steps && program.axes.size() <= Axes;
  }

  BoundStep steps[Steps];
  FastAxis axes[Axes];
};

/// For a kernel with few other arguments.
using InlineTable = StepTable<9, 12>;

/// The same in scratch, for any number.
struct ScratchTable {
  const BoundStep* steps;
  const FastAxis* axes;
};

/// `Whole` is false for an epilogue, which has one register and rounds to nearest.
template <class Table, bool Whole>
struct BoundChain {
  Table table;
  BoundStep dst;
  int step_count;
  Conversion conversion;
  BoundStep counter;  // Its data is the seed.
  std::int64_t counter_offset;

  /// All but the table.
  static BoundChain of(const Program& program, const Call& call) {
    const Access& counter = program.counter;
    return {
        .table = {},
        .dst = {{}, program.dst, call.locate(program.dst)},
        .step_count = static_cast<int>(program.steps.size()),
        .conversion = program.conversion,
        .counter = {{}, counter, counter.slot >= 0 ? call.get<std::byte>(counter.slot) : nullptr},
        .counter_offset = counter.offset};
  }

  TREADLE_DEVICE AxesView axes_of(const BoundStep& step) const {
    return {table.axes + step.first_axis, step.rank};
  }

  /// Runs the steps on `x` and stores it.
  template <class Number, int N>
  TREADLE_DEVICE void run(Lanes<Number, N> x, Window<N> window) const {
    Lanes<Number, N> saved{};
#pragma unroll 1
    for (int i = 0; i < step_count; ++i) {
      const BoundStep& step = table.steps[i];
      Lanes<Number, N> y = saved;
      if (step.formula.action < Action::binary_saved) {
        y = with_size<Number>(step.type, [&](auto size) {
          return widen<Number>(gather<decltype(size)::value>(step.data, axes_of(step), window),
                               step.type);
        });
      }
      apply(step.formula, x, saved, y);
    }
    with_size<Number>(dst.type, [&](auto size) {
      scatter(dst.data, axes_of(dst), window, round<decltype(size)::value>(x, window));
    });
  }

  template <class Number, int N>
  static TREADLE_DEVICE void apply(const Formula& f, Lanes<Number, N>& x, Lanes<Number, N>& saved,
                                   const Lanes<Number, N>& y) {
    const auto alpha = static_cast<Number>(f.alpha);
    const auto beta = static_cast<Number>(f.beta);
    switch (f.action) {
      case Action::accumulate:
        return unrolled<N>([&](int i) { x[i] = fma(y[i] - beta, alpha, x[i]); });
      case Action::binary:
      case Action::binary_saved: return apply_binary(f.binary, x, y);
      case Action::prelu: return unrolled<N>([&](int i) { x[i] = prelu(x[i], y[i]); });
      case Action::eltwise: return apply_eltwise<false>(f, x);
      default: break;
    }
    if constexpr (Whole) {
      if (f.action == Action::load || f.action == Action::push) {
        if (f.action == Action::push) saved = x;
        x = y;
        // A product would change a NaN that is only being copied.
        if (f.alpha != 1) unrolled<N>([&](int i) { x[i] *= alpha; });
      } else if (f.action == Action::select) {
        unrolled<N>([&](int i) { x[i] = y[i] != 0 ? x[i] : saved[i]; });
      } else if (f.action == Action::zero) {
        x = {};
      } else if constexpr (std::is_same_v<Number, float>) {
        apply_gradient<false>(f, x, y);
      }
    }
  }

  template <int Size, class Number, int N>
  TREADLE_DEVICE Raw<Size, N> round(const Lanes<Number, N>& x, Window<N> window) const {
    if constexpr (Whole) {
      return narrow<Size>(x, dst.type, conversion, [&](int i) {
        const std::int64_t index = window.start + (window.has(i) ? i : window.first);
        return random_bits(*reinterpret_cast<const std::uint64_t*>(counter.data),
                           counter_offset + locate(axes_of(counter), index).offset);
      });
    } else {
      return narrow<Size>(x, dst.type, false);
    }
  }
};

template <bool Whole>
BoundChain<InlineTable, Whole> bind_inline(const Program& program, const Call& call) {
  auto chain = BoundChain<InlineTable, Whole>::of(program, call);
  bind_steps(program, call, chain.table.steps);
  std::copy(program.axes.begin(), program.axes.end(), chain.table.axes);
  return chain;
}

}  // namespace treadle::detail::gpu
