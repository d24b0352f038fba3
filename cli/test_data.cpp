#include "test_data.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <string_view>

#include "core/element.hpp"
#include "reference/reference.hpp"

namespace treadle::cli {
namespace {

/// From 64 random bits to a value.
using Draw = std::function<double(std::uint64_t)>;

/// The splitmix64 finaliser.
std::uint64_t mix(std::uint64_t z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

Draw uniform(double low, double high) {
  return [=](std::uint64_t bits) { return between(low, high, bits); };
}

double special_value(std::uint64_t bits) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  constexpr std::array edges{0.0,  0.5,   1.0,   2.0,   2.5,  3.0,  20.0,     88.0,
                             89.0, 104.0, 150.0, 1e-40, 1e10, 3e38, infinity, nan};
  const double sign = (bits & 0x100) != 0 ? -1 : 1;
  if ((bits & 0x200) != 0) return sign * edges[bits >> 60];
  return sign * std::exp2((bits & 0x400) != 0 ? between(-150, 128, bits) : between(-20, 8, bits));
}

bool needs_positive_input(const detail::Operation& op) {
  const Activation* function = nullptr;
  if (const auto* forward = std::get_if<Eltwise>(&op)) function = &forward->function;
  if (const auto* backward = std::get_if<EltwiseBackward>(&op)) function = &backward->function;
  return function != nullptr &&
         (function->alg == EltwiseAlg::log || function->alg == EltwiseAlg::sqrt ||
          function->alg == EltwiseAlg::pow);
}

Draw choose_values(const Case& problem, const detail::Argument& argument, bool special) {
  const std::string_view name = argument.name;
  for (const std::string& key : {argument.label(), std::string(name)}) {
    if (const auto constant = problem.constants.find(key); constant != problem.constants.end()) {
      return [value = constant->second](std::uint64_t) { return value; };
    }
  }
  if (name.ends_with("variance") || name.ends_with(".scale")) return uniform(0.25, 4);
  if (name.ends_with(".zero_point")) return uniform(-8, 8);
  if (name == "condition") return [](std::uint64_t bits) { return static_cast<double>(bits & 1); };

  switch (argument.desc.dtype()) {
    case DType::s8: return uniform(-128.49, 127.49);
    case DType::u8: return uniform(-0.49, 255.49);
    case DType::s32:
      if (!problem.takes_special_values) return uniform(-1000, 1000);
      // Small values meet in comparisons, and large ones show a detour through f32.
      return [](std::uint64_t bits) {
        const double limit = std::array{4.0, 300.0, 1e8, 0x1p31}[bits & 3];
        return between(-limit, limit, bits);
      };
    default: break;
  }
  Draw usual = uniform(needs_positive_input(problem.op) && name != "diff_dst" ? 0.01 : -3, 4);
  if (!special || !problem.takes_special_values) return usual;
  return
      [usual](std::uint64_t bits) { return (bits & 3) == 0 ? usual(bits) : special_value(bits); };
}

}  // namespace

void fill_with_data(const Case& problem, const detail::Argument& argument, int slot,
                    const TrialOptions& options, const detail::cpu::Threads& threads,
                    std::byte* memory) {
  const std::uint64_t key = mix(mix(options.seed) + slot);
  if (std::string_view(argument.name) == "seed") {
    const auto given = problem.constants.find("seed");
    const auto seed =
        given != problem.constants.end() ? static_cast<std::uint64_t>(given->second) : key;
    std::memcpy(memory, &seed, sizeof seed);
    return;
  }
  constexpr std::size_t task_size = 1 << 16;
  const Draw draw = choose_values(problem, argument, options.special_values);
  const DType type = argument.desc.dtype();
  const std::size_t count = argument.desc.bytes() / size_of(type);
  threads.run(
      static_cast<std::int64_t>((count + task_size - 1) / task_size), [&](std::size_t task) {
        for (std::size_t i = task * task_size; i < std::min(count, (task + 1) * task_size); ++i) {
          detail::write(memory + i * size_of(type), type, draw(mix(key + i * 0x9e3779b97f4a7c15)));
        }
      });

  const auto own = problem.draws.find(argument.name);
  if (own == problem.draws.end()) return;
  const detail::Arguments alone{argument};
  void* const first[] = {memory + argument.desc.origin()};
  const auto put = [&](int, const Dims& position, std::int64_t index, auto) {
    detail::write(memory + argument.desc.origin() + argument.desc.offset(position) * size_of(type),
                  type, own->second(position, mix(key + index * 0x9e3779b97f4a7c15)));
  };
  detail::reference::Job{alone, first, threads, put}.fill(
      0, [](const Dims&) { return detail::reference::Estimate{}; });
}

}  // namespace treadle::cli
