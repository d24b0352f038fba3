// Windows over few channels a group: the walk down a band's stripes, a line of pixels at a time.

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "cpu/contraction_epilogue.hpp"
#include "cpu/contraction_factors.hpp"
#include "cpu/contraction_pixels.hpp"
#include "cpu/contraction_slide_plan.hpp"

namespace treadle::detail::cpu::gemm {
namespace {

/// 0 if the tensor has gaps, or runs backwards.
std::size_t dense_bytes(const TensorDesc& desc) {
  const std::size_t bytes = desc.elements() * size_of(desc.dtype());
  return desc.origin() == 0 && desc.bytes() == bytes ? bytes : 0;
}

class SlideRun {
 public:
  SlideRun(const CpuDevice& device, const ContractionProblem& problem, const Product& product)
      : device_(device),
        product_(product),
        plan_(choose_slides(machine_of(device), problem, product)),
        of_weights_(problem.form == ContractionProblem::Form::weights),
        epilogue_(device, problem, product, {.scheme = Scheme::slides}),
        narrow_(choose_narrow()),
        has_byte_quads_(choose_word(device.contraction, problem) == Word::byte_quad),
        slide_(device.contraction.slide(plan_.spread, of_weights_)),
        dense_bytes_{dense_bytes(problem.desc(problem.a.slot)),
                     dense_bytes(problem.desc(problem.b.slot))},
        // A stencil is slowed by asking for what the last-level cache holds.
        asks_ahead_(plan_.stencil == nullptr ||
                    device.should_stream(2 * bytes_moved(problem.tensors))),
        terms_(count(plan_.patch)),
        pitch_(plan_.band <= cache_line / word_bytes ? round_up(plan_.band, lanes())
                                                     : odd_lines(plan_.band)) {
    for (const std::int32_t term : plan_.dense_terms) {
      places_.push_back(static_cast<std::int32_t>(term * pitch_));
    }
  }

  std::size_t scratch_bytes() const {
    return of_weights_ ? plan_.bands * plan_.parts * slab() * sizeof(float) : 0;
  }

  void run(const Call& call, ZeroPoints zero_points) const {
    // A thread's tasks cover whole pixels, or its prefetcher would take the others' cache lines.
    device_.threads.run(plan_.bands * plan_.parts, [&](std::int64_t task) {
      sum_part(call, zero_points, task % plan_.bands, task / plan_.bands, plan_.parts);
    });
    if (!of_weights_ || plan_.parts == 1) return;
    device_.threads.run(plan_.bands, [&](std::int64_t band) { join_parts(call, band); });
  }

  /// On this thread, and not for the gradient of weights.
  void run_part(const Call& call, ZeroPoints zero_points, std::int64_t part,
                std::int64_t parts) const {
    for (std::int64_t band = 0; band < plan_.bands; ++band) {
      sum_part(call, zero_points, band, part, parts);
    }
  }

 private:
  struct Memory {
    std::vector<PixelList> lists;  // One for each track, and one for the gradients.
    std::vector<std::uintptr_t> pixels;
    std::vector<Stretch> stretches;
    std::vector<Row> rows;
    ThreadBuffer weights, copies, zeros, sums;
  };

  int lanes() const { return device_.contraction.lanes; }

  StencilKernel choose_narrow() const {
    const std::int64_t last_band = plan_.columns - (plan_.bands - 1) * plan_.band;
    if (plan_.stencil == nullptr || !epilogue_.only_narrows() || last_band < 2 * lanes())
      return nullptr;
    return narrow_stencil_kernel(device_.target,
                                 {std::ssize(plan_.tracks), plan_.tracks[0].taps, plan_.stride},
                                 product_.a.type, product_.dst.type);
  }
  bool stores_in_dst() const { return epilogue_.is_direct() || narrow_ != nullptr; }

  /// The floats of a task's gradients of weights, and a granule that the epilogue may read.
  std::int64_t slab() const { return round_up(terms_ * pitch_, granule) + granule; }

  Block block_of(std::int64_t band) const {
    const std::int64_t column = band * plan_.band;
    return {0, 0, terms_, column, std::min(plan_.band, plan_.columns - column)};
  }

  /// From one column of b to the next, if that is the same across groups.
  std::optional<std::int64_t> column_step() const {
    const Extent& column = product_.columns;
    const Extent& group = product_.batch[0];
    if (column.size == 1) return group.b;
    if (group.size == 1 || group.b == column.size * column.b) return column.b;
    return std::nullopt;
  }

