// Threads, forks, page boundaries and the floating-point environment.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <cmath>
#include <thread>

#include "engines.hpp"

namespace treadle::test {
namespace {

std::vector<float> waves(std::int64_t count) {
  std::vector<float> x(count);
  for (std::int64_t i = 0; i < count; ++i) x[i] = 10 + std::sin(static_cast<float>(i));
  return x;
}

/// All the outputs of a forward and a backward pass.
std::vector<float> train(const Engine& engine, const TensorDesc& desc, std::int64_t groups) {
  const Stream stream(engine);
  const std::int64_t count = desc.elements();
  const std::int64_t statistics = desc.dims()[0] * groups;
  const std::vector<float> x = waves(count);
  std::vector<float> out(2 * count + 2 * statistics + desc.dims()[1]);
  float* mean = out.data() + 2 * count;
  plan(engine, GroupNorm{.src = desc, .groups = groups, .post_ops = {swish()}})(
      stream, {.src = x.data(), .dst = out.data(), .mean = mean, .variance = mean + statistics});
  plan(engine, GroupNormBackward{.src = desc, .groups = groups})(
      stream, {.src = x.data(),
               .mean = mean,
               .variance = mean + statistics,
               .diff_dst = out.data(),
               .diff_src = out.data() + count,
               .diff_scale = mean + 2 * statistics});
  return out;
}

const TensorDesc large({2, 24, 9001}, DType::f32, Layout::channels_last);

TEST(Threads, AnyCountGivesTheSameBits) {
  for (const TensorDesc& desc :
       {large, TensorDesc({1, 6, 100003}, DType::f32), TensorDesc({300, 24, 17}, DType::f32)}) {
    const std::vector<float> alone = train(Engine::cpu({.threads = 1}), desc, 3);
    for (const int threads : {2, 3, 16}) {
      EXPECT_TRUE(train(Engine::cpu({.threads = threads}), desc, 3) == alone) << threads;
    }
  }
}

TEST(Threads, TheCallersParallelForIsUsed) {
  std::int64_t tasks = 0;
  const auto backwards = [&](std::int64_t count, const std::function<void(std::int64_t)>& task) {
    for (tasks += count; count-- > 0;) task(count);
  };
  EXPECT_TRUE(train(Engine::cpu({.parallel_for = backwards}), large, 3) ==
              train(Engine::cpu(), large, 3));
  EXPECT_GT(tasks, 4);
}

TEST(Threads, WorkInAChildAfterFork) {
  const Engine engine = Engine::cpu({.threads = 3});
  const std::vector<float> expected = train(engine, large, 3);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(train(engine, large, 3) == expected ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(Threads, TheCallersRoundingModeChangesNothing) {
  const Engine engine = Engine::cpu();
  const std::vector<float> x = waves(large.elements());
  const auto run = [&] {
    std::vector<float> y(x.size());
    plan(engine, GroupNorm{.src = large, .groups = 3, .post_ops = {gelu_erf()}})(
        Stream(engine), {.src = x.data(), .dst = y.data()});
    return y;
  };
  const std::vector<float> usual = run();
  std::fesetround(FE_UPWARD);
  const std::vector<float> upward = run();
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(upward == usual);
}

using Sharing = OnEachEngine;

TEST_P(Sharing, OnePlanRunsOnManyThreadsAndStreams) {
  const std::vector<float> x = waves(large.elements());
  const Buffer src = upload(x);
  const Buffer alone = poisoned<float>(x.size());
  std::optional norm = plan(engine(), GroupNorm{.src = large, .groups = 3}, {.only = {"composed"}});
  (*norm)(stream(), {.src = src.data(), .dst = alone.data()});

  std::vector<Buffer> results;
  std::vector<Stream> streams;
  for (int i = 0; i < 4; ++i) {
    results.push_back(poisoned<float>(x.size()));
    streams.push_back(i < 2 ? stream() : Stream(engine()));
  }
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&, i] {
        for (int n = 0; n < 5; ++n)
          (*norm)(streams[i], {.src = src.data(), .dst = results[i].data()});
      });
    }
  }
  norm.reset();  // While its work is in flight.
  for (int i = 0; i < 4; ++i) {
    streams[i].wait();
    EXPECT_TRUE(download<float>(results[i]) == download<float>(alone)) << i;
  }
}

/// Tensors that end where an inaccessible page starts.
class Fenced {
 public:
  Fenced()
      : memory_(static_cast<char*>(
            mmap(nullptr, 2 * room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    mprotect(memory_, room, PROT_READ | PROT_WRITE);
  }
  ~Fenced() { munmap(memory_, 2 * room); }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  void* place(const TensorDesc& desc) const { return memory_ + room - desc.bytes(); }

 private:
  static constexpr std::size_t room = 1 << 20;
  char* memory_;
};

TEST_P(Sharing, NothingIsTouchedPastAPageBoundary) {
  if (engine().kind() != EngineKind::cpu)
    GTEST_SKIP() << "compute-sanitizer checks a GPU's accesses";
  const Fenced src;
  const Fenced dst;
  for (const DType type : {DType::f32, DType::bf16, DType::f16, DType::u8}) {
    for (const Dims& dims : {Dims{1, 1, 1}, Dims{1, 3, 5}, Dims{2, 33, 67}, Dims{1, 64, 64}}) {
      for (const char* tag : {"abx", "axb"}) {
        const TensorDesc in(dims, type, tag);
        const TensorDesc out(dims, type);
        void* x = src.place(in);
        void* y = dst.place(out);
        std::memset(y, 0xff, out.bytes());
        plan(engine(), Reorder{.src = in, .dst = out})(stream(), {.src = x, .dst = y});
        plan(engine(), Binary{.src0 = in, .src1 = in})(stream(), {.src0 = x, .src1 = x, .dst = y});
        plan(engine(), GroupNorm{.src = in})(stream(), {.src = x, .dst = y});
        EXPECT_EQ(std::count(static_cast<char*>(y), static_cast<char*>(y) + out.bytes(), 0),
                  out.bytes());
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, Sharing, all_engines(), engine_label);

}  // namespace
}  // namespace treadle::test
