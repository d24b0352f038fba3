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
  /// Kept for a matmul that chooses its routines at each call.
  PlanOptions options{};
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
std::shared_ptr<PlanState> describe(const Engine& engine, Op op) {
  auto state = std::make_shared<PlanState>(PlanState{engine, std::move(op), {}, {}, {}});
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
std::shared_ptr<PlanState> validate(const Engine& engine, const Op& op) {
  Op complete = Traits<Op>::complete(op);
  if constexpr (requires { &Traits<Op>::choose_weights; }) {
    Traits<Op>::choose_weights(complete, *engine.device());
  }
  return describe(engine, std::move(complete));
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

template <class Op>
void choose(PlanState& state, const PlanOptions& options) {
  const Planner planner{*state.engine.device(), options};
  Choice choice(planner);
  ask<Op>(choice, state);
  if (!choice.routine) refuse(Traits<Op>::name, state.engine, choice, options);
  state.routine = std::move(choice.routine);
  state.implementation = std::move(choice.implementation);
  if (const std::size_t bytes = state.routine->scratch_bytes()) {
    if (bytes > max_tensor_bytes - scratch_alignment) {
      fail(ErrorCode::limit_exceeded, "{}: {} needs {} bytes of scratch; the limit is 2^62",
           Traits<Op>::name, state.implementation, bytes);
    }
    state.scratch_bytes = bytes + scratch_alignment;
  }
}

/// The routine for the first `rows` rows of `whole`, which is `planned` at a call's size.
std::unique_ptr<const Routine> plan_rows(const PlanState& planned, const PlanState& whole,
                                         std::int64_t rows, bool may_stage = true) {
  PlanState part{whole.engine, whole.op, whole.arguments, {}, {}};
  Traits<Matmul>::cut_rows(planned.arguments, rows, part.arguments);
  if (!planned.options.only.empty() && may_stage) {
    // What the caller named for the typical rows may refuse these, and a call must not.
    const Planner planner{*whole.engine.device(), planned.options};
    Choice choice(planner);
    ask<Matmul>(choice, part);
    if (choice.routine) return std::move(choice.routine);
  }
  // A call must not load a library, nor wait for its heuristics.
  PlanOptions options{.exclude = planned.options.exclude};
  options.exclude.emplace_back("cublaslt");
  if (!may_stage) options.exclude.emplace_back("staged");
  choose<Matmul>(part, options);
  return std::move(part.routine);
}

/// Makes room for the typical number of rows, for half of it, and so on.
void reserve_for_any_rows(PlanState& state) {
  for (std::int64_t rows = Traits<Matmul>::rows_of(std::get<Matmul>(state.op)); rows > 0;
       rows /= 2) {
    if (const std::size_t bytes = plan_rows(state, state, rows)->scratch_bytes()) {
      state.scratch_bytes = std::max(state.scratch_bytes, bytes + scratch_alignment);
    }
  }
}

/// A plan for one call's rows. If they need more scratch than `planned` has, they run in parts.
std::shared_ptr<const PlanState> with_rows(const PlanState& planned, std::int64_t rows) {
  const auto& op = std::get<Matmul>(planned.op);
  const auto whole = describe(planned.engine, Traits<Matmul>::with_rows(op, rows));
  const std::size_t room = std::max(planned.scratch_bytes, scratch_alignment) - scratch_alignment;
  std::vector<std::pair<std::int64_t, std::unique_ptr<const Routine>>> parts;
  for (std::int64_t done = 0, count = 0; done < rows; done += count) {
    count = rows - done;
    auto routine = plan_rows(planned, *whole, count);
    // Many small parts would cost more than a copy of the factors gains.
    if (routine->scratch_bytes() > room && count / 16 > Traits<Matmul>::rows_of(op)) {
      routine = plan_rows(planned, *whole, count, false);
    }
    // The call's strides may need a copy where the plan's did not, and then no part has room for
    // it.
    for (const bool may_stage : {true, false}) {
      if (!may_stage && routine->scratch_bytes() > room)
        routine = plan_rows(planned, *whole, count = rows - done, false);
      for (std::int64_t fewer = Traits<Matmul>::rows_of(op);
           fewer > 0 && routine->scratch_bytes() > room; fewer /= 2) {
        if (fewer < count) routine = plan_rows(planned, *whole, count = fewer, may_stage);
      }
    }
    if (routine->scratch_bytes() > room)
      fail(ErrorCode::unsupported, "matmul: a row outgrows the plan's scratch");
    parts.emplace_back(done, std::move(routine));
  }
  const auto run = [&planned, &sized = whole->arguments,
                    parts = std::make_shared<decltype(parts)>(std::move(parts))](const Call& call) {
    for (const auto& [first, routine] : *parts) {
      const auto slots = Traits<Matmul>::skip_rows(planned.arguments, sized, call.slots, first);
      routine->run({call.queue, slots, call.scratch});
    }
  };
  whole->routine = routine_of(run, room);
  whole->implementation = planned.implementation;
  whole->scratch_bytes = planned.scratch_bytes;
  return whole;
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

/// Throws the exception that is being handled again, as an error that names the primitive.
[[noreturn]] void rethrow_for(std::string_view primitive) {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "{}: the host is out of memory", primitive);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (message.starts_with("tensor: ")) {
      fail(error.code(), "{}: an inferred or intermediate {}", primitive, message);
    }
    if (message.starts_with("buffer: "))
      fail(error.code(), "{}: the scratch {}", primitive, message);
    if (message.starts_with("scratch: ")) fail(error.code(), "{}: the {}", primitive, message);
    throw;
  }
}

template <class Op>
void check_and_start(const PlanState& state, const Stream& stream, const typename Op::Args& args,
                     Scratch scratch, void* events) {
  constexpr std::string_view primitive = Traits<Op>::name;
  check_stream(primitive, state.engine, stream, events);
  const std::vector<void*> slots = flatten(primitive, Traits<Op>::fields(args), state.arguments);
  check_call(primitive, state.arguments, slots);
  check_scratch(primitive, state.arguments, slots, scratch, state.scratch_bytes);
  if (verbose()) {
    // With the comment on a line of its own, the log is a suite file.
    const std::string lines = text("# {} on {}\n{}\n", state.implementation, state.engine.name(),
                                   Traits<Op>::line(std::get<Op>(state.op), slots));
    std::fputs(lines.c_str(), stderr);
  }
  start(state, stream, slots, scratch, events);
}

}  // namespace

