// The implicit GEMM: tiles of both factors pass through local memory, and the sums stay in
// registers. It converts as it stores a tile, so one kernel serves all floating-point types.

#include <cstdlib>

#include "gpu/kernels/contraction.hpp"

namespace treadle::detail::gpu::gemm {

template <class Sum>
struct alignas(vector_bytes) Quad {
  Lanes<Sum, quad> lanes;
};

/// A thread's share of a factor's next tile, on its way from memory. `Outer` counts the tile's rows
/// or columns. In local memory, each term has a line of them.
template <class Sum, int Outer>
class Fetch {
 public:
  static constexpr int pitch = Outer + quad;

  TREADLE_DEVICE void load(const BoundFactor& factor, Bounds bounds, const Place* outer,
                           const Place* terms, int thread) {
    found_ = 0;
    if (!takes_part(thread)) return;
    const auto find = [&](int number, int lane, auto* unit, auto&& take) {
      const auto [at, term] = corner(factor, thread, number);
      const Place x = outer[factor.along_terms ? at : at + lane];
      const Place y = terms[factor.along_terms ? term + lane : term];
      using Unit = std::remove_pointer_t<decltype(unit)>;
      constexpr int size = sizeof(Unit) / (std::is_class_v<Unit> ? quad : 1);
      Unit value{};
      if (bounds.contains(x.position + y.position)) {
        value = *reinterpret_cast<const Unit*>(factor.data + (x.offset + y.offset) * size);
        found_ |= (std::is_class_v<Unit> ? 15U : 1U) << (number * quad + lane);
      }
      take(value);
    };
    const auto load_all = [&](auto size) {
      constexpr int bytes = decltype(size)::value;
      if (factor.vectors) {
        unrolled<quads>([&](int q) {
          find(q, 0, static_cast<Raw<bytes, quad>*>(nullptr), [&](const Raw<bytes, quad>& raw) {
            unrolled<bytes>([&](int i) { words_[q][i] = raw.words[i]; });
          });
        });
      } else {
        unrolled<quads * quad>([&](int i) {
          find(i / quad, i % quad, static_cast<Unsigned<bytes>*>(nullptr),
               [&](std::uint32_t bits) { words_[i / quad][i % quad] = bits; });
        });
      }
    };
    if (factor.size == 4) {
      load_all(Constant<4>{});
    } else if (factor.size == 2) {
      load_all(Constant<2>{});
    } else {
      load_all(Constant<1>{});
    }
  }

  TREADLE_DEVICE void store(const BoundFactor& factor, Sum zero, Sum* tile, int thread) const {
    if (!takes_part(thread)) return;
    Quad<Sum> values[quads];
    with_factor_type<Sum>(factor.type, [&](auto type) {
      constexpr int bytes = sizeof(typename decltype(type)::type);
      const auto convert = [&](const auto& bits_of) {
        unrolled<quads * quad>([&](int i) {
          values[i / quad].lanes[i % quad] =
              value_of<Sum>(bits_of(words_[i / quad], i % quad), type);
        });
      };
      if (bytes < 4 && factor.vectors) {
        convert(
            [](const auto& words, int i) { return words[i * bytes / 4] >> (i * bytes % 4 * 8); });
      } else {
        convert([](const auto& words, int i) { return words[i]; });
      }
    });
    if constexpr (std::is_same_v<Sum, Whole>) {
      unrolled<quads * quad>([&](int i) {
        if ((found_ >> i & 1) != 0) values[i / quad].lanes[i % quad] -= zero;
      });
    }
    if (factor.along_terms) {
      unrolled<quads * quad>([&](int i) {
        const auto [at, term] = corner(factor, thread, i / quad);
        tile[(term + i % quad) * pitch + at] = values[i / quad].lanes[i % quad];
      });
    } else {
      unrolled<quads>([&](int q) {
        const auto [at, term] = corner(factor, thread, q);
        *reinterpret_cast<Quad<Sum>*>(tile + term * pitch + at) = values[q];
      });
    }
  }

