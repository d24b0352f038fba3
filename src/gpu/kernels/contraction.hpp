#pragma once

// What the kernels of contractions share: from rows and terms to the factors' elements, and from
// sums to dst.

#include <utility>

#include "gpu/contraction_tiling.hpp"
#include "gpu/kernels/chain.hpp"

namespace treadle::detail::gpu::gemm {

/// A row's, column's or term's share of an element's address. Work-groups keep tables of them, so
/// that any geometry costs two additions and one test for each load.
struct alignas(place_bytes) Place {
  std::int64_t offset;
  Position position;
};

/// A field of the position to which a row or column, and a term, each add this if they exist.
inline constexpr Position exists = Position{1} << 62;

constexpr Bounds if_both_exist(Bounds bounds) {
  return {bounds.guards + 2 * exists, bounds.sizes + exists};
}

/// From a flat index along four axes to its position and its offsets in `Tensors` tensors.
template <int Tensors>
struct Walk {
  Walk() = default;
  Walk(const Extents& axes, const std::array<std::int64_t Extent::*, Tensors>& tensors)
      : count(detail::count(axes)) {
    for (int i = 0; i < 4; ++i) {
      if (i < 3) sizes[i] = std::max<std::int64_t>(axes[i].size, 1);
      for (int t = 0; t < Tensors; ++t) strides[t][i] = axes[i].*tensors[t];
      steps[i] = axes[i].position;
    }
  }

  struct Point {
    std::int64_t offsets[Tensors];
    Position position;
    std::int64_t innermost;  ///< Steps along that axis.
  };

  TREADLE_DEVICE Point at(std::int64_t index) const {
    Point point{};
    unrolled<4>([&](int i) {
      if (index == 0) return;
      const std::int64_t outer = i < 3 ? divide(index, sizes[i < 3 ? i : 0]) : 0;
      const std::int64_t along = i < 3 ? index - outer * sizes[i < 3 ? i : 0] : index;
      unrolled<Tensors>([&](int t) { point.offsets[t] += along * strides[t][i]; });
      point.position += along * steps[i];
      if (i == 0) point.innermost = along;
      index = outer;
    });
    return point;
  }

