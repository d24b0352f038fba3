// Kernels for windows over few channels a group. A tile is one vector of columns for up to eight
// neighbouring pixels, which share what they load, each with another tap.

#if defined(TREADLE_CPU_CONTRACTION_SLIDES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_CONTRACTION_SLIDES_INL
#undef TREADLE_CPU_CONTRACTION_SLIDES_INL
#else
#define TREADLE_CPU_CONTRACTION_SLIDES_INL
#endif

#include <span>

#include "cpu/contraction_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::gemm::HWY_NAMESPACE {

/// Where one vector of columns finds its channels in a pixel.
template <Spread S>
class Channels {
 public:
  TREADLE_MATH explicit Channels(const Slides& slides)
      : inner_(S == Spread::own ? 1 : slides.inner), group_columns_(slides.group_columns) {
    if constexpr (S == Spread::shuffled) {
      const Ints first = hn::And(hn::Iota(IntTag(), 0), ints(-inner_));
      first_ = is_avx512 ? first
                         : hn::Add(hn::Mul(hn::And(first, ints(3)), ints(unit)), ints(0x03020100));
    }
  }

  TREADLE_MATH void next_vector() {
    if constexpr (S != Spread::broadcast) {
      offset_ += lanes * word_bytes;
    } else if (column_ += lanes; column_ == group_columns_) {
      column_ = 0;
      offset_ += inner_ * word_bytes;
    }
  }

  TREADLE_MATH std::int64_t offset() const { return offset_; }

  /// Calls `visit(read)` for each channel of a group. `read(pixel)` gives each lane its group's.
  template <class Visit>
  TREADLE_MATH void each(const Visit& visit) const {
    Ints places = first_;
    std::int64_t offset = offset_;
    int left = S == Spread::own ? 1 : inner_;
    do {
      visit([&](std::uintptr_t pixel) TREADLE_LAMBDA {
        const auto* from = at_address<float>(pixel + offset);
        if constexpr (S == Spread::broadcast) {
          return Real(*from).v;
        } else if constexpr (S == Spread::own) {
          return load(from).v;
        } else if constexpr (is_avx512) {
          return hn::TableLookupLanes(load(from).v, hn::IndicesFromVec(FloatTag(), places));
        } else {
          return from_bits(hn::TableLookupBytes(bits_of(load(from)), places)).v;
        }
      });
      if constexpr (S == Spread::broadcast) offset += word_bytes;
      if constexpr (S == Spread::shuffled) places = hn::Add(places, ints(unit));
    } while (--left != 0);
  }

 private:
  /// From a channel's place to the next: AVX-512 shuffles lanes, and AVX2 bytes.
  static constexpr std::int32_t unit = is_avx512 ? 1 : 0x04040404;

  Ints first_ = ints(0);
  int inner_;
  int group_columns_;
  int column_ = 0;
  std::int64_t offset_ = 0;
};

/// Calls `visit(taps, pixels, weights, read)` for each stretch and each channel of a group.
template <Spread S, int Pixels, class Visit>
TREADLE_MATH void each_stretch(const Slides& slides, int first, std::int64_t column,
                               const Channels<S>& channels, const Visit& visit) {
  for (const Stretch& stretch : slides.stretches) {
    const std::uintptr_t* pixels = stretch.pixels + first;
    if (stretch.ahead != 0 && column * word_bytes % cache_line == 0) {
      const std::int64_t ahead = stretch.ahead + channels.offset();
      unrolled<Pixels>([&](int i) TREADLE_LAMBDA {
        __builtin_prefetch(at_address<void>(pixels[i] + ahead), 0, 2);
      });
    }
    float* weights = stretch.weights + column;
    with_count<widest_stretch>(stretch.taps, [&](auto taps) TREADLE_LAMBDA {
      channels.each([&](const auto& read) TREADLE_LAMBDA {
        visit(taps, pixels, weights, read);
        weights += slides.pitch;
      });
    });
  }
}