template <class Op>
std::shared_ptr<const PlanState> Primitive<Op>::plan(const Engine& engine, const Op& op,
                                                     const PlanOptions& options) try {
  const auto state = validate(engine, op);
  choose<Op>(*state, options);
  if constexpr (std::is_same_v<Op, Matmul>) {
    if (op.runtime_rows) {
      state->options = options;
      reserve_for_any_rows(*state);
    }
  }
  return state;
} catch (...) {
  rethrow_for(Traits<Op>::name);
}

template <class Op>
std::vector<Verdict> Primitive<Op>::explain(const Engine& engine, const Op& op,
                                            const PlanOptions& options) try {
  const Planner planner{*engine.device(), options};
  Choice choice(planner, true);
  ask<Op>(choice, *validate(engine, op));
  return choice.verdicts();
} catch (...) {
  rethrow_for(Traits<Op>::name);
}

template <class Op>
const Op& Primitive<Op>::op(const PlanState& state) {
  return std::get<Op>(state.op);
}

template <class Op>
void Primitive<Op>::run(const PlanState& state, const Stream& stream, const typename Op::Args& args,
                        Scratch scratch, void* events) try {
  if constexpr (std::is_same_v<Op, Matmul>) {
    const std::int64_t rows = Traits<Op>::rows_of(op(state), args);
    if (rows != Traits<Op>::rows_of(op(state))) {
      return check_and_start<Op>(*with_rows(state, rows), stream, args, scratch, events);
    }
  }
  check_and_start<Op>(state, stream, args, scratch, events);
} catch (...) {
  rethrow_for(Traits<Op>::name);
}

#include "core/instances-inl.hpp"

}  // namespace treadle::detail

namespace treadle {

const Engine& PlanBase::engine() const { return state_->engine; }
const std::string& PlanBase::implementation() const { return state_->implementation; }
std::size_t PlanBase::scratch_bytes() const { return state_->scratch_bytes; }

}  // namespace treadle
