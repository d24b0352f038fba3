// The promises about threads, for every operation.

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <set>
#include <thread>

#include "any_plan.hpp"
#include "benchdnn/reader.hpp"
#include "cpu/threads.hpp"
#include "engines.hpp"

namespace treadle::test {
namespace {

const std::vector<cli::Case>& divisible_problems() {
  static const auto all = cli::read_suite(std::filesystem::path(TREADLE_PROBLEMS) / "threads.txt");
  return all;
}

bool same_bytes(const std::vector<std::byte>& a, const std::vector<std::byte>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size()) == 0;
}

/// All the memory of a call, after it.
std::vector<std::byte> result_of(const AnyPlan& planned, const cli::Case& problem,
                                 const Stream& stream) {
  const CallMemory memory(planned, problem, stream);
  planned.run(stream, memory.call());
  return memory.content();
}

std::vector<std::byte> result_on(const Engine& engine, const cli::Case& problem) {
  return result_of(AnyPlan(engine, problem.op), problem, Stream(engine));
}

bool holds_in_a_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(Concurrency, EveryOperationGivesTheSameBitsAtAnyThreadCount) {
  std::int64_t tasks = 0;
  const auto backwards = [&](std::int64_t count, const std::function<void(std::int64_t)>& task) {
    for (tasks += count; count-- > 0;) task(count);
  };
  const Engine alone = Engine::cpu({.threads = 1});
  const std::vector<Engine> others{Engine::cpu({.threads = 2}), Engine::cpu({.threads = 3}),
                                   Engine::cpu({.threads = 16}),
                                   Engine::cpu({.threads = 4, .parallel_for = backwards})};
  std::set<std::size_t> operations;
  for (const cli::Case& problem : divisible_problems()) {
    const std::vector<std::byte> expected = result_on(alone, problem);
    tasks = 0;
    for (const Engine& engine : others) {
      EXPECT_TRUE(same_bytes(result_on(engine, problem), expected))
          << engine.description() << ": " << problem.line;
    }
    EXPECT_GT(tasks, 1) << "too small to be shared: " << problem.line;
    operations.insert(problem.op.index());
  }
  EXPECT_EQ(operations.size(), std::variant_size_v<detail::Operation>);
}

TEST(Concurrency, AChildWorksThoughAThreadWasInACallAtTheFork) {
  std::optional<Stream> stream(Engine::cpu({.threads = 3}));
  // It has scratch, so a call holds the stream's lock as well as the engine's threads.
  const cli::Case problem = cli::read_line("--gnorm --tag=aBc16b g3mb1ic18iw9001")[0];
  std::optional<AnyPlan> planned(std::in_place, stream->engine(), problem.op);
  ASSERT_GT(planned->scratch_bytes, 0U);
  const std::vector<std::byte> expected = result_of(*planned, problem, *stream);
  const auto works = [&] { return same_bytes(result_of(*planned, problem, *stream), expected); };

  const CallMemory memory(*planned, problem, *stream);
  const std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) planned->run(*stream, memory.call());
  });
  for (int i = 0; i < 5; ++i) {
    EXPECT_TRUE(holds_in_a_child([&] { return works() && holds_in_a_child(works); }));
  }
}

TEST(Concurrency, AChildCanDestroyItsParentsEngine) {
  std::optional<Engine> engine = Engine::cpu({.threads = 3});
  result_on(*engine, divisible_problems()[0]);
  EXPECT_TRUE(holds_in_a_child([&] {
    engine.reset();
    return true;
  }));
}

TEST(Concurrency, TheThreadCountFollowsTheAffinityMask) {
  EXPECT_TRUE(holds_in_a_child([] {
    unsetenv("TREADLE_NUM_THREADS");
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one) == 0 &&
           Engine::cpu().description().starts_with("1 thread,");
  }));
}

// A busy neighbour keeps a thread waiting. Here it waits until all other tasks are done, so the
// call ends only if the other thread takes over the rest of its share.
TEST(Concurrency, AThreadThatIsKeptWaitingHoldsUpOnlyItsTask) {
  for (const bool holds_the_caller : {false, true}) {
    constexpr int tasks = 100;
    const std::thread::id caller = std::this_thread::get_id();
    std::atomic<int> held = 0;
    std::atomic<int> done = 0;
    alarm(120);  // Ends the program if the call hangs.
    detail::cpu::Threads({.threads = 2}).run(tasks, [&](std::int64_t) {
      if ((std::this_thread::get_id() == caller) == holds_the_caller) {
        for (++held; done < tasks - 1;) std::this_thread::yield();
      } else {
        while (held == 0) std::this_thread::yield();
      }
      ++done;
    });
    alarm(0);
    EXPECT_EQ(held, 1);
    EXPECT_EQ(done, tasks);
  }
}

using ManyCallers = OnEachEngine;

// Two threads share a stream and its scratch, and two have their own.
TEST_P(ManyCallers, ShareEveryOperationsPlan) {
  for (const cli::Case& problem : divisible_problems()) {
    const AnyPlan planned(engine(), problem.op);
    const std::vector<std::byte> expected = result_of(planned, problem, stream());
    std::vector<std::pair<Stream, CallMemory>> callers;
    for (const Stream& own : {stream(), stream(), Stream(engine()), Stream(engine())}) {
      callers.emplace_back(own, CallMemory(planned, problem, own));
    }
    std::vector<std::jthread> threads;
    threads.reserve(callers.size());
    for (const auto& caller : callers) {
      threads.emplace_back([&] { planned.run(caller.first, caller.second.call()); });
    }
    threads.clear();
    for (const auto& [own, memory] : callers) {
      EXPECT_TRUE(same_bytes(memory.content(), expected)) << problem.line;
    }
  }
}

// SYCL would compile each kernel for this alone. `Sharing` covers its queues.
INSTANTIATE_TEST_SUITE_P(With, ManyCallers, testing::Values("cpu", "cuda"), engine_label);

}  // namespace
}  // namespace treadle::test
