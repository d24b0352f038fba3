#pragma once

// The engines that tests run on, and tensors for tests that state their values.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "treadle/treadle.hpp"

namespace treadle::test {

/// Options that rule out the entry which `TREADLE_TEST_WITHOUT` names, if it is set.
inline PlanOptions tested_entries() {
  const char* without = std::getenv("TREADLE_TEST_WITHOUT");
  return without != nullptr ? PlanOptions{.exclude = {without}} : PlanOptions{};
}

/// Runs a test on every instruction set and engine. One that is not there is skipped.
class OnEachEngine : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      stream_.emplace(Engine::open(GetParam()));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  const Stream& stream() const { return *stream_; }  // NOLINT(bugprone-unchecked-optional-access)
  const Engine& engine() const { return stream().engine(); }

  template <class T>
  Buffer upload(const std::vector<T>& values) const {
    Buffer buffer(engine(), values.size() * sizeof(T));
    stream().copy(buffer.data(), values.data(), buffer.bytes());
    return buffer;
  }

  template <class T>
  Buffer poisoned(std::size_t count) const {
    return upload(std::vector<unsigned char>(count * sizeof(T), 0xff));
  }

  template <class T>
  std::vector<T> download(const Buffer& buffer) const {
    std::vector<T> values(buffer.bytes() / sizeof(T));
    stream().copy(values.data(), buffer.data(), buffer.bytes());
    return values;
  }

  /// Calls `test(plan)` with the plan of each implementation that accepts `op`.
  template <class Op, class Test>
  void for_each_plan(const Op& op, const Test& test) const {
    int count = 0;
    for (const Verdict& verdict : explain(engine(), op, tested_entries())) {
      if (!verdict.accepts) continue;
      SCOPED_TRACE(verdict.implementation);
      test(plan(engine(), op, {{verdict.implementation}, tested_entries().exclude}));
      ++count;
    }
    EXPECT_GT(count, 0);
  }

 private:
  std::optional<Stream> stream_;
};

inline auto all_engines() {
  return testing::Values("cpu:avx512", "cpu:avx2", "cpu:baseline", "sycl", "cuda");
}

inline std::string engine_label(const testing::TestParamInfo<std::string>& info) {
  std::string label = info.param;
  std::ranges::replace(label, ':', '_');
  return label;
}

template <class T>
std::vector<unsigned char> bytes_of(const std::vector<T>& values) {
  std::vector<unsigned char> bytes(values.size() * sizeof(T));
  std::memcpy(bytes.data(), values.data(), bytes.size());
  return bytes;
}

/// The error that `call` throws, as "message" or "" if there is none, after checking its code.
template <class Call>
std::string refusal(const Call& call, ErrorCode code = ErrorCode::invalid_argument) {
  try {
    call();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    return error.what();
  }
  return "";
}

}  // namespace treadle::test
