#pragma once

// Runs seeded requests in a child process with caps on memory and on processor time, so that a
// crash or a hang is reported with its request, and the others still run.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <limits>
#include <memory>
#include <random>
#include <string>

#include "sanitizers.hpp"

namespace treadle::test {

/// What a child shares with its parent.
struct RequestLog {
  std::uint64_t seed = 0;
  std::array<char, 4096> request{};
  int faults = 0;
  /// How many requests were refused, accepted, and run as well; and how many calls were refused.
  int refused = 0;
  int accepted = 0;
  int ran = 0;
  int refused_calls = 0;

  /// Adds to the description of the present request.
  void note(const std::string& text) {
    std::strncat(request.data(), text.c_str(), request.size() - 1 - std::strlen(request.data()));
  }

  void fault(const std::string& what) {
    ++faults;
    std::printf("TREADLE_TEST_SEED=%llu: %s\n    %s\n", static_cast<unsigned long long>(seed),
                what.c_str(), request.data());
    std::fflush(stdout);
  }
};

/// The draws of one request, which are the same with every standard library.
class RequestDraws {
 public:
  explicit RequestDraws(std::uint64_t seed) : random_(seed) {}

  int below(std::size_t count) { return static_cast<int>(random_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  template <class List>
  auto& among(List& list) {
    return list[below(std::size(list))];
  }

  /// Small, zero, negative, or next to a power of two.
  std::int64_t hard_number() {
    constexpr std::array powers{8, 12, 16, 20, 24, 28, 30, 31, 31, 32, 32, 36, 40, 48, 54, 58, 62};
    if (one_in(3)) return below(8) - 2;
    if (one_in(16)) return one_in(2) ? INT64_MIN : INT64_MAX;
    const std::int64_t power = std::int64_t{1} << among(powers);
    const std::int64_t near = one_in(2) ? power : power + below(3) - 1;
    return one_in(6) ? -near : near;
  }

  float hard_real() {
    using Limits = std::numeric_limits<float>;
    constexpr std::array reals{
        Limits::quiet_NaN(), Limits::infinity(), Limits::max(), Limits::denorm_min(), 0.0F, 1.0F};
    const float real = among(reals);
    return one_in(3) ? -real : real;
  }

 private:
  std::mt19937_64 random_;
};

inline std::uint64_t number_in_variable(const char* name, std::uint64_t fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::strtoull(value, nullptr, 10) : fallback;
}

/// Lets this process's data grow by no more than `bytes`. A sanitizer's allocator has its own cap.
inline void cap_memory_growth(std::size_t bytes) {
  if (is_sanitized) return;
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmData:";) continue;
  std::size_t kibibytes = 0;
  ASSERT_TRUE(status >> kibibytes);
  const rlimit cap{kibibytes * 1024 + bytes, kibibytes * 1024 + bytes};
  ASSERT_EQ(setrlimit(RLIMIT_DATA, &cap), 0);
}

/// Calls `request` with `usual_count` seeds, or those that TREADLE_TEST_SEED and TREADLE_TEST_COUNT
/// give. Each child calls `prepare` before it is confined.
inline RequestLog run_confined(std::uint64_t usual_count, const std::function<void()>& prepare,
                               const std::function<void(RequestLog&)>& request) {
  // A request takes well under a millisecond, so this tells only of a hang.
  constexpr itimerval patience{{}, {is_sanitized ? 10 : 2, 0}};
  void* shared =
      mmap(nullptr, sizeof(RequestLog), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  RequestLog& log = *new (shared) RequestLog{.seed = number_in_variable("TREADLE_TEST_SEED", 0)};
  const std::uint64_t end = log.seed + number_in_variable("TREADLE_TEST_COUNT", usual_count);
  for (; log.seed < end; ++log.seed) {
    std::fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
      prepare();
      cap_memory_growth(256 << 20);
      for (; log.seed < end; ++log.seed) {
        log.request[0] = '\0';
        setitimer(ITIMER_PROF, &patience, nullptr);
        try {
          request(log);
        } catch (const std::exception& error) {
          log.fault(std::string("it threw ") + error.what());
        }
      }
      _exit(testing::Test::HasFatalFailure() ? 1 : 0);
    }
    int status = 0;
    if (waitpid(child, &status, 0) != child) {
      log.fault("no child started");
    } else if (WIFSIGNALED(status)) {
      log.fault(WTERMSIG(status) == SIGPROF ? "it hangs" : strsignal(WTERMSIG(status)));
    } else if (status != 0) {
      log.fault("the child exited with " + std::to_string(WEXITSTATUS(status)));
    }
  }
  const RequestLog result = log;
  munmap(shared, sizeof(RequestLog));
  std::printf("%d refused, %d accepted, %d of them run, %d calls refused\n", result.refused,
              result.accepted, result.ran, result.refused_calls);
  return result;
}

}  // namespace treadle::test
