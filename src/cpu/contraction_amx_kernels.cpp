#include "cpu/contraction_amx_kernels.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <utility>
#include <vector>

#include "cpu/thread_buffer.hpp"
#include "math/rounding_up.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/contraction_amx_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/contraction_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::gemm::HWY_NAMESPACE {

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
namespace {

constexpr int line_bytes = amx_side * word_bytes;
constexpr int tile_bytes = amx_side * line_bytes;

/// Linux saves the tile registers only for a process that has asked, and refuses without AMX.
bool is_granted() {
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  static const bool granted = syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  return granted;
}

/// Gives all eight registers their full size, while it lives. 0 to 3 hold sums, 4 and 5 rows of a,
/// and 6 and 7 columns of b.
struct TileRegisters {
  TileRegisters() {
    struct alignas(cache_line) Shapes {
      std::uint8_t palette[16] = {1};
      std::uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Shapes shapes;
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  TileRegisters(const TileRegisters&) = delete;
  TileRegisters& operator=(const TileRegisters&) = delete;
  ~TileRegisters() { asm volatile("tilerelease"); }
};

// The intrinsics would need a target of their own, and take no constant for a register's number.
template <int Tile>
TREADLE_MATH void clear_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
}

template <int Tile>
TREADLE_MATH void load_tile(std::uintptr_t from, std::int64_t pitch) {
  asm volatile("tileloadd (%1,%2), %%tmm%c0" : : "i"(Tile), "r"(from), "r"(pitch) : "memory");
}

/// Leaves the first-level cache to a, which is read again sooner.
template <int Tile>
TREADLE_MATH void stream_tile(std::uintptr_t from, std::int64_t pitch) {
  asm volatile("tileloaddt1 (%1,%2), %%tmm%c0" : : "i"(Tile), "r"(from), "r"(pitch) : "memory");
}

template <int Tile>
TREADLE_MATH void store_tile(float* to, std::int64_t pitch) {
  asm volatile("tilestored %%tmm%c0, (%1,%2)" : : "i"(Tile), "r"(to), "r"(pitch) : "memory");
}

template <Word W, int Sums>
TREADLE_MATH void multiply_tiles() {
  constexpr int a = 4 + Sums / 2;
  constexpr int b = 6 + Sums % 2;
  if constexpr (W == Word::bf16_pair) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(a), "i"(b));
  } else {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(a), "i"(b));
  }
}

/// A factor's tiles for 16 rows or columns: one for each step.
struct Band {
  std::uintptr_t start;
  std::int64_t pitch;
  const std::int64_t* offsets;
  /// The tiles of loose words, which follow each other.
  std::uintptr_t loose;
};

/// The segments, cut into steps of 16 words. What each has left over is *loose*. Those words are
/// gathered into tiles of their own, which end in zeros in both factors: a tile that read on into
/// other terms could meet a NaN there.
class Steps {
 public:
  void start(const Tiles& tiles) {
    of_a_.clear();
    of_b_.clear();
    rests_.clear();
    loose_words_ = 0;
    for (auto [a, b, words] : std::span(tiles.segments, tiles.segment_count)) {
      for (; words >= amx_side; words -= amx_side) {
        of_a_.push_back(std::exchange(a, a + line_bytes));
        of_b_.push_back(std::exchange(b, b + amx_side * tiles.b_step));
      }
      if (words > 0) rests_.push_back({a, b, words});
      loose_words_ += words;
    }
    while (std::ssize(in_order_) < whole()) in_order_.push_back(std::ssize(in_order_) * tile_bytes);
    a_ = a_buffer_.take(2 * (whole() + loose()) * tile_bytes);
    b_ = b_buffer_.take(divide_up(tiles.columns, amx_side) * loose() * tile_bytes);
    if (loose() > 0) gather_loose_b(tiles);
  }

  std::int64_t whole() const { return std::ssize(of_a_); }
  std::int64_t loose() const { return divide_up(loose_words_, amx_side); }

