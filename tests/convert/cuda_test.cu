// The conversions inside CUDA kernels, where most of them are hardware instructions.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <gtest/gtest.h>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <cuda_fp4.h>
#pragma GCC diagnostic pop

#include <cmath>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <typeinfo>
#include <vector>

#include "golden.hpp"
#include "modes.hpp"

namespace treadle::golden {
namespace {

constexpr unsigned block_size = 256;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(const std::vector<T>& values) : size_(values.size()) {
    T* data = nullptr;
    check(cudaMalloc(&data, size_ * sizeof(T)));
    data_.reset(data);
    check(cudaMemcpy(data, values.data(), size_ * sizeof(T), cudaMemcpyHostToDevice));
  }

  T* data() const { return data_.get(); }

  /// Also reports a failure of the launch before it.
  std::vector<T> to_host() const {
    check(cudaGetLastError());
    std::vector<T> values(size_);
    check(cudaMemcpy(values.data(), data(), size_ * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  std::size_t size_;
  std::unique_ptr<T, cudaError_t (*)(void*)> data_{nullptr, cudaFree};
};

template <class Result, class Body>
__global__ void map_kernel(const u64* inputs, Result* results, std::size_t count, Body body) {
  const std::size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) body(inputs[i], results[i]);
}

/// Calls `body(input, result)` in a kernel for each input.
template <class Result, class Body>
std::vector<Result> map(const std::vector<u64>& inputs, Body body) {
  const DeviceArray<u64> in(inputs);
  const DeviceArray<Result> out{std::vector<Result>(inputs.size())};
  const auto blocks = static_cast<unsigned>((inputs.size() + block_size - 1) / block_size);
  map_kernel<<<blocks, block_size>>>(in.data(), out.data(), inputs.size(), body);
  return out.to_host();
}

class CudaConversions : public testing::Test {
 protected:
  void SetUp() override {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) GTEST_SKIP() << "no CUDA device";
  }
};

struct Named {
  Id id;
  __device__ void operator()(u64 input, u64& result) const { result = evaluate(id, input); }
};

TEST_F(CudaConversions, MatchEdges) {
  for (const Record& record : records()) {
    expect_edges(record, map<u64>(record.edge_inputs, Named{record.function.id}).data());
  }
}

__global__ void digest_kernel(Id id, Sweep sweep, Type result, unsigned long long* total) {
  u64 sum = 0;
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < sweep.count;
       i += gridDim.x * blockDim.x) {
    sum += digest_term(result, evaluate(id, sweep.input(i)), mix(i));
  }
  atomicAdd(total, sum);
}

void expect_device_digests(Depth depth) {
  for (const Record& record : records()) {
    const DeviceArray<unsigned long long> total{std::vector<unsigned long long>(1)};
    digest_kernel<<<1024, block_size>>>(record.function.id, sweep_of(record.source, depth),
                                        record.result, total.data());
    expect_digest(record, depth, total.to_host()[0]);
  }
}

TEST_F(CudaConversions, MatchQuickDigests) { expect_device_digests(Depth::quick); }

TEST_F(CudaConversions, DISABLED_FullDigests) { expect_device_digests(Depth::full); }

template <class To, class From>
struct EveryMode {
  __device__ void operator()(u64 input, ModeResults& results) const {
    convert_in_every_mode<To, From>(input, results);
  }
};

template <class To, class From>
void check_pair(const std::vector<u64>& inputs) {
  SCOPED_TRACE(typeid(To(From)).name());
  const auto results = map<ModeResults>(inputs, EveryMode<To, From>{});
  expect_host_bits(convert_bits<To, From>, inputs, results.data());
}

template <class From, class... Tos>
void check_source() {
  const std::vector<u64> inputs = sample_inputs(type_of<From>(), 20000);
  (check_pair<Tos, From>(inputs), ...);
}

// Every pair with an instruction of its own, and each software path at both word widths.
TEST_F(CudaConversions, GenericGivesTheHostsBits) {
  using std::int16_t, std::int32_t, std::int64_t, std::int8_t;
  using std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;
  check_source<float, double, float, bfloat16, half, e4m3, e5m2, e2m1, e8m0, int8_t, uint8_t,
               int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>();
  check_source<double, float, bfloat16, half, e4m3, e8m0, int8_t, int32_t, uint32_t, int64_t,
               uint64_t>();
  check_source<int32_t, double, float, bfloat16, half, e4m3, uint8_t>();
  check_source<uint32_t, double, float, bfloat16, half>();
  check_source<int64_t, double, float, bfloat16, half, e5m2, int32_t>();
  check_source<uint64_t, double, float, bfloat16, half>();
  check_source<int8_t, float>();
  check_source<bfloat16, float, half>();
  check_source<half, float, e4m3>();
  check_source<e4m3, float>();
  check_source<e5m2, float>();
  check_source<e2m1, float>();
  check_source<e8m0, float>();
}

struct CastValues {
  float read_by_cuda;
  float written_by_cuda;
};

template <class Ours, class Theirs>
struct BitCasts {
  __device__ void operator()(u64 input, CastValues& out) const {
    const Ours x = value_of<Ours>(input);
    out.read_by_cuda = static_cast<float>(__builtin_bit_cast(Theirs, x));
    out.written_by_cuda = __builtin_bit_cast(Ours, Theirs(static_cast<float>(x)));
  }
};

/// Each type must read the other's bits as the same number.
template <class Ours, class Theirs>
void expect_bit_casts() {
  SCOPED_TRACE(typeid(Theirs).name());
  std::vector<u64> inputs = sample_inputs(type_of<Ours>(), 2000);
  // CUDA's constructors saturate infinities, and may flush subnormals.
  std::erase_if(inputs, [](u64 bits) { return !std::isnormal(float{value_of<Ours>(bits)}); });
  const auto results = map<CastValues>(inputs, BitCasts<Ours, Theirs>{});
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    ASSERT_EQ(results[i].read_by_cuda, value_of<Ours>(inputs[i]));
    ASSERT_EQ(results[i].written_by_cuda, value_of<Ours>(inputs[i]));
  }
}

TEST_F(CudaConversions, BitCastsWithCudasTypes) {
  expect_bit_casts<half, __half>();
  expect_bit_casts<bfloat16, __nv_bfloat16>();
  expect_bit_casts<e4m3, __nv_fp8_e4m3>();
  expect_bit_casts<e5m2, __nv_fp8_e5m2>();
  expect_bit_casts<e2m1, __nv_fp4_e2m1>();
  expect_bit_casts<e8m0, __nv_fp8_e8m0>();
}

}  // namespace
}  // namespace treadle::golden
