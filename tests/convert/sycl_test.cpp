// The conversions inside SYCL kernels.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <sycl/ext/oneapi/bfloat16.hpp>
#include <sycl/sycl.hpp>
#include <vector>

#include "golden.hpp"
#include "modes.hpp"

namespace treadle::golden {
namespace {

class SyclConversions : public testing::Test {
 protected:
  void SetUp() override {
    if (sycl::device::get_devices().empty()) GTEST_SKIP() << "no SYCL device";
  }

  // One queue, so that each kernel is compiled once.
  static sycl::queue& queue() {
    static sycl::queue shared;
    return shared;
  }

  /// Calls `body(input, result)` in a kernel for each input.
  template <class Result, class Body>
  static std::vector<Result> map(const std::vector<u64>& inputs, Body body) {
    std::vector<Result> results(inputs.size());
    sycl::buffer<u64> input_buffer(inputs.data(), inputs.size());
    {
      sycl::buffer<Result> result_buffer(results.data(), results.size());
      queue().submit([&](sycl::handler& handler) {
        const sycl::accessor in(input_buffer, handler, sycl::read_only);
        const sycl::accessor out(result_buffer, handler, sycl::write_only, sycl::no_init);
        // An nd_range, because DPC++ compiles a second kernel for a plain range.
        handler.parallel_for(sycl::nd_range<1>((inputs.size() + 63) / 64 * 64, 64),
                             [=](sycl::nd_item<1> item) {
                               const std::size_t i = item.get_global_id(0);
                               if (i < in.size()) body(in[i], out[i]);
                             });
      });
    }
    return results;
  }

  /// Edges and digests go through one kernel, since compiling it is most of the cost.
  template <Subset Wanted>
  static void expect_recorded_results() {
    std::map<std::pair<Kind, int>, std::vector<u64>> inputs_by_type;
    for (const Record& record : records()) {
      if (record.function.uses_double != (Wanted == Subset::with_double)) continue;
      const auto body = [id = record.function.id](u64 input, u64& result) {
        result = evaluate<Wanted>(id, input);
      };
      expect_edges(record, map<u64>(record.edge_inputs, body).data());

      const Sweep sweep = sweep_of(record.source, Depth::quick);
      std::vector<u64>& inputs = inputs_by_type[{record.source.kind, record.source.width}];
      while (inputs.size() < sweep.count) inputs.push_back(sweep.input(inputs.size()));
      const std::vector<u64> results = map<u64>(inputs, body);
      u64 digest = 0;
      for (u64 i = 0; i < sweep.count; ++i)
        digest += digest_term(record.result, results[i], mix(i));
      expect_digest(record, Depth::quick, digest);
    }
  }

  template <class To>
  static void expect_host_bits_from_float() {
    const std::vector<u64> inputs = sample_inputs(type_of<float>(), 20000);
    const auto results = map<ModeResults>(
        inputs, [](u64 input, ModeResults& out) { convert_in_every_mode<To, float>(input, out); });
    expect_host_bits(convert_bits<To, float>, inputs, results.data());
  }

  /// Each type must read the other's bits as the same number.
  template <class Ours, class Theirs>
  static void expect_bit_casts() {
    struct Values {
      float read_by_them;
      float written_by_them;
    };
    std::vector<u64> inputs = sample_inputs(type_of<Ours>(), 2000);
    // SYCL's own conversions may flush subnormals.
    std::erase_if(inputs, [](u64 bits) { return !std::isnormal(float{value_of<Ours>(bits)}); });
    const auto results = map<Values>(inputs, [](u64 input, Values& out) {
      const Ours x = value_of<Ours>(input);
      out = {sycl::bit_cast<Theirs>(x), sycl::bit_cast<Ours>(Theirs(static_cast<float>(x)))};
    });
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      ASSERT_EQ(results[i].read_by_them, value_of<Ours>(inputs[i]));
      ASSERT_EQ(results[i].written_by_them, value_of<Ours>(inputs[i]));
    }
  }
};

TEST_F(SyclConversions, MatchEdgesAndQuickDigests) {
  expect_recorded_results<Subset::without_double>();
}

TEST_F(SyclConversions, MatchEdgesAndQuickDigestsOfDouble) {
  if (!queue().get_device().has(sycl::aspect::fp64)) GTEST_SKIP() << "the device has no double";
  expect_recorded_results<Subset::with_double>();
}

TEST_F(SyclConversions, GenericGivesTheHostsBits) {
  expect_host_bits_from_float<e4m3>();
  expect_host_bits_from_float<std::int8_t>();
  expect_host_bits_from_float<std::uint8_t>();
}

TEST_F(SyclConversions, HalfBitCasts) {
  if (!queue().get_device().has(sycl::aspect::fp16)) GTEST_SKIP() << "the device has no half";
  expect_bit_casts<half, sycl::half>();
}

TEST_F(SyclConversions, Bfloat16BitCasts) {
  expect_bit_casts<bfloat16, sycl::ext::oneapi::bfloat16>();
}

}  // namespace
}  // namespace treadle::golden