 private:
  static constexpr unsigned all_quads = Outer * tile_depth / quad;
  static constexpr int quads = (all_quads + usual_threads - 1) / usual_threads;

  struct Corner {
    unsigned outer;
    unsigned term;
  };

  static TREADLE_DEVICE bool takes_part(unsigned thread) {
    return all_quads >= usual_threads || thread < all_quads;
  }

  static TREADLE_DEVICE Corner corner(const BoundFactor& factor, unsigned thread, int number) {
    constexpr unsigned deep = tile_depth / quad;
    constexpr unsigned wide = Outer / quad;
    return factor.along_terms
               ? Corner{thread / deep + number * (usual_threads / deep), thread % deep * quad}
               : Corner{thread % wide * quad, thread / wide + number * (usual_threads / wide)};
  }

  std::uint32_t words_[quads][quad];
  std::uint32_t found_;  // A bit for each element that lies in its tensor.
};

template <class Sum, int Shape>
struct TiledKernel {
  static constexpr int rows = tile_shapes[Shape].rows;
  static constexpr int columns = tile_shapes[Shape].columns;
  static constexpr int row_quads = tile_shapes[Shape].row_quads;
  static constexpr int column_quads = tile_shapes[Shape].column_quads;
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = tile_shapes[Shape].resident;
  /// A thread's quads lie so far apart.
  static constexpr int row_span = rows / row_quads;
  static constexpr int column_span = columns / column_quads;
  static_assert(row_span * column_span == usual_threads * quad * quad);

  using FetchA = Fetch<Sum, rows>;
  using FetchB = Fetch<Sum, columns>;
  using Sums = Sum[row_quads * quad][column_quads * quad];

  struct Local {
    Sum a[2][tile_depth * FetchA::pitch];
    Sum b[2][tile_depth * FetchB::pitch];
    Place row_places[rows];
    Place column_places[columns];
    Place a_terms[2 * table_terms];
    Place b_terms[2 * table_terms];
  };
  static_assert(sizeof(Local) == tile_shapes[Shape].local_bytes());

  BoundProduct product;
  Outlet outlet;
  // Work-groups go along the columns first, then rows, parts and batches.
  int column_tiles;
  int row_tiles;
  std::int16_t parts;
  bool by_rows;

  struct Origin {
    std::int64_t batch;
    std::int64_t part;
    std::int64_t row;
    std::int64_t column;
  };

  TREADLE_DEVICE Origin origin_of(std::uint32_t group) const {
    const std::uint32_t line = group / column_tiles;
    const std::uint32_t matrix = line / row_tiles;
    return {matrix / parts, matrix % parts, std::int64_t{line % row_tiles} * rows,
            std::int64_t{group % column_tiles} * columns};
  }

  // 32 neighbouring threads cover 4 quads of rows by 8 of columns, which needs the fewest loads.
  static TREADLE_DEVICE int first_row(unsigned thread) {
    return (thread / 8 % 4 + thread / column_span * 4) * quad;
  }
  static TREADLE_DEVICE int first_column(unsigned thread) {
    return (thread % 8 + thread % column_span / 32 * 8) * quad;
  }

  static TREADLE_DEVICE void multiply(const Sum* a, const Sum* b, Sums& sums) {
    unrolled<tile_depth>([&](int term) {
      Quad<Sum> x[row_quads];
      Quad<Sum> y[column_quads];
      unrolled<row_quads>([&](int q) {
        x[q] = *reinterpret_cast<const Quad<Sum>*>(a + term * FetchA::pitch + q * row_span);
      });
      unrolled<column_quads>([&](int q) {
        y[q] = *reinterpret_cast<const Quad<Sum>*>(b + term * FetchB::pitch + q * column_span);
      });
      unrolled<row_quads * quad>([&](int i) {
        unrolled<column_quads * quad>([&](int j) {
          sums[i][j] =
              multiply_add(x[i / quad].lanes[i % quad], y[j / quad].lanes[j % quad], sums[i][j]);
        });
      });
    });
  }

