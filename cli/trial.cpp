#include "trial.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>
#include <vector>

#include "core/slots.hpp"
#include "judge.hpp"
#include "ops/traits.hpp"
#include "region.hpp"
#include "test_data.hpp"
#include "treadle/transfer.hpp"

namespace treadle::cli {
namespace {

using detail::Argument;
using detail::Use;

const detail::cpu::Threads& host_threads() {
  static const detail::cpu::Threads threads({});
  return threads;
}

/// A plan behind the public API, whatever its operation.
struct Runner {
  detail::Operation op;
  detail::Arguments arguments;
  std::string implementation;
  std::size_t scratch_bytes = 0;
  /// Returns the call with these pointers.
  std::function<std::function<void()>(detail::Slots, Scratch)> bind;
  std::function<void()> replan;
};

template <class Op>
typename Op::Args args_from(detail::Slots slots, typename Op::Args args = {}) {
  detail::unflatten(slots, detail::Traits<Op>::fields(args));
  return args;
}

template <class Op>
Runner make_runner(const Op& op, const Stream& stream, const Case& problem) {
  const PlanOptions& options = problem.plan_options;
  const Plan<Op> planned = plan(stream.engine(), op, options);
  Op called = planned.op();
  typename Op::Args sizes;
  if constexpr (std::is_same_v<Op, Matmul>) {
    if (op.runtime_rows) {
      called = detail::Traits<Op>::with_rows(called, problem.rows);
      sizes.rows = problem.rows;
    }
  }
  return {called,
          detail::Traits<Op>::arguments(called),
          planned.implementation(),
          planned.scratch_bytes(),
          [=](detail::Slots slots, Scratch scratch) {
            return [=, args = args_from<Op>(slots, sizes)] { planned(stream, args, scratch); };
          },
          [=] { plan(stream.engine(), op, options); }};
}

Runner make_runner(const Reorder& op, const Stream& from, const Stream& to,
                   const PlanOptions& options) {
  const Transfer transfer = plan(from.engine(), to.engine(), op, options);
  return {op,
          detail::Traits<Reorder>::arguments(op),
          transfer.reorder().implementation(),
          0,
          [=](detail::Slots slots, Scratch) {
            return [=, args = args_from<Reorder>(slots)] { transfer(from, to, args); };
          },
          [=] { plan(from.engine(), to.engine(), op, options); }};
}

/// Whether the call adds to what `slot` holds. `output` is the slot of its main result.
bool adds_to(const detail::Operation& op, int slot, int output) {
  if (const auto* rnn = std::get_if<RnnBackward>(&op)) {
    return rnn->accumulate && slot >= detail::RnnSlots::diff_weights_layer;
  }
  const auto sums = [&](const auto& typed) {
    if constexpr (requires { typed.post_ops; }) {
      return slot == output && std::ranges::any_of(typed.post_ops, [](const PostOp& post_op) {
               return std::holds_alternative<SumPostOp>(post_op);
             });
    }
    return false;
  };
  return std::visit(sums, op);
}

template <class Op>
Work work_of(const Op& op, const detail::Arguments& arguments) {
  using detail::ContractionProblem;
  if constexpr (std::is_base_of_v<detail::ContractionSlots, detail::Traits<Op>>) {
    const ContractionProblem problem = detail::Traits<Op>::problem(op, arguments);
    // Each element of the narrow tensor meets all the weights of its channel.
    using Form = ContractionProblem::Form;
    const int narrow = problem.form == Form::scatter   ? problem.a.slot
                       : problem.form == Form::weights ? problem.b.slot
                                                       : problem.dst;
    double operations =
        2.0 * problem.desc(narrow).elements() *
        (problem.form == Form::scatter ? problem.other_channels() : problem.a_channels());
    const auto axes = problem.weight_axes();
    const Dims& weights = problem.desc(axes.slot).dims();
    for (int axis = axes.first_tap; axis < weights.size(); ++axis) operations *= weights[axis];
    return {operations, problem.desc(problem.a.slot).dtype(), problem.desc(problem.b.slot).dtype()};
  } else if constexpr (std::is_base_of_v<detail::RnnSlots, detail::Traits<Op>>) {
    // Each step of each sequence meets every weight once, or twice going backward.
    const double weights =
        op.weights_layer.elements() + op.weights_deeper.elements() + op.weights_iter.elements();
    return {(std::is_same_v<Op, Rnn> ? 2 : 4) * weights * op.src_layer.dims()[0] *
                op.src_layer.dims()[1],
            op.src_layer.dtype(), op.weights_iter.dtype()};
  }
  return {};
}

}  // namespace

Engine with_cache(const Engine& engine, std::size_t cache_bytes) {
  if (engine.kind() != EngineKind::cpu || cache_bytes == 0) return engine;
  const std::string& name = engine.name();
  return Engine::cpu({.isa = name.substr(name.find(':') + 1), .cache_bytes = cache_bytes});
}

struct Trial::State {
  /// Where an argument's first element is. The region is -1 if the call has no such argument.
  struct Place {
    int region = -1;
    std::size_t offset = 0;
  };

  State(const Case& problem, const Stream& stream, const TrialOptions& options);

