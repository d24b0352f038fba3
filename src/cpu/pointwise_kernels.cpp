#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/pointwise_kernels.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <span>
#include <utility>

#include "cpu/activations-inl.hpp"
#include "cpu/pointwise.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

using Form = Pointwise::Form;
using Kind = FusedActivation::Kind;

/// The function of x, or its derivative.
template <Form F, Kind K, class T>
TREADLE_MATH auto function_of(float alpha) {
  const auto activation = fused_activation<K, T>(alpha);
  return [=](Real x) TREADLE_LAMBDA {
    if constexpr (F != Form::gradient) {
      return activation(x);
    } else if constexpr (K == Kind::relu) {
      return derivative<EltwiseAlg::relu, true>(x, 0, 0);
    } else if constexpr (K == Kind::gelu_erf) {
      return derivative<EltwiseAlg::gelu_erf, true>(x, 0, 0);
    } else if constexpr (std::is_same_v<T, float>) {
      return derivative<K == Kind::swish ? EltwiseAlg::swish : EltwiseAlg::gelu_tanh, false>(
          x, alpha, 0);
    } else {
      return activation.derivative(x);
    }
  };
}

/// Gives the vectors of y, which must be asked for in order.
template <class Y>
class Operand {
 public:
  TREADLE_MATH explicit Operand(const void* data) : y_(static_cast<const Y*>(data)) {}
  template <class Read>
  TREADLE_MATH Real next(std::int64_t i, Read read) const {
    return read(y_ + i);
  }

 private:
  const Y* y_;
};

template <>
class Operand<Pointwise::Planes> {
 public:
  TREADLE_MATH explicit Operand(const void* data)
      : planes_(*static_cast<const Pointwise::Planes*>(data)),
        value_(*planes_.values),
        end_(planes_.first_size) {}

  template <class Read>
  TREADLE_MATH Real next(std::int64_t i, Read read) {
    if (HWY_LIKELY(i + std::min<std::int64_t>(read.count, Real::lanes) <= end_)) return value_;
    const Real::Mask is_earlier{
        hn::FirstN(FloatTag(), std::exchange(end_, end_ + planes_.size) - i)};
    const Real earlier = std::exchange(value_, Real(*++planes_.values));
    return select(is_earlier, earlier, value_);
  }

 private:
  Pointwise::Planes planes_;
  Real value_;
  std::int64_t end_;  // Of the plane that has `value_`.
};

template <>
class Operand<Pointwise::Row> {
 public:
  TREADLE_MATH explicit Operand(const void* data)
      : row_(*static_cast<const Pointwise::Row*>(data)), start_(-row_.first) {}

  template <class Read>
  TREADLE_MATH Real next(std::int64_t i, Read) {
    if (i - start_ >= row_.size) start_ += row_.size;
    return Real::load(row_.values + (i - start_));
  }

 private:
  Pointwise::Row row_;
  std::int64_t start_;  // Of the row of x that was met last.
};

template <Form F, Kind K, class T, class Y = T>
void run_pointwise(const Pointwise& formula, const void* x_data, const void* y_data, void* dst,
                   std::int64_t count, bool streaming) {
  const T* x = static_cast<const T*>(x_data);
  Operand<Y> y(y_data);
  const auto activation = function_of<F, K, T>(formula.activation.alpha);
  const Real of_x = formula.of_x;
  const Real of_y = formula.of_y;
  const auto compute = [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
    prefetch_chain(ahead(x + i), chain);
    if constexpr (F != Form::function && std::is_same_v<T, Y>) {
      prefetch_chain(ahead(static_cast<const T*>(y_data) + i), chain);
    }
    if constexpr (F == Form::function) {
      return activation(read(x + i));
    } else if constexpr (F == Form::sum) {
      return activation(fma(y.next(i, read), of_y, read(x + i) * of_x));
    } else if constexpr (F == Form::product) {
      return activation(read(x + i) * y.next(i, read));
    } else if constexpr (F == Form::prelu) {
      return prelu(read(x + i), y.next(i, read));
    } else {
      return y.next(i, read) * activation(read(x + i));
    }
  };
  write_run(static_cast<T*>(dst), count, streaming, compute);
}