  void copy_weights(const Call& call, const Block& block, std::int32_t zero_point,
                    float* out) const {
    const std::int64_t group = product_.columns.size;
    const int size = size_of(product_.b.type);
    const std::byte* b =
        call.locate(product_.b) + block.column / group * product_.batch[0].b * size;
    const std::optional<std::int64_t> step = column_step();
    if (step && *step != 1 && !places_.empty()) {
      const std::int64_t least = offsets(plan_.patch, plan_.dense_terms[0]).b;
      return device_.contraction.turn({reinterpret_cast<const float*>(b) + least, *step, terms_,
                                       block.columns, out, places_.data()});
    }
    // What lies beyond the last column is never used, but a subnormal there would be slow.
    if (block.columns % lanes() != 0) std::fill_n(out, terms_ * pitch_, 0.0F);
    const auto convert = device_.contraction.convert(product_.b.type, Word::f32);
    const Extent& channel = plan_.patch[0];
    for (std::int64_t term = 0; term < terms_; term += channel.size) {
      const std::byte* from = b + offsets(plan_.patch, term).b * size;
      for (std::int64_t i = 0; i < (step ? 1 : block.columns); i += group) {
        convert({from + i / group * product_.batch[0].b * size, channel.b,
                 step.value_or(product_.columns.b),
                 reinterpret_cast<std::byte*>(out + term * pitch_ + i), pitch_, channel.size,
                 step ? block.columns : group, zero_point});
      }
    }
  }

  /// a, or the gradients in b.
  PixelSource source_of(const Call& call, const Block& block, bool is_a,
                        std::int32_t zero_point) const {
    const Access& factor = is_a ? product_.a : product_.b;
    const auto member = is_a ? &Extent::a : &Extent::b;
    const std::int64_t group = product_.columns.size;
    const std::int64_t channels =
        is_a ? block.columns / group * plan_.patch[0].size : block.columns;
    const int size = size_of(factor.type);
    const auto start = reinterpret_cast<std::uintptr_t>(call.slots[factor.slot]);
    PixelSource source{
        device_.contraction.convert(factor.type, Word::f32),
        zero_point,
        size,
        start + (factor.offset + block.column / group * product_.batch[0].*member) * size,
        is_a ? plan_.track_step.a : plan_.pixels[0].b,
        is_a || channels == 1 ? 1 : column_step().value_or(0),
        channels,
        is_a && plan_.spread == Spread::broadcast ? channels : round_up(channels, lanes()),
        0};
    if ((factor.type != DType::f32 && narrow_ == nullptr) || source.stride != 1) return source;
    // A last vector may reach into the next pixel, but not out of the tensor.
    if (source.pitch == channels || narrow_ != nullptr) {
      source.limit = std::numeric_limits<std::uintptr_t>::max();
    } else if (const std::size_t bytes = dense_bytes_[is_a ? 0 : 1]) {
      source.limit = start + bytes - source.pitch * size + 1;
    }
    return source;
  }

  void start_lists(const PixelSource& a, Memory& memory) const {
    const std::size_t lists = plan_.tracks.size() + 1;
    const std::int64_t length =
        lists == 1 ? plan_.stripe : plan_.length(plan_.tracks[0], plan_.stripe);
    const std::int64_t floats = (lists - 1) * length * a.pitch + plan_.stripe * pitch_;
    auto* copies = reinterpret_cast<float*>(memory.copies.take(floats * word_bytes));
    memory.pixels.resize(lists * length);
    memory.lists.resize(lists);
    for (std::size_t i = 0; i < lists; ++i) {
      memory.lists[i] = {{}, {}, &memory.pixels[i * length], copies + i * length * a.pitch};
    }
  }

  /// Finds a track's pixels for the line that starts at `pixel`. Null if it misses a.
  const PixelList* fetch_track(const PixelSource& a, const Extent& pixel, std::size_t number,
                               std::int64_t rows, const float* zeros, Memory& memory) const {
    const Track& track = plan_.tracks[number];
    PixelList* list = &memory.lists[number];
    const std::int64_t length = plan_.length(track, rows);
    PixelList::Key key{a.address + (pixel.a + track.first.a) * a.size, 0, length};
    clip(product_.bounds, product_.origin + pixel.position + track.first.position,
         plan_.track_step.position, key.first, key.end);
    if (key.first == key.end) return nullptr;
    if (!track.is_fresh && list[plan_.shift].key == key) {
      std::swap(*list, list[plan_.shift]);
    } else {
      a.fetch(key, *list);
      if (plan_.stencil == nullptr) list->spell_out(length, zeros);
    }
    return list;
  }