  /// Rows that are not evenly spaced are copied. Two bands are alive at a time: `place` is 0 or 1.
  Band band_of_a(const Row* rows, int count, int place) {
    std::byte* copy = a_ + place * (whole() + loose()) * tile_bytes;
    std::byte* loose_tiles = copy + whole() * tile_bytes;
    if (loose() > 0) gather_loose_a(rows, count, loose_tiles);
    const std::uintptr_t pitch = rows[1].a - rows[0].a;
    bool is_even = count == amx_side;
    for (int r = 2; r < count; ++r) is_even &= rows[r].a - rows[r - 1].a == pitch;
    if (is_even) {
      return {rows[0].a, static_cast<std::int64_t>(pitch), of_a_.data(), number(loose_tiles)};
    }
    // The lines past `count` keep what they had. Their sums are never used.
    for (int r = 0; r < count; ++r) {
      std::byte* to = copy + r * line_bytes;
      for (const std::uintptr_t row = rows[r].a; const std::int64_t offset : of_a_) {
        copy_line(at_address<void>(row + offset), std::exchange(to, to + tile_bytes));
      }
    }
    return {number(copy), line_bytes, in_order_.data(), number(loose_tiles)};
  }

  Band band_of_b(const Tiles& tiles, int column) const {
    return {number(columns_at(tiles, column)), tiles.b_step, of_b_.data(),
            number(b_ + column / amx_side * loose() * tile_bytes)};
  }

 private:
  static std::uintptr_t number(const void* p) { return reinterpret_cast<std::uintptr_t>(p); }

  static void copy_line(const void* from, std::byte* to) {
    Real::load(static_cast<const float*>(from)).store(reinterpret_cast<float*>(to));
  }

  static const std::byte* columns_at(const Tiles& tiles, int column) {
    return tiles.b + column / tiles.panel * tiles.panel_step + column % tiles.panel * word_bytes;
  }

  /// In bytes, since a word is only as aligned as its terms.
  void gather_loose_a(const Row* rows, int count, std::byte* tiles) const {
    const hn::ScalableTag<std::uint8_t> tag;
    std::int64_t done = 0;
    for (const Segment& rest : rests_) {
      for (std::int64_t a = rest.a, end = a + rest.words * word_bytes, part = 0; a < end;
           a += part, done += part) {
        const std::int64_t skip = done % line_bytes;
        part = std::min(end - a, line_bytes - skip);
        auto* line = reinterpret_cast<std::uint8_t*>(tiles) + done / line_bytes * tile_bytes;
        for (int r = 0; r < count; ++r, line += line_bytes) {
          const auto x = hn::LoadN(tag, at_address<std::uint8_t>(rows[r].a + a), part);
          skip == 0 ? hn::Store(x, tag, line) : hn::StoreN(x, tag, line + skip, part);
        }
      }
    }
  }

  void gather_loose_b(const Tiles& tiles) const {
    std::byte* to = b_;
    for (int column = 0; column < tiles.columns; column += amx_side) {
      const std::byte* band = columns_at(tiles, column);
      for (const Segment& rest : rests_) {
        for (std::int64_t i = 0; i < rest.words; ++i, to += line_bytes) {
          copy_line(band + rest.b + i * tiles.b_step, to);
        }
      }
      to = std::fill_n(to, loose() * tile_bytes - loose_words_ * line_bytes, std::byte{});
    }
  }

  // The offsets of the whole steps: in a's rows, in b's panels, and in a copy of a.
  std::vector<std::int64_t> of_a_, of_b_, in_order_;
  std::vector<Segment> rests_;
  std::int64_t loose_words_ = 0;
  ThreadBuffer a_buffer_, b_buffer_;
  std::byte* a_ = nullptr;
  std::byte* b_ = nullptr;
};

/// Leaves the sums of so many bands by so many in `sums`, row after row.
template <Word W, int Down, int Across>
HWY_NOINLINE void multiply_block(const Steps& steps, const Band* a, const Band* b, float* sums,
                                 Wishing& wishing) {
  const auto each_tile = [](const auto& visit) TREADLE_LAMBDA {
    visit(Constant<0>{});
    if constexpr (Across == 2) visit(Constant<1>{});
    if constexpr (Down == 2) visit(Constant<2>{});
    if constexpr (Down == 2 && Across == 2) visit(Constant<3>{});
  };
  // A register is loaded right before its first product, since the load waits for its last one.
  const auto step = [&](const auto& place_of) TREADLE_LAMBDA {
    each_tile([&]<int Sums>(Constant<Sums>) TREADLE_LAMBDA {
      if constexpr (Sums % 2 == 0) {
        const auto [from, pitch] = place_of(a[Sums / 2]);
        load_tile<4 + Sums / 2>(from, pitch);
      }
      if constexpr (Sums < 2) {
        const auto [from, pitch] = place_of(b[Sums]);
        stream_tile<6 + Sums>(from, pitch);
      }
      multiply_tiles<W, Sums>();
    });
  };

  each_tile([]<int Sums>(Constant<Sums>) TREADLE_LAMBDA { clear_tile<Sums>(); });
  for (std::int64_t i = 0, end = steps.whole(); i < end; ++i) {
    step([&](const Band& band)
             TREADLE_LAMBDA { return std::pair(band.start + band.offsets[i], band.pitch); });
    unrolled<amx_wishes>([&](int) TREADLE_LAMBDA { wishing.grant(); });
  }
  for (std::int64_t i = 0, end = steps.loose(); i < end; ++i) {
    step([&](const Band& band)
             TREADLE_LAMBDA { return std::pair(band.loose + i * tile_bytes, line_bytes); });
  }
  each_tile([&]<int Sums>(Constant<Sums>) TREADLE_LAMBDA {
    store_tile<Sums>(sums + (Sums / 2 * amx_side * Across + Sums % 2) * amx_side,
                     Across * line_bytes);
  });
}

