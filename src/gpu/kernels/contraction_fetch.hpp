#pragma once

// How the tiled kernel's threads bring the factors' tiles into local memory.

#include "gpu/kernels/contraction.hpp"

namespace treadle::detail::gpu::gemm {

template <class Sum>
struct alignas(vector_bytes) Quad {
  Lanes<Sum, quad> lanes;
};

/// A thread's quads of a factor's tile. `Outer` counts the tile's rows or columns. In local memory,
/// each term has a line of them.
template <class Sum, int Outer>
struct TileShare {
  static constexpr int pitch = Outer + quad;
  static constexpr unsigned all_quads = Outer * tile_depth / quad;
  static constexpr int quads = (all_quads + usual_threads - 1) / usual_threads;

  struct Corner {
    unsigned outer;
    unsigned term;
  };

  static TREADLE_DEVICE bool takes_part(unsigned thread) {
    return all_quads >= usual_threads || thread < all_quads;
  }

  static TREADLE_DEVICE Corner corner(const BoundFactor& factor, unsigned thread, int number) {
    constexpr unsigned deep = tile_depth / quad;
    constexpr unsigned wide = Outer / quad;
    return factor.along_terms
               ? Corner{thread / deep + number * (usual_threads / deep), thread % deep * quad}
               : Corner{thread % wide * quad, thread / wide + number * (usual_threads / wide)};
  }

  static TREADLE_DEVICE void put(const BoundFactor& factor, const Quad<Sum> (&values)[quads],
                                 Sum* tile, int thread) {
    if (factor.along_terms) {
      unrolled<quads * quad>([&](int i) {
        const auto [at, term] = corner(factor, thread, i / quad);
        tile[(term + i % quad) * pitch + at] = values[i / quad].lanes[i % quad];
      });
    } else {
      unrolled<quads>([&](int q) {
        const auto [at, term] = corner(factor, thread, q);
        *reinterpret_cast<Quad<Sum>*>(tile + term * pitch + at) = values[q];
      });
    }
  }
};

/// A thread's share of the next tile, on its way from memory.
template <class Sum, int Outer>
class Fetch : TileShare<Sum, Outer> {
  using Share = TileShare<Sum, Outer>;
  using Share::quads;

 public:
  TREADLE_DEVICE void load(const BoundFactor& factor, Bounds bounds, const Place* outer,
                           const Place* terms, int thread) {
    found_ = 0;
    if (!Share::takes_part(thread)) return;
    const auto find = [&](int number, int lane, auto* unit, auto&& take) {
      const auto [at, term] = Share::corner(factor, thread, number);
      const Place x = outer[factor.along_terms ? at : at + lane];
      const Place y = terms[factor.along_terms ? term + lane : term];
      using Unit = std::remove_pointer_t<decltype(unit)>;
      constexpr int size = sizeof(Unit) / (std::is_class_v<Unit> ? quad : 1);
      Unit value{};
      if (bounds.contains(x.position + y.position)) {
        value = *reinterpret_cast<const Unit*>(factor.data + (x.offset + y.offset) * size);
        found_ |= (std::is_class_v<Unit> ? 15U : 1U) << (number * quad + lane);
      }
      take(value);
    };
    const auto load_all = [&](auto size) {
      constexpr int bytes = decltype(size)::value;
      if (factor.vectors) {
        unrolled<quads>([&](int q) {
          find(q, 0, static_cast<Raw<bytes, quad>*>(nullptr), [&](const Raw<bytes, quad>& raw) {
            unrolled<bytes>([&](int i) { words_[q][i] = raw.words[i]; });
          });
        });
      } else {
        unrolled<quads * quad>([&](int i) {
          find(i / quad, i % quad, static_cast<Unsigned<bytes>*>(nullptr),
               [&](std::uint32_t bits) { words_[i / quad][i % quad] = bits; });
        });
      }
    };
    if (factor.size == 4) {
      load_all(Constant<4>{});
    } else if (factor.size == 2) {
      load_all(Constant<2>{});
    } else {
      load_all(Constant<1>{});
    }
  }

  TREADLE_DEVICE void store(const BoundFactor& factor, Sum zero, Sum* tile, int thread) const {
    if (!Share::takes_part(thread)) return;
    Quad<Sum> values[quads];
    with_factor_type<Sum>(factor.type, [&](auto type) {
      constexpr int bytes = sizeof(typename decltype(type)::type);
      const auto convert = [&](const auto& bits_of) {
        unrolled<quads * quad>([&](int i) {
          values[i / quad].lanes[i % quad] =
              value_of<Sum>(bits_of(words_[i / quad], i % quad), type);
        });
      };
      if (bytes < 4 && factor.vectors) {
        convert(
            [](const auto& words, int i) { return words[i * bytes / 4] >> (i * bytes % 4 * 8); });
      } else {
        convert([](const auto& words, int i) { return words[i]; });
      }
    });
    if constexpr (std::is_same_v<Sum, Whole>) {
      unrolled<quads * quad>([&](int i) {
        if ((found_ >> i & 1) != 0) values[i / quad].lanes[i % quad] -= zero;
      });
    }
    Share::put(factor, values, tile, thread);
  }

 private:
  std::uint32_t words_[quads][quad];
  std::uint32_t found_;  // A bit for each element that lies in its tensor.
};

/// The same for aligned quads of f32 whose terms lie along one axis, with no padding. It needs
/// neither tables nor branches, which take a sixth of the other's instructions.
template <int Outer>
class PlainFetch : TileShare<float, Outer> {
  using Share = TileShare<float, Outer>;
  using Share::quads;

 public:
  /// It starts at the part's `first_term`. What doesn't exist of `outer` is read from offset 0.
  TREADLE_DEVICE PlainFetch(const BoundFactor& factor, const Place* outer, std::int64_t stride,
                            std::int64_t first_term, int thread) {
    unrolled<quads>([&](int q) {
      const auto [at, term] = Share::corner(factor, thread, q);
      from_[q] = reinterpret_cast<const float*>(factor.data) + (first_term + term) * stride +
                 (outer[at].position != 0 ? outer[at].offset : 0);
    });
  }

  /// Reads the next tile, which has so many `terms`.
  TREADLE_DEVICE void load(const BoundFactor& factor, std::int64_t stride, unsigned terms,
                           int thread) {
    unrolled<quads>([&](int q) {
      values_[q] = {};
      if (Share::corner(factor, thread, q).term < terms) {
        values_[q] = *reinterpret_cast<const Quad<float>*>(from_[q]);
      }
      from_[q] += tile_depth * stride;
    });
  }

  TREADLE_DEVICE void store(const BoundFactor& factor, float* tile, int thread) const {
    Share::put(factor, values_, tile, thread);
  }

 private:
  const float* from_[quads];
  Quad<float> values_[quads];
};

}  // namespace treadle::detail::gpu::gemm