  void run_stencil(const PixelSource& a, const Extent& pixel, float* zeros, float* weights,
                   Memory& memory, const Slides& slides, Stencil& stencil) const {
    stencil.first = stencil.end = 0;
    for (std::size_t i = 0; i < plan_.tracks.size(); ++i) {
      stencil.weights[i] = weights + plan_.tracks[i].term * pitch_;
      if (const PixelList* list = fetch_track(a, pixel, i, slides.row_count, zeros, memory)) {
        stencil.tracks[i] = list->inside;
        stencil.first = list->key.first;
        stencil.end = list->key.end;
      } else {
        stencil.tracks[i] = {reinterpret_cast<std::uintptr_t>(zeros), 0};
        if (of_weights_) stencil.weights[i] = nullptr;
        if (narrow_ != nullptr) stencil.weights[i] = zeros;  // A zero less a zero point is none.
      }
    }
    stencil.gradients = memory.lists.back().inside;
    (narrow_ != nullptr ? narrow_ : plan_.stencil)(slides, stencil);
  }

  /// What all lines have in common.
  Stencil start_stencil(const Call& call, const Block& block, const PixelSource& a) const {
    Stencil stencil{};
    stencil.out_step = stores_in_dst() ? plan_.pixels[0].dst : sums_pitch(block.columns);
    stencil.ahead = asks_ahead_ && a.is_in_place() ? next_line().a * a.size : 0;
    stencil.type = product_.a.type;
    stencil.zero_point = a.zero_point;
    stencil.has_byte_quads = has_byte_quads_;
    if (narrow_ != nullptr) stencil.narrowing = epilogue_.narrowing(call, block);
    return stencil;
  }

  /// The stretches leave out the tracks that miss a.
  void run_stretches(const PixelSource& a, const Extent& pixel, const float* zeros, float* weights,
                     Memory& memory, Slides& slides) const {
    const std::int64_t ahead = a.is_in_place() ? next_line().a * word_bytes : 0;
    if (of_weights_) memory.lists.back().spell_out(slides.row_count, zeros);
    memory.stretches.clear();
    for (std::size_t i = 0; const Track& track : plan_.tracks) {
      const PixelList* list = fetch_track(a, pixel, i++, slides.row_count, zeros, memory);
      if (list == nullptr) continue;
      for (std::int64_t tap = 0, taps = 0; tap < track.taps; tap += taps) {
        // A single tap would share no loads.
        taps = track.taps - tap == 4 ? 2 : std::min<std::int64_t>(track.taps - tap, widest_stretch);
        memory.stretches.push_back(
            {list->pixels + tap, weights + track.term * pitch_ + tap * slides.tap_step,
             static_cast<int>(taps), track.is_fresh && tap == 0 ? ahead : 0});
      }
    }
    slides.stretches = memory.stretches;
    slide_(slides);
  }

  /// What leads from a line to the one that usually follows it.
  Extent next_line() const {
    return plan_.lines > 1 ? plan_.pixels[1]
                           : part_of({}, plan_.pixels[0], plan_.stripe, plan_.stripe).first;
  }

  /// Gives the kernel its rows, and the place of their sums.
  void aim(const Call& call, const Block& block, Memory& memory, Slides& slides) const {
    memory.rows.resize(plan_.stripe);
    for (std::int64_t i = 0; i < plan_.stripe; ++i) {
      memory.rows[i] = {0, i * sums_pitch(block.columns), i * plan_.pixels[0].dst};
    }
    slides.rows = memory.rows.data();
    slides.out = reinterpret_cast<float*>(memory.sums.take(plan_.stripe * pitch_ * word_bytes));
    epilogue_.aim(call, block, 0, slides);
    slides.out_ahead = asks_ahead_ && epilogue_.is_direct() ? next_line().dst : 0;
  }

  /// Without gaps, the epilogue takes many rows at a time.
  std::int64_t sums_pitch(std::int64_t columns) const {
    return plan_.bands == 1 ? columns : pitch_;
  }

