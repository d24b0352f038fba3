#pragma once

#include "ops/contraction.hpp"
#include "treadle/ops/matmul.hpp"

namespace treadle::detail {

template <>
struct Traits<Matmul> : ContractionSlots {
  static constexpr std::string_view name = "matmul";

  static Matmul complete(Matmul op);
  /// Gives the weights a layout, if the caller has left that open.
  static void choose_weights(Matmul& op, const Device& device);
  static Arguments arguments(const Matmul& op) { return forward_arguments(op); }
  /// Takes its shapes from `arguments`, which may have fewer rows than `op`.
  static ContractionProblem problem(const Matmul& op, const Arguments& arguments);
  static std::string line(const Matmul& op, Slots slots);

  // Rows that are given at run time. `planned` are the plan's arguments, which have at least two
  // rows and so show which tensors have rows at all.
  static std::int64_t rows_of(const Matmul& op) { return op.src.dims()[op.src.rank() - 2]; }
  /// Refuses a number that is missing, negative or not expected.
  static std::int64_t rows_of(const Matmul& op, const Matmul::Args& args);
  static Matmul with_rows(Matmul op, std::int64_t rows);
  /// Keeps the first `rows` rows of each tensor, where they are.
  static void cut_rows(const Arguments& planned, std::int64_t rows, Arguments& arguments);
  /// The pointers to row `first` of a call with these `arguments`.
  static std::vector<void*> skip_rows(const Arguments& planned, const Arguments& arguments,
                                      Slots slots, std::int64_t first);
};

}  // namespace treadle::detail
