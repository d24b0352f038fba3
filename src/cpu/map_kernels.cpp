// The block kernels that compute, and the table of all of them.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/map_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/memory_kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

template <Action Act, auto Alg, bool Quick, class Lane>
TREADLE_MATH Vector<Lane> evaluate(const Lane* x, const Lane* y, const Lane* out, Lane alpha,
                                   Lane beta) {
  using V = Vector<Lane>;
  if constexpr (Act == Action::load) {
    return V::load(y) * alpha;
  } else if constexpr (Act == Action::accumulate) {
    return fma(V::load(y) - beta, V(alpha), V::load(x));
  } else if constexpr (Act == Action::binary) {
    return binary<Alg>(V::load(x), V::load(y));
  } else if constexpr (Act == Action::prelu) {
    return prelu(V::load(x), V::load(y));
  } else if constexpr (Act == Action::select) {
    return select(V::load(y) == Lane(0), V::load(out), V::load(x));
  } else if constexpr (Act == Action::gradient) {
    return V::load(y) * derivative<Alg, Quick>(V::load(x), alpha, beta);
  } else if constexpr (Act == Action::gradient_from_dst) {
    return V::load(y) * derivative_from_dst<Alg>(V::load(x), alpha, beta);
  } else {
    return eltwise<Alg, Quick>(V::load(x), alpha, beta);
  }
}

template <class Lane, Action Act, auto Alg = 0, bool Quick = false, bool Streaming = false>
void apply_block(const Lane* x, const Lane* y, Lane* out, std::int64_t count, Lane alpha,
                 Lane beta) {
  constexpr int lanes = Vector<Lane>::lanes;
  for (std::int64_t i = 0; i < count; i += 4 * lanes) {
    // Each may point into a tensor.
    if (!Streaming && out != x) prefetch_ahead(out + i, 4 * lanes);
    prefetch_ahead(x + i, 4 * lanes);
    if constexpr (Act != Action::eltwise) prefetch_ahead(y + i, 4 * lanes);
    // A function is a long chain of dependent instructions, so four run side by side.
    Vector<Lane> results[4];
    HWY_UNROLL(4)
    for (int j = 0; j < 4; ++j) {
      const std::int64_t at = i + j * lanes;
      results[j] = evaluate<Act, Alg, Quick>(x + at, y + at, out + at, alpha, beta);
    }
    HWY_UNROLL(4)
    for (int j = 0; j < 4; ++j) put(results[j].v, out + i + j * lanes, Streaming);
  }
}

template <Action Act>
BlockKernels<float>::Apply function_kernel(const Formula& formula) {
  return with_alg(formula.eltwise, [&](auto alg) {
    constexpr EltwiseAlg Alg = decltype(alg)::value;
    constexpr bool has_quick_form = Act != Action::gradient_from_dst &&
                                    (Alg == EltwiseAlg::swish || Alg == EltwiseAlg::gelu_tanh);
    return formula.quick ? &apply_block<float, Act, Alg, has_quick_form>
                         : &apply_block<float, Act, Alg>;
  });
}

template <class Lane>
typename BlockKernels<Lane>::Apply apply_kernel(const Formula& formula) {
  switch (formula.action) {
    case Action::load:
    case Action::push: return &apply_block<Lane, Action::load>;
    case Action::accumulate: return &apply_block<Lane, Action::accumulate>;
    case Action::prelu: return &apply_block<Lane, Action::prelu>;
    case Action::select: return &apply_block<Lane, Action::select>;
    case Action::binary:
    case Action::binary_saved:
      return with_alg(formula.binary, [](auto alg) {
        return &apply_block<Lane, Action::binary, decltype(alg)::value>;
      });
    default: break;
  }
  if constexpr (std::is_same_v<Lane, double>) {
    return with_arithmetic_alg(formula.eltwise, [](auto alg) {
      return &apply_block<double, Action::eltwise, decltype(alg)::value>;
    });
  } else if (formula.action == Action::gradient) {
    return function_kernel<Action::gradient>(formula);
  } else if (formula.action == Action::gradient_from_dst) {
    return function_kernel<Action::gradient_from_dst>(formula);
  } else {
    return function_kernel<Action::eltwise>(formula);
  }
}

template <class Lane>
typename BlockKernels<Lane>::Apply streaming_kernel(const Formula& formula) {
  if constexpr (std::is_same_v<Lane, float>) {
    if (formula.action == Action::prelu) return &apply_block<float, Action::prelu, 0, false, true>;
    if (formula.action == Action::binary) {
      return with_alg(formula.binary, [](auto alg) {
        return &apply_block<float, Action::binary, decltype(alg)::value, false, true>;
      });
    }
    if (formula.action == Action::eltwise && formula.eltwise == EltwiseAlg::relu) {
      return &apply_block<float, Action::eltwise, EltwiseAlg::relu, false, true>;
    }
  }
  return nullptr;
}

BlockKernels<float>::Store float_store_kernel(DType type, Conversion conversion) {
  if (conversion.keep_bits && type == DType::bf16) {
    return &store_block<bfloat16, Rounding::nearest_even, true>;
  }
  return with_type<false>(type, [&]<class T>(Type<T>) {
    return with_rounding(conversion.rounding,
                         [](auto mode) { return &store_block<T, decltype(mode)::value>; });
  });
}

BlockKernels<double>::Store double_store_kernel(DType type, Conversion conversion) {
  return with_type(type, [&]<class T>(Type<T>) {
    if constexpr (sizeof(T) >= 4) {
      if (conversion.is_default()) return &store_nearest_doubles<T>;
    }
    return &store_doubles<T>;
  });
}

template <class Lane>
BlockKernels<Lane> block_kernels(decltype(BlockKernels<Lane>::store) store) {
  static constexpr bool wide = std::is_same_v<Lane, double>;
  return {.load =
              [](DType type) {
                return with_type<wide>(type, []<class T>(Type<T>) { return &load_block<T, Lane>; });
              },
          .store = store,
          .apply = &apply_kernel<Lane>,
          .accumulate =
              [](DType type) {
                return with_type<wide>(type,
                                       []<class T>(Type<T>) { return &accumulate_block<T, Lane>; });
              },
          .transpose =
              [](DType type) {
                return with_type<wide>(type,
                                       []<class T>(Type<T>) { return &transpose_block<T, Lane>; });
              },
          .fill = &fill_block<Lane>,
          .spread = &spread_block<Lane>,
          .apply_streaming = &streaming_kernel<Lane>};
}

}  // namespace

MapKernels make_map_kernels() {
  return {block_kernels<float>(&float_store_kernel), block_kernels<double>(&double_store_kernel),
          &stream_copy, &hwy::FlushStream, &random_block};
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

MapKernels map_kernels(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_map_kernels)();
}

}  // namespace treadle::detail::cpu
#endif
