#pragma once

// Group normalization's other post-ops and output types.

#include <optional>

#include "gpu/kernels/chain.hpp"
#include "gpu/kernels/norm_tile.hpp"

namespace treadle::detail::gpu {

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

/// The steps of a chain that `UsualAccess` runs, by their numbers; -1 for those that it lacks.
struct UsualNormSteps {
  static std::optional<UsualNormSteps> of(const Chain& chain, const NormEpilogue& epilogue) {
    int next = 0;
    const auto take = [&](BinaryAlg alg, const auto& suits) {
      if (next == epilogue.count) return -1;
      const NormEpilogue::Part& step = epilogue.steps[next];
      const bool found = step.formula.action == Action::binary && step.formula.binary == alg &&
                         step.position_stride == 0 && suits(step);
      return found ? next++ : -1;
    };
    const auto is_float = [](const NormEpilogue::Part& step) { return step.type <= DType::f16; };
    const auto is_one = [](DType type) {
      return [type](const NormEpilogue::Part& step) {
        return step.type == type && step.sample_stride == 0 && step.channel_stride == 0;
      };
    };
    UsualNormSteps usual;
    usual.factor = take(BinaryAlg::mul, is_float);
    usual.term = take(BinaryAlg::add, is_float);
    if (next < epilogue.count && chain[next].action == Action::eltwise) {
      if (!usual.activation.take({&chain[next], 1})) return std::nullopt;
      ++next;
    }
    if (size_of(epilogue.dst.type) == 1) {
      usual.dst_scale = take(BinaryAlg::div, is_one(DType::f32));
      usual.dst_zero_point = take(BinaryAlg::add, is_one(DType::s32));
    }
    if (next < epilogue.count || size_of(epilogue.dst.type) > 2) return std::nullopt;
    return usual;
  }

  int factor = -1;
  int term = -1;
  CommonActivation activation;
  int dst_scale = -1;
  int dst_zero_point = -1;
};

/// 16-bit floats in whole vectors, whose post-ops need no interpreter: a factor and a term for each
/// channel and sample, as diffusion models have them; a common activation; and an 8-bit
/// destination's scale and zero point. A thread reads all their operands once.
struct UsualAccess {
  static constexpr int lanes = 8;
  static constexpr int batch = 4;
  static constexpr int write_batch = 2;
  static constexpr bool whole = true;
  using Loaded = Raw<2, lanes>;

  UsualAccess(const UsualNormSteps& usual, const NormEpilogue& bound, bool channels_last,
              DType src_type)
      : dst(bound.dst.data,
            {channels_last, bound.dst.sample_stride,
             channels_last ? bound.dst.position_stride : bound.dst.channel_stride},
            size_of(bound.dst.type)),
        activation(usual.activation),
        src_type(src_type),
        dst_type(bound.dst.type) {
    const auto part = [&](int i) { return i < 0 ? NormEpilogue::Part{} : bound.steps[i]; };
    factor = part(usual.factor);
    term = part(usual.term);
    dst_scale = reinterpret_cast<const float*>(part(usual.dst_scale).data);
    dst_zero_point = reinterpret_cast<const std::int32_t*>(part(usual.dst_zero_point).data);
  }

  TREADLE_DEVICE float element(const std::byte* at) const { return parameter(at, src_type, 0, 0); }
  template <class Walk>
  static TREADLE_DEVICE Loaded read(const Walk& walk, const typename Walk::Track& from, int i,
                                    Reuse reuse) {
    return walk.template read<2>(from, i, reuse);
  }
  TREADLE_DEVICE Lanes<float, lanes> values(const Loaded& raw) const {
    return widen(raw, src_type);
  }

  template <class Walk>
  TREADLE_DEVICE auto writer(const Walk& walk) const {
    return [this, &walk, to = walk.track(dst), k = operands(walk)](int i, Lanes<float, lanes> y) {
      finish(k, y);
      with_dst_type([&]<class T>(Type<T>) { walk.write(to, i, narrow<T>(y)); });
    };
  }

  template <class Walk>
  TREADLE_DEVICE void finish_edge(const Walk& walk, int distance, Lanes<float, 1> y) const {
    finish(operands(walk), y);
    with_dst_type([&]<class T>(Type<T>) {
      reinterpret_cast<T*>(walk.track(dst).first)[distance] = convert<T>(y[0]);
    });
  }

  NormTensor dst;
  NormEpilogue::Part factor;
  NormEpilogue::Part term;
  const float* dst_scale;
  const std::int32_t* dst_zero_point;
  CommonActivation activation;
  DType src_type;
  DType dst_type;

 private:
  template <class Visit>
  TREADLE_DEVICE void with_dst_type(const Visit& visit) const {
    if (dst.size == 2) return with_type_of_size<2>(dst_type, visit);
    dst_type == DType::s8 ? visit(Type<std::int8_t>{}) : visit(Type<std::uint8_t>{});
  }

  template <int Width>
  struct Operands {
    Lanes<float, Width> factor;
    Lanes<float, Width> term;
    float dst_scale;
    float dst_zero_point;
  };

  template <class Walk>
  TREADLE_DEVICE Operands<Walk::width> operands(const Walk& walk) const {
    const auto by_channel = [&](const NormEpilogue::Part& part, float absent) {
      Lanes<float, Walk::width> own;
      unrolled<Walk::width>([&](int lane) { own[lane] = absent; });
      if (part.data == nullptr) return own;
      with_float_type(part.type, [&]<class T>(Type<T>) {
        const T* first = reinterpret_cast<const T*>(part.data) + walk.sample * part.sample_stride +
                         (walk.tile.channel + walk.own) * part.channel_stride;
        unrolled<Walk::width>([&](int lane) { own[lane] = first[lane * part.channel_stride]; });
      });
      return own;
    };
    // Adding -0 changes no sign.
    return {by_channel(factor, 1), by_channel(term, -0.0F), dst_scale != nullptr ? *dst_scale : 1,
            dst_zero_point != nullptr ? static_cast<float>(*dst_zero_point) : 0};
  }

  /// Folded into the norm's own factor, a huge or infinite one would give other results.
  template <int Width, int N>
  TREADLE_DEVICE void finish(const Operands<Width>& k, Lanes<float, N>& y) const {
    unrolled<N>([&](int i) { y[i] = fma(y[i], k.factor[i % Width], k.term[i % Width]); });
    activation.apply<true>(y);
    if (dst_scale != nullptr) divide_by(k.dst_scale, y);
    if (dst_zero_point != nullptr) unrolled<N>([&](int i) { y[i] += k.dst_zero_point; });
  }
};

}  // namespace treadle::detail::gpu