  void sum_part(const Call& call, ZeroPoints zero_points, std::int64_t band, std::int64_t part,
                std::int64_t parts) const {
    thread_local Memory memory;
    Block block = block_of(band);
    const PixelSource a = source_of(call, block, true, zero_points[0]);
    const PixelSource gradients = of_weights_ ? source_of(call, block, false, 0) : PixelSource{};
    auto* zeros = reinterpret_cast<float*>(
        memory.zeros.take((narrow_ != nullptr ? terms_ * pitch_ : a.pitch) * word_bytes));
    start_lists(a, memory);

    Slides start{};
    start.columns = block.columns;
    start.inner = static_cast<int>(plan_.patch[0].size);
    start.group_columns = static_cast<int>(round_up(product_.columns.size, lanes()));
    start.pitch = pitch_;
    start.tap_step = plan_.tap_terms * pitch_;
    float* weights = nullptr;
    if (of_weights_) {
      weights = call.scratch_at<float>(0) + (band * plan_.parts + part) * slab();
      std::fill_n(weights, slab(), 0.0F);
      start.gradients = memory.lists.back().pixels;
      start.out_ahead = asks_ahead_ && gradients.is_in_place() ? next_line().b : 0;
    } else {
      weights = reinterpret_cast<float*>(memory.weights.take(terms_ * pitch_ * word_bytes));
      copy_weights(call, block, zero_points[1], weights);
      aim(call, block, memory, start);
    }

    Slides slides = start;
    Stencil stencil = start_stencil(call, block, a);
    std::byte* const narrow_out = stencil.narrowing.out;
    const std::int64_t width = plan_.pixels[0].size;
    const std::int64_t first = plan_.all_lines() * part / parts;
    std::int64_t line = first % plan_.lines;
    std::int64_t x = first / plan_.lines * plan_.stripe;
    Extent pixel;
    for (std::int64_t left = plan_.all_lines() * (part + 1) / parts - first; left > 0; --left) {
      // `offsets` divides, which costs as much as a short line, so it only starts each plane.
      if (--pixel.size > 0) {
        const Extent& down = plan_.pixels[1];
        pixel = {pixel.size, pixel.a + down.a, pixel.b + down.b, pixel.dst + down.dst,
                 pixel.position + down.position};
      } else {
        const Extent start = offsets(std::span(plan_.pixels).subspan(1), line);
        pixel = part_of({start, 0, 0}, plan_.pixels[0], x, x).first;
        pixel.size = start.size;
      }
      slides.row_count = static_cast<int>(std::min(plan_.stripe, width - x));
      if (of_weights_) {
        gradients.fetch({gradients.address + pixel.b * gradients.size, 0, slides.row_count},
                        memory.lists.back());
      } else {
        if (epilogue_.is_direct()) slides.out = start.out + pixel.dst;
        if (narrow_ != nullptr) stencil.narrowing.out = narrow_out + pixel.dst * a.size;
        if (start.addend != nullptr) slides.addend = start.addend + pixel.dst;
      }
      plan_.stencil != nullptr ? run_stencil(a, pixel, zeros, weights, memory, slides, stencil)
                               : run_stretches(a, pixel, zeros, weights, memory, slides);
      if (!of_weights_ && !stores_in_dst()) {
        epilogue_.finish(call, {0, line * width + x, slides.row_count, block.column, block.columns},
                         {slides.out, sums_pitch(block.columns)});
      }
      if (++line < plan_.lines) continue;
      line = 0;
      x += plan_.stripe;
      for (PixelList& list : memory.lists) list.key = {};
    }
    if (of_weights_ && plan_.parts == 1) join_parts(call, band);
  }

  void join_parts(const Call& call, std::int64_t band) const {
    const auto add = device_.map.narrow.apply({.action = Action::binary, .binary = BinaryAlg::add});
    float* total = call.scratch_at<float>(0) + band * plan_.parts * slab();
    for (std::int64_t part = 1; part < plan_.parts; ++part) {
      add(total, total + part * slab(), total, slab(), 1, 0);
    }
    epilogue_.finish(call, block_of(band), {total, pitch_});
  }