  Divisor<std::int64_t> sizes[3];
  std::int64_t strides[Tensors][4];
  Position steps[4];
  std::int64_t count;
};

/// From an element's bits, in the low end of a word.
template <class Sum>
TREADLE_DEVICE Sum value_of(std::uint32_t bits, auto type) {
  using T = typename decltype(type)::type;
  const auto value = __builtin_bit_cast(T, static_cast<Unsigned<sizeof(T)>>(bits));
  if constexpr (numeric::Small<T>) {
    return static_cast<Sum>(static_cast<float>(value));
  } else {
    return static_cast<Sum>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
}

/// Visits a type that factors of such sums can have.
template <class Sum, class Visit>
TREADLE_DEVICE auto with_factor_type(DType type, const Visit& visit) {
  if constexpr (std::is_same_v<Sum, float>) {
    if (type == DType::f32) return visit(Type<float>{});
    if (type == DType::bf16) return visit(Type<bfloat16>{});
    if (type == DType::f16) return visit(Type<half>{});
    return with_type_of_size<1>(type, visit);
  } else {
    if (type == DType::s32) return visit(Type<std::int32_t>{});
    return type == DType::s8 ? visit(Type<std::int8_t>{}) : visit(Type<std::uint8_t>{});
  }
}

/// Integers are summed without a sign, where an overflow is no fault.
using Whole = std::uint32_t;

TREADLE_DEVICE float multiply_add(float a, float b, float sum) { return fma(a, b, sum); }
TREADLE_DEVICE Whole multiply_add(Whole a, Whole b, Whole sum) { return a * b + sum; }

struct BoundFactor {
  const std::byte* data;
  const std::int32_t* zero_point;
  DType type;
  std::uint8_t size;
  /// For the tiled kernel: a thread's quads lie along the terms, and each is one aligned vector.
  bool along_terms;
  bool vectors;

  template <class Sum>
  TREADLE_DEVICE Sum zero() const {
    return std::is_same_v<Sum, Whole> && zero_point != nullptr ? static_cast<Sum>(*zero_point) : 0;
  }

  template <class Sum>
  TREADLE_DEVICE Sum at(std::int64_t offset) const {
    return with_factor_type<Sum>(type, [&](auto t) {
      constexpr int bytes = sizeof(typename decltype(t)::type);
      return value_of<Sum>(reinterpret_cast<const Unsigned<bytes>*>(data)[offset], t);
    });
  }
};

/// A product, with at most two axes of batches.
struct BoundProduct {
  BoundFactor a;
  BoundFactor b;
  Walk<1> rows;
  Walk<2> terms;
  std::int64_t columns;
  std::int64_t column_stride;
  Divisor<std::int64_t> inner_batches;
  std::int64_t batch_strides[2][2];  // By factor, then axis.
  Position origin;
  Bounds bounds;
  std::int64_t terms_per_part;

  TREADLE_DEVICE std::int64_t batch_offset(int factor, std::int64_t batch) const {
    const std::int64_t outer = divide(batch, inner_batches);
    return (batch - outer * inner_batches) * batch_strides[factor][0] +
           outer * batch_strides[factor][1];
  }

  TREADLE_DEVICE Place row(std::int64_t batch, std::int64_t row) const {
    if (row >= rows.count) return {0, 0};
    const auto point = rows.at(row);
    return {batch_offset(0, batch) + point.offsets[0], origin + point.position + exists};
  }

  TREADLE_DEVICE Place column(std::int64_t batch, std::int64_t column) const {
    return {batch_offset(1, batch) + column * column_stride, column < columns ? exists : 0};
  }

  /// A term's places in a and b.
  TREADLE_DEVICE void term(std::int64_t term, std::int64_t end, Place& in_a, Place& in_b) const {
    const auto point = terms.at(term < end ? term : 0);
    const Position mark = term < end ? exists : 0;
    in_a = {point.offsets[0], point.position + mark};
    in_b = {point.offsets[1], mark};
  }

  TREADLE_DEVICE std::int64_t end_of_part(std::int64_t part) const {
    return at_most((part + 1) * terms_per_part, terms.count);
  }
};

using OutletTable = StepTable<most_steps, most_axes>;

/// Where sums go: through the chain to dst, or as one of several parts to scratch.
struct Outlet {
  BoundChain<OutletTable, false> chain;
  float* parts;
  std::int64_t part_pitch;
  std::int64_t first_index;

  static Outlet of(const Program& epilogue, const Call& call, float* parts,
                   std::int64_t part_pitch) {
    Outlet outlet{BoundChain<OutletTable, false>::of(epilogue, call), parts, part_pitch, 0};
    bind_steps(epilogue, call, outlet.chain.table.steps);
    std::ranges::copy(epilogue.axes, outlet.chain.table.axes);
    return outlet;
  }

  /// The window's indices count from `first_index`.
  template <class Sum>
  TREADLE_DEVICE void put(const Lanes<Sum, quad>& sums, Window<quad> window,
                          std::int64_t part) const {
    window.start += first_index;
    Lanes<float, quad> x;
    if constexpr (std::is_same_v<Sum, Whole>) {
      if (chain.step_count == 0 && chain.dst.type == DType::s32) {
        return scatter(chain.dst.data, chain.axes_of(chain.dst), window,
                       Raw<4, quad>{{sums[0], sums[1], sums[2], sums[3]}});
      }
      unrolled<quad>([&](int i) { x[i] = static_cast<float>(static_cast<std::int32_t>(sums[i])); });
    } else {
      x = sums;
      if (parts != nullptr) {
        return store(reinterpret_cast<std::byte*>(parts + part * part_pitch + window.start), window,
                     narrow<float>(x));
      }
    }
    chain.run(x, window);
  }
};

/// Adds up the parts, and puts the sums through the chain.
void join_parts(Queue& queue, Outlet outlet, std::int64_t count, std::int64_t parts);

/// Binds a product to a call. Axes of batches beyond two are a loop of launches.
class ProductRoutine : public Routine {
 public:
  ProductRoutine(const ContractionProblem& problem, const Product& product, Program epilogue,
                 Split split)
      : product_(product),
        epilogue_(std::move(epilogue)),
        split_(split),
        zero_points_{problem.a.zero_point, problem.b.zero_point} {
    if (product_.batch.size() < 2) product_.batch.resize(2);
    const auto& batch = product_.batch;
    bound_ = {.a = {},
              .b = {},
              .rows = {product.rows, {&Extent::a}},
              .terms = {product.terms, {&Extent::a, &Extent::b}},
              .columns = product.columns.size,
              .column_stride = product.columns.b,
              .inner_batches = batch[0].size,
              .batch_strides = {{batch[0].a, batch[1].a}, {batch[0].b, batch[1].b}},
              .origin = product.origin,
              .bounds = if_both_exist(product.bounds),
              .terms_per_part = split.terms};
    if (split.parts > 1) reserve(split.parts * part_pitch() * sizeof(float));
  }

  void run(const Call& call) const final {
    float* parts = split_.parts > 1 ? call.scratch_at<float>(0) : nullptr;
    Outlet outlet = Outlet::of(epilogue_, call, parts, part_pitch());
    const auto outer = std::span(product_.batch).subspan(2);
    for (std::int64_t i = 0; i < count(outer); ++i) {
      const Extent batch = offsets(outer, i);
      BoundProduct bound = bound_;
      bound.a = bind(call, product_.a, batch.a, zero_points_[0]);
      if (!product_.is_bias_gradient()) bound.b = bind(call, product_.b, batch.b, zero_points_[1]);
      outlet.first_index = i * outputs();
      start(call.queue, bound, outlet);
    }
    outlet.first_index = 0;
    if (split_.parts > 1) join_parts(call.queue, outlet, epilogue_.count, split_.parts);
  }

 protected:
  virtual void start(Queue& queue, BoundProduct bound, const Outlet& outlet) const = 0;

  const Product& product() const { return product_; }
  const Program& epilogue() const { return epilogue_; }
  std::int64_t parts() const { return split_.parts; }
  // Of one launch.
  std::int64_t batches() const { return product_.batch[0].size * product_.batch[1].size; }
  std::int64_t outputs() const { return batches() * bound_.rows.count * bound_.columns; }

 private:
  static BoundFactor bind(const Call& call, const Access& access, std::int64_t offset,
                          int zero_point) {
    const int size = size_of(access.type);
    return {call.locate(access) + offset * size,
            zero_point < 0 ? nullptr : call.get<const std::int32_t>(zero_point),
            access.type,
            static_cast<std::uint8_t>(size),
            false,
            false};
  }

  std::int64_t part_pitch() const { return round_up(epilogue_.count, quad); }

  Product product_;
  Program epilogue_;
  Split split_;
  std::array<int, 2> zero_points_;  // Slots.
  BoundProduct bound_{};
};

}  // namespace treadle::detail::gpu::gemm
