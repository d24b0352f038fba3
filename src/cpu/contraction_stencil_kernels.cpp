#include "cpu/contraction_stencil_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/contraction_stencil_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/contraction_panels-inl.hpp"
#include "cpu/runs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::gemm::HWY_NAMESPACE {
namespace {

/// Reads a vector of a pixel as f32.
template <class T>
struct Reader {
  TREADLE_MATH explicit Reader(const Stencil&) {}
  TREADLE_MATH Floats operator()(const T* from) const { return load(from).v; }
};

TREADLE_MATH Ints load_bytes(const void* from) {
  return hn::PromoteTo(
      IntTag(), hn::LoadU(StorageTag<std::uint8_t>(), static_cast<const std::uint8_t*>(from)));
}

/// The low 16 bits are those of the nearest whole number, if it has no more.
TREADLE_MATH Ints nearest_whole(Real x) { return bits_of(x + 0x1.8p23F); }

/// Bytes of either sign become the low bits of a float, whose rest goes with the zero point.
template <>
struct Reader<std::uint8_t> {
  TREADLE_MATH explicit Reader(const Stencil& stencil) {
    const float base = 0x1p23F + (stencil.type == DType::s8 ? 128.0F : 0.0F);
    bits = bits_of(base);
    zero = base + static_cast<float>(stencil.zero_point);
  }
  TREADLE_MATH Floats operator()(const std::uint8_t* from) const {
    return (from_bits(hn::Xor(load_bytes(from), bits)) - zero).v;
  }

  Ints bits;
  Real zero;
};

/// The same bytes as whole numbers.
template <>
struct Reader<std::byte> {
  TREADLE_MATH explicit Reader(const Stencil&) {}
  TREADLE_MATH Ints operator()(const std::byte* from) const { return load_bytes(from); }
};

/// What a walk of `Vectors` from `column` on asks for of a later line, which has `count` pixels.
/// Memory serves a line much faster in the order of its addresses than in that of the walks, so
/// where it has no gaps they take turns at that.
template <int Vectors, class T>
class LaterLine {
 public:
  TREADLE_MATH LaterLine(PixelRun pixels, std::int64_t count, std::int64_t column,
                         std::int64_t columns) {
    const bool is_dense = pixels.step == columns * size;
    address_ = pixels.address + column * size * (is_dense ? count : 1);
    step_ = is_dense ? bytes : pixels.step;
  }

  TREADLE_MATH void ask(std::int64_t shift = 0) const {
    unrolled<(bytes - 1) / cache_line + 1>([&](int i) TREADLE_LAMBDA {
      __builtin_prefetch(at_address<char>(address_ + shift) + i * cache_line, 0, 2);
    });
  }
  TREADLE_MATH void go_on() { address_ += step_; }

 private:
  static constexpr std::int64_t size = sizeof(T);
  static constexpr std::int64_t bytes = Vectors * lanes * size;

  std::uintptr_t address_;
  std::int64_t step_;
};

/// Goes along the tracks of `Vectors` vectors of columns, and loads each of their pixels once.
template <StencilShape S, int Vectors, class T = float>
class Walk {
 public:
  /// So many rows meet one pixel.
  static constexpr int open_rows = (S.taps + S.stride - 1) / S.stride;

  TREADLE_MATH Walk(const Stencil& stencil, std::int64_t column, std::int64_t columns)
      : read_(stencil),
        pixel_(-lead - stencil.first),
        inside_(stencil.end - stencil.first),
        asks_(stencil.ahead != 0),
        later_({stencil.tracks[last].address + stencil.ahead, stencil.tracks[last].step}, inside_,
               column, columns) {
    unrolled<S.tracks>([&](int t) TREADLE_LAMBDA {
      tracks_[t] = {stencil.tracks[t].address + column * sizeof(T), stencil.tracks[t].step};
    });
  }

  /// Takes the pixels that complete the oldest open row, and calls `visit(read, tap_of)` for those
  /// inside the tensor. `read(track, vector)` loads one, and `tap_of(open row)` is negative if that
  /// row doesn't meet it.
  template <class Visit>
  TREADLE_MATH void complete_row(const Visit& visit) {
    unrolled<S.stride>([&](int phase) TREADLE_LAMBDA {
      if (static_cast<std::uint64_t>(pixel_++) >= inside_) return;
      if (asks_) ask_ahead();
      visit([&](int t, int v)
                TREADLE_LAMBDA { return read_(at_address<T>(tracks_[t].address) + v * lanes); },
            [&](int row)
                TREADLE_LAMBDA { return (open_rows - 1 - row) * S.stride + phase - lead; });
      unrolled<S.tracks>([&](int t) TREADLE_LAMBDA { tracks_[t].address += tracks_[t].step; });
    });
  }

