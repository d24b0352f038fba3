#pragma once

// How group normalization's threads read their vectors, and finish and store their results.

#include <optional>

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

/// An epilogue whose tensors are strided in samples, channels and positions. A thread knows those,
/// so it needs none of the divisions that a flat index would.
struct NormEpilogue {
  static constexpr std::size_t max_steps = 9;

  /// A step, or the destination.
  struct Part {
    Formula formula;
    DType type;
    std::byte* data;
    std::int64_t sample_stride;
    std::int64_t channel_stride;
    std::int64_t position_stride;
  };

  /// Without its pointers. Nothing if it is too long, or a tensor's spatial axes don't merge.
  static std::optional<NormEpilogue> of(const Program& program, const NormShape& shape,
                                        bool channels_last) {
    const std::int64_t row = channels_last ? shape.channels : shape.positions;
    const std::int64_t sample = shape.channels * shape.positions;
    bool fits = program.steps.size() <= max_steps;
    const auto part_of = [&](const Formula& formula, const Access& access) {
      const std::int64_t weights[] = {1, row, sample};  // In the flat index.
      std::int64_t strides[3] = {};
      std::int64_t weight = 1;
      for (const Axis& axis : program.axes_of(access)) {
        fits = fits && (weight == 1 || weight == row || weight == sample);
        for (int i = 0; i < 3; ++i) {
          if (weight <= weights[i] && weights[i] < weight * axis.size)
            strides[i] = weights[i] / weight * axis.stride;
        }
        weight *= axis.size;
      }
      return Part{formula,
                  access.type,
                  nullptr,
                  strides[2],
                  strides[channels_last ? 0 : 1],
                  strides[channels_last ? 1 : 0]};
    };
    NormEpilogue epilogue{.dst = part_of({}, program.dst), .steps = {}, .count = 0};
    for (const Step& step : program.steps) {
      if (fits) epilogue.steps[epilogue.count++] = part_of(step, step.operand);
    }
    return fits ? std::optional(epilogue) : std::nullopt;
  }

  NormEpilogue bound(const Program& program, const Call& call) const {
    NormEpilogue own = *this;
    own.dst.data = call.locate(program.dst);
    for (int i = 0; i < count; ++i) {
      if (program.steps[i].has_operand()) own.steps[i].data = call.locate(program.steps[i].operand);
    }
    return own;
  }

  /// Finishes and stores the thread's vector number i. They are taken from last to first.
  template <class Walk, int N>
  TREADLE_DEVICE void run(const Walk& walk, int i, Lanes<float, N> x) const {
    const Window<N> window = walk.window(i);
    const std::int64_t position = walk.tile.position + (walk.first + i * walk.t.step);
    const auto address = [&](const Part& part, int size) {
      return part.data + size * (walk.tile.batch * part.sample_stride +
                                 (walk.tile.channel + walk.own) * part.channel_stride +
                                 position * part.position_stride);
    };
    Lanes<float, N> unused{};
#pragma unroll 1
    for (int number = 0; number < count; ++number) {
      const Part& step = steps[number];
      Lanes<float, N> y{};
      if (step.data != nullptr) {
        y = with_size(step.type, [&](auto size) {
          constexpr int bytes = decltype(size)::value;
          const std::byte* from = address(step, bytes);
          if (step.position_stride != 0 && i > 2)
            prefetch(from - step.position_stride * (2 * bytes * walk.t.step));
          const std::int64_t stride = Walk::width > 1 ? step.channel_stride : step.position_stride;
          return widen(read<bytes>(from, stride, window), step.type);
        });
      }
      BoundChain<InlineTable, false>::apply(step.formula, x, unused, y);
    }
    with_size(dst.type, [&](auto size) {
      constexpr int bytes = decltype(size)::value;
      store(address(dst, bytes), window, narrow<bytes>(x, dst.type, false));
    });
  }

  template <int Size, int N>
  static TREADLE_DEVICE Raw<Size, N> read(const std::byte* from, std::int64_t stride,
                                          Window<N> window) {
    if (stride == 1) return load<Size>(from, window);
    const auto* elements = reinterpret_cast<const Unsigned<Size>*>(from);
    Raw<Size, N> raw{};
    if (stride == 0) {
      const Unsigned<Size> bits = *elements;
      unrolled<N>([&](int i) { raw.set(i, bits); });
    } else {
      unrolled<N>([&](int i) {
        if (window.has(i)) raw.set(i, elements[i * stride]);
      });
    }
    return raw;
  }

  Part dst;
  Part steps[max_steps];
  int count;
};

/// With a `NormEpilogue`, and a source of 16-bit floats if `Halves`, or else of any type.
template <bool Halves>
struct ChainAccess {
  static constexpr int lanes = Halves ? 8 : 4;
  static constexpr int batch = 2;
  static constexpr int write_batch = 1;  // So that the chain's code is there once.
  static constexpr bool whole = false;
  /// The elements as they lie in memory, so that a load need not be waited for.
  using Loaded = Raw<4, 4>;

  NormEpilogue epilogue;
  DType src_type;

  TREADLE_DEVICE float element(const std::byte* at) const {
    return with_common_type(src_type, [&](auto t) {
      return static_cast<float>(*reinterpret_cast<const typename decltype(t)::type*>(at));
    });
  }
  template <class Visit>
  TREADLE_DEVICE auto with_own_size(const Visit& visit) const {
    if constexpr (Halves) {
      return visit(Constant<2>{});
    } else {
      return src_type == DType::f32 || src_type == DType::s32 ? visit(Constant<4>{})
                                                              : visit(Constant<1>{});
    }
  }
  template <class Walk>
  TREADLE_DEVICE Loaded read(const Walk& walk, const typename Walk::Track& from, int i,
                             Reuse reuse) const {
    return with_own_size([&](auto size) {
      const auto raw = walk.template read<decltype(size)::value>(from, i, reuse);
      Loaded loaded{};
      unrolled<sizeof(raw) / 4>([&](int word) { loaded.words[word] = raw.words[word]; });
      return loaded;
    });
  }
  TREADLE_DEVICE Lanes<float, lanes> values(const Loaded& loaded) const {
    return with_own_size([&](auto size) {
      Raw<decltype(size)::value, lanes> raw;
      unrolled<sizeof(raw) / 4>([&](int word) { raw.words[word] = loaded.words[word]; });
      return widen(raw, src_type);
    });
  }

  template <class Walk>
  TREADLE_DEVICE auto writer(const Walk& walk) const {
    return [this, &walk](int i, Lanes<float, lanes> y) { epilogue.run(walk, i, y); };
  }
};

}  // namespace treadle::detail::gpu