#if HWY_TARGET == HWY_AVX2
/// Eight loads cost half as much as a gelu's derivative does with these vectors, and data keep to a
/// few binades, whose entries fit the first-level cache.
template <Kind K>
void run_tabled_gradient(const Pointwise&, const void* x_data, const void* y_data, void* dst,
                         std::int64_t count, bool streaming) {
  constexpr int codes = 1 << 16;
  static float table[codes];
  [[maybe_unused]] static const bool filled = []() HWY_ATTR {
    for (int i = 0; i < codes; i += Real::lanes) {
      const Real x = from_bits(hn::ShiftLeft<16>(hn::Iota(IntTag(), i)));
      function_of<Form::gradient, K, bfloat16>(1)(x).store(table + i);
    }
    return true;
  }();
  const auto* x = static_cast<const bfloat16*>(x_data);
  const auto* y = static_cast<const bfloat16*>(y_data);
  const auto compute = [&]<class Read>(std::int64_t i, int chain, Read read) TREADLE_LAMBDA {
    prefetch_chain(ahead(x + i), chain);
    prefetch_chain(ahead(y + i), chain);
    if constexpr (std::is_same_v<Read, PartVector>) {
      return read(y + i) * function_of<Form::gradient, K, bfloat16>(1)(read(x + i));
    } else {
      // The instruction that gathers is far slower on many processors.
      const auto at = [&](int j) TREADLE_LAMBDA { return Real(table[x[i + j].bits()]).v; };
      const auto pair = [&](int j) TREADLE_LAMBDA { return hn::OddEven(at(j + 1), at(j)).raw; };
      const auto quad = [&](int j)
                            TREADLE_LAMBDA { return _mm256_blend_ps(pair(j), pair(j + 2), 0xcc); };
      return read(y + i) * hn::Vec<FloatTag>{_mm256_blend_ps(quad(0), quad(4), 0xf0)};
    }
  };
  write_run(static_cast<bfloat16*>(dst), count, streaming, compute);
}
#endif

template <Form F, class T>
Pointwise::Kernel unary_kernel(Kind kind) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (F == Form::gradient && std::is_same_v<T, bfloat16>) {
    if (kind == Kind::gelu_erf) return &run_tabled_gradient<Kind::gelu_erf>;
    if (kind == Kind::gelu_tanh) return &run_tabled_gradient<Kind::gelu_tanh>;
  }
#endif
  switch (kind) {
    case Kind::relu: return &run_pointwise<F, Kind::relu, T>;
    case Kind::swish: return &run_pointwise<F, Kind::swish, T>;
    case Kind::gelu_erf: return &run_pointwise<F, Kind::gelu_erf, T>;
    case Kind::gelu_tanh: return &run_pointwise<F, Kind::gelu_tanh, T>;
    default: return nullptr;
  }
}

template <class T, class Y>
Pointwise::Kernel binary_kernel(Form form, Kind kind) {
  if (kind == Kind::none) {
    if (form == Form::prelu) return &run_pointwise<Form::prelu, Kind::none, T, Y>;
    return form == Form::sum ? &run_pointwise<Form::sum, Kind::none, T, Y>
                             : &run_pointwise<Form::product, Kind::none, T, Y>;
  }
  return form == Form::sum && kind == Kind::relu ? &run_pointwise<Form::sum, Kind::relu, T, Y>
                                                 : nullptr;
}

}  // namespace

void choose_pointwise(Pointwise& p, DType type) {
  with_float_type(type, [&]<class T>(Type<T>) {
    const Kind kind = p.activation.kind;
    if (p.form == Form::function) {
      p.alike = unary_kernel<Form::function, T>(kind);
    } else if (p.form != Form::gradient) {
      p.alike = binary_kernel<T, T>(p.form, kind);
      p.with_floats = binary_kernel<T, float>(p.form, kind);
      p.with_planes = binary_kernel<T, Pointwise::Planes>(p.form, kind);
      p.with_row = binary_kernel<T, Pointwise::Row>(p.form, kind);
    } else {
      p.alike = unary_kernel<Form::gradient, T>(kind);
    }
  });
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

Pointwise::Pointwise(std::int64_t target, const Program& program) {
  const std::span<const Step> steps = program.steps;
  const DType type = program.dst.type;
  if (steps.size() < 2 || steps[0].action != Action::load || steps[0].operand.type != type ||
      type > DType::f16 || !program.conversion.is_default()) {
    return;
  }
  const Step& second = steps[1];
  const auto is_binary = [&](BinaryAlg alg) {
    return second.action == Action::binary && second.binary == alg;
  };
  std::optional<FusedActivation> last = FusedActivation::of(steps.subspan(2));
  of_x = steps[0].alpha;
  if (second.action == Action::accumulate && second.beta == 0) {
    form = Form::sum;
    of_y = second.alpha;
  } else if (is_binary(BinaryAlg::add) || is_binary(BinaryAlg::sub)) {
    form = Form::sum;
    of_y = is_binary(BinaryAlg::add) ? 1 : -1;
  } else if (is_binary(BinaryAlg::mul)) {
    form = Form::product;
  } else if (second.action == Action::prelu) {
    form = Form::prelu;
  } else if (second.action == Action::gradient && steps.size() == 2) {
    form = Form::gradient;
    last = FusedActivation::of(second);
  } else {
    last = FusedActivation::of(steps.subspan(1));
  }
  if (!last || (form != Form::sum && of_x != 1)) return;
  activation = *last;
  TREADLE_FOR_TARGET(target, choose_pointwise)(*this, type);
}

}  // namespace treadle::detail::cpu
#endif