 private:
  /// The taps are padded at their start to whole strides.
  static constexpr int lead = open_rows * S.stride - S.taps;
  static constexpr int last = S.tracks - 1;

  TREADLE_MATH void ask_ahead() {
    unrolled<std::min(S.stride, S.tracks)>([&](int i) TREADLE_LAMBDA {
      later_.ask(tracks_[last - i].address - tracks_[last].address);
    });
    later_.go_on();
  }

  Reader<T> read_;
  PixelRun tracks_[S.tracks];
  std::int64_t pixel_;
  std::uint64_t inside_;
  bool asks_;
  LaterLine<Vectors, T> later_;
};

/// Calls `visit(track, tap, vector)`.
template <StencilShape S, int Vectors, class Visit>
TREADLE_MATH void each_weight(const Visit& visit) {
  unrolled<S.tracks>([&](int t) TREADLE_LAMBDA {
    unrolled<S.taps * Vectors>([&](int i) TREADLE_LAMBDA { visit(t, i / Vectors, i % Vectors); });
  });
}

/// `add(read, tap_of, sums)` adds a pixel to the open rows, and `finish(row, sums)` gets each row
/// in turn.
template <StencilShape S, int Vectors, class T, class Add, class Finish>
TREADLE_MATH void walk_rows(const Slides& slides, const Stencil& stencil, std::int64_t column,
                            const Add& add, const Finish& finish) {
  constexpr int open_rows = Walk<S, Vectors>::open_rows;
  Floats sums[open_rows][Vectors];
  clear(sums);
  Walk<S, Vectors, T> walk(stencil, column, slides.columns);
  for (int row = 1 - open_rows, end = slides.row_count; row < end; ++row) {
    walk.complete_row([&](const auto& read, const auto& tap_of)
                          TREADLE_LAMBDA { add(read, tap_of, sums); });
    Floats whole[1][Vectors];
    unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
      whole[0][v] = sums[0][v];
      unrolled<open_rows - 1>([&](int r) TREADLE_LAMBDA { sums[r][v] = sums[r + 1][v]; });
      sums[open_rows - 1][v] = hn::Zero(FloatTag());
    });
    if (row >= 0) finish(row, whole);
  }
}

template <StencilShape S, int Vectors, class T = float, class Finish>
TREADLE_MATH void sum_rows(const Slides& slides, const Stencil& stencil, std::int64_t column,
                           const Finish& finish) {
  Floats weights[S.tracks][S.taps][Vectors];
  each_weight<S, Vectors>([&](int t, int k, int v) TREADLE_LAMBDA {
    weights[t][k][v] = load(stencil.weights[t] + k * slides.tap_step + column + v * lanes).v;
  });
  const auto add = [&](const auto& read, const auto& tap_of, auto& sums) TREADLE_LAMBDA {
    unrolled<S.tracks * Vectors>([&](int i) TREADLE_LAMBDA {
      const int t = i / Vectors;
      const int v = i % Vectors;
      const Floats x = in_register(read(t, v));
      unrolled<Walk<S, Vectors>::open_rows>([&](int r) TREADLE_LAMBDA {
        if (tap_of(r) >= 0) sums[r][v] = hn::MulAdd(x, weights[t][tap_of(r)][v], sums[r][v]);
      });
    });
  };
  walk_rows<S, Vectors, T>(slides, stencil, column, add, finish);
}

