#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/direct_line_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/direct_lines.hpp"
#include "cpu/lane_sums-inl.hpp"
#include "cpu/line_math-inl.hpp"
#include "cpu/unrolled-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

/// Softmax subtracts a line's largest element only to stay in range. Most lines are in range as
/// they are, and that saves a pass; their sums tell.
template <class T>
struct UnshiftedSoftmax : KeptSoftmax {
  /// exp(x) * 2^64. It is 0 only where the quotient is, and spoils the sum where x is too large.
  static TREADLE_MATH Real exp_of(Real x) {
    const PowerOfTwo<exp_degree<T>, 64> e(cut_at(at_least(x, Real(-132.4F)), 43.0F), log2_e);
    return e.fraction * e.whole;
  }
  static TREADLE_MATH bool is_in_range(Real sum) { return all((sum > 0x1p26F) & (sum < 0x1p125F)); }

  template <class Batch>
  static TREADLE_MATH State sum(Batch& strip, const Given& given) {
    const Real total = keep_and_sum(strip, [](Real x) TREADLE_LAMBDA { return exp_of(x); });
    return is_in_range(total) ? State{0.0F, total} : KeptSoftmax::sum(strip, given);
  }
};

/// A normalization of x plus a residual, which is kept in the buffer.
template <class Math>
struct WithResidual : Math {};

template <class Math>
constexpr bool has_residual = false;
template <class Math>
constexpr bool has_residual<WithResidual<Math>> = true;

/// The tensors that are read.
template <class Math>
constexpr int streams = Math::has_dy || has_residual<Math> ? 2 : 1;

template <class T>
void add_residual(const DirectJob& job, std::int64_t line, float* kept, Upcoming& callers) {
  const T* x = static_cast<const T*>(job.x.data) + line * job.x.pitch;
  const T* residual = static_cast<const T*>(job.dy.data) + line * job.dy.pitch;
  Upcoming upcoming = callers;
  const auto add = [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
    if (chain == 0) ask_for<2>(upcoming, 8 * Real::lanes);
    const Real sum = read(x + i) + read(residual + i);
    sum.store(kept + i);
    return sum;
  };
  if (job.changed == nullptr) {
    for_each_vector(job.positions, add);
  } else {
    write_run(static_cast<T*>(job.changed) + line * job.changed_pitch, job.positions, job.streaming,
              add);
  }
  callers = upcoming;
}

/// With `Extra`, a normalization has a shift, and its gradient has sums for each position.
template <class Math, bool Other, bool Extra, class T>
void write_row(const DirectJob& job, std::int64_t line, LineArrays factors, std::int64_t number,
               Upcoming& callers) {
  constexpr bool is_kept = std::is_base_of_v<KeptSoftmax, Math> || has_residual<Math>;
  // Copies, which a store can't change.
  const T* x = static_cast<const T*>(job.x.data) + line * job.x.pitch;
  const T* dy = static_cast<const T*>(job.dy.data) + line * job.dy.pitch;
  T* dst = static_cast<T*>(job.dst) + line * job.dst_pitch;
  const float* kept = job.buffer + number * job.buffer_pitch;
  const std::int64_t phase = job.phase(line);
  const float* scale = job.scale + phase;
  const float* shift = Extra && !Math::has_dy ? job.shift + phase : nullptr;
  float* of_scale = Extra && Math::has_dy ? job.position_sums[0] + phase : nullptr;
  float* of_shift = Extra && Math::has_dy ? job.position_sums[1] + phase : nullptr;
  const auto k = get<typename Math::Factors, false>(factors, number);
  Upcoming upcoming = callers;
  const auto compute = [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
    if (chain == 0) ask_for<streams<Math>>(upcoming, 8 * Real::lanes);
    Element e{is_kept ? Real::load(kept + i) : read(x + i), 0.0F, 1.0F, -0.0F};
    if constexpr (Math::has_dy) e.dy = read(dy + i);
    if constexpr (!std::is_base_of_v<SoftmaxMath, Math> && !std::is_same_v<Math, SoftmaxGradient>) {
      e.scale = read(scale + i);
    }
    if constexpr (Extra && Math::has_dy) {
      const Real normalized = read.keep((e.x - k.mean) * k.of_dy);
      multiply_add(normalized, e.dy, Real::load(of_scale + i)).store(of_scale + i);
      (e.dy + Real::load(of_shift + i)).store(of_shift + i);
    } else if constexpr (Extra) {
      e.shift = read(shift + i);
    }
    return Math::template apply<Other>(e, k);
  };
  // Streaming starts at a cache line of `dst`, which would put the sums' vectors across theirs.
  const bool splits_sums = Extra && Math::has_dy && job.dst_pitch % Real::lanes != 0;
  write_run(dst, job.positions, job.streaming && !splits_sums, compute);
  callers = upcoming;
}

