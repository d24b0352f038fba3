#include "convert.hpp"

#include <fmt/format.h>

#include <cctype>
#include <cerrno>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <ostream>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>

#include "treadle/numeric/types.hpp"

namespace treadle::cli {
namespace {

double parse_number(const std::string& text) {
  char* end = nullptr;
  errno = 0;
  const double value = std::strtod(text.c_str(), &end);
  if (text.empty() || std::isspace(static_cast<unsigned char>(text.front())) != 0 ||
      end != text.c_str() + text.size()) {
    throw std::invalid_argument(
        fmt::format("'{}' is not a number; try 0.1, -3e5, 0x1.8p-3, inf or nan", text));
  }
  // A subnormal result sets ERANGE too, and is fine.
  if (errno == ERANGE && (value == 0 || std::isinf(value))) {
    throw std::invalid_argument(fmt::format("'{}' is outside the range of f64", text));
  }
  return value;
}

struct Result {
  std::uint64_t bits;
  double value;
};

template <class T>
Result convert_to(double x, Rounding rounding, Overflow overflow, std::uint32_t random) {
  const T result = convert<T>(x, rounding, overflow, random);
  if constexpr (std::is_integral_v<T>) {
    return {static_cast<std::make_unsigned_t<T>>(result), static_cast<double>(result)};
  } else {
    return {numeric::to_bits(result), convert<double>(result)};
  }
}

struct Target {
  std::string_view name;
  int hex_digits;
  Result (*convert)(double, Rounding, Overflow, std::uint32_t);
};

constexpr Target targets[] = {
    {"f32", 8, convert_to<float>},      {"bf16", 4, convert_to<bfloat16>},
    {"f16", 4, convert_to<half>},       {"e4m3", 2, convert_to<e4m3>},
    {"e5m2", 2, convert_to<e5m2>},      {"e2m1", 1, convert_to<e2m1>},
    {"e8m0", 2, convert_to<e8m0>},      {"s32", 8, convert_to<std::int32_t>},
    {"s8", 2, convert_to<std::int8_t>}, {"u8", 2, convert_to<std::uint8_t>},
};

constexpr std::pair<std::string_view, Rounding> deterministic_modes[] = {
    {"nearest_even", Rounding::nearest_even},
    {"toward_zero", Rounding::toward_zero},
    {"up", Rounding::up},
    {"down", Rounding::down},
};

void print_line(std::ostream& out, std::string_view format, std::string_view mode,
                std::string_view bits, std::string_view result, std::string_view error) {
  out << fmt::format("{:<7} {:<30} {:<11} {:<24} {}\n", format, mode, bits, result, error);
}

std::string error_text(double x, double result) {
  if (std::isnan(x) || std::isnan(result)) return "-";
  return result == x ? "0" : fmt::format("{:+.3g}", result - x);
}

/// One row, and a second if saturating gives something else.
void print_mode(std::ostream& out, const Target& target, double x, std::string_view mode,
                Rounding rounding, std::uint32_t random = 0) {
  const auto print = [&](std::string_view label, Result result) {
    print_line(out, target.name, label, fmt::format("0x{:0{}x}", result.bits, target.hex_digits),
               fmt::format("{}", result.value), error_text(x, result.value));
  };
  const Result standard = target.convert(x, rounding, Overflow::standard, random);
  const Result saturated = target.convert(x, rounding, Overflow::saturate, random);
  print(mode, standard);
  if (saturated.bits != standard.bits) print(fmt::format("{}, saturate", mode), saturated);
}

/// The share of random values that round away from zero. They are the highest ones, so bisect.
double chance_of_growing(const Target& target, double x) {
  const auto bits = [&](std::uint32_t random) {
    return target.convert(x, Rounding::stochastic, Overflow::standard, random).bits;
  };
  std::uint32_t last_unchanged = 0;
  for (std::uint32_t bit = 1U << 31; bit != 0; bit >>= 1) {
    if (bits(last_unchanged | bit) == bits(0)) last_unchanged |= bit;
  }
  return (UINT32_MAX - last_unchanged) * 0x1p-32;
}

void print_stochastic(std::ostream& out, const Target& target, double x) {
  const double chance = chance_of_growing(target, x);
  if (chance == 0) {
    print_mode(out, target, x, "stochastic", Rounding::stochastic);
    return;
  }
  const auto label = [](double share) { return fmt::format("stochastic {:.4g}%", 100 * share); };
  print_mode(out, target, x, label(1 - chance), Rounding::stochastic, 0);
  print_mode(out, target, x, label(chance), Rounding::stochastic, UINT32_MAX);
}

}  // namespace

void show_conversions(const std::string& value, std::ostream& out) {
  const double x = parse_number(value);
  out << fmt::format("{} is read as the f64 0x{:016x} ({:a})\n\n", value, numeric::to_bits(x), x);
  print_line(out, "format", "mode", "bits", "result", "error");
  for (const Target& target : targets) {
    out << '\n';
    for (const auto& [name, rounding] : deterministic_modes) {
      print_mode(out, target, x, name, rounding);
    }
    print_stochastic(out, target, x);
  }
}

}  // namespace treadle::cli
