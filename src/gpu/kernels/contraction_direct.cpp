// Products that are too thin for tiles, and the small kernels that all contractions share.

#include "core/summation.hpp"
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
      for (int i = share; i < terms;) {
        Sum run = 0;
        for (const int last = at_most(i + longest_safe_run * spread, terms); i < last;
             i += spread) {
          const Place in_a = local.a_terms[i];
          if (!product.bounds.contains(row.position + in_a.position)) continue;
          const Sum b = product.b.data == nullptr
                            ? 1
                            : product.b.at<Sum>(column.offset + local.b_terms[i].offset) - b_zero;
          run = multiply_add(product.a.at<Sum>(row.offset + in_a.offset) - a_zero, b, run);
        }
        sum += run;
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
  std::int64_t count;
  int parts;
  /// Up to 16 threads share a quad's parts, since each waits long for its loads.
  int slice_bits;

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    using Sums = Lanes<float, quad>;
    const int slices = 1 << slice_bits;
    const int quads = usual_threads >> slice_bits;
    const int slice = (item.thread() << slice_bits) / usual_threads;
    const auto window = Window<quad>::within(
        (std::int64_t{item.group()} * quads + (item.thread() - slice * quads)) * quad, count);
    Sums sums{};
    const auto add = [&](const Sums& x) { unrolled<quad>([&](int i) { sums[i] += x[i]; }); };
    constexpr int in_flight = 8;
    for (int first = slice; first < parts && !window.empty(); first += in_flight * slices) {
      Lanes<Raw<4, quad>, in_flight> raw{};
      unrolled<in_flight>([&](int i) {
        const int part = first + i * slices;
        if (part < parts)
          raw[i] = *reinterpret_cast<const Raw<4, quad>*>(outlet.parts + part * outlet.part_pitch +
                                                          window.start);
      });
      unrolled<in_flight>([&](int i) { add(widen<float>(raw[i])); });
    }
    if (slices > 1) {
      auto* const shared = reinterpret_cast<Sums*>(local);
      shared[item.thread()] = sums;
      item.barrier();
      for (int other = 1; slice == 0 && other < slices; ++other)
        add(shared[other * quads + item.thread()]);
    }
    if (slice == 0 && !window.empty()) outlet.chain.run(sums, window);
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
           {.groups = divide_up(outputs(), usual_threads / spreading_.spread) * parts(),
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
  const int slice_bits = parts > 64 ? 4 : parts > 16 ? 2 : 0;
  launch(queue, JoinKernel{outlet, count, static_cast<int>(parts), slice_bits},
         {.groups = divide_up(count, (usual_threads >> slice_bits) * quad),
          .local_bytes = usual_threads * quad * sizeof(float)});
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