template <class Math, bool Other, class T>
bool run_rows(const LineFormula& f, const DirectJob& job) {
  constexpr int passes = std::is_same_v<Math, QuickLogSoftmax> || has_residual<Math> ? 3 : 2;
  const auto math = math_of<Math>(f);
  const std::int64_t batch = job.batch();
  const auto x = [&](std::int64_t line) {
    return static_cast<const T*>(job.x.data) + line * job.x.pitch;
  };
  const auto dy = [&](std::int64_t line) {
    return static_cast<const T*>(job.dy.data) + line * job.dy.pitch;
  };
  float memory[4 * DirectJob::largest_batch];
  const LineArrays factors{memory, DirectJob::largest_batch};
  for (std::int64_t first = 0; first < job.lines; first += batch) {
    // The rows of a batch hide the latency of each other's last steps.
    const std::int64_t count = std::min(batch, job.lines - first);
    Upcoming upcoming{{reinterpret_cast<const std::byte*>(x(first + count)),
                       reinterpret_cast<const std::byte*>(dy(first + count))},
                      (32 * sizeof(T) + passes - 1) / passes};
    for (std::int64_t i = 0, line = first; i < count; ++i, ++line) {
      // A strip loads a scale and a shift even for the formulas that ignore them.
      const float* scale = job.scale != nullptr ? job.scale + job.phase(line) : job.buffer;
      const LineTile tile{.positions = job.positions, .scale = scale, .shift = scale};
      Upcoming own = upcoming;
      float* const kept = job.buffer + i * job.buffer_pitch;
      auto strip = [&]() TREADLE_LAMBDA {
        if constexpr (has_residual<Math>) {
          add_residual<T>(job, line, kept, own);
          return Strip<false, 2>(tile, kept, kept, kept, own);
        } else {
          return Strip<false, streams<Math>, T>(tile, x(line), dy(line), kept, own);
        }
      }();
      const auto statistic = [&](int number) {
        return job.given[number] != nullptr ? job.given[number][line] : 0;
      };
      const Given given{statistic(0), statistic(1), 1.0F, 0.0F};
      const auto done = math.finish(math.sum(strip, given), given);
      put<false>(done.factors, factors, i);
      if constexpr (std::is_base_of_v<Normalize, Math>) {
        if (job.outputs[0] != nullptr) job.outputs[0][line] = hn::GetLane(done.outputs[0].v);
        if (job.outputs[1] != nullptr) job.outputs[1][line] = hn::GetLane(done.outputs[1].v);
      }
      upcoming = own;
    }
    auto write = &write_row<Math, Other, false, T>;
    if constexpr (std::is_base_of_v<Normalize, Math> || std::is_same_v<Math, NormGradient<true>>) {
      if (job.shift != nullptr || job.position_sums[0] != nullptr)
        write = &write_row<Math, Other, true, T>;
    }
    for (std::int64_t i = 0; i < count; ++i) {
      write(job, first + i, factors, i, upcoming);
    }
  }
  return true;
}

/// Of up to a vector of rows, each in a lane: the sums of x - guess, and of its square.
struct ShortSums {
  alignas(cache_line) float guesses[Real::lanes]{};
  alignas(cache_line) float first[Real::lanes]{};
  alignas(cache_line) float second[Real::lanes]{};
};

