// The implicit GEMM: tiles of both factors pass through local memory, and the sums stay in
// registers. It converts as it stores a tile, so one kernel serves all floating-point types.

#include <cstdlib>
#include <limits>

#include "gpu/kernels/contraction_fetch.hpp"

namespace treadle::detail::gpu::gemm {

/// A chain that the kernel has inline, for a dense dst of floats whose quads are aligned: up to two
/// additions, then a common activation.
struct ShortChain {
  bool is_present;
  std::uint8_t additions;
  bool is_by_column[2];  // Else the addend lies as dst does.
};

template <class Sum, int Shape, bool Plain = false>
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

  static constexpr int a_pitch = TileShare<Sum, rows>::pitch;
  static constexpr int b_pitch = TileShare<Sum, columns>::pitch;

  using Sums = Sum[row_quads * quad][column_quads * quad];

  struct Local {
    Sum a[2][tile_depth * a_pitch];
    Sum b[2][tile_depth * b_pitch];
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
  ShortChain short_chain;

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
        x[q] = *reinterpret_cast<const Quad<Sum>*>(a + term * a_pitch + q * row_span);
      });
      unrolled<column_quads>([&](int q) {
        y[q] = *reinterpret_cast<const Quad<Sum>*>(b + term * b_pitch + q * column_span);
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

  TREADLE_DEVICE void list_places(int thread, const Origin& origin, Local& local) const {
    if (thread < rows) local.row_places[thread] = product.row(origin.batch, origin.row + thread);
    if (const int last = usual_threads - 1 - thread; last < columns) {
      local.column_places[last] = product.column(origin.batch, origin.column + last);
    }
  }

  TREADLE_DEVICE void sum_plain(Item item, Local& local, Sums& sums) const {
    const int thread = item.thread();
    const Origin origin = origin_of(item.group());
    list_places(thread, origin, local);
    item.barrier();

    const std::int64_t first = origin.part * product.terms_per_part;
    const std::int64_t a_stride = product.terms.strides[0][0];
    const std::int64_t b_stride = product.terms.strides[1][0];
    PlainFetch<rows> a(product.a, local.row_places, a_stride, first, thread);
    PlainFetch<columns> b(product.b, local.column_places, b_stride, first, thread);
    auto left = static_cast<int>(product.end_of_part(origin.part) - first);
    const auto load = [&] {
      const auto terms = static_cast<unsigned>(left > 0 ? left : 0);
      a.load(product.a, a_stride, terms, thread);
      b.load(product.b, b_stride, terms, thread);
    };
    load();
#pragma unroll 1
    for (unsigned turn = 0; left > 0; turn ^= 1) {
      a.store(product.a, local.a[turn], thread);
      b.store(product.b, local.b[turn], thread);
      left -= tile_depth;
      load();
      item.barrier();
      multiply(local.a[turn] + first_row(thread), local.b[turn] + first_column(thread), sums);
    }
    item.barrier();
  }

  TREADLE_DEVICE void sum(Item item, Local& local, Sums& sums) const {
    constexpr int steps_per_table = table_terms / tile_depth;
    const int thread = item.thread();
    const Origin origin = origin_of(item.group());
    list_places(thread, origin, local);
    list_terms(item, 0, local);
    item.barrier();

    const Sum a_zero = product.a.zero<Sum>();
    const Sum b_zero = product.b.zero<Sum>();
    const std::int64_t steps = divide_up(
        product.end_of_part(origin.part) - origin.part * product.terms_per_part, tile_depth);
    // Each step fetches its own tiles while it multiplies those of the step before.
#pragma unroll 1
    for (std::int64_t step = 0; step <= steps; ++step) {
      const unsigned turn = static_cast<unsigned>(step) % (2 * steps_per_table);
      if (turn % steps_per_table == steps_per_table - 1 && step < steps) {
        list_terms(item, step / steps_per_table + 1, local);
      }
      Fetch<Sum, rows> a;
      Fetch<Sum, columns> b;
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

  /// Finishes staged lines that start at `row`. A few quads go together, so that their loads
  /// overlap.
  TREADLE_DEVICE void finish_short(unsigned thread, const Origin& origin, std::int64_t row,
                                   const float* lines) const {
    constexpr int together = 4;
    constexpr unsigned across = columns / quad;
    constexpr int down = usual_threads / across;
    const std::int64_t column = origin.column + thread % across * quad;
    if (column >= product.columns) return;
    const auto row_count =
        static_cast<int>(at_most<std::int64_t>(product.rows.count - row, row_span));
    const std::int64_t step = down * product.columns;
#pragma unroll 1
    for (int line = static_cast<int>(thread / across); line < row_count; line += together * down) {
      const std::int64_t index = outlet.first_index + column +
                                 (origin.batch * product.rows.count + row + line) * product.columns;
      Lanes<float, quad> x[together];
      unrolled<together>([&](int i) {
        x[i] = reinterpret_cast<const Quad<float>*>(lines + (line + i * down) *
                                                                (columns + quad))[thread % across]
                   .lanes;
      });
#pragma unroll 1
      for (int number = 0; number < short_chain.additions; ++number) {
        const BoundStep& addend = outlet.chain.table.steps[number];
        const bool is_by_column = short_chain.is_by_column[number];
        with_float_type(addend.type, [&](auto type) {
          using T = typename decltype(type)::type;
          const T* from = reinterpret_cast<const T*>(addend.data) + (is_by_column ? column : index);
          Raw<sizeof(T), quad> raw[together];
          unrolled<together>([&](int i) {
            const bool moves = !is_by_column && line + i * down < row_count;
            raw[i] = *reinterpret_cast<const Raw<sizeof(T), quad>*>(from + (moves ? i * step : 0));
          });
          unrolled<together>([&](int i) {
            const Lanes<float, quad> y = widen<T>(raw[i]);
            unrolled<quad>([&](int c) { x[i][c] += y[c]; });
          });
        });
      }
      if (short_chain.additions < outlet.chain.step_count) {
        const Formula& last = outlet.chain.table.steps[short_chain.additions].formula;
        const CommonActivation activation{true, last.eltwise, last.alpha};
        unrolled<together>([&](int i) { activation.apply<false>(x[i]); });
      }
      with_float_type(outlet.chain.dst.type, [&](auto type) {
        using T = typename decltype(type)::type;
        T* to = reinterpret_cast<T*>(outlet.chain.dst.data) + index;
        unrolled<together>([&](int i) {
          if (line + i * down >= row_count) return;
          store_streaming(reinterpret_cast<Raw<sizeof(T), quad>*>(to + i * step), narrow<T>(x[i]));
        });
      });
    }
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* memory) const {
    Sums sums = {};
    if constexpr (Plain) {
      sum_plain(item, *reinterpret_cast<Local*>(memory), sums);
    } else {
      sum(item, *reinterpret_cast<Local*>(memory), sums);
    }

    // The chain is far too long to repeat for each quad, so it runs in a loop over local memory.
    static_assert((row_span + quad) * (columns + quad) * sizeof(Sum) <= sizeof(Local));
    Sum* lines = reinterpret_cast<Sum*>(memory);
    const Origin origin = origin_of(item.group());
    const std::int64_t length = by_rows ? product.rows.count : product.columns;
    const std::int64_t line_count = by_rows ? product.columns : product.rows.count;
    // Where the first half is staged decides whether ptxas spills sums in the main loop.
    if constexpr (Plain) stage(item.thread(), 0, sums, lines);
#pragma unroll 1
    for (int half = 0; half < row_quads; ++half) {
      if (half > 0) item.barrier();
      if (half > 0 || !Plain) stage(item.thread(), Plain ? 1 : half, sums, lines);
      item.barrier();
      const std::int64_t row = origin.row + half * row_span;
      if constexpr (std::is_same_v<Sum, float>) {
        if (short_chain.is_present) {
          finish_short(item.thread(), origin, row, lines);
          continue;
        }
      }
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

ShortChain find_short_chain(const Program& program, const Outlet& outlet, std::int64_t columns) {
  const auto has_quads = [](const BoundStep& step) {
    return step.type <= DType::f16 && lead_of(step.data, size_of(step.type), quad) == 0;
  };
  if (outlet.parts != nullptr || columns % quad != 0 || !program.is_dense(program.dst) ||
      !has_quads(outlet.chain.dst)) {
    return {};
  }
  ShortChain chain{};
  std::size_t taken = 0;
  for (; taken < std::min(program.steps.size(), std::size(chain.is_by_column)); ++taken) {
    const Step& step = program.steps[taken];
    const BoundStep& bound = outlet.chain.table.steps[taken];
    const bool adds = step.action == Action::accumulate
                          ? step.alpha == 1 && step.beta == 0
                          : step.action == Action::binary && step.binary == BinaryAlg::add;
    if (!adds || !has_quads(bound)) break;
    const auto axes = program.axes_of(step.operand);
    const bool is_by_column =
        axes.size() == 2 && axes[0] == Axis{columns, 1} && axes[1].stride == 0;
    if (!is_by_column && !program.is_dense(step.operand)) break;
    chain.is_by_column[taken] = is_by_column;
  }
  chain.additions = static_cast<std::uint8_t>(taken);
  chain.is_present = CommonActivation().take(std::span(program.steps).subspan(taken));
  return chain;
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
    const std::int64_t across = divide_up(bound.columns, shape.columns);
    const std::int64_t down = divide_up(bound.rows.count, shape.rows);
    const bool by_rows = p.along() == Along::rows;
    const ShortChain chain =
        by_rows ? ShortChain{} : find_short_chain(epilogue(), outlet, bound.columns);
    const auto start_as = [&]<bool Plain>() {
      launch(queue,
             TiledKernel<Sum, Shape, Plain>{bound, outlet, static_cast<int>(across),
                                            static_cast<int>(down),
                                            static_cast<std::int16_t>(parts()), by_rows, chain},
             {.groups = across * down * parts() * batches(), .local_bytes = shape.local_bytes()});
    };
    // Only the largest tiles are near enough to the peak to gain by it.
    if constexpr (shape.column_quads > 1) {
      const auto is_plain = [](const BoundFactor& factor) {
        return factor.type == DType::f32 && factor.vectors;
      };
      if (is_plain(bound.a) && is_plain(bound.b) && p.bounds.guards == 0 &&
          bound.terms.count == p.terms[0].size &&
          bound.terms.count <= std::numeric_limits<int>::max()) {
        return start_as.template operator()<true>();
      }
    }
    start_as.template operator()<false>();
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
