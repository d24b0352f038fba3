#include "test_data.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <string_view>
#include <vector>

#include "core/element.hpp"
#include "dice.hpp"
#include "reference/reference.hpp"

namespace treadle::cli {
namespace {

/// From 64 random bits to a value.
using Draw = std::function<double(std::uint64_t)>;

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

/// Whether a NaN in it must reach only the results that depend on it. One in the factor that is not
/// padded may reach others through the padding.
bool confines_nan(const detail::Operation& op, std::string_view name) {
  if (name == "src") return !std::holds_alternative<DeconvolutionBackwardWeights>(op);
  if (name == "diff_dst") return !std::holds_alternative<ConvolutionBackwardWeights>(op);
  return name == "src_layer" || name == "diff_dst_layer" || name == "post_ops" || name == "bias";
}

Draw choose_values(const Case& problem, const detail::Argument& argument,
                   const TrialOptions& options) {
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
  if (options.range && name == "src") return uniform(options.range->first, options.range->second);
  Draw usual = uniform(needs_positive_input(problem.op) && name != "diff_dst" ? 0.01 : -3, 4);
  if (!options.special_values || !problem.takes_special_values) return usual;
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
  const Draw draw = choose_values(problem, argument, options);
  const DType type = argument.desc.dtype();
  const std::size_t count = argument.desc.bytes() / size_of(type);
  threads.run(
      static_cast<std::int64_t>((count + task_size - 1) / task_size), [&](std::size_t task) {
        for (std::size_t i = task * task_size; i < std::min(count, (task + 1) * task_size); ++i) {
          detail::write(memory + i * size_of(type), type, draw(random_at(key, i)));
        }
      });

  const TensorDesc& desc = argument.desc;
  const auto own = problem.draws.find(argument.name);
  const bool has_nans = options.stray_nans && !is_integer(type);
  if (own == problem.draws.end() && !has_nans) return;
  const std::vector<std::byte> drawn(memory, memory + desc.bytes());
  // The padding of blocks is no gap: kernels may compute with it.
  if (has_nans && desc.blocks().empty()) std::memset(memory, 0xff, desc.bytes());
  const bool has_strays = has_nans && confines_nan(problem.op, argument.name);
  const auto put = [&](int, const Dims& position, std::int64_t index, auto) {
    const std::size_t offset = desc.origin() + desc.offset(position) * size_of(type);
    const std::uint64_t bits = random_at(key, index);
    if (has_strays && mix(bits) % (desc.elements() + 8) < 2) {
      detail::write(memory + offset, type, std::numeric_limits<double>::quiet_NaN());
    } else if (own != problem.draws.end()) {
      detail::write(memory + offset, type, own->second(position, bits));
    } else {
      std::memcpy(memory + offset, &drawn[offset], size_of(type));
    }
  };
  // One thread, since elements may share an address.
  static const detail::cpu::Threads one({.threads = 1});
  const detail::Arguments alone{argument};
  void* const first[] = {memory + desc.origin()};
  detail::reference::Job{alone, first, one, put}.fill(
      0, [](const Dims&) { return detail::reference::Estimate{}; });
}

}  // namespace treadle::cli
