#pragma once

// How group normalization's threads read and store vectors of one floating-point type.

#include "gpu/kernels/chain.hpp"
#include "gpu/kernels/norm_tile.hpp"

namespace treadle::detail::gpu {

/// Source and destination of one floating-point type, with a common activation.
template <class T, bool Whole>
struct TypedAccess {
  static constexpr int lanes = vector_bytes / sizeof(T);
  static constexpr int batch = Whole ? 4 : 2;
  static constexpr int write_batch = batch;
  static constexpr bool whole = Whole;
  using Element = T;
  using Loaded = Raw<sizeof(T), lanes>;

  NormTensor dst;
  CommonActivation activation;

  static TREADLE_DEVICE float element(const std::byte* at) {
    return *reinterpret_cast<const T*>(at);
  }
  template <class Walk>
  static TREADLE_DEVICE Loaded read(const Walk& walk, const typename Walk::Track& from, int i,
                                    Reuse reuse) {
    return walk.template read<sizeof(T)>(from, i, reuse);
  }
  static TREADLE_DEVICE Lanes<float, lanes> values(const Loaded& raw) { return widen<T>(raw); }
  template <class Walk>
  static TREADLE_DEVICE void write(const Walk& walk, const typename Walk::Track& to, int i,
                                   const Lanes<float, lanes>& y) {
    walk.write(to, i, narrow<T>(y));
  }

  /// Returns the function that finishes and stores the thread's vector number i.
  template <class Walk>
  TREADLE_DEVICE auto writer(const Walk& walk) const {
    return [this, &walk, to = walk.track(dst)](int i, Lanes<float, lanes> y) {
      activation.apply<sizeof(T) == 2>(y);
      write(walk, to, i, y);
    };
  }

  template <class Walk>
  TREADLE_DEVICE void finish_edge(const Walk& walk, int distance, Lanes<float, 1> y) const {
    activation.apply<sizeof(T) == 2>(y);
    reinterpret_cast<T*>(walk.track(dst).first)[distance] = T(y[0]);
  }
};

/// The same for channels last that are not whole vectors. A thread has one channel, so a
/// sub-group's elements are still neighbours, and none needs a mask.
template <class T>
struct ElementAccess {
  static constexpr int lanes = 1;
  static constexpr int batch = 16;
  static constexpr int write_batch = batch;
  static constexpr bool whole = true;
  using Element = T;
  using Loaded = T;

  NormTensor dst;
  CommonActivation activation;

  static TREADLE_DEVICE float element(const std::byte* at) {
    return *reinterpret_cast<const T*>(at);
  }
  template <class Walk>
  static TREADLE_DEVICE T read(const Walk&, const typename Walk::Track& from, int i, Reuse) {
    return *reinterpret_cast<const T*>(from.first + i * from.step);
  }
  static TREADLE_DEVICE Lanes<float, 1> values(T x) { return {{x}}; }
  template <class Walk>
  static TREADLE_DEVICE void write(const Walk&, const typename Walk::Track& to, int i,
                                   const Lanes<float, 1>& y) {
    *reinterpret_cast<T*>(to.first + i * to.step) = T(y[0]);
  }

  template <class Walk>
  TREADLE_DEVICE auto writer(const Walk& walk) const {
    return [this, &walk, to = walk.track(dst)](int i, Lanes<float, 1> y) {
      activation.apply<sizeof(T) == 2>(y);
      write(walk, to, i, y);
    };
  }
};

}  // namespace treadle::detail::gpu
