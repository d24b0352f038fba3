// Runs one generic conversion in every mode, in host or device code.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "functions.hpp"

namespace treadle::golden {

/// A mode's index counts the five roundings without saturation, then with it.
inline constexpr int mode_count = 10;

TREADLE_HOST_DEVICE constexpr Rounding rounding_at(int mode) {
  return static_cast<Rounding>(mode % 5);
}

TREADLE_HOST_DEVICE constexpr Overflow overflow_at(int mode) {
  return static_cast<Overflow>(mode / 5);
}

template <class To, class From>
TREADLE_HOST_DEVICE u64 convert_bits(u64 input, int mode, std::uint32_t random) {
  return bits_of(convert<To>(value_of<From>(input), rounding_at(mode), overflow_at(mode), random));
}

TREADLE_HOST_DEVICE constexpr std::uint32_t random_for(u64 input) {
  return static_cast<std::uint32_t>(mix(input + 1));
}

/// One input's results in each mode.
struct ModeResults {
  u64 compile_time[mode_count];
  u64 run_time[mode_count];
};

template <class To, class From, int... Modes>
TREADLE_HOST_DEVICE void convert_in_modes(u64 input, ModeResults& results,
                                          std::integer_sequence<int, Modes...> /*modes*/) {
  const From x = value_of<From>(input);
  const std::uint32_t random = random_for(input);
  ((results.compile_time[Modes] =
        bits_of(convert<To, rounding_at(Modes), overflow_at(Modes)>(x, random))),
   ...);
  // Starting from a mode that depends on the input keeps the compiler from knowing any of them.
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
  for (std::uint32_t i = 0; i < mode_count; ++i) {
    const int mode = static_cast<int>((i + random / 2) % mode_count);
    results.run_time[mode] = convert_bits<To, From>(input, mode, random);
  }
}

template <class To, class From>
TREADLE_HOST_DEVICE void convert_in_every_mode(u64 input, ModeResults& results) {
  convert_in_modes<To, From>(input, results, std::make_integer_sequence<int, mode_count>{});
}

using Converter = u64 (*)(u64 input, int mode, std::uint32_t random);

/// Both forms must give what the run-time form gives on the host. Stops at the first difference.
inline void expect_host_bits(Converter on_host, const std::vector<u64>& inputs,
                             const ModeResults* results) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (int mode = 0; mode < mode_count; ++mode) {
      const u64 expected = on_host(inputs[i], mode, random_for(inputs[i]));
      const u64 compile_time = results[i].compile_time[mode];
      const u64 run_time = results[i].run_time[mode];
      ASSERT_TRUE(compile_time == expected && run_time == expected)
          << "mode " << mode << std::hex << ", input " << inputs[i] << ": expected " << expected
          << ", compile-time form " << compile_time << ", run-time form " << run_time;
    }
  }
}

}  // namespace treadle::golden
