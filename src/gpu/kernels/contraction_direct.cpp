// Products that are too thin for tiles, and the small kernels that all contractions share.

#include "gpu/kernels/contraction.hpp"

namespace treadle::detail::gpu::gemm {

/// `spread` threads sum each element of dst, straight from the factors' memory.
template <class Sum>
struct DirectKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;

  struct Local {
    Place a_terms[usual_threads];
    Place b_terms[usual_threads];
    Sum sums[usual_threads];
  };

  BoundProduct product;
  Outlet outlet;
  std::int64_t batches;
  std::int16_t parts;
  std::uint8_t spread;
  Along order;
  bool terms_inner;

  TREADLE_DEVICE void find(std::int64_t index, Place& row, Place& column) const {
    const auto take = [&](std::int64_t size) {
      if (size == 1) return std::int64_t{0};
      // Dividing 32 bits is several times faster.
      const std::int64_t outer = (index | size) >> 32 == 0 ? static_cast<std::uint32_t>(index) /
                                                                 static_cast<std::uint32_t>(size)
                                                           : index / size;
      const std::int64_t rest = index - outer * size;
      index = outer;
      return rest;
    };
    const std::int64_t rows = product.rows.count;
    const std::int64_t inner = take(order == Along::rows ? rows : product.columns);
    const std::int64_t middle = take(order == Along::rows      ? product.columns
                                     : order == Along::columns ? rows
                                                               : batches);
    const std::int64_t batch = order == Along::batch ? middle : index;
    row = product.row(batch, order == Along::rows      ? inner
                             : order == Along::columns ? middle
                                                       : index);
    column = product.column(batch, order == Along::rows ? middle : inner);
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* memory) const {
    Local& local = *reinterpret_cast<Local*>(memory);
    const int thread = item.thread();
    const int width = usual_threads / spread;
    const int element = terms_inner ? thread / spread : thread % width;
    const int share = terms_inner ? thread % spread : thread / width;
    const std::int64_t count = batches * product.rows.count * product.columns;
    const std::int64_t part = item.group() % parts;
    const std::int64_t first = std::int64_t{item.group() / parts} * width;
    Place row{};
    Place column{};
    if (first + element < count) find(first + element, row, column);

    const Sum a_zero = product.a.zero<Sum>();
    const Sum b_zero = product.b.zero<Sum>();
    const std::int64_t end = product.end_of_part(part);
    Sum sum = 0;
    for (std::int64_t term = part * product.terms_per_part; term < end; term += usual_threads) {
      item.barrier();
      if (term + thread < end)
        product.term(term + thread, end, local.a_terms[thread], local.b_terms[thread]);
      item.barrier();
      const int terms = static_cast<int>(at_most<std::int64_t>(end - term, usual_threads));
      for (int i = share; i < terms; i += spread) {
        const Place in_a = local.a_terms[i];
        if (!product.bounds.contains(row.position + in_a.position)) continue;
        const Sum b = product.b.data == nullptr
                          ? 1
                          : product.b.at<Sum>(column.offset + local.b_terms[i].offset) - b_zero;
        sum = multiply_add(product.a.at<Sum>(row.offset + in_a.offset) - a_zero, b, sum);
      }
    }

    local.sums[share * width + element] = sum;
    item.barrier();
    const Window<quad> window = Window<quad>::within(first + thread * quad, count);
    if (thread * quad >= width || window.empty()) return;
    Lanes<Sum, quad> sums{};
    for (int i = 0; i < spread; ++i) {
      unrolled<quad>([&](int j) { sums[j] += local.sums[i * width + thread * quad + j]; });
    }
    outlet.put(sums, window, part);
  }
};

struct JoinKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;

  Outlet outlet;
  FlatRange<quad> range;
  std::int64_t parts;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    const Window<quad> window = range.window(item);
    if (window.empty()) return;
    Lanes<float, quad> sums{};
#pragma unroll 4
    for (std::int64_t part = 0; part < parts; ++part) {
      const auto x = widen<float>(*reinterpret_cast<const Raw<4, quad>*>(
          outlet.parts + part * outlet.part_pitch + window.start));
      unrolled<quad>([&](int i) { sums[i] += x[i]; });
    }
    outlet.chain.run(sums, window);
  }
};

/// Multiplies and adds in registers.
template <class Sum>
struct PeakKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;
  static constexpr int chains = 16;
  static constexpr int unroll = 16;

  Sum* out;
  Sum factor;
  int rounds;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    Lanes<Sum, chains> x;
    unrolled<chains>([&](int i) { x[i] = static_cast<Sum>(item.thread() + i); });
    for (int round = 0; round < rounds; ++round) {
      unrolled<chains * unroll>([&](int i) {
        x[i % chains] = multiply_add(x[(i + chains / 2) % chains], factor, x[i % chains]);
      });
    }
    Sum sum = 0;
    unrolled<chains>([&](int i) { sum += x[i]; });
    // The compiler can't tell that the factor is never 0.
    if (factor == 0) *out = sum;
  }
};

namespace {

template <class Sum>
class DirectRoutine final : public ProductRoutine {
 public:
  DirectRoutine(const ContractionProblem& problem, const Product& product, Program epilogue,
                const Spreading& spreading)
      : ProductRoutine(problem, product, std::move(epilogue), spreading.split),
        spreading_(spreading) {}

 private:
  void start(Queue& queue, BoundProduct bound, const Outlet& outlet) const override {
    using Kernel = DirectKernel<Sum>;
    launch(queue,
           Kernel{bound, outlet, batches(), static_cast<std::int16_t>(parts()),
                  static_cast<std::uint8_t>(spreading_.spread), spreading_.order,
                  spreading_.terms_inner},
           {.groups = parts_of(outputs(), usual_threads / spreading_.spread) * parts(),
            .local_bytes = sizeof(typename Kernel::Local)});
  }

  Spreading spreading_;
};

template <class Sum>
Answer peak_routine(std::int64_t operations, Sum factor) {
  using Kernel = PeakKernel<Sum>;
  constexpr int rounds = 16;
  const std::int64_t groups =
      operations / (2 * Kernel::chains * Kernel::unroll * rounds * usual_threads);
  return routine_of(
      [=](const Call& call) {
        launch(call.queue, Kernel{call.scratch_at<Sum>(0), factor, rounds}, {.groups = groups});
      },
      sizeof(Sum));
}

}  // namespace

void join_parts(Queue& queue, Outlet outlet, std::int64_t count, std::int64_t parts) {
  const JoinKernel kernel{outlet, {count, outlet.parts, sizeof(float)}, parts};
  launch(queue, kernel, kernel.range.grid());
}

std::unique_ptr<Routine> direct_routine(const ContractionProblem& problem, const Product& product,
                                        const Spreading& spreading) {
  auto epilogue = compact_epilogue(problem, product, spreading.order);
  if (!epilogue) return nullptr;
  if (problem.is_integer()) {
    return std::make_unique<DirectRoutine<Whole>>(problem, product, std::move(*epilogue),
                                                  spreading);
  }
  return std::make_unique<DirectRoutine<float>>(problem, product, std::move(*epilogue), spreading);
}

Answer plan_peak(const Planner&, const PeakProblem& peak) {
  return is_integer(peak.a) && is_integer(peak.b) ? peak_routine<Whole>(peak.operations, 3)
                                                  : peak_routine<float>(peak.operations, 1e-3F);
}

}  // namespace treadle::detail::gpu::gemm