  const CpuDevice& device_;
  Product product_;
  SlidePlan plan_;
  bool of_weights_;
  ProductEpilogue epilogue_;
  StencilKernel narrow_;  // If there is one, it takes the place of the plan's.
  bool has_byte_quads_;
  ContractionKernels::Slide slide_;
  std::array<std::size_t, 2> dense_bytes_;
  bool asks_ahead_;
  std::int64_t terms_;
  std::int64_t pitch_;                // Of the weights' copy, from a term to the next.
  std::vector<std::int32_t> places_;  // Of the plan's dense terms, in that copy.
};

class SlideRoutine final : public Routine {
 public:
  SlideRoutine(const CpuDevice& device, const ContractionProblem& problem,
               const std::vector<Product>& products)
      : threads_(device.threads),
        factors_{problem.a, problem.b},
        tensors_{problem.desc(problem.a.slot), problem.desc(problem.b.slot)} {
    std::size_t most = 0;
    runs_.reserve(products.size());
    for (const Product& product : products) {
      if (product.is_bias_gradient()) {
        bias_gradient_ = blocked_routine(device, problem, {product}, Scheme::panels);
        most = std::max(most, bias_gradient_->scratch_bytes());
      } else {
        most = std::max(most, runs_.emplace_back(device, problem, product).scratch_bytes());
        terms_ = std::max(terms_, count(product.terms));
      }
    }
    const bool is_bounded = problem.a.zero_point < 0 && problem.b.zero_point < 0 &&
                            tensors_[0].dtype() != DType::s32 && tensors_[1].dtype() == DType::s8;
    if (problem.is_integer() && !is_bounded) {
      wide_ = blocked_routine(device, problem, products, Scheme::panels);
      most = std::max(most, wide_->scratch_bytes());
    }
    reserve(most);
    if (runs_.size() > 1 && problem.form != ContractionProblem::Form::weights) {
      const std::size_t bytes = problem.desc(products[0].dst.slot).bytes();
      const std::int64_t threads = threads_.count();
      const auto cached = static_cast<std::int64_t>(bytes) / (device.core_cache_bytes / 2);
      const std::int64_t lines = count(products[0].rows) / products[0].rows[0].size;
      shared_parts_ = std::min(round_up(cached + 1, threads), lines);
      // Otherwise each phase is shared out by itself.
      if (lines < 2 * threads || bytes < 65536) shared_parts_ = 0;
    }
  }

  void run(const Call& call) const override {
    const ZeroPoints zero_points =
        zero_points_of(call, {factors_[0].zero_point, factors_[1].zero_point});
    if (wide_ &&
        terms_ * reach(call, 0, zero_points) * reach(call, 1, zero_points) > largest_exact_sum) {
      return wide_->run(call);
    }
    if (bias_gradient_) bias_gradient_->run(call);
    if (shared_parts_ == 0) {
      for (const SlideRun& product : runs_) product.run(call, zero_points);
      return;
    }
    threads_.run(shared_parts_, [&](std::int64_t part) {
      for (const SlideRun& product : runs_)
        product.run_part(call, zero_points, part, shared_parts_);
    });
  }

 private:
  /// A bound of a factor's magnitudes. One of s32 is a dense copy, with its zero points worked in.
  double reach(const Call& call, int factor, ZeroPoints zero_points) const {
    const TensorDesc& desc = tensors_[factor];
    if (desc.dtype() != DType::s32) return reach_of(desc.dtype(), zero_points[factor]);
    std::int64_t most = 0;
    for (const std::int64_t x :
         std::span(call.get<std::int32_t>(factors_[factor].slot), desc.elements())) {
      most = std::max(most, std::abs(x));
    }
    return most;
  }

  const Threads& threads_;
  std::array<Factor, 2> factors_;
  std::array<TensorDesc, 2> tensors_;
  std::int64_t terms_ = 0;
  std::vector<SlideRun> runs_;
  /// The phases of a stride write neighbouring pixels, so they take turns on parts that stay
  /// cached.
  std::int64_t shared_parts_ = 0;
  std::unique_ptr<Routine> bias_gradient_;
  /// For the calls whose sums of integers f32 might not hold.
  std::unique_ptr<Routine> wide_;
};

}  // namespace

Answer plan_slides(const Planner& planner, const ContractionProblem& problem) {
  const CpuDevice& device = device_of(planner);
  if (!choose_spread(device.contraction, problem)) return "its groups or its window are too large";
  if (const char* obstacle = product_obstacle(problem)) return obstacle;
  const std::vector<Product> products = lower(problem);
  for (const Product& product : products) {
    if (product.is_bias_gradient()) continue;
    if (const char* obstacle = slide_obstacle(problem, product)) return obstacle;
  }
  return std::make_unique<SlideRoutine>(device, problem, products);
}

}  // namespace treadle::detail::cpu::gemm
