#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "treadle/tensor.hpp"

namespace treadle::detail {

enum class Use : std::uint8_t { none, input, optional_input, output, optional_output };

/// One pointer of a call. Inside the library a call is a flat array of pointers, and a tensor is
/// known by its index in that array, its slot.
struct Argument {
  const char* name = "";
  TensorDesc desc{};
  Use use = Use::none;
  /// May be the very memory of an output, or of an input, if both have this flag and one layout.
  bool in_place = false;
  int index = -1;  ///< In a list such as `srcs`.

  bool is_output() const { return use == Use::output || use == Use::optional_output; }
  bool is_optional() const { return use == Use::optional_input || use == Use::optional_output; }
  std::string label() const {
    return index < 0 ? name : std::string(name) + "[" + std::to_string(index) + "]";
  }
};

using Arguments = std::vector<Argument>;
using Slots = std::span<void* const>;

}  // namespace treadle::detail