  /// Each argument's pointer, given where its region is.
  template <class Base>
  std::vector<void*> slots(const Base& base) const {
    std::vector<void*> pointers;
    pointers.reserve(places.size());
    for (const auto [region, offset] : places) {
      pointers.push_back(region < 0 ? nullptr : static_cast<std::byte*>(base(region)) + offset);
    }
    return pointers;
  }
  std::vector<void*> engine_slots() const {
    return slots([&](int region) { return regions[region].memory(); });
  }

  Stream stream;
  Runner runner;
  std::vector<Region> regions;
  std::vector<Place> places;
  std::size_t bytes = 0;
  std::function<void()> call;
};

Trial::State::State(const Case& problem, const Stream& stream, const TrialOptions& options)
    : stream(stream) {
  const Stream& from = problem.cross_engine == CrossEngine::cpu2gpu ? host_stream() : stream;
  const Stream& to = problem.cross_engine == CrossEngine::gpu2cpu ? host_stream() : stream;
  if (problem.cross_engine == CrossEngine::none) {
    runner =
        std::visit([&](const auto& op) { return make_runner(op, stream, problem); }, problem.op);
  } else {
    runner = make_runner(std::get<Reorder>(problem.op), from, to, problem.plan_options);
  }

  const detail::Arguments& arguments = runner.arguments;
  const auto first = [&](Use use) {
    return static_cast<int>(std::ranges::find(arguments, use, &Argument::use) - arguments.begin());
  };
  const int input = first(Use::input);
  const int output = first(Use::output);
  const bool in_place =
      problem.in_place && problem.cross_engine == CrossEngine::none &&
      arguments[output].desc.same_layout(arguments[input].desc) &&
      size_of(arguments[output].desc.dtype()) == size_of(arguments[input].desc.dtype());

  places.resize(arguments.size());
  for (int slot = 0; slot < std::ssize(arguments); ++slot) {
    const Argument& argument = arguments[slot];
    if (argument.use == Use::none ||
        (argument.is_optional() && !problem.optional.contains(argument.name))) {
      continue;
    }
    const int size = size_of(argument.desc.dtype());
    const bool accumulates = adds_to(runner.op, slot, output);
    bytes += std::min<std::size_t>(argument.desc.elements() * size, argument.desc.bytes())
             << (accumulates ? 1 : 0);
    if (slot == output && in_place) continue;

    const bool is_misaligned = (options.misaligned_slots >> slot % 16 & 1) != 0;
    const Region& region =
        regions.emplace_back(argument.label(), slot == input ? from : to, argument.desc.bytes(),
                             is_misaligned ? options.misalignment * size : 0, options);
    places[slot] = {static_cast<int>(regions.size()) - 1, region.start + argument.desc.origin()};
    if (argument.is_output() && !accumulates) {
      // All ones is a NaN in every floating-point type.
      std::memset(region.content(), is_integer(argument.desc.dtype()) ? 0xa5 : 0xff,
                  argument.desc.bytes());
    } else {
      fill_with_data(problem, argument, slot, options, host_threads(), region.content());
    }
    region.upload();
  }
  if (in_place) places[output] = places[input];
  call = runner.bind(engine_slots(), {});
}

Trial::Trial(const Case& problem, const Stream& stream, const TrialOptions& options)
    : state_(std::make_unique<State>(problem, stream, options)) {}

Trial::~Trial() {
  try {
    state_->stream.wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the stream's next call reports it.
  }
}

const std::string& Trial::implementation() const { return state_->runner.implementation; }
std::size_t Trial::scratch_bytes() const { return state_->runner.scratch_bytes; }
std::size_t Trial::bytes() const { return state_->bytes; }
Work Trial::work() const {
  const Runner& runner = state_->runner;
  return std::visit([&](const auto& op) { return work_of(op, runner.arguments); }, runner.op);
}
const Stream& Trial::stream() const { return state_->stream; }
void Trial::run() const { state_->call(); }
void Trial::replan() const { state_->runner.replan(); }

Report Trial::check(Expected* kept) const {
  const State& state = *state_;
  const Region scratch("scratch", state.stream, scratch_bytes(), 1);
  std::memset(scratch.content(), 0xff, scratch_bytes());
  scratch.upload();
  for (const Region& region : state.regions) region.upload();
  state.runner.bind(state.engine_slots(), {scratch.memory() + scratch.start, scratch_bytes()})();

  std::vector<Buffer> after;
  after.reserve(state.regions.size());
  for (const Region& region : state.regions) after.push_back(region.download());
  Report report =
      judge(state.runner.op, state.runner.arguments,
            state.slots([&](int region) { return state.regions[region].before.data(); }),
            state.slots([&](int region) { return after[region].data(); }), host_threads(), kept);

  const auto require_unchanged = [&](const Region& region, const Buffer& now) {
    if (std::memcmp(now.data(), region.before.data(), now.bytes()) == 0) return;
    const auto* bytes = now.data<std::byte>();
    const auto* changed =
        std::mismatch(bytes, bytes + now.bytes(), region.before.data<std::byte>()).first;
    if (report.wrong++ > 0) return;
    report.failure =
        detail::text("the call wrote to byte {} of {}, which is no output's element",
                     changed - bytes - static_cast<std::ptrdiff_t>(region.start), region.name);
  };
  for (std::size_t i = 0; i < after.size(); ++i) require_unchanged(state.regions[i], after[i]);
  const Buffer used = scratch.download();
  std::memset(used.data<std::byte>() + scratch.start, 0xff, scratch_bytes());
  require_unchanged(scratch, used);
  return report;
}

}  // namespace treadle::cli
