#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/norm_kernels.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "cpu/activations-inl.hpp"
#include "cpu/kernels.hpp"
#include "math/rounding_up.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int lanes = Real::lanes;
/// Elements that are summed in f32 before the sum moves to double. They stay in the first cache.
constexpr std::int64_t run_length = 2048;
/// Rows that are summed in registers.
constexpr std::int64_t batch_rows = 8;

TREADLE_MATH double total(const Real (&parts)[4]) {
  return hn::ReduceSum(FloatTag(), ((parts[0] + parts[1]) + (parts[2] + parts[3])).v);
}

template <class T>
TREADLE_MATH Sums sums_about(const T* x, std::int64_t count, float centre) {
  Real sum[4] = {0.0F, 0.0F, 0.0F, 0.0F};
  Real squares[4] = {0.0F, 0.0F, 0.0F, 0.0F};
  for_each_vector(count, [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
    prefetch_chain(ahead(x + i), chain);
    const Real d = read.keep(read(x + i) - centre);
    sum[chain] = sum[chain] + d;
    squares[chain] = multiply_add(d, d, squares[chain]);
  });
  return {total(sum), total(squares)};
}

template <class T>
Sums moments(const void* data, std::int64_t count, double pivot) {
  Sums all;
  for (std::int64_t start = 0; start < count; start += run_length) {
    const T* x = static_cast<const T*>(data) + start;
    const std::int64_t length = std::min(run_length, count - start);
    // The centre need only be near the mean. That of the first few elements mostly is, and
    // otherwise the sums about it give a better one.
    constexpr std::int64_t few = 32;
    auto centre = static_cast<float>(x[0]);
    const auto n = static_cast<double>(length);
    for (int attempt = 0;; ++attempt) {
      const std::int64_t taken = attempt == 0 ? std::min(few, length) : length;
      const Sums sums = sums_about(x, taken, centre);
      const bool cancels = 2 * sums.first * sums.first > n * sums.second;
      if (attempt == 2 || (attempt == 1 && !cancels)) {
        all += about(pivot, centre, n, sums);
        break;
      }
      centre = static_cast<float>(centre + sums.first / static_cast<double>(taken));
    }
  }
  return all;
}

/// The gradient before a ReLU, whose result was `gate`.
TREADLE_MATH Real through_gate(Real dy, Real gate) {
  return dy * derivative<EltwiseAlg::relu, true>(gate, 0, 0);
}

