// Eltwise, binary and sum on dense tensors of one floating-point type. With the types fixed, a
// thread can have several loads in flight, which the general kernel cannot.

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
  /// is there once. `second(window)` reads the other operand.
  template <class Second, class Compute>
  TREADLE_DEVICE void run(Item item, const Second& second, const Compute& compute) const {
    Window<lanes> window = range.window(item, 0);
    const Window<lanes> next = range.window(item, 1);
    if (window.empty()) return;
    Vector x = load<size>(src + window.start * size, window);
    const Vector next_x = load<size>(src + next.start * size, next);
    Vector y = second(window);
    const Vector next_y = next.empty() ? Vector{} : second(next);
#pragma unroll 1
    for (int i = 0; i < 2; ++i) {
      Lanes<float, lanes> value = widen<T>(x);
      compute(value, widen<T>(y));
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
        [&](auto& x, const auto& dy) { apply_gradient<Base::quick>(formula, x, dy); });
  }
};

inline constexpr int max_broadcast_rank = 4;

template <class T>
struct BinaryKernel : DenseKernel<T> {
  using Base = DenseKernel<T>;
  BinaryAlg alg;
  bool swapped;  // The dense operand is the second.
  CommonActivation activation;
  const std::byte* other;
  InlineAxes<max_broadcast_rank> axes;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    this->run(
        item, [&](auto window) { return gather<Base::size>(other, axes.view(), window); },
        [&](auto& x, auto y) {
          if (swapped) {
            const auto dense = x;
            x = y;
            y = dense;
          }
          apply_binary(alg, x, y);
          activation.template apply<Base::quick>(x);
        });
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
  if (!pass.is_dense(dense) || dense.type != pass.dst.type || other.type != pass.dst.type) {
    return not_dense;
  }
  if (other.rank > max_broadcast_rank) return "an operand broadcasts in too many pieces";
  const InlineAxes<max_broadcast_rank> axes(pass.axes_of(other));
  const BinaryAlg alg = pass.steps[1].binary;
  return dense_routine(problem, dense, [=]<class T>(DenseKernel<T> base, const Call& call) {
    return BinaryKernel<T>{base, alg, swapped, activation, call.locate(other), axes};
  });
}

}  // namespace

Answer plan_pointwise(const Planner&, const MapProblem& problem) {
  if (const char* obstacle = special_kernel_obstacle(problem)) return obstacle;
  const Program& pass = problem.passes[0];
  constexpr const char* other_chain = "it is not one eltwise or binary function";
  if (pass.steps.size() < 2 || pass.steps[0].alpha != 1) return other_chain;
  if (!is_dense_float(pass, 0)) return not_dense;
  const Step step = pass.steps[1];
  if (step.action == Action::binary) return plan_binary(problem);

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
