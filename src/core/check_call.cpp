#include "core/check_call.hpp"

#include <cstdint>

#include "core/fail.hpp"
#include "core/overlap.hpp"

namespace treadle::detail {
namespace {

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

void check_pointer(std::string_view primitive, const Argument& argument, const void* pointer) {
  if (argument.use == Use::none) {
    if (pointer == nullptr) return;
    invalid("{}: {} is {}; it must be null, since the plan has no such argument", primitive,
            argument.label(), pointer);
  }
  if (pointer == nullptr && !argument.is_optional() && argument.desc.bytes() > 0) {
    invalid("{}: {} is null; it must point to the tensor's {} bytes", primitive, argument.label(),
            argument.desc.bytes());
  }
  const int alignment = size_of(argument.desc.dtype());
  if ((address_of(pointer) & (alignment - 1)) != 0) {
    invalid("{}: {} is {}; it must be aligned to its {}-byte elements", primitive, argument.label(),
            pointer, alignment);
  }
}

void check_apart(std::string_view primitive, const Argument& output, std::uintptr_t at,
                 const Argument& other, std::uintptr_t other_at) {
  const TensorDesc& a = output.desc;
  const TensorDesc& b = other.desc;
  const std::uintptr_t a_start = at - a.origin();
  const std::uintptr_t b_start = other_at - b.origin();
  if (a_start >= b_start + b.bytes() || b_start >= a_start + a.bytes() || b.bytes() == 0) return;
  // An optional second output is stored before the post-ops read their operands.
  const bool may_share = output.in_place && other.in_place && !other.is_output() &&
                         !(output.is_optional() && other.index >= 0);
  if (at == other_at && may_share && size_of(a.dtype()) == size_of(b.dtype()) && a.same_layout(b)) {
    return;
  }
  if (overlap(a, b, static_cast<std::int64_t>(other_at - at))) {
    invalid("{}: {} overlaps {}; they must be apart{}", primitive, output.label(), other.label(),
            may_share ? ", or be one tensor with one layout and element size" : "");
  }
}

}  // namespace

void check_call(std::string_view primitive, std::span<const Argument> arguments, Slots slots) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    check_pointer(primitive, arguments[i], slots[i]);
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].is_output() || slots[i] == nullptr || arguments[i].desc.bytes() == 0)
      continue;
    for (std::size_t j = 0; j < arguments.size(); ++j) {
      if (j == i || slots[j] == nullptr) continue;
      check_apart(primitive, arguments[i], address_of(slots[i]), arguments[j],
                  address_of(slots[j]));
    }
  }
}

void check_scratch(std::string_view primitive, std::span<const Argument> arguments, Slots slots,
                   Scratch scratch, std::size_t needed) {
  if (needed == 0 || scratch.data == nullptr) return;
  if (scratch.bytes < needed) {
    invalid("{}: scratch has {} bytes; it must have at least {}", primitive, scratch.bytes, needed);
  }
  const Argument used{"scratch", TensorDesc({static_cast<std::int64_t>(needed)}, DType::u8)};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (slots[i] == nullptr) continue;
    check_apart(primitive, used, address_of(scratch.data), arguments[i], address_of(slots[i]));
  }
}

}  // namespace treadle::detail