/// The same for bytes, where one instruction multiplies a word that has all three tracks' own.
template <StencilShape S, int Vectors, class Finish>
TREADLE_MATH void sum_rows_of_bytes(const Slides& slides, const Stencil& stencil,
                                    std::int64_t column, const Finish& finish) {
  static_assert(S.tracks == 3);
  const auto word_of = [](const auto& byte) TREADLE_LAMBDA {
    return hn::Or3(byte(0), hn::ShiftLeft<8>(byte(1)), hn::ShiftLeft<16>(byte(2)));
  };
  // Signed bytes are raised, since the instruction takes unsigned ones.
  const bool is_signed = stencil.type == DType::s8;
  const Ints raise = ints(is_signed ? 0x808080 : 0);
  const std::int32_t zero = stencil.zero_point + (is_signed ? 128 : 0);
  const bool has_excess = is_signed || zero != 0;
  Floats weights[S.taps][Vectors];
  Ints excess[S.taps][Vectors];
  unrolled<S.taps * Vectors>([&](int i) TREADLE_LAMBDA {
    const int k = i / Vectors;
    const int v = i % Vectors;
    const auto weight = [&](int t) TREADLE_LAMBDA {
      return load(stencil.weights[t] + k * slides.tap_step + column + v * lanes);
    };
    weights[k][v] = from_bits(word_of([&](int t) TREADLE_LAMBDA {
                      return hn::And(nearest_whole(weight(t)), ints(0xff));
                    })).v;
    excess[k][v] = ints(0);
    if (has_excess)
      excess[k][v] = hn::ConvertTo(
          IntTag(), ((weight(0) + weight(1) + weight(2)) * static_cast<float>(zero)).v);
  });
  const auto add = [&](const auto& read, const auto& tap_of, auto& sums) TREADLE_LAMBDA {
    const auto each_sum = [&](const auto& change) TREADLE_LAMBDA {
      unrolled<Walk<S, Vectors>::open_rows * Vectors>([&](int i) TREADLE_LAMBDA {
        Floats& sum = sums[i / Vectors][i % Vectors];
        if (const int k = tap_of(i / Vectors); k >= 0) sum = change(sum, k, i % Vectors);
      });
    };
    Ints words[Vectors];
    unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
      words[v] = word_of([&](int t) TREADLE_LAMBDA { return read(t, v); });
    });
    if (has_excess) {
      unrolled<Vectors>([&](int v) TREADLE_LAMBDA { words[v] = hn::Xor(words[v], raise); });
      each_sum([&](Floats sum, int k, int v)
                   TREADLE_LAMBDA { return from_bits(hn::Sub(bits_of(sum), excess[k][v])).v; });
    }
    each_sum([&](Floats sum, int k, int v) TREADLE_LAMBDA {
      return multiply_add<Word::byte_quad, true>(from_bits(words[v]).v, weights[k][v], sum);
    });
  };
  walk_rows<S, Vectors, std::byte>(slides, stencil, column, add,
                                   [&](int row, auto& sums) TREADLE_LAMBDA {
                                     for (Floats& sum : sums[0])
                                       sum = hn::ConvertTo(FloatTag(), bits_of(sum));
                                     finish(row, sums);
                                   });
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
  LaterLine<Vectors, float> later(
      {reinterpret_cast<std::uintptr_t>(slides.out + ahead), step * word_bytes}, slides.row_count,
      column, slides.columns);
  const auto ask_ahead = [&]() TREADLE_LAMBDA {
    if (ahead == 0) return;
    later.ask();
    later.go_on();
  };
  // In a stride's phases, that ending would be more than half the arithmetic.
  if constexpr (S.tracks * S.taps <= 4) {
    if (slides.bias == nullptr && !slides.clamps && first_scale == nullptr) {
      return sum_rows<S, Vectors>(slides, stencil, column, [&](int, auto& sums) TREADLE_LAMBDA {
        ask_ahead();
        unrolled<Vectors>([&](int v) TREADLE_LAMBDA { Real(sums[0][v]).store(out + v * lanes); });
        out += step;
      });
    }
  }
  sum_rows<S, Vectors>(slides, stencil, column, [&](int, auto& sums) TREADLE_LAMBDA {
    ask_ahead();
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

/// Rounds and stores two vectors. Bytes must be within their type's range, or NaN.
template <class T>
TREADLE_MATH void store_pair(const Real (&x)[2], T* to) {
  if constexpr (sizeof(T) == 2) {
    put(rounded_pair<T>(with_canonical_nan(x[0]), with_canonical_nan(x[1])), to, false);
  } else {
    const auto code = [&](int v) TREADLE_LAMBDA {
      const auto is_number = hn::RebindMask(IntTag(), hn::Eq(x[v].v, x[v].v));
      return hn::BitCast(hn::ScalableTag<std::uint16_t>(),
                         hn::IfThenElseZero(is_number, nearest_whole(x[v])));
    };
    const auto shorts = hn::ConcatEven(hn::ScalableTag<std::uint16_t>(), code(1), code(0));
    put(hn::TruncateTo(hn::Half<hn::ScalableTag<T>>(), shorts), to, false);
  }
}

/// `T` is u8 for bytes of either sign.
template <StencilShape S, class T>
void sweep_narrow(const Slides& slides, const Stencil& stencil) {
  constexpr int width = 2 * lanes;
  const auto [type, divisor, zero_point, first_out] = stencil.narrowing;
  const bool quantizes = divisor != 1 || zero_point != 0;
  const float least = sizeof(T) > 1 ? -infinity : type == DType::s8 ? -128.0F : 0.0F;
  const float most = sizeof(T) > 1 ? infinity : least + 255;
  float low = slides.clamps ? slides.low : -infinity;
  float high = slides.clamps ? slides.high : infinity;
  if (!quantizes) {
    low = std::clamp(low, least, most);
    high = std::clamp(high, least, most);
  }
  const std::int64_t step = stencil.out_step;
  for (std::int64_t done = 0; done < slides.columns; done += width) {
    const std::int64_t column = std::min(done, slides.columns - width);  // The last overlaps.
    const float* second_scale = slides.scales[1];
    Real scale[2];
    Real bias[2];
    unrolled<2>([&](int v) TREADLE_LAMBDA {
      const std::int64_t at = column + v * lanes;
      scale[v] = slides.scales[0] != nullptr ? load(slides.scales[0] + at) : Real(1.0F);
      bias[v] = slides.bias != nullptr ? load(slides.bias + at) : Real(-0.0F);
    });
    T* out = reinterpret_cast<T*>(first_out) + column;
    const auto finish = [&](int, auto& sums) TREADLE_LAMBDA {
      Real x[2] = {sums[0][0], sums[0][1]};
      const auto each = [&](const auto& change) TREADLE_LAMBDA {
        unrolled<2>([&](int v) TREADLE_LAMBDA { x[v] = change(v); });
      };
      if (second_scale != nullptr) {
        each([&](int v) TREADLE_LAMBDA {
          return fma(x[v] * scale[v], load(second_scale + column + v * lanes), bias[v]);
        });
      } else {
        each([&](int v) TREADLE_LAMBDA { return fma(x[v], scale[v], bias[v]); });
      }
      each([&](int v) TREADLE_LAMBDA { return at_most(at_least(x[v], Real(low)), Real(high)); });
      if (quantizes) {
        each([&](int v) TREADLE_LAMBDA {
          return at_most(at_least(x[v] / divisor + zero_point, Real(least)), Real(most));
        });
      }
      store_pair(x, out);
      out += step;
    };
    if constexpr (is_avx512 && sizeof(T) == 1) {
      if (stencil.has_byte_quads) {
        sum_rows_of_bytes<S, 2>(slides, stencil, column, finish);
        continue;
      }
    }
    sum_rows<S, 2, T>(slides, stencil, column, finish);
  }
}

template <StencilShape S, int Vectors>
TREADLE_MATH void sum_taps(const Slides& slides, const Stencil& stencil, std::int64_t column) {
  constexpr int open_rows = Walk<S, Vectors>::open_rows;
  Floats sums[S.tracks][S.taps][Vectors];
  unrolled<S.tracks>([&](int t) TREADLE_LAMBDA { clear(sums[t]); });
  Walk<S, Vectors> walk(stencil, column, slides.columns);
  const std::int64_t step = stencil.gradients.step;
  const std::int64_t ahead = slides.out_ahead;
  LaterLine<Vectors, float> later({stencil.gradients.address + ahead * word_bytes, step},
                                  slides.row_count, column, slides.columns);
  std::uintptr_t oldest = stencil.gradients.address + column * word_bytes + (1 - open_rows) * step;
  for (int row = 1 - open_rows, end = slides.row_count; row < end; ++row, oldest += step) {
    if (ahead != 0 && row >= 0) {
      later.ask();
      later.go_on();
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

template <StencilShape S>
StencilKernel find_narrow(DType type) {
  if constexpr (is_baseline) {
    return nullptr;
  } else {
    return type == DType::bf16  ? &sweep_narrow<S, bfloat16>
           : type == DType::f16 ? &sweep_narrow<S, half>
                                : &sweep_narrow<S, std::uint8_t>;
  }
}

}  // namespace

StencilKernel find_narrow_stencil(StencilShape shape, DType type) {
  // In larger windows so many tracks meet each pixel that converting it once, into a copy, pays.
  using S = StencilShape;
  return shape == S{3, 3, 1}   ? find_narrow<S{3, 3, 1}>(type)
         : shape == S{3, 3, 2} ? find_narrow<S{3, 3, 2}>(type)
                               : nullptr;
}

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

StencilKernel narrow_stencil_kernel(std::int64_t target, StencilShape shape, DType src, DType dst) {
  const auto is_byte = [](DType type) { return type == DType::s8 || type == DType::u8; };
  const bool suits = size_of(src) == 2 ? src == dst : is_byte(src) && is_byte(dst);
  return suits ? TREADLE_FOR_TARGET(target, find_narrow_stencil)(shape, src) : nullptr;
}

}  // namespace treadle::detail::cpu::gemm
#endif