template <bool Integer, int Vectors>
HWY_NOINLINE void finish_block(const Ending& ending, const Row* rows, int count,
                               std::int64_t column, const float* from) {
  for (; count >= tallest_tile; count -= tallest_tile, rows += tallest_tile) {
    Floats sums[tallest_tile][Vectors];
    unrolled<tallest_tile * Vectors>([&](int i) TREADLE_LAMBDA {
      sums[i / Vectors][i % Vectors] = Real::load(std::exchange(from, from + lanes)).v;
    });
    finish_here<Integer>(ending, rows, column, sums);
  }
  finish_rows<Integer, Vectors>(ending, rows, count, column, from);
}

template <Word W>
void multiply(const Tiles& tiles) {
  thread_local Steps instance;
  Steps& steps = instance;
  steps.start(tiles);
  const TileRegisters registers;
  Wishing wishing{{}, tiles.wishes};
  alignas(cache_line) float sums[amx_block * amx_block];
  const int columns = static_cast<int>(tiles.columns);
  for (int row = 0; row < tiles.row_count; row += amx_block) {
    const Row* rows = tiles.rows + row;
    const int height = std::min(amx_block, tiles.row_count - row);
    Band a[2] = {steps.band_of_a(rows, std::min(height, amx_side), 0)};
    if (height > amx_side) a[1] = steps.band_of_a(rows + amx_side, height - amx_side, 1);
    for (int column = 0; column < columns; column += amx_block) {
      with_count<2>(divide_up(columns - column, amx_side), [&](auto bands) TREADLE_LAMBDA {
        constexpr int across = decltype(bands)::value;
        Band b[across];
        for (int i = 0; i < across; ++i) b[i] = steps.band_of_b(tiles, column + i * amx_side);
        for (int r = 0; r < height; ++r) prefetch_ends<1, across>(tiles, rows + r, column);
        height > amx_side ? multiply_block<W, 2, across>(steps, a, b, sums, wishing)
                          : multiply_block<W, 1, across>(steps, a, b, sums, wishing);
        finish_block<is_integer(W), across>(tiles, rows, height, column, sums);
      });
    }
  }
}

template <Word W>
void spin(std::int64_t times) {
  const TileRegisters registers;
  alignas(cache_line) float line[amx_side];
  std::fill_n(line, amx_side, 1.0F / 3);
  const auto from = reinterpret_cast<std::uintptr_t>(line);
  load_tile<4>(from, 0);
  load_tile<5>(from, 0);
  load_tile<6>(from, 0);
  load_tile<7>(from, 0);
  for (; times > 0; --times) {
    multiply_tiles<W, 0>();
    multiply_tiles<W, 1>();
    multiply_tiles<W, 2>();
    multiply_tiles<W, 3>();
  }
}

}  // namespace

AmxKernels make_amx_kernels(Word word) {
  if ((word != Word::bf16_pair && word != Word::byte_quad) || !is_granted()) return {};
  if (word == Word::bf16_pair) return {&multiply<Word::bf16_pair>, &spin<Word::bf16_pair>};
  return {&multiply<Word::byte_quad>, &spin<Word::byte_quad>};
}
#else
AmxKernels make_amx_kernels(Word) { return {}; }
#endif

}  // namespace treadle::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu::gemm {

AmxKernels amx_kernels(std::int64_t target, Word word) {
  return TREADLE_FOR_TARGET(target, make_amx_kernels)(word);
}

}  // namespace treadle::detail::cpu::gemm
#endif
