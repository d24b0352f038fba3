// From an operation to a plan, and from a call to the plan's routine.

#include "treadle/plan.hpp"

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "core/check_call.hpp"
#include "core/choose.hpp"
#include "core/fail.hpp"
#include "core/operation.hpp"
#include "core/overlap.hpp"
#include "core/slots.hpp"
#include "ops/traits.hpp"
#include "reference/reference.hpp"

namespace treadle::detail {

struct PlanState {
  Engine engine;
  Operation op;
  Arguments arguments;
  std::unique_ptr<const Routine> routine;
  std::string implementation;
  /// With room to align whatever the caller supplies.
  std::size_t scratch_bytes = 0;
};

namespace {

bool verbose() {
  static const bool on = [] {
    const char* value = std::getenv("TREADLE_VERBOSE");
    return value != nullptr && *value != '\0' && std::string_view(value) != "0";
  }();
  return on;
}

template <class Op>
std::shared_ptr<PlanState> validate(const Engine& engine, const Op& op) {
  auto state = std::make_shared<PlanState>(PlanState{engine, Traits<Op>::complete(op), {}, {}, {}});
  state->arguments = Traits<Op>::arguments(std::get<Op>(state->op));
  for (const Argument& argument : state->arguments) {
    if (argument.use == Use::output && overlaps_itself(argument.desc)) {
      invalid("{}: {} has strides {}; an output's elements must not share an address",
              Traits<Op>::name, argument.label(), to_string(argument.desc.strides()));
    }
  }
  return state;
}

template <class Op>
void ask(Choice& choice, const PlanState& state) {
  choice.ask_list(Traits<Op>::problem(std::get<Op>(state.op), state.arguments));
  // The reference reads the operation itself, so that it shares no lowering with the kernels.
  if (state.engine.kind() == EngineKind::cpu && choice.should_ask("reference")) {
    choice.record("reference", reference::plan(choice.planner(), state.op, state.arguments));
  }
}

[[noreturn]] void refuse(std::string_view primitive, const Engine& engine, const Choice& choice,
                         const PlanOptions& options) {
  std::string message =
      text("{}: no implementation on {} accepts the request", primitive, engine.name());
  for (const std::string& name : options.only) message += text(" (asked for '{}')", name);
  for (const Verdict& verdict : choice.verdicts()) {
    message += text("; {}: {}", verdict.implementation, verdict.reason);
  }
  throw Error(ErrorCode::unsupported, message);
}

void check_stream(std::string_view primitive, const Engine& engine, const Stream& stream,
                  const void* events) {
  const Device& own = *engine.device();
  const Device& other = *stream.engine().device();
  if (&own != &other && (own.kind != other.kind || !own.shares_memory_with(other))) {
    invalid("{}: stream is of the engine {}; it must be of the plan's engine {}{}", primitive,
            other.name, own.name, own.name == other.name ? " and context" : "");
  }
  if (events != nullptr && own.kind != EngineKind::sycl) {
    invalid("{}: the plan's engine is {}; events need a sycl engine", primitive, own.name);
  }
}

void* stream_scratch(const Stream& stream, std::size_t bytes) {
  std::vector<Buffer>& blocks = stream.queue().scratch;
  const std::size_t held = blocks.empty() ? 0 : blocks.back().bytes();
  if (held < bytes) {
    if (stream.engine().kind() == EngineKind::cpu) blocks.clear();
    // Growing by half at least keeps all blocks together within three times the last.
    blocks.emplace_back(stream.engine(), std::max(bytes, held + held / 2));
  }
  return blocks.back().data();
}

void start(const PlanState& state, const Stream& stream, Slots slots, Scratch scratch,
           void* events) {
  Queue& queue = stream.queue();
  std::unique_lock lock(queue.scratch_mutex, std::defer_lock);
  Buffer temporary;
  if (state.scratch_bytes > 0 && scratch.data == nullptr) {
    // A CPU call holds the lock until it ends, and after a fork its holder may be gone.
    if (state.engine.kind() != EngineKind::cpu) {
      lock.lock();
    } else if (!lock.try_lock()) {
      temporary = Buffer(state.engine, state.scratch_bytes);
    }
    scratch = {lock ? stream_scratch(stream, state.scratch_bytes) : temporary.data(),
               state.scratch_bytes};
  }
  std::align(scratch_alignment, state.routine->scratch_bytes(), scratch.data, scratch.bytes);
  queue.start(*state.routine, {queue, slots, static_cast<std::byte*>(scratch.data)},
              lock.owns_lock(), events);
}

[[noreturn]] void out_of_memory(std::string_view primitive) {
  fail(ErrorCode::out_of_memory, "{}: the host is out of memory", primitive);
}

}  // namespace

template <class Op>
std::shared_ptr<const PlanState> Primitive<Op>::plan(const Engine& engine, const Op& op,
                                                     const PlanOptions& options) try {
  const auto state = validate(engine, op);
  const Planner planner{*engine.device(), options};
  Choice choice(planner);
  ask<Op>(choice, *state);
  if (!choice.routine) refuse(Traits<Op>::name, engine, choice, options);
  state->routine = std::move(choice.routine);
  state->implementation = std::move(choice.implementation);
  if (const std::size_t bytes = state->routine->scratch_bytes()) {
    state->scratch_bytes = bytes + scratch_alignment;
  }
  return state;
} catch (const std::bad_alloc&) {
  out_of_memory(Traits<Op>::name);
}

template <class Op>
std::vector<Verdict> Primitive<Op>::explain(const Engine& engine, const Op& op,
                                            const PlanOptions& options) {
  const Planner planner{*engine.device(), options};
  Choice choice(planner, true);
  ask<Op>(choice, *validate(engine, op));
  return choice.verdicts();
}

template <class Op>
const Op& Primitive<Op>::op(const PlanState& state) {
  return std::get<Op>(state.op);
}

template <class Op>
void Primitive<Op>::run(const PlanState& state, const Stream& stream, const typename Op::Args& args,
                        Scratch scratch, void* events) try {
  constexpr std::string_view primitive = Traits<Op>::name;
  check_stream(primitive, state.engine, stream, events);
  const std::vector<void*> slots = flatten(primitive, Traits<Op>::fields(args), state.arguments);
  check_call(primitive, state.arguments, slots);
  check_scratch(primitive, state.arguments, slots, scratch, state.scratch_bytes);
  if (verbose()) {
    // With the comment on a line of its own, the log is a suite file.
    const std::string lines = text("# {} on {}\n{}\n", state.implementation, state.engine.name(),
                                   Traits<Op>::line(op(state), slots));
    std::fputs(lines.c_str(), stderr);
  }
  start(state, stream, slots, scratch, events);
} catch (const std::bad_alloc&) {
  out_of_memory(Traits<Op>::name);
}

#include "core/instances-inl.hpp"

}  // namespace treadle::detail

namespace treadle {

const Engine& PlanBase::engine() const { return state_->engine; }
const std::string& PlanBase::implementation() const { return state_->implementation; }
std::size_t PlanBase::scratch_bytes() const { return state_->scratch_bytes; }

}  // namespace treadle
