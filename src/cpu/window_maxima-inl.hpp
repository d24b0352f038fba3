// Max pooling along channels, where neighbouring windows share columns.

#if defined(TREADLE_CPU_WINDOW_MAXIMA_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_WINDOW_MAXIMA_INL
#undef TREADLE_CPU_WINDOW_MAXIMA_INL
#else
#define TREADLE_CPU_WINDOW_MAXIMA_INL
#endif

#include <algorithm>
#include <span>
#include <utility>

#include "cpu/window_folds-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

inline constexpr int most_sliding_taps = 16;

/// Windows that move on by one tap share all of their columns but one. Three are too few to gain.
inline bool slides(std::span<const Tap> down, std::span<const Tap> across, Repeats repeats) {
  return down.size() > 1 && across.size() > 3 && across.size() <= most_sliding_taps &&
         repeats.count > 3 && across[1].offset - across[0].offset == repeats.in_step;
}

HWY_NOINLINE inline void max_of_taps(const FoldJob& shared, std::span<const Tap> taps, int size,
                                     int place, Repeats repeats) {
  const FoldJob job = shared;
  fold_row<Fold::max>(job, taps, size, place, repeats);
}

/// The maxima of windows that `slides`: first of each column, into a buffer, and then across that.
HWY_NOINLINE inline void slide_max(const FoldJob& job, std::span<const Tap> down,
                                   std::span<const Tap> across, int channels, int place,
                                   Repeats repeats) {
  constexpr int part = 64;
  constexpr int most_outputs = 32;
  alignas(cache_line) float buffer[(most_outputs + most_sliding_taps) * part];
  const int width = static_cast<int>(across.size());
  Tap taps[most_sliding_taps];
  for (int k = 0; k < width; ++k) taps[k] = {k * part, 1};
  FoldJob vertical = job;
  vertical.coming = vertical.out = buffer;
  vertical.streams = false;
  FoldJob horizontal = job;
  horizontal.in = buffer;
  horizontal.reads_cache = true;
  for (int done = 0; done < repeats.count; done += most_outputs) {
    const int outputs = std::min(most_outputs, repeats.count - done);
    for (int next = 0; next < channels; next += part) {
      // A last part of less than a vector overlaps the one before.
      const int first = std::min(next, channels - lanes);
      const int size = std::min(part, channels - first);
      vertical.in = job.in + across[0].offset + std::int64_t{done} * repeats.in_step + first;
      max_of_taps(vertical, down, size, 0, Repeats{outputs + width - 1, repeats.in_step, part});
      max_of_taps(horizontal, {taps, across.size()}, size, place + done * repeats.out_step + first,
                  Repeats{outputs, part, repeats.out_step});
    }
  }
}

/// The maxima of a run of square windows, which loads each column once. A row that the windows lack
/// repeats another. It is false if a sum of the inputs' products hints at a NaN, and the outputs
/// must then be written again.
template <int Side, int Stride>
HWY_NOINLINE bool max_of_squares(const FoldJob& shared, std::span<const Tap> down, int first,
                                 int channels, int place, Repeats repeats) {
  const FoldJob job = shared;
  const float* rows[Side];
  unrolled<Side>([&](std::size_t k) TREADLE_LAMBDA {
    rows[k] = job.in + down[std::min(k, down.size() - 1)].offset + first;
  });
  const std::int64_t pitch = repeats.in_step / Stride;
  const Real initial = job.initial;
  Real sums[4] = {1.0F, 1.0F, 1.0F, 1.0F};
  for_each_group<4>(channels, [&](auto vectors, std::int64_t at) TREADLE_LAMBDA {
    constexpr int N = decltype(vectors)::value;
    float* out = job.out + place + at;
    const auto column = [&](std::int64_t offset, int u) TREADLE_LAMBDA {
      Real x[Side];
      unrolled<Side>([&](int k) TREADLE_LAMBDA {
        x[k] = in_register(Real::load(rows[k] + offset + u * lanes).v);
      });
      sums[u] = multiply_add(x[0], x[1], sums[u]);
      if constexpr (Side == 2) return larger(x[0], x[1]);
      sums[u] = sums[u] + x[Side - 1];
      return larger(larger(x[0], x[1]), x[Side - 1]);
    };
    // The largest of the columns that the next window shares, and the last of them.
    Real shared_part[N];
    Real last[N];
    unrolled<N>([&](int u) TREADLE_LAMBDA {
      last[u] = shared_part[u] = initial;
      unrolled<Side - Stride>([&](int k) TREADLE_LAMBDA {
        last[u] = larger(column(at + k * pitch, u), initial);
        shared_part[u] = larger(shared_part[u], last[u]);
      });
    });
    at += (Side - Stride) * pitch;
    for (int i = 0; i < repeats.count; ++i, at += Stride * pitch, out += repeats.out_step) {
      unrolled<N>([&](int u) TREADLE_LAMBDA {
        Real next = column(at, u);
        if constexpr (Stride == 1) {
          next = larger(next, initial);
          larger(shared_part[u], next).store(out + u * lanes);
          shared_part[u] = larger(std::exchange(last[u], next), next);
        } else {
          const Real most = larger(shared_part[u], next);
          next = column(at + pitch, u);
          larger(most, next).store(out + u * lanes);
          if constexpr (Side == 3) shared_part[u] = larger(next, initial);
        }
      });
    }
  });
  return hn::AllFalse(FloatTag(), is_nan(sums[0] + sums[1] + sums[2] + sums[3]).m);
}

/// False if the run must be done in another way. These loops jump from pixel to pixel, so they are
/// slower than the general ones where the inputs come from memory.
inline bool try_squares(const FoldJob& job, std::span<const Tap> down, std::span<const Tap> across,
                        int channels, int place, Repeats repeats) {
  if (!job.reads_cache || job.streams) return false;
  const std::size_t side = across.size();
  if (repeats.count < 2 || side < 2 || side > 3 || down.empty() || down.size() > side) return false;
  const int pitch = across[1].offset - across[0].offset;
  const auto kernel = repeats.in_step == 2 * pitch
                          ? (side == 2 ? max_of_squares<2, 2> : max_of_squares<3, 2>)
                      : repeats.in_step == pitch && side == 3 ? max_of_squares<3, 1>
                                                              : nullptr;
  return kernel != nullptr && kernel(job, down, across[0].offset, channels, place, repeats);
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
