#pragma once

// A plan of any operation, called through the public API, and memory for its calls.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "case.hpp"
#include "core/argument.hpp"

namespace treadle::test {

/// As messages give it: "group_norm".
std::string_view primitive_name(const detail::Operation& op);

struct AnyCall {
  std::vector<void*> slots;
  Scratch scratch{};
  /// For a matmul with `runtime_rows`. Default: the typical number.
  std::optional<std::int64_t> rows{};
  /// Puts one pointer too many in the list of sources, or else of post-ops' operands.
  bool lengthens_a_list = false;
};

struct AnyPlan {
  /// Throws as `plan` does.
  AnyPlan(const Engine& engine, const detail::Operation& op, const PlanOptions& options = {});

  detail::Arguments arguments;
  std::string implementation;
  std::size_t scratch_bytes = 0;
  bool has_a_list = false;
  std::function<void(const Stream&, const AnyCall&)> run;
};

/// Memory for every argument of a plan, the optional ones too.
class CallMemory {
 public:
  /// All of it holds the values that the checker would give the problem's inputs.
  CallMemory(const AnyPlan& planned, const cli::Case& problem, const Stream& stream);

  AnyCall call() const { return {slots_}; }
  /// Every byte of every argument, once the stream has finished.
  std::vector<std::byte> content() const;

 private:
  Stream stream_;
  std::vector<Buffer> buffers_;
  std::vector<void*> slots_;
};

}  // namespace treadle::test
