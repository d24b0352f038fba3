#include "cpu/contraction_stencil_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/contraction_stencil_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/contraction_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::gemm::HWY_NAMESPACE {
namespace {

/// Goes along the tracks of `Vectors` vectors of columns, and loads each of their pixels once.
template <StencilShape S, int Vectors>
class Walk {
 public:
  /// So many rows meet one pixel.
  static constexpr int open_rows = (S.taps + S.stride - 1) / S.stride;

  TREADLE_MATH Walk(const Stencil& stencil, std::int64_t column)
      : pixel_(-lead - stencil.first), inside_(stencil.end - stencil.first), ahead_(stencil.ahead) {
    unrolled<S.tracks>([&](int t) TREADLE_LAMBDA {
      tracks_[t] = {stencil.tracks[t].address + column * word_bytes, stencil.tracks[t].step};
    });
  }

  /// Takes the pixels that complete the oldest open row, and calls `visit(read, tap_of)` for those
  /// inside the tensor. `read(track, vector)` loads one, and `tap_of(open row)` is negative if that
  /// row doesn't meet it.
  template <class Visit>
  TREADLE_MATH void complete_row(const Visit& visit) {
    unrolled<S.stride>([&](int phase) TREADLE_LAMBDA {
      if (static_cast<std::uint64_t>(pixel_++) >= inside_) return;
      if (ahead_ != 0) ask_ahead();
      visit(
          [&](int t, int v)
              TREADLE_LAMBDA { return load(at_address<float>(tracks_[t].address) + v * lanes).v; },
          [&](int row) TREADLE_LAMBDA { return (open_rows - 1 - row) * S.stride + phase - lead; });
      unrolled<S.tracks>([&](int t) TREADLE_LAMBDA { tracks_[t].address += tracks_[t].step; });
    });
  }

 private:
  /// The taps are padded at their start to whole strides.
  static constexpr int lead = open_rows * S.stride - S.taps;

  TREADLE_MATH void ask_ahead() const {
    unrolled<std::min(S.stride, S.tracks) * Vectors>([&](int i) TREADLE_LAMBDA {
      const std::uintptr_t pixel = tracks_[S.tracks - 1 - i / Vectors].address;
      __builtin_prefetch(at_address<float>(pixel + ahead_) + i % Vectors * lanes, 0, 2);
    });
  }

  PixelRun tracks_[S.tracks];
  std::int64_t pixel_;
  std::uint64_t inside_;
  std::int64_t ahead_;
};

/// Calls `visit(track, tap, vector)`.
template <StencilShape S, int Vectors, class Visit>
TREADLE_MATH void each_weight(const Visit& visit) {
  unrolled<S.tracks>([&](int t) TREADLE_LAMBDA {
    unrolled<S.taps * Vectors>([&](int i) TREADLE_LAMBDA { visit(t, i / Vectors, i % Vectors); });
  });
}

/// `finish(row, sums)` gets each row in turn.
template <StencilShape S, int Vectors, class Finish>
TREADLE_MATH void sum_rows(const Slides& slides, const Stencil& stencil, std::int64_t column,
                           const Finish& finish) {
  constexpr int open_rows = Walk<S, Vectors>::open_rows;
  Floats weights[S.tracks][S.taps][Vectors];
  each_weight<S, Vectors>([&](int t, int k, int v) TREADLE_LAMBDA {
    weights[t][k][v] = load(stencil.weights[t] + k * slides.tap_step + column + v * lanes).v;
  });
  Floats sums[open_rows][Vectors];
  clear(sums);
  Walk<S, Vectors> walk(stencil, column);
  for (int row = 1 - open_rows, end = slides.row_count; row < end; ++row) {
    walk.complete_row([&](const auto& read, const auto& tap_of) TREADLE_LAMBDA {
      unrolled<S.tracks * Vectors>([&](int i) TREADLE_LAMBDA {
        const int t = i / Vectors;
        const int v = i % Vectors;
        const Floats x = in_register(read(t, v));
        unrolled<open_rows>([&](int r) TREADLE_LAMBDA {
          if (tap_of(r) >= 0) sums[r][v] = hn::MulAdd(x, weights[t][tap_of(r)][v], sums[r][v]);
        });
      });
    });
    Floats whole[1][Vectors];
    unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
      whole[0][v] = sums[0][v];
      unrolled<open_rows - 1>([&](int r) TREADLE_LAMBDA { sums[r][v] = sums[r + 1][v]; });
      sums[open_rows - 1][v] = hn::Zero(FloatTag());
    });
    if (row >= 0) finish(row, whole);
  }
}

