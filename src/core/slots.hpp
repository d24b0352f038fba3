#pragma once

// Between an operation's `Args` and the flat array of slots. `fields` is a tuple of references to
// the pointers, in the order of their slots; the last may be a vector of pointers.

#include <string_view>
#include <tuple>
#include <vector>

#include "core/argument.hpp"
#include "core/fail.hpp"

namespace treadle::detail {

template <class Field>
inline constexpr bool is_list = std::is_same_v<std::decay_t<Field>, std::vector<const void*>>;

template <class Fields>
std::vector<void*> flatten(std::string_view primitive, const Fields& fields,
                           const Arguments& arguments) {
  std::vector<void*> slots;
  slots.reserve(arguments.size());
  const auto add = [&](const auto& field) {
    if constexpr (is_list<decltype(field)>) {
      const std::size_t wanted = arguments.size() - slots.size();
      if (field.size() != wanted) {
        invalid("{}: {} has {} pointers; it must have {}", primitive,
                wanted > 0 ? arguments.back().name : "post_ops", field.size(), wanted);
      }
      for (const void* pointer : field) slots.push_back(const_cast<void*>(pointer));
    } else {
      slots.push_back(const_cast<void*>(static_cast<const void*>(field)));
    }
  };
  std::apply([&](const auto&... field) { (add(field), ...); }, fields);
  return slots;
}

template <class Fields>
void unflatten(Slots slots, const Fields& fields) {
  auto next = slots.begin();
  const auto take = [&](auto& field) {
    if constexpr (is_list<decltype(field)>) {
      field.assign(next, slots.end());
    } else {
      field = static_cast<std::decay_t<decltype(field)>>(*next++);
    }
  };
  std::apply([&](auto&... field) { (take(field), ...); }, fields);
}

}  // namespace treadle::detail
