// Valid operations with something broken. Each gets an error that names the cause, or is planned
// at once and runs. docs/testing.md says how to run more of them, and one alone.

#include <algorithm>
#include <filesystem>
#include <optional>

#include "any_plan.hpp"
#include "benchdnn/reader.hpp"
#include "breaker.hpp"
#include "core/fail.hpp"

namespace treadle::test {
namespace {

using detail::Argument;
using detail::text;
using detail::Use;

/// The tests' problems, with a list for each operation.
std::vector<std::vector<cli::Case>> valid_problems() {
  std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(TREADLE_PROBLEMS),
                                           {});
  std::ranges::sort(files);
  std::vector<std::vector<cli::Case>> lists(std::variant_size_v<detail::Operation>);
  for (const std::filesystem::path& file : files) {
    for (cli::Case& problem : cli::read_suite(file)) {
      if (!problem.skip.empty() || !problem.unsupported.empty()) continue;
      lists[problem.op.index()].push_back(std::move(problem));
    }
  }
  return lists;
}

bool has_any(std::string_view message, const std::vector<std::string>& words) {
  return std::ranges::any_of(
      words, [&](const std::string& word) { return message.find(word) != std::string_view::npos; });
}

/// A message starts with its subject, names one of `arguments`, and states a rule. A limit names
/// itself.
void judge_refusal(const Error& error, std::string_view subject,
                   const std::vector<std::string>& arguments, RequestLog& log) {
  const std::string_view message = error.what();
  const std::string_view rest = message.substr(std::min(subject.size(), message.size()));
  const bool is_clear = error.code() == ErrorCode::limit_exceeded
                            ? has_any(rest, {"limit"})
                            : error.code() == ErrorCode::invalid_argument &&
                                  has_any(rest, arguments) && has_any(rest, {"must", "needs"});
  if (message.starts_with(subject) && rest.starts_with(": ") && is_clear) return;
  log.fault(text("the refusal is '{}'", message));
}

/// Whether a call takes no time to speak of.
bool is_small(const AnyPlan& planned, const detail::Operation& op) {
  // Each element of this gradient may cost the square of the window.
  const auto* lrn = std::get_if<LrnBackward>(&op);
  if (lrn != nullptr && lrn->size > 9 && lrn->src.elements() > 256) return false;
  return planned.scratch_bytes < 1 << 22 && std::ranges::all_of(
                                                planned.arguments,
                                                [](const Argument& argument) {
                                                  return argument.desc.bytes() < 1 << 16 &&
                                                         argument.desc.elements() < 1 << 13;
                                                });
}

/// Makes a mistake in a call. Returns the name that its refusal must have, or nothing if the draw
/// does not suit the plan.
std::optional<std::string> break_call(const AnyPlan& planned, AnyCall& call, RequestDraws& draws,
                                      RequestLog& log) {
  const int slot = draws.below(call.slots.size());
  const Argument& argument = planned.arguments[slot];
  const bool has_elements = argument.use != Use::none && argument.desc.elements() > 0;
  const int other = draws.below(call.slots.size());
  const Argument& second = planned.arguments[other];
  const auto mistake = [&](const std::string& name, std::string_view what) {
    log.note(text("; in the call, {} {}", name, what));
    return name;
  };
  switch (draws.below(7)) {
    case 0:
      if (!has_elements || argument.is_optional()) break;
      call.slots[slot] = nullptr;
      return mistake(argument.name, "is null");
    case 1:
      if (!has_elements || size_of(argument.desc.dtype()) == 1) break;
      call.slots[slot] = static_cast<std::byte*>(call.slots[slot]) + 1;
      return mistake(argument.name, "is misaligned");
    case 2:
      if (argument.use != Use::none || *argument.name == '\0') break;
      call.slots[slot] = &log;
      return mistake(argument.name, "is not expected");
    case 3:
      if (!has_elements || !argument.is_output() || other == slot || second.use == Use::none ||
          second.desc.elements() == 0 || (argument.in_place && second.in_place)) {
        break;
      }
      call.slots[slot] = call.slots[other];
      return mistake(argument.name, text("is {}", second.label()));
    case 4:
      if (!has_elements || planned.scratch_bytes == 0) break;
      call.scratch = {call.slots[slot], planned.scratch_bytes - draws.below(2)};
      return mistake("scratch", text("is {}, of {} bytes", argument.label(), call.scratch.bytes));
    case 5:
      if (!planned.has_a_list) break;
      call.lengthens_a_list = true;
      return mistake("s has ", "one pointer too many");
    default:
      if (!std::string_view(log.request.data()).starts_with("--matmul")) break;
      call.rows = draws.one_in(2) ? -1 : INT64_MAX;
      return mistake("rows", text("is {}", *call.rows));
  }
  return std::nullopt;
}

void try_calls(const AnyPlan& planned, const cli::Case& problem, const Stream& stream,
               RequestDraws& draws, RequestLog& log) {
  const CallMemory memory(planned, {.op = problem.op}, stream);
  AnyCall call = memory.call();
  std::optional<std::string> named;
  while (!named && !draws.one_in(8)) named = break_call(planned, call, draws, log);
  if (named) {
    const std::vector<std::byte> before = memory.content();
    try {
      planned.run(stream, call);
      log.fault("the call was accepted");
    } catch (const Error& error) {
      judge_refusal(error, primitive_name(problem.op), {*named}, log);
      ++log.refused_calls;
    }
    const std::vector<std::byte> after = memory.content();
    if (std::memcmp(before.data(), after.data(), after.size()) != 0) log.fault("the call wrote");
  }
  // SYCL would compile a kernel.
  if (stream.engine().kind() == EngineKind::sycl) return;
  log.note(text("; then {} runs", planned.implementation));
  planned.run(stream, memory.call());
  stream.wait();
  ++log.ran;
}

void try_request(cli::Case problem, const Stream& stream, RequestDraws& draws, RequestLog& log) {
  log.note(problem.line);
  try {
    do {
      break_operation(problem.op, draws, log);
    } while (draws.one_in(3));
  } catch (const Error& error) {
    ++log.refused;
    return judge_refusal(error, "tensor", {"dims", "strides", "dtype", "block"}, log);
  }
  std::optional<AnyPlan> planned;
  try {
    planned.emplace(stream.engine(), problem.op, PlanOptions{.exclude = {"reference"}});
  } catch (const Error& error) {
    ++log.refused;
    return judge_refusal(error, primitive_name(problem.op), member_names(problem.op), log);
  }
  ++log.accepted;
  if (is_small(*planned, problem.op)) try_calls(*planned, problem, stream, draws, log);
}

TEST(Invalid, RequestsAreRefusedByNameOrRun) {
  const std::vector<std::vector<cli::Case>> lists = valid_problems();
  for (const std::vector<cli::Case>& list : lists) {
    ASSERT_FALSE(list.empty());
    const detail::Operation& op = list[0].op;
    ASSERT_EQ(std::ssize(member_names(op)), member_count(op))
        << "breaker.cpp lacks a member of " << primitive_name(op);
  }
  std::optional<Stream> stream;
  const auto open = [&] {
    const char* name = std::getenv("TREADLE_TEST_ENGINE");
    stream.emplace(name != nullptr ? Engine::open(name) : Engine::cpu({.threads = 1}));
  };
  const RequestLog log = run_confined(10'000, open, [&](RequestLog& present) {
    RequestDraws draws(present.seed);
    try_request(draws.among(lists[present.seed % lists.size()]), stream.value(), draws, present);
  });
  EXPECT_EQ(log.faults, 0);
  if (log.refused + log.accepted < 1000) return;
  EXPECT_GT(std::min({log.refused, log.accepted, log.refused_calls}), 0);
}

}  // namespace
}  // namespace treadle::test