template <StencilShape S, int Vectors>
TREADLE_MATH void sum_pixels(const Slides& slides, const Stencil& stencil, std::int64_t column) {
  // The usual ending has a loop of its own, without the tests for all that it lacks.
  if (slides.addend != nullptr || column + Vectors * lanes > slides.columns) {
    return sum_rows<S, Vectors>(slides, stencil, column, [&](int row, auto& sums) TREADLE_LAMBDA {
      finish_here<false>(slides, slides.rows + row, column, sums);
    });
  }
  Real bias[Vectors];
  unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
    bias[v] = slides.bias != nullptr ? load(slides.bias + column + v * lanes) : Real(-0.0F);
  });
  const Real low = slides.clamps ? slides.low : -infinity;
  const Real high = slides.clamps ? slides.high : infinity;
  const float* first_scale = slides.scales[0];
  const float* second_scale = slides.scales[1];
  float* out = slides.out + column;
  const std::int64_t step = stencil.out_step;
  const std::int64_t ahead = slides.out_ahead;
  sum_rows<S, Vectors>(slides, stencil, column, [&](int, auto& sums) TREADLE_LAMBDA {
    if (ahead != 0) {
      unrolled<Vectors>([&](int v)
                            TREADLE_LAMBDA { __builtin_prefetch(out + ahead + v * lanes, 0, 2); });
    }
    const auto scale = [&](const float* by) TREADLE_LAMBDA {
      unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
        sums[0][v] = hn::Mul(sums[0][v], load(by + column + v * lanes).v);
      });
    };
    if (first_scale != nullptr) {
      scale(first_scale);
      if (second_scale != nullptr) scale(second_scale);
    }
    unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
      at_most(at_least(Real(sums[0][v]) + bias[v], low), high).store(out + v * lanes);
    });
    out += step;
  });
}

template <StencilShape S, int Vectors>
TREADLE_MATH void sum_taps(const Slides& slides, const Stencil& stencil, std::int64_t column) {
  constexpr int open_rows = Walk<S, Vectors>::open_rows;
  Floats sums[S.tracks][S.taps][Vectors];
  unrolled<S.tracks>([&](int t) TREADLE_LAMBDA { clear(sums[t]); });
  Walk<S, Vectors> walk(stencil, column);
  const std::int64_t step = stencil.gradients.step;
  const std::int64_t ahead = slides.out_ahead;
  std::uintptr_t oldest = stencil.gradients.address + column * word_bytes + (1 - open_rows) * step;
  for (int row = 1 - open_rows, end = slides.row_count; row < end; ++row, oldest += step) {
    if (ahead != 0) {
      unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
        __builtin_prefetch(at_address<float>(oldest) + ahead + v * lanes, 0, 2);
      });
    }
    walk.complete_row([&](const auto& read, const auto& tap_of) TREADLE_LAMBDA {
      Floats x[S.tracks][Vectors];
      unrolled<S.tracks * Vectors>([&](int i) TREADLE_LAMBDA {
        x[i / Vectors][i % Vectors] = in_register(read(i / Vectors, i % Vectors));
      });
      unrolled<open_rows>([&](int r) TREADLE_LAMBDA {
        if (tap_of(r) < 0 || static_cast<unsigned>(row + r) >= static_cast<unsigned>(end)) return;
        unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
          const Floats y = in_register(load(at_address<float>(oldest + r * step) + v * lanes).v);
          unrolled<S.tracks>([&](int t) TREADLE_LAMBDA {
            Floats& sum = sums[t][tap_of(r)][v];
            sum = hn::MulAdd(x[t][v], y, sum);
          });
        });
      });
    });
  }
  const std::int64_t tap_step = slides.tap_step;
  each_weight<S, Vectors>([&](int t, int k, int v) TREADLE_LAMBDA {
    if (stencil.weights[t] == nullptr) return;
    float* total = stencil.weights[t] + k * tap_step + column + v * lanes;
    (load(total) + sums[t][k][v]).store(total);
  });
}

template <StencilShape S, bool OfWeights>
void sweep(const Slides& slides, const Stencil& stencil) {
  std::int64_t column = 0;
  const auto take = [&](auto vectors) TREADLE_LAMBDA {
    constexpr int count = decltype(vectors)::value;
    for (; column + (count - 1) * lanes < slides.columns; column += count * lanes) {
      if constexpr (OfWeights) {
        sum_taps<S, count>(slides, stencil, column);
      } else {
        sum_pixels<S, count>(slides, stencil, column);
      }
    }
  };
  // Two vectors where the registers hold their weights. With AVX2, taking whole cache lines makes
  // up for those that spill.
  if constexpr (S.tracks * S.taps <= (is_avx512 || OfWeights ? 9 : 25)) take(Constant<2>{});
  take(Constant<1>{});
}

template <bool OfWeights, StencilShape First, StencilShape... Others>
StencilKernel find(StencilShape shape) {
  if constexpr (is_baseline) {
    return nullptr;
  } else if (shape == First) {
    return &sweep<First, OfWeights>;
  } else if constexpr (sizeof...(Others) > 0) {
    return find<OfWeights, Others...>(shape);
  }
  return nullptr;
}

}  // namespace

StencilKernel find_stencil(StencilShape shape, bool of_weights) {
  using S = StencilShape;
  if (of_weights) return find<true, S{3, 3, 1}, S{3, 3, 2}, S{5, 5, 1}, S{5, 5, 2}>(shape);
  // The small ones are the phases of a transposed window of stride 2.
  return find<false, S{3, 3, 1}, S{3, 3, 2}, S{5, 5, 1}, S{5, 5, 2}, S{7, 7, 1}, S{1, 1, 1},
              S{1, 2, 1}, S{2, 1, 1}, S{2, 2, 1}>(shape);
}

}  // namespace treadle::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu::gemm {

StencilKernel stencil_kernel(std::int64_t target, StencilShape shape, bool of_weights) {
  return TREADLE_FOR_TARGET(target, find_stencil)(shape, of_weights);
}

}  // namespace treadle::detail::cpu::gemm
#endif