  /// Works out the places of the part's table number `table`.
  TREADLE_DEVICE void list_terms(Item item, std::int64_t table, Local& local) const {
    if (item.thread() >= table_terms) return;
    const std::int64_t part = origin_of(item.group()).part;
    const int at = static_cast<int>(table & 1) * table_terms + item.thread();
    product.term(part * product.terms_per_part + table * table_terms + item.thread(),
                 product.end_of_part(part), local.a_terms[at], local.b_terms[at]);
  }

  TREADLE_DEVICE void sum(Item item, Local& local, Sums& sums) const {
    constexpr int steps_per_table = table_terms / tile_depth;
    const int thread = item.thread();
    const Origin origin = origin_of(item.group());
    if (thread < rows) local.row_places[thread] = product.row(origin.batch, origin.row + thread);
    if (const int last = usual_threads - 1 - thread; last < columns) {
      local.column_places[last] = product.column(origin.batch, origin.column + last);
    }
    list_terms(item, 0, local);
    item.barrier();

    const Sum a_zero = product.a.zero<Sum>();
    const Sum b_zero = product.b.zero<Sum>();
    const std::int64_t steps = parts_of(
        product.end_of_part(origin.part) - origin.part * product.terms_per_part, tile_depth);
    // Each step fetches its own tiles while it multiplies those of the step before.
#pragma unroll 1
    for (std::int64_t step = 0; step <= steps; ++step) {
      const unsigned turn = static_cast<unsigned>(step) % (2 * steps_per_table);
      if (turn % steps_per_table == steps_per_table - 1 && step < steps) {
        list_terms(item, step / steps_per_table + 1, local);
      }
      FetchA a;
      FetchB b;
      if (step < steps) {
        a.load(product.a, product.bounds, local.row_places, local.a_terms + turn * tile_depth,
               thread);
        b.load(product.b, if_both_exist({}), local.column_places, local.b_terms + turn * tile_depth,
               thread);
      }
      if (step > 0) {
        multiply(local.a[~turn & 1] + first_row(thread), local.b[~turn & 1] + first_column(thread),
                 sums);
      }
      if (step < steps) {
        a.store(product.a, a_zero, local.a[turn & 1], thread);
        b.store(product.b, b_zero, local.b[turn & 1], thread);
      }
      item.barrier();
    }
  }

