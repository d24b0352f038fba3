// Eltwise, binary, PReLU and sum on dense tensors of one floating-point type. With the types fixed,
// a thread can have several loads in flight, which the general kernel cannot.

#include "gpu/kernels/chain.hpp"
#include "gpu/kernels/passes.hpp"

namespace treadle::detail::gpu {

template <class T>
struct DenseKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 5;
  static constexpr int size = sizeof(T);
  static constexpr int lanes = vector_bytes / size;
  static constexpr bool quick = size == 2;
  using Vector = Raw<size, lanes>;

  FlatRange<lanes, 2> range;
  const std::byte* src;
  std::byte* dst;

  /// Loads both of the thread's vectors, then computes them in a loop, so that a function's code
  /// is there once. `second(window)` reads the other operand's bits.
  template <class Second, class Compute>
  TREADLE_DEVICE void run(Item item, const Second& second, const Compute& compute) const {
    Window<lanes> window = range.window(item, 0);
    const Window<lanes> next = range.window(item, 1);
    if (window.empty()) return;
    Vector x = load<size>(src + window.start * size, window);
    const Vector next_x = load<size>(src + next.start * size, next);
    auto y = second(window);
    const auto next_y = next.empty() ? decltype(y){} : second(next);
#pragma unroll 1
    for (int i = 0; i < 2; ++i) {
      Lanes<float, lanes> value = widen<T>(x);
      compute(value, y);
      store(dst + window.start * size, window, narrow<T>(value));
      window = next;
      x = next_x;
      y = next_y;
    }
  }
};

template <class T>
struct EltwiseKernel : DenseKernel<T> {
  using Base = DenseKernel<T>;
  Formula formula;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    this->run(
        item, [](auto) { return typename Base::Vector{}; },
        [&](auto& x, const auto&) { apply_eltwise<Base::quick>(formula, x); });
  }
};

template <class T>
struct GradientKernel : DenseKernel<T> {
  using Base = DenseKernel<T>;
  Formula formula;
  const std::byte* diff_dst;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    this->run(
        item,
        [&](auto window) { return load<Base::size>(diff_dst + window.start * Base::size, window); },
        [&](auto& x, const auto& dy) { apply_gradient<Base::quick>(formula, x, widen<T>(dy)); });
  }
};

/// An operand that may broadcast.
struct Broadcast {
  const std::byte* data;
  DType type;
  SmallAxes axes;

  /// With `InRuns`, each window lies in one run of the innermost axis, whose stride is 0 or 1.
  template <int Size, bool InRuns, int N>
  TREADLE_DEVICE Raw<Size, N> read(Window<N> window) const {
    const auto* elements = reinterpret_cast<const Unsigned<Size>*>(data);
    const auto index = [&](int i) { return static_cast<int>(window.start) + i; };
    Raw<Size, N> raw{};
    if constexpr (InRuns) {
      const std::int64_t offset =
          axes.rank == 1 ? window.start * axes.stride : axes.offsets<1>(index)[0];
      if (axes.stride == 1) return load<Size>(data + offset * Size, window);
      const Unsigned<Size> bits = elements[offset];
      unrolled<N>([&](int i) { raw.set(i, bits); });
    } else {
      const Lanes<int, N> offsets = axes.offsets<N>(index);
      unrolled<N>([&](int i) { raw.set(i, elements[window.has(i) ? offsets[i] : 0]); });
    }
    return raw;
  }
};

/// A binary function or PReLU, whose other operand has elements of `OtherSize` bytes.
template <class T, int OtherSize, bool InRuns>
struct BinaryKernel : DenseKernel<T> {
  static constexpr int min_resident = InRuns ? 5 : 4;
  using Base = DenseKernel<T>;
  Formula formula;
  bool swapped;  // The dense operand is the second.
  CommonActivation activation;
  Broadcast other;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    this->run(
        item, [&](auto window) { return other.template read<OtherSize, InRuns>(window); },
        [&](auto& x, const auto& bits) {
          auto y = widen_other(bits);
          if (swapped) {
            const auto dense = x;
            x = y;
            y = dense;
          }
          if (formula.action == Action::prelu) {
            unrolled<Base::lanes>([&](int i) { x[i] = prelu(x[i], y[i]); });
          } else {
            apply_binary(formula.binary, x, y);
          }
          activation.template apply<Base::quick>(x);
        });
  }

  TREADLE_DEVICE Lanes<float, Base::lanes> widen_other(
      const Raw<OtherSize, Base::lanes>& bits) const {
    if constexpr (OtherSize == 4) {
      return widen<float>(bits);
    } else {
      return widen(bits, other.type);
    }
  }
};

inline constexpr int max_summed = 64;

template <class T>
struct SumKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;
  static constexpr int size = sizeof(T);
  static constexpr int lanes = vector_bytes / size;
  static constexpr int batch = 8;

  FlatRange<lanes> range;
  std::byte* dst;
  int count;
  const std::byte* srcs[max_summed];
  float scales[max_summed];

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    const Window<lanes> window = range.window(item);
    Lanes<float, lanes> sum;
    unrolled<lanes>([&](int i) { sum[i] = -0.0F; });
#pragma unroll 1
    for (int first = 0; first < count; first += batch) {
      Raw<size, lanes> raw[batch];
      unrolled<batch>([&](int j) {
        if (first + j < count) raw[j] = load<size>(srcs[first + j] + window.start * size, window);
      });
      unrolled<batch>([&](int j) {
        if (first + j >= count) return;
        const Lanes<float, lanes> x = widen<T>(raw[j]);
        unrolled<lanes>([&](int i) { sum[i] = fma(x[i], scales[first + j], sum[i]); });
      });
    }
    store(dst + window.start * size, window, narrow<T>(sum));
  }
};

