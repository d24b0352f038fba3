#pragma once

// Treadle takes plain pointers, so a program brings its own kind of tensor. This is the examples'.

#include <random>
#include <treadle/treadle.hpp>
#include <vector>

struct Tensor {
  treadle::Stream stream;
  treadle::TensorDesc desc;
  treadle::Buffer memory{stream.engine(), static_cast<std::size_t>(desc.bytes())};

  void* data() const { return memory.data(); }

  template <class T>
  void write(const std::vector<T>& values) const {
    stream.copy(data(), values.data(), memory.bytes());
  }

  template <class T = float>
  std::vector<T> read() const {
    std::vector<T> values(memory.bytes() / sizeof(T));
    stream.copy(values.data(), data(), memory.bytes());
    return values;
  }
};

/// Dense f32, with normally distributed values.
inline Tensor random_tensor(const treadle::Stream& stream, const treadle::TensorDesc& desc,
                            float deviation = 1) {
  static std::mt19937 generator;
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(desc.bytes() / sizeof(float));
  for (float& value : values) value = normal(generator);
  Tensor tensor{stream, desc};
  tensor.write(values);
  return tensor;
}