  /// Puts the sums of each thread's row quad number `half` into lines along dst's flat index.
  TREADLE_DEVICE void stage(int thread, int half, const Sums& sums, Sum* lines) const {
    const auto own = [&](int i, int j) {
      return half == 0 ? sums[i][j] : sums[(row_quads - 1) * quad + i][j];
    };
    const int row = first_row(thread);
    unrolled<column_quads * quad>([&](int number) {
      const int q = number / quad;
      const int k = number % quad;
      const int column = first_column(thread) + q * column_span;
      Quad<Sum> values;
      unrolled<quad>(
          [&](int i) { values.lanes[i] = by_rows ? own(i, number) : own(k, q * quad + i); });
      const int at =
          by_rows ? (column + k) * (row_span + quad) + row : (row + k) * (columns + quad) + column;
      *reinterpret_cast<Quad<Sum>*>(lines + at) = values;
    });
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* memory) const {
    Sums sums = {};
    sum(item, *reinterpret_cast<Local*>(memory), sums);

    // The chain is far too long to repeat for each quad, so it runs in a loop over local memory.
    static_assert((row_span + quad) * (columns + quad) * sizeof(Sum) <= sizeof(Local));
    Sum* lines = reinterpret_cast<Sum*>(memory);
    const Origin origin = origin_of(item.group());
    const std::int64_t length = by_rows ? product.rows.count : product.columns;
    const std::int64_t line_count = by_rows ? product.columns : product.rows.count;
#pragma unroll 1
    for (int half = 0; half < row_quads; ++half) {
      if (half > 0) item.barrier();
      stage(item.thread(), half, sums, lines);
      item.barrier();
      const std::int64_t row = origin.row + half * row_span;
#pragma unroll 1
      for (unsigned i = item.thread() * quad; i < row_span * columns; i += usual_threads * quad) {
        const int line = by_rows ? i / row_span : i / columns;
        const int along = by_rows ? i % row_span : i % columns;
        const std::int64_t outer = (by_rows ? origin.column : row) + line;
        Window<quad> window = Window<quad>::within((by_rows ? row : origin.column) + along, length);
        if (outer >= line_count || window.empty()) continue;
        window.start += (origin.batch * line_count + outer) * length;
        const auto& values = *reinterpret_cast<const Quad<Sum>*>(lines + i + line * quad);
        outlet.put(values.lanes, window, origin.part);
      }
    }
  }
};

namespace {

/// How a factor is best read, given its innermost axes. `others` has every other stride.
void choose_loads(BoundFactor& factor, const Extent& outer, const Extent& term,
                  std::int64_t Extent::* stride, std::int64_t others) {
  const auto distance = [&](const Extent& axis) {
    return axis.size < quad && axis.*stride != 1 ? max_tensor_bytes : std::abs(axis.*stride);
  };
  factor.along_terms = distance(term) <= distance(outer);
  const Extent& along = factor.along_terms ? term : outer;
  others |= (factor.along_terms ? outer : term).*stride;
  const bool is_clipped = stride == &Extent::a && along.position != 0;
  factor.vectors = along.*stride == 1 && !is_clipped && (along.size | others) % quad == 0 &&
                   reinterpret_cast<std::uintptr_t>(factor.data) % (quad * factor.size) == 0;
}

template <class Sum, int Shape>
class TiledRoutine final : public ProductRoutine {
 public:
  using ProductRoutine::ProductRoutine;

 private:
  void start(Queue& queue, BoundProduct bound, const Outlet& outlet) const override {
    const Product& p = product();
    Extent others{0, p.batch[0].a | p.batch[1].a, p.batch[0].b | p.batch[1].b};
    for (int i = 1; i < 4; ++i) {
      others.a |= p.rows[i].a | p.terms[i].a;
      others.b |= p.terms[i].b;
    }
    choose_loads(bound.a, p.rows[0], p.terms[0], &Extent::a, others.a);
    choose_loads(bound.b, p.columns, p.terms[0], &Extent::b, others.b);
    constexpr TileShape shape = tile_shapes[Shape];
    const std::int64_t across = parts_of(bound.columns, shape.columns);
    const std::int64_t down = parts_of(bound.rows.count, shape.rows);
    launch(queue,
           TiledKernel<Sum, Shape>{bound, outlet, static_cast<int>(across), static_cast<int>(down),
                                   static_cast<std::int16_t>(parts()), p.along() == Along::rows},
           {.groups = across * down * parts() * batches(), .local_bytes = shape.local_bytes()});
  }
};

}  // namespace

std::unique_ptr<Routine> tiled_routine(const ContractionProblem& problem, const Product& product,
                                       const Tiling& tiling) {
  auto epilogue = compact_epilogue(problem, product, product.along());
  if (!epilogue) return nullptr;
  const auto make = [&]<class Sum, int Shape>() -> std::unique_ptr<Routine> {
    return std::make_unique<TiledRoutine<Sum, Shape>>(problem, product, std::move(*epilogue),
                                                      tiling.split);
  };
  if (problem.is_integer()) return make.template operator()<Whole, 0>();
  switch (tiling.shape) {
    case 0: return make.template operator()<float, 0>();
    case 1: return make.template operator()<float, 1>();
    case 2: return make.template operator()<float, 2>();
    default: return make.template operator()<float, 3>();
  }
}

}  // namespace treadle::detail::gpu::gemm