template <Spread S, int Pixels>
HWY_NOINLINE void sum_pixels(const Slides& slides, int first) {
  Channels<S> channels(slides);
  for (std::int64_t column = 0; column < slides.columns; column += lanes, channels.next_vector()) {
    Floats sums[Pixels][1];
    clear(sums);
    if (slides.out_ahead != 0 && column * word_bytes % cache_line == 0) {
      const float* ahead = slides.out + column + slides.out_ahead;
      unrolled<Pixels>([&](int i) TREADLE_LAMBDA {
        __builtin_prefetch(ahead + slides.rows[first + i].dst, 0, 2);
      });
    }
    const auto add = [&](auto taps, const std::uintptr_t* pixels, const float* weights,
                         const auto& read) TREADLE_LAMBDA {
      constexpr int count = decltype(taps)::value;
      Floats y[count];
      unrolled<count>([&](int k) TREADLE_LAMBDA { y[k] = load(weights + k * slides.tap_step).v; });
      unrolled<Pixels + count - 1>([&](int i) TREADLE_LAMBDA {
        const Floats x = read(pixels[i]);
        unrolled<count>([&](int k) TREADLE_LAMBDA {
          if (i >= k && i - k < Pixels) sums[i - k][0] = hn::MulAdd(x, y[k], sums[i - k][0]);
        });
      });
    };
    each_stretch<S, Pixels>(slides, first, column, channels, add);
    finish<false, (Pixels > 4)>(slides, slides.rows + first, column, sums);
  }
}

template <Spread S, int Pixels>
HWY_NOINLINE void sum_taps(const Slides& slides, int first) {
  Channels<S> channels(slides);
  for (std::int64_t column = 0; column < slides.columns; column += lanes, channels.next_vector()) {
    Floats y[Pixels];
    unrolled<Pixels>([&](int i) TREADLE_LAMBDA {
      const float* from = at_address<float>(slides.gradients[first + i]) + column;
      __builtin_prefetch(from + slides.out_ahead, 0, 2);
      y[i] = load(from).v;
    });
    const auto add = [&](auto taps, const std::uintptr_t* pixels, float* weights,
                         const auto& read) TREADLE_LAMBDA {
      constexpr int count = decltype(taps)::value;
      // Even and odd pixels have sums of their own, which halves the wait.
      Floats sums[count][2];
      clear(sums);
      const std::int64_t step = slides.tap_step;
      unrolled<count>([&](int k) TREADLE_LAMBDA { sums[k][0] = load(weights + k * step).v; });
      unrolled<Pixels + count - 1>([&](int i) TREADLE_LAMBDA {
        const Floats x = read(pixels[i]);
        unrolled<count>([&](int k) TREADLE_LAMBDA {
          if (i < k || i - k >= Pixels) return;
          Floats& sum = sums[k][(i - k) % 2];
          sum = hn::MulAdd(x, y[i - k], sum);
        });
      });
      unrolled<count>(
          [&](int k) TREADLE_LAMBDA { (Real(sums[k][0]) + sums[k][1]).store(weights + k * step); });
    };
    each_stretch<S, Pixels>(slides, first, column, channels, add);
  }
}

template <Spread S, bool OfWeights>
void slide(const Slides& slides) {
  int done = 0;
  const auto take = [&](auto pixels) TREADLE_LAMBDA {
    if constexpr (OfWeights) {
      sum_taps<S, decltype(pixels)::value>(slides, done);
    } else {
      sum_pixels<S, decltype(pixels)::value>(slides, done);
    }
    done += decltype(pixels)::value;
  };
  while (done < slides.row_count) {
    const int left = slides.row_count - done;
    if constexpr (!is_baseline) {
      if (left >= tallest_tile - 1) {
        // Tiles of 7 are for where they leave no rest.
        left % 7 == 0 ? take(Constant<7>{}) : take(Constant<tallest_tile>{});
        continue;
      }
    }
    left >= 4 ? take(Constant<4>{}) : left >= 2 ? take(Constant<2>{}) : take(Constant<1>{});
  }
}

template <bool OfWeights>
ContractionKernels::Slide slide_kernel(Spread spread) {
  if constexpr (!is_baseline) {
    if (spread == Spread::shuffled) return &slide<Spread::shuffled, OfWeights>;
  }
  return spread == Spread::own ? &slide<Spread::own, OfWeights>
                               : &slide<Spread::broadcast, OfWeights>;
}

}  // namespace treadle::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
