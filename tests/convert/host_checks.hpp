// Runs the named conversions on the host against the recorded results.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include "golden.hpp"

namespace treadle::golden {

inline void expect_host_edges() {
  for (const Record& record : records()) {
    std::vector<u64> results = record.edge_inputs;
    for (u64& x : results) x = evaluate(record.function.id, x);
    expect_edges(record, results.data());
  }
}

/// Flattened because calls would take most of the full digests' time.
template <class Function>
[[gnu::flatten]] u64 partial_digest(Function function, Type result, const u64* inputs,
                                    const u64* keys, u64 count) {
  u64 sum = 0;
  for (u64 i = 0; i < count; ++i) sum += digest_term(result, function(inputs[i]), keys[i]);
  return sum;
}

/// The digests of functions with one source type, which share the cost of making the inputs.
/// The calling thread is one of the `threads`.
inline std::vector<u64> host_digests(const std::vector<const Record*>& group, Sweep sweep,
                                     unsigned threads) {
  constexpr u64 block = 1024;
  std::vector<std::atomic<u64>> totals(group.size());
  std::atomic<u64> next = 0;
  const auto work = [&] {
    std::vector<u64> sums(group.size());
    std::array<u64, block> inputs{}, keys{};
    for (u64 first = next.fetch_add(block); first < sweep.count; first = next.fetch_add(block)) {
      const u64 count = std::min(block, sweep.count - first);
      for (u64 i = 0; i < count; ++i) {
        inputs[i] = sweep.input(first + i);
        keys[i] = mix(first + i);
      }
      for (std::size_t f = 0; f < group.size(); ++f) {
        sums[f] += with_function(group[f]->function.id, [&](auto function) {
          return partial_digest(function, group[f]->result, inputs.data(), keys.data(), count);
        });
      }
    }
    for (std::size_t f = 0; f < group.size(); ++f) totals[f] += sums[f];
  };
  std::vector<std::thread> helpers;
  for (unsigned i = 1; i < threads; ++i) helpers.emplace_back(work);
  work();
  for (std::thread& helper : helpers) helper.join();
  return {totals.begin(), totals.end()};
}

inline void expect_host_digests(Depth depth, unsigned threads = 1) {
  std::map<std::pair<Kind, int>, std::vector<const Record*>> groups;
  for (const Record& record : records()) {
    groups[{record.source.kind, record.source.width}].push_back(&record);
  }
  for (const auto& [source, group] : groups) {
    const auto digests = host_digests(group, sweep_of(group[0]->source, depth), threads);
    for (std::size_t f = 0; f < group.size(); ++f) expect_digest(*group[f], depth, digests[f]);
  }
}

}  // namespace treadle::golden