/// It asks for the first half of as many rows after these.
template <bool Centred, class T>
TREADLE_MATH void sum_short_rows(const T* x, std::int64_t pitch, std::int64_t count,
                                 std::int64_t positions, ShortSums& sums) {
  for (std::int64_t line = 0; line < count; line += 4) {
    const T* rows[4];
    Real guesses[4];
    Real first[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    Real second[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    unrolled<4>([&](int j) TREADLE_LAMBDA {
      rows[j] = x + std::min(line + j, count - 1) * pitch;
      guesses[j] = load(rows[j]) * (1.0F / Real::lanes);
    });
    if constexpr (Centred) store_four_sums(guesses, sums.guesses + line);
    unrolled<4>([&](int j) TREADLE_LAMBDA { guesses[j] = sums.guesses[line + j]; });
    const auto add = [&](std::int64_t i, auto read) TREADLE_LAMBDA {
      prefetch(x + (count + line / 2) * pitch + 2 * i, 2 * Real::lanes);
      unrolled<4>([&](int j) TREADLE_LAMBDA {
        const Real d = Centred ? read.keep(read(rows[j] + i) - guesses[j]) : read(rows[j] + i);
        first[j] = first[j] + d;
        second[j] = multiply_add(d, d, second[j]);
      });
    };
    std::int64_t i = 0;
    for (; i + Real::lanes <= positions; i += Real::lanes) add(i, WholeVector{});
    if (i < positions) add(i, PartVector{positions - i});
    if constexpr (Centred) store_four_sums(first, sums.first + line);
    store_four_sums(second, sums.second + line);
  }
}

/// Some rows of a normalization.
template <class T>
DirectJob part_of(DirectJob job, std::int64_t first, std::int64_t count) {
  job.x.data = job.dy.data = static_cast<const T*>(job.x.data) + first * job.x.pitch;
  job.dst = static_cast<T*>(job.dst) + first * job.dst_pitch;
  job.lines = count;
  for (float*& output : job.outputs) {
    if (output != nullptr) output += first;
  }
  return job;
}

/// Short rows share their sums across lanes, and their roots, which would else take most of the
/// time.
template <class Math, class T>
bool normalize_rows(const LineFormula& f, const DirectJob& given) {
  constexpr std::int64_t longest = 2048 / sizeof(T);
  if (given.positions > longest || given.period != 1) return run_rows<Math, true, T>(f, given);
  const DirectJob job = given;
  const auto math = math_of<Math>(f);
  const Real positions = static_cast<float>(job.positions);
  const Real share = quick_reciprocal(positions);
  // Two batches and the results of one fit the first-level cache.
  const std::int64_t batch = std::min<std::int64_t>(longest / job.positions * 4, Real::lanes);
  for (std::int64_t first = 0; first < job.lines; first += batch) {
    const std::int64_t count = std::min(batch, job.lines - first);
    const T* x = static_cast<const T*>(job.x.data) + first * job.x.pitch;
    T* dst = static_cast<T*>(job.dst) + first * job.dst_pitch;
    ShortSums sums;
    sum_short_rows<std::is_same_v<Math, QuickNormalize>>(x, job.x.pitch, count, job.positions,
                                                         sums);
    const Terms<2> about{{Real::load(sums.first), Real::load(sums.second)}};
    const auto state = math.centred(positions, share, Real::load(sums.guesses), about);
    if (!QuickNormalize::is_sound(state, about)) {
      run_rows<Math, true, T>(f, part_of<T>(given, first, count));
      continue;
    }
    const auto done = math.finish(state, {0.0F, 0.0F, 1.0F, 0.0F});
    for (int i = 0; i < 2; ++i) {
      if (job.outputs[i] != nullptr) store_results(done.outputs[i], job.outputs[i] + first, count);
    }
    alignas(cache_line) float memory[4 * Real::lanes];
    const LineArrays factors{memory, Real::lanes};
    put(done.factors, factors, 0);
    const T* coming = x + count * job.x.pitch * 3 / 2;
    const auto write = [&](auto has_shift) TREADLE_LAMBDA {
      for (std::int64_t line = 0; line < count; ++line, x += job.x.pitch, dst += job.dst_pitch) {
        const auto k = get<Normalize::Factors, false>(factors, line);
        write_run(
            dst, job.positions, job.streaming, [&](std::int64_t i, int, auto read) TREADLE_LAMBDA {
              prefetch(coming + (line * job.x.pitch + i) / 2, 1);
              const Real shift = has_shift ? read(job.shift + i) : Real(-0.0F);
              return Math::template apply<true>({read(x + i), 0.0F, read(job.scale + i), shift}, k);
            });
      }
    };
    job.shift != nullptr ? write(std::true_type{}) : write(std::false_type{});
  }
  return true;
}

/// It reads and writes in the order of memory, since positions often share their cache sets.
template <class T>
bool softmax_of_columns(const LineFormula&, const DirectJob& given) {
  using Math = UnshiftedSoftmax<T>;
  const DirectJob job = given;
  // The row two after this one, which may be the next block's.
  const auto later = [&](auto* first, std::int64_t pitch, std::int64_t row) {
    return row + 2 < job.positions ? first + (row + 2) * pitch
                                   : first + (row + 2 - job.positions) * pitch + job.lines;
  };
  const T* x = static_cast<const T*>(job.x.data);
  float* sums = job.buffer + job.positions * job.buffer_pitch;
  std::fill_n(sums, job.buffer_pitch, 0.0F);
  for (std::int64_t row = 0; row < job.positions; ++row) {
    const T* from = x + row * job.x.pitch;
    const T* coming = later(x, job.x.pitch, row);
    float* kept = job.buffer + row * job.buffer_pitch;
    for_each_vector(job.lines, [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
      prefetch_chain(coming + i, chain);
      const Real power = Math::exp_of(read(from + i));
      power.store(kept + i);
      (Real::load(sums + i) + power).store(sums + i);
    });
  }
  for (std::int64_t i = 0; i < job.lines; i += Real::lanes) {
    if (!Math::is_in_range(Real::load(sums + i))) return false;
    quick_reciprocal(Real::load(sums + i)).store(sums + i);
  }
  T* dst = static_cast<T*>(job.dst);
  for (std::int64_t row = 0; row < job.positions; ++row) {
    const float* kept = job.buffer + row * job.buffer_pitch;
    T* to = dst + row * job.dst_pitch;
    const auto compute = [&](std::int64_t i, int, auto)
                             TREADLE_LAMBDA { return Real::load(kept + i) * Real::load(sums + i); };
    write_run(to, job.lines, job.streaming, compute, later(dst, job.dst_pitch, row) - to);
  }
  return true;
}

/// Both of PReLU's gradients in one loop, in the order of memory.
template <class T>
bool prelu_gradient_of_columns(const LineFormula&, const DirectJob& given) {
  const DirectJob job = given;
  // In short stretches, rounding errors don't pile up.
  constexpr std::int64_t stretch = 32;
  const std::int64_t rows_ahead = divide_up(prefetch_distance, job.lines * std::int64_t{sizeof(T)});
  std::fill_n(job.outputs[0], round_up(job.lines, Real::lanes), 0.0F);
  for (std::int64_t first = 0; first < job.positions; first += stretch) {
    std::fill_n(job.buffer, job.lines + Real::lanes, 0.0F);
    for (std::int64_t row = first; row < std::min(job.positions, first + stretch); ++row) {
      const T* x = static_cast<const T*>(job.x.data) + row * job.x.pitch;
      const T* dy = static_cast<const T*>(job.dy.data) + row * job.dy.pitch;
      const auto compute = [&](std::int64_t i, int chain, auto read) TREADLE_LAMBDA {
        prefetch_chain(x + rows_ahead * job.x.pitch + i, chain);
        prefetch_chain(dy + rows_ahead * job.dy.pitch + i, chain);
        const Element e{read(x + i), read(dy + i), 1.0F, -0.0F};
        PReluGradient::with_term(Real::load(job.buffer + i), e).store(job.buffer + i);
        return PReluGradient::apply<false>(e, {{read(job.given[0] + i)}});
      };
      write_run(static_cast<T*>(job.dst) + row * job.dst_pitch, job.lines, job.streaming, compute,
                rows_ahead * job.dst_pitch);
    }
    for (std::int64_t i = 0; i < job.lines; i += Real::lanes) {
      (Real::load(job.outputs[0] + i) + Real::load(job.buffer + i)).store(job.outputs[0] + i);
    }
  }
  return true;
}

template <class T>
DirectKernel kernel_of(LineKind kind, const LineFormula& f, bool columns, bool adds) {
  if (columns && kind == LineKind::prelu_gradient) return &prelu_gradient_of_columns<T>;
  if (columns) return kind == LineKind::softmax && !f.log ? &softmax_of_columns<T> : nullptr;
  if (kind == LineKind::softmax) {
    return f.log ? &run_rows<QuickLogSoftmax, true, T> : &run_rows<UnshiftedSoftmax<T>, false, T>;
  }
  if (kind == LineKind::softmax_gradient && !f.log) return &run_rows<SoftmaxGradient, false, T>;
  if (!f.by_position) return nullptr;
  if (kind == LineKind::norm_gradient) return &run_rows<NormGradient<true>, false, T>;
  if (adds) {
    return f.centred ? &run_rows<WithResidual<QuickNormalize>, true, T>
                     : &run_rows<WithResidual<QuickRms>, true, T>;
  }
  return f.centred ? &normalize_rows<QuickNormalize, T> : &normalize_rows<QuickRms, T>;
}

}  // namespace

DirectKernel make_direct_kernel([[maybe_unused]] LineKind kind,
                                [[maybe_unused]] const LineFormula& f, [[maybe_unused]] DType type,
                                [[maybe_unused]] bool columns, [[maybe_unused]] bool adds) {
  // Without the instruction, these loops are too long to be worth their time to compile.
#if HWY_NATIVE_FMA
  return with_float_type(type,
                         [&]<class T>(Type<T>) { return kernel_of<T>(kind, f, columns, adds); });
#else
  return nullptr;
#endif
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

DirectKernel direct_kernel(std::int64_t target, LineKind kind, const LineFormula& formula,
                           DType type, bool columns, bool adds) {
  return TREADLE_FOR_TARGET(target, make_direct_kernel)(kind, formula, type, columns, adds);
}

}  // namespace treadle::detail::cpu
#endif