template <class T, bool Gated>
Sums gradient_sums(const void* x_data, const void* dy_data, const void* gate_data,
                   std::int64_t count, float mean) {
  Sums all;
  for (std::int64_t start = 0; start < count; start += run_length) {
    const T* x = static_cast<const T*>(x_data) + start;
    const T* dy = static_cast<const T*>(dy_data) + start;
    Real sum[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    Real products[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    const auto add = [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
      prefetch_chain(ahead(x + i), chain);
      prefetch_chain(ahead(dy + i), chain);
      Real gradient = read(dy + i);
      if constexpr (Gated) {
        const T* gate = static_cast<const T*>(gate_data) + start + i;
        prefetch_chain(ahead(gate), chain);
        gradient = through_gate(gradient, read(gate));
      }
      sum[chain] = sum[chain] + gradient;
      products[chain] = hn::MulAdd(gradient.v, read.keep(read(x + i) - mean).v, products[chain].v);
    };
    for_each_vector(std::min(run_length, count - start), add);
    all += {total(sum), total(products)};
  }
  return all;
}

/// Calls `visit(first_row, rows, column, loader)` for batches of rows of each vector of columns.
template <class Visit>
TREADLE_MATH void for_each_batch(std::int64_t rows, std::int64_t columns, const Visit& visit) {
  for (std::int64_t row = 0; row < rows; row += batch_rows) {
    const std::int64_t count = std::min(batch_rows, rows - row);
    std::int64_t column = 0;
    if (count == batch_rows) {
      for (; column + lanes <= columns; column += lanes)
        visit(row, batch_rows, column, WholeVector{});
    }
    for (; column < columns; column += lanes)
      visit(row, count, column, PartVector{columns - column});
  }
}

/// Sums of a run of values, taken about a centre that follows their mean. No offset in the data,
/// and no outlier at its start, can then make the variance cancel.
struct RunningSums {
  Real centre;
  Real sum;      ///< Of x - centre.
  Real squares;  ///< Of (x - centre)^2.
};

/// Moves the centre to the mean of the `count` values so far.
TREADLE_MATH void recentre(RunningSums& run, float count, float reciprocal_count) {
  const Real centre = fma(run.sum, reciprocal_count, run.centre);
  const Real shift = centre - run.centre;
  const Real sum = fma(shift, -count, run.sum);
  run = {centre, sum, fma(-shift, run.sum + sum, run.squares)};
}

/// Asks for the next batch of dense rows in the order of memory, while this one is read by columns.
template <class T>
TREADLE_MATH void prefetch_batch(const T* batch, std::int64_t pitch, std::int64_t column) {
  prefetch(batch + batch_rows * (pitch + column), batch_rows * lanes);
}

template <class T>
void column_moments(Rows x, std::int64_t rows, std::int64_t columns, float* centre, float* sum,
                    float* squares) {
  const auto add = [&](std::int64_t row, std::int64_t count, std::int64_t column,
                       auto read) TREADLE_LAMBDA {
    const T* batch = static_cast<const T*>(x.data) + row * x.pitch;
    prefetch_batch(batch, x.pitch, column);
    RunningSums run{row == 0 ? read(batch + column) : Real::load(centre + column), 0.0F, 0.0F};
    if (row == 0) {
      // In a short column, the squares about its first element would cancel too much.
      Real drift = 0.0F;
      for (std::int64_t i = 1; i < count; ++i) {
        drift = drift + (read(batch + i * x.pitch + column) - run.centre);
      }
      run.centre = fma(drift, 1 / static_cast<float>(count), run.centre);
    }
    HWY_UNROLL(8)
    for (std::int64_t i = 0; i < count; ++i) {
      const Real d = read(batch + i * x.pitch + column) - run.centre;
      run.sum = run.sum + d;
      run.squares = hn::MulAdd(d.v, d.v, run.squares.v);
    }
    if (row > 0) {
      run.sum = run.sum + Real::load(sum + column);
      run.squares = run.squares + Real::load(squares + column);
    }
    // Each time the count has doubled.
    const std::int64_t so_far = row + count;
    if ((so_far & (so_far - 1)) == 0) {
      recentre(run, static_cast<float>(so_far), 1 / static_cast<float>(so_far));
    }
    run.centre.store(centre + column);
    run.sum.store(sum + column);
    run.squares.store(squares + column);
  };
  for_each_batch(rows, columns, add);
}

template <class T, bool Gated>
void column_gradient_sums(Rows x, Rows dy, Rows gate, std::int64_t rows, std::int64_t columns,
                          const float* mean, float* sum, float* products) {
  const auto add = [&](std::int64_t row, std::int64_t count, std::int64_t column,
                       auto read) TREADLE_LAMBDA {
    const T* x_batch = static_cast<const T*>(x.data) + row * x.pitch;
    const T* dy_batch = static_cast<const T*>(dy.data) + row * dy.pitch;
    prefetch_batch(x_batch, x.pitch, column);
    prefetch_batch(dy_batch, dy.pitch, column);
    const T* gates = Gated ? static_cast<const T*>(gate.data) + row * gate.pitch : nullptr;
    if constexpr (Gated) prefetch_batch(gates, gate.pitch, column);
    const Real centre = Real::load(mean + column);
    Real first = 0.0F;
    Real second = 0.0F;
    HWY_UNROLL(8)
    for (std::int64_t i = 0; i < count; ++i) {
      Real gradient = read(dy_batch + i * dy.pitch + column);
      if constexpr (Gated) gradient = through_gate(gradient, read(gates + i * gate.pitch + column));
      first = first + gradient;
      second = hn::MulAdd(gradient.v, (read(x_batch + i * x.pitch + column) - centre).v, second.v);
    }
    (row == 0 ? first : first + Real::load(sum + column)).store(sum + column);
    (row == 0 ? second : second + Real::load(products + column)).store(products + column);
  };
  for_each_batch(rows, columns, add);
}

/// The function that computes a vector of a run, for `for_each_vector` or `write_run`. It asks for
/// the memory `lead` elements further on.
template <bool Each, bool Gradient, class T>
TREADLE_MATH auto affine_of(const T* x, const T* dy, Affine k,
                            std::int64_t lead = prefetch_distance / sizeof(T)) {
  const Real centre = *k.centre;
  const Real a = Gradient ? *k.a : 0.0F;
  const Real b = *k.b;
  const Real c = *k.c;
  return [=](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
    const auto at = [&](const float* each, Real same)
                        TREADLE_LAMBDA { return Each ? Real::load(each + i) : same; };
    prefetch_chain(x + lead + i, chain);
    const Real y = multiply_add(read(x + i) - at(k.centre, centre), at(k.b, b), at(k.c, c));
    if constexpr (!Gradient) return y;
    prefetch_chain(dy + lead + i, chain);
    return multiply_add(read(dy + i), at(k.a, a), y);
  };
}

template <class T, bool Each>
void affine(const void* x, const void* dy, const Affine& k, float* out, std::int64_t count) {
  const auto run = [&](auto gradient) TREADLE_LAMBDA {
    const auto compute = affine_of<Each, decltype(gradient)::value>(static_cast<const T*>(x),
                                                                    static_cast<const T*>(dy), k);
    for_each_vector(count, [&](std::int64_t i, int chain, auto read)
                               TREADLE_LAMBDA { compute(i, chain, read).store(out + i); });
  };
  if (dy == nullptr) return run(std::false_type{});
  if constexpr (!std::is_integral_v<T>) run(std::true_type{});
}

using Kind = FusedActivation::Kind;
using Second = NormKernels::Second;

template <class T, bool Each, Second S, Kind K>
void write_rows(const AffineRows& given) {
  const AffineRows job = given;  // One that a store can't change.
  const auto activation = fused_activation<K, T>(job.alpha);
  // What follows a part of a row is another thread's, so the lead then goes down the rows.
  std::int64_t lead = prefetch_distance / sizeof(T);
  if (job.rows > 1 && job.columns < std::min(job.dst_pitch, 4 * lead)) {
    lead = divide_up(lead, job.columns) * job.dst_pitch;
  }
  for (std::int64_t row = 0; row < job.rows; ++row) {
    const T* x = static_cast<const T*>(job.x.data) + row * job.x.pitch;
    const T* dy = static_cast<const T*>(job.dy.data) + row * job.dy.pitch;
    T* dst = static_cast<T*>(job.dst) + row * job.dst_pitch;
    const std::int64_t at = Each ? 0 : row;
    const auto compute = affine_of<Each, S == Second::gradient>(
        x, dy, {job.k.centre + at, job.k.a + at, job.k.b + at, job.k.c + at}, lead);
    const auto result = [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
      const Real y = compute(i, chain, read);
      if constexpr (S == Second::none || S == Second::gradient) return activation(y);
      prefetch_chain(dy + lead + i, chain);
      if constexpr (S == Second::residual) return activation(y + read(dy + i));
      const T* gate = static_cast<const T*>(job.gate.data) + row * job.gate.pitch + i;
      prefetch_chain(gate + lead, chain);
      const Real gradient = through_gate(read(dy + i), read(gate));
      if (job.gated != nullptr) {
        T* gated = static_cast<T*>(job.gated) + row * job.gated_pitch + i;
        prefetch_chain(gated + lead, chain);
        store_results(gradient, gated, read.count);
      }
      return multiply_add(gradient, Each ? Real::load(job.k.a + i) : Real(job.k.a[row]), y);
    };
    write_run(dst, job.columns, job.streaming, result, lead);
  }
}

template <class T, bool Each>
NormKernels::Write writer_of(Second second, Kind activation) {
  if (second == Second::gradient) return &write_rows<T, Each, Second::gradient, Kind::none>;
  if (second == Second::gated_gradient)
    return &write_rows<T, Each, Second::gated_gradient, Kind::none>;
  if (second == Second::residual) {
    return activation == Kind::relu ? &write_rows<T, Each, Second::residual, Kind::relu> : nullptr;
  }
  switch (activation) {
    case Kind::none: return &write_rows<T, Each, Second::none, Kind::none>;
    case Kind::relu: return &write_rows<T, Each, Second::none, Kind::relu>;
    case Kind::swish: return &write_rows<T, Each, Second::none, Kind::swish>;
    default: return nullptr;
  }
}

template <class T>
NormKernels::Write writer(bool by_column, Second second, Kind activation) {
  if constexpr (std::is_integral_v<T>) {
    return nullptr;
  } else {
    return (by_column ? writer_of<T, true> : writer_of<T, false>)(second, activation);
  }
}

}  // namespace

NormKernels make_norm_kernels(DType type) {
  return with_common_type(type, []<class T>(Type<T>) {
    NormKernels kernels{};
    kernels.moments = &moments<T>;
    kernels.column_moments = &column_moments<T>;
    kernels.affine = &affine<T, false>;
    kernels.affine_each = &affine<T, true>;
    kernels.writer = &writer<T>;
    if constexpr (!std::is_integral_v<T>) {
      kernels.gradient_sums = [](const void* x, const void* dy, const void* gate, auto... rest) {
        return (gate != nullptr ? gradient_sums<T, true> : gradient_sums<T, false>)(x, dy, gate,
                                                                                    rest...);
      };
      kernels.column_gradient_sums = [](Rows x, Rows dy, Rows gate, auto... rest) {
        (gate.data != nullptr ? column_gradient_sums<T, true>
                              : column_gradient_sums<T, false>)(x, dy, gate, rest...);
      };
    }
    return kernels;
  });
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

NormKernels norm_kernels(std::int64_t target, DType type) {
  return TREADLE_FOR_TARGET(target, make_norm_kernels)(type);
}

}  // namespace treadle::detail::cpu
#endif
