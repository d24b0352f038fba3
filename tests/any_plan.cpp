#include "any_plan.hpp"

#include "core/slots.hpp"
#include "ops/traits.hpp"
#include "test_data.hpp"

namespace treadle::test {
namespace {

using detail::Traits;

/// Null if the arguments have none.
template <class Args>
std::vector<const void*>* list_in(Args& args) {
  if constexpr (requires { args.srcs; }) {
    return &args.srcs;
  } else if constexpr (requires { args.post_ops; }) {
    return &args.post_ops;
  }
  return nullptr;
}

template <class Op>
void adopt(AnyPlan& any, const Plan<Op>& planned) {
  any.arguments = Traits<Op>::arguments(planned.op());
  any.implementation = planned.implementation();
  any.scratch_bytes = planned.scratch_bytes();
  typename Op::Args blank;
  any.has_a_list = list_in(blank) != nullptr;
  any.run = [planned](const Stream& stream, const AnyCall& call) {
    typename Op::Args args;
    detail::unflatten(call.slots, Traits<Op>::fields(args));
    if constexpr (std::is_same_v<Op, Matmul>) {
      args.rows = call.rows;
      if (planned.op().runtime_rows && !call.rows) args.rows = Traits<Op>::rows_of(planned.op());
    }
    if (call.lengthens_a_list) list_in(args)->push_back(nullptr);
    planned(stream, args, call.scratch);
  };
}

}  // namespace

std::string_view primitive_name(const detail::Operation& op) {
  return std::visit([]<class Op>(const Op&) { return Traits<Op>::name; }, op);
}

AnyPlan::AnyPlan(const Engine& engine, const detail::Operation& op, const PlanOptions& options) {
  std::visit([&](const auto& typed) { adopt(*this, plan(engine, typed, options)); }, op);
}

CallMemory::CallMemory(const AnyPlan& planned, const cli::Case& problem, const Stream& stream)
    : stream_(stream), slots_(planned.arguments.size()) {
  const detail::cpu::Threads one_thread({.threads = 1});
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    const detail::Argument& argument = planned.arguments[slot];
    if (argument.use == detail::Use::none) continue;
    std::vector<std::byte> values(argument.desc.bytes());
    if (!values.empty())
      cli::fill_with_data(problem, argument, slot, {}, one_thread, values.data());
    // To `unflatten` a null pointer ends the sources, so an empty tensor has an address too.
    if (values.empty()) values.resize(1);
    const Buffer& buffer = buffers_.emplace_back(stream.engine(), values.size());
    stream.copy(buffer.data(), values.data(), values.size());
    slots_[slot] = buffer.data<std::byte>() + argument.desc.origin();
  }
}

std::vector<std::byte> CallMemory::content() const {
  std::vector<std::byte> all;
  for (const Buffer& buffer : buffers_) {
    all.resize(all.size() + buffer.bytes());
    stream_.copy(all.data() + all.size() - buffer.bytes(), buffer.data(), buffer.bytes());
  }
  return all;
}

}  // namespace treadle::test
