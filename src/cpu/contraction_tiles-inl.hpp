// What the contractions' kernels share: tiles of sums in registers, and what becomes of them.

#if defined(TREADLE_CPU_CONTRACTION_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_CONTRACTION_TILES_INL
#undef TREADLE_CPU_CONTRACTION_TILES_INL
#else
#define TREADLE_CPU_CONTRACTION_TILES_INL
#endif

#include <algorithm>

#include "cpu/contraction_kernels.hpp"
#include "cpu/lane_sums-inl.hpp"
#include "cpu/unrolled-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::gemm::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

inline constexpr int lanes = Real::lanes;
inline constexpr bool is_avx512 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
/// The baseline's shuffles are too slow, and its few registers gain nothing from large tiles.
inline constexpr bool is_baseline = lanes == 4;

using Floats = hn::Vec<FloatTag>;

template <class T>
TREADLE_MATH const T* at_address(std::uintptr_t address) {
  return reinterpret_cast<const T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Hides from the compiler how an address was made.
TREADLE_MATH std::uintptr_t opaque(std::uintptr_t address) {
  asm("" : "+r"(address));
  return address;
}

template <int Rows, int Vectors>
TREADLE_MATH void clear(Floats (&sums)[Rows][Vectors]) {
  unrolled<Rows * Vectors>(
      [&](int i) TREADLE_LAMBDA { sums[i / Vectors][i % Vectors] = hn::Zero(FloatTag()); });
}

template <bool Integer, int Rows, int Vectors>
TREADLE_MATH void finish_here(const Ending& ending, const Row* rows, std::int64_t column,
                              Floats (&sums)[Rows][Vectors]) {
  const auto each = [&](const auto& change) TREADLE_LAMBDA {
    unrolled<Rows * Vectors>([&](int i) TREADLE_LAMBDA {
      Floats& sum = sums[i / Vectors][i % Vectors];
      sum = change(Real(sum), rows[i / Vectors], i % Vectors * lanes).v;
    });
  };
  const auto by_column = [&](const float* values, const auto& change) TREADLE_LAMBDA {
    if (values == nullptr) return;
    each([&](Real x, const Row&, int at)
             TREADLE_LAMBDA { return change(x, Real::load(values + column + at)); });
  };
  constexpr int last = (Vectors - 1) * lanes;
  const std::int64_t left = ending.columns - column - last;
  // Only the last vector can reach past the columns.
  const auto each_of_tensor = [&](const auto& change) TREADLE_LAMBDA {
    const auto visit = [&](bool is_cut) TREADLE_LAMBDA {
      each([&](Real x, const Row& row, int at)
               TREADLE_LAMBDA { return change(x, row, at, is_cut && at == last); });
    };
    left < lanes ? visit(true) : visit(false);
  };

  if constexpr (Integer) {
    by_column(ending.excess, [](Real x, Real y) TREADLE_LAMBDA {
      return from_bits(hn::Sub(bits_of(x), bits_of(y)));
    });
  }
  if (const float* partial = ending.partial) {
    each([&](Real x, const Row& row, int at) TREADLE_LAMBDA {
      const Real y = Real::load(partial + column + row.sums + at);
      return Integer ? from_bits(hn::Add(bits_of(x), bits_of(y))) : x + y;
    });
  }
  if (Integer && ending.to_float) {
    each([&](Real x, const Row&, int)
             TREADLE_LAMBDA { return Real(hn::ConvertTo(FloatTag(), bits_of(x))); });
  }
  for (const float* scale : ending.scales) {
    by_column(scale, [](Real x, Real y) TREADLE_LAMBDA { return x * y; });
  }
  by_column(ending.bias, [](Real x, Real y) TREADLE_LAMBDA { return x + y; });
  if (const float* bias = Integer ? nullptr : ending.row_bias) {
    bias += rows - ending.rows;
    each([&](Real x, const Row& row, int) TREADLE_LAMBDA { return x + bias[&row - rows]; });
  }
  if (const float* addend = ending.addend) {
    each_of_tensor([&](Real x, const Row& row, int at, bool is_cut) TREADLE_LAMBDA {
      const float* from = addend + column + row.dst + at;
      return x + (is_cut ? load(from, left) : Real::load(from));
    });
  }
  if (ending.clamps) {
    const Real low = ending.low;
    const Real high = ending.high;
    each([&](Real x, const Row&, int) TREADLE_LAMBDA { return at_most(at_least(x, low), high); });
  }
  // Vector stores may alias anything, so what they need is read first.
  float* out[Rows];
  unrolled<Rows>([&](int r)
                     TREADLE_LAMBDA { out[r] = ending.out + column + rows[r].*ending.out_offset; });
  each_of_tensor([&](Real x, const Row& row, int at, bool is_cut) TREADLE_LAMBDA {
    float* to = out[&row - rows] + at;
    is_cut ? hn::StoreN(x.v, FloatTag(), to, left) : x.store(to);
    return x;
  });
}

template <bool Integer, int Vectors>
HWY_NOINLINE void finish_rows(const Ending& ending, const Row* rows, int count, std::int64_t column,
                              const float* from) {
  for (int r = 0; r < count; ++r, from += Vectors * lanes) {
    Floats sums[1][Vectors];
    unrolled<Vectors>([&](int v) TREADLE_LAMBDA { sums[0][v] = Real::load(from + v * lanes).v; });
    finish_here<Integer>(ending, rows + r, column, sums);
  }
}

/// Only the usual tiles have the code inline.
template <bool Integer, bool Inline, int Rows, int Vectors>
TREADLE_MATH void finish(const Ending& ending, const Row* rows, std::int64_t column,
                         Floats (&sums)[Rows][Vectors]) {
  if constexpr (Inline) {
    finish_here<Integer>(ending, rows, column, sums);
  } else {
    alignas(cache_line) float spilled[Rows * Vectors * lanes];
    unrolled<Rows * Vectors>([&](int i) TREADLE_LAMBDA {
      Real(sums[i / Vectors][i % Vectors]).store(spilled + i * lanes);
    });
    finish_rows<Integer, Vectors>(ending, rows, Rows, column, spilled);
  }
}

/// What is left of a list of wishes.
struct Wishing {
  Wish now;
  const Wish* next;

  void go_on() {
    now = *next++;
    // An address that isn't mapped would cost a walk of the page tables each time.
    if (now.address == 0) now.address = reinterpret_cast<std::uintptr_t>(this);
  }

  void grant() {
    if (now.count == 0) go_on();
    __builtin_prefetch(at_address<void>(now.address), 0, 2);
    now = {now.address + now.step, now.step, now.count - 1};
  }
};

/// Asks for the memory that a later tile's sums will meet.
template <int Rows, int Vectors>
TREADLE_MATH void prefetch_ends(const Ending& ending, const Row* rows, std::int64_t column) {
  const auto ask = [&](const float* base, std::int64_t Row::* offset) TREADLE_LAMBDA {
    unrolled<Rows>(
        [&](int r) TREADLE_LAMBDA { prefetch(base + column + rows[r].*offset, Vectors * lanes); });
  };
  if (ending.is_out_cold) ask(ending.out, ending.out_offset);
  if (ending.addend != nullptr && ending.addend != ending.out) ask(ending.addend, &Row::dst);
  if (ending.partial != nullptr && ending.partial != ending.out) ask(ending.partial, &Row::sums);
}

}  // namespace treadle::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