namespace {

constexpr const char* not_dense = "the tensors are not dense and of one floating-point type";

/// `finish(base, call)` makes the whole kernel.
template <class Finish>
Answer dense_routine(const MapProblem& problem, const Access& src, Finish finish) {
  const Program& pass = problem.passes[0];
  auto run = [src, dst = pass.dst, count = pass.count, finish](const Call& call) {
    with_float_type(dst.type, [&]<class T>(Type<T>) {
      std::byte* to = call.locate(dst);
      const auto kernel =
          finish(DenseKernel<T>{{count, to, sizeof(T)}, call.locate(src), to}, call);
      launch(call.queue, kernel, kernel.range.grid());
    });
  };
  return with_other_passes(problem, routine_of(run));
}

Answer plan_binary(const MapProblem& problem) {
  const Program& pass = problem.passes[0];
  CommonActivation activation;
  if (!activation.take(std::span(pass.steps).subspan(2))) {
    return "its post-ops are more than a ReLU, swish or gelu_erf";
  }
  const bool swapped = !pass.is_dense(pass.steps[0].operand);
  const Access dense = pass.steps[swapped ? 1 : 0].operand;
  const Access other = pass.steps[swapped ? 0 : 1].operand;
  if (!pass.is_dense(dense) || dense.type != pass.dst.type || other.type > DType::f16) {
    return not_dense;
  }
  const std::span<const Axis> axes = pass.axes_of(other);
  const Axis inner = axes[0];
  const bool has_runs = inner.stride == 0 || inner.stride == 1;
  const bool one_run = has_runs && axes.size() == 1;
  if (!one_run && !SmallAxes::holds(axes)) return "an operand has too many axes or elements";

  const Broadcast unbound{nullptr, other.type, SmallAxes(axes)};
  const auto run = [=, formula = Formula(pass.steps[1]), dst = pass.dst,
                    count = pass.count](const Call& call) {
    Broadcast operand = unbound;
    operand.data = call.locate(other);
    with_float_type(dst.type, [&]<class T>(Type<T>) {
      std::byte* to = call.locate(dst);
      const DenseKernel<T> base{{count, to, sizeof(T)}, call.locate(dense), to};
      const auto start = [&]<int OtherSize, bool InRuns>(Constant<OtherSize>, Constant<InRuns>) {
        using Kernel = BinaryKernel<T, OtherSize, InRuns>;
        launch(call.queue, Kernel{base, formula, swapped, activation, operand}, base.range.grid());
      };
      const auto with_size = [&](auto in_runs) {
        other.type == DType::f32 ? start(Constant<4>{}, in_runs) : start(Constant<2>{}, in_runs);
      };
      const bool whole = base.range.lead == 0 && inner.size % DenseKernel<T>::lanes == 0;
      one_run || (has_runs && whole) ? with_size(Constant<true>{}) : with_size(Constant<false>{});
    });
  };
  return with_other_passes(problem, routine_of(run));
}

}  // namespace

Answer plan_pointwise(const Planner&, const MapProblem& problem) {
  if (const char* obstacle = special_kernel_obstacle(problem)) return obstacle;
  const Program& pass = problem.passes[0];
  constexpr const char* other_chain = "it is not one eltwise or binary function";
  if (pass.steps.size() < 2 || pass.steps[0].alpha != 1) return other_chain;
  if (!is_dense_float(pass, 0)) return not_dense;
  const Step step = pass.steps[1];
  if (step.action == Action::binary || step.action == Action::prelu) return plan_binary(problem);

  const bool gradient = step.action == Action::gradient || step.action == Action::gradient_from_dst;
  if (pass.steps.size() > 2 || (!gradient && step.action != Action::eltwise)) return other_chain;
  if (!is_dense_float(pass, gradient ? 2 : 1)) return not_dense;
  const Access& src = pass.steps[0].operand;
  if (gradient) {
    return dense_routine(problem, src, [step]<class T>(DenseKernel<T> base, const Call& call) {
      return GradientKernel<T>{base, step, call.locate(step.operand)};
    });
  }
  return dense_routine(problem, src, [step]<class T>(DenseKernel<T> base, const Call&) {
    return EltwiseKernel<T>{base, step};
  });
}

Answer plan_sum(const Planner&, const MapProblem& problem) {
  if (const char* obstacle = special_kernel_obstacle(problem)) return obstacle;
  const Program& pass = problem.passes[0];
  const auto adds = [](const Step& step) {
    return step.action == Action::accumulate && step.beta == 0;
  };
  const int count = static_cast<int>(pass.steps.size());
  if (count > max_summed || !std::all_of(pass.steps.begin() + 1, pass.steps.end(), adds)) {
    return "it is not a sum of up to 64 tensors";
  }
  if (!is_dense_float(pass, count)) return not_dense;
  const auto run = [pass, count](const Call& call) {
    with_float_type(pass.dst.type, [&]<class T>(Type<T>) {
      std::byte* to = call.locate(pass.dst);
      SumKernel<T> kernel{{pass.count, to, sizeof(T)}, to, count, {}, {}};
      for (int i = 0; i < count; ++i) {
        kernel.srcs[i] = call.locate(pass.steps[i].operand);
        kernel.scales[i] = pass.steps[i].alpha;
      }
      launch(call.queue, kernel, kernel.range.grid());
    });
  };
  return with_other_passes(problem, routine_of(run));
}

}  // namespace treadle::detail::gpu
