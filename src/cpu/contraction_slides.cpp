// Windows over few channels a group: the walk down a band's stripes, a line of pixels at a time.

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "cpu/contraction_epilogue.hpp"
#include "cpu/contraction_factors.hpp"
#include "cpu/contraction_slide_plan.hpp"

namespace treadle::detail::cpu::gemm {
namespace {

/// A track's pixels as the kernels read them.
struct PixelList {
  /// Where the first lies or would lie, and those that do lie inside the tensor.
  struct Key {
    std::uintptr_t address = 0;
    std::int64_t first = 0;
    std::int64_t end = 0;
    friend bool operator==(const Key&, const Key&) = default;
  };

  Key key;
  std::uintptr_t* pixels;
  float* copy;
};

/// One band of a factor's channels. Pixels are listed where they are, or else copied as f32.
struct PixelSource {
  ContractionKernels::Convert convert;
  std::int32_t zero_point;
  int size;
  std::uintptr_t address;
  // In elements.
  std::int64_t step;
  std::int64_t stride;
  std::int64_t channels;
  std::int64_t pitch;  ///< What the kernel reads of each pixel.
  /// A pixel that starts before this can be read in place.
  std::uintptr_t limit;

  bool is_in_place() const { return limit != 0; }

  void list(PixelList& list, std::int64_t length, const float* zeros) const {
    const auto [start, first, end] = list.key;
    std::uintptr_t pixel = start + first * step * size;
    std::int64_t bytes = step * size;
    if (pixel + (end - first - 1) * bytes >= limit) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the track may start outside the tensor.
      convert({reinterpret_cast<const std::byte*>(pixel), step, stride,
               reinterpret_cast<std::byte*>(list.copy), pitch, end - first, channels, zero_point});
      pixel = reinterpret_cast<std::uintptr_t>(list.copy);
      bytes = pitch * word_bytes;
    }
    std::uintptr_t* out = std::fill_n(list.pixels, first, reinterpret_cast<std::uintptr_t>(zeros));
    for (std::int64_t left = end - first; left > 0; --left, pixel += bytes) *out++ = pixel;
    std::fill_n(out, length - end, reinterpret_cast<std::uintptr_t>(zeros));
  }
};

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
        slide_(device.contraction.slide(plan_.spread, of_weights_)),
        dense_bytes_{dense_bytes(problem.desc(problem.a.slot)),
                     dense_bytes(problem.desc(problem.b.slot))},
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
    device_.threads.run(plan_.bands * plan_.parts,
                        [&](std::int64_t task) { sum_part(call, task, zero_points); });
    if (!of_weights_ || plan_.parts == 1) return;
    device_.threads.run(plan_.bands, [&](std::int64_t band) { join_parts(call, band); });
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
        plan_.pixels[0].*member,
        is_a || channels == 1 ? 1 : column_step().value_or(0),
        channels,
        is_a && plan_.spread == Spread::broadcast ? channels : round_up(channels, lanes()),
        0};
    if (factor.type != DType::f32 || source.stride != 1) return source;
    // A last vector may reach into the next pixel, but not out of the tensor.
    if (source.pitch == channels) {
      source.limit = std::numeric_limits<std::uintptr_t>::max();
    } else if (const std::size_t bytes = dense_bytes_[is_a ? 0 : 1]) {
      source.limit = start + bytes - source.pitch * size + 1;
    }
    return source;
  }

  void start_lists(const PixelSource& a, Memory& memory) const {
    const std::size_t lists = plan_.tracks.size() + 1;
    const std::int64_t length = plan_.stripe + (lists == 1 ? 0 : plan_.tracks[0].taps - 1);
    const std::int64_t floats = (lists - 1) * length * a.pitch + plan_.stripe * pitch_;
    auto* copies = reinterpret_cast<float*>(memory.copies.take(floats * word_bytes));
    memory.pixels.resize(lists * length);
    memory.lists.resize(lists);
    for (std::size_t i = 0; i < lists; ++i) {
      memory.lists[i] = {{}, &memory.pixels[i * length], copies + i * length * a.pitch};
    }
  }

  /// Lists the stretches of the line that starts at `pixel`, without the tracks that miss a.
  void list_stretches(const PixelSource& a, const Extent& pixel, const float* zeros, float* weights,
                      Memory& memory, Slides& slides) const {
    const std::int64_t ahead = a.is_in_place() ? next_line().a * word_bytes : 0;
    memory.stretches.clear();
    for (std::size_t i = 0; const Track& track : plan_.tracks) {
      PixelList* list = &memory.lists[i++];
      const std::int64_t length = slides.row_count + track.taps - 1;
      PixelList::Key key{a.address + (pixel.a + track.first.a) * a.size, 0, length};
      clip(product_.bounds, product_.origin + pixel.position + track.first.position,
           plan_.pixels[0].position, key.first, key.end);
      if (key.first == key.end) continue;
      if (!track.is_fresh && list[plan_.shift].key == key) {
        std::swap(*list, list[plan_.shift]);
      } else {
        list->key = key;
        a.list(*list, length, zeros);
      }
      for (std::int64_t tap = 0, taps = 0; tap < track.taps; tap += taps) {
        // A single tap would share no loads.
        taps = track.taps - tap == 4 ? 2 : std::min<std::int64_t>(track.taps - tap, widest_stretch);
        memory.stretches.push_back(
            {list->pixels + tap, weights + track.term * pitch_ + tap * slides.tap_step,
             static_cast<int>(taps), track.is_fresh && tap == 0 ? ahead : 0});
      }
    }
    slides.stretches = memory.stretches;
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
      memory.rows[i] = {0, i * sums_pitch(block), i * plan_.pixels[0].dst};
    }
    slides.rows = memory.rows.data();
    slides.out = reinterpret_cast<float*>(memory.sums.take(plan_.stripe * pitch_ * word_bytes));
    epilogue_.aim(call, block, 0, slides);
    slides.out_ahead = epilogue_.is_direct() ? next_line().dst : 0;
  }

  /// Without gaps, the epilogue takes many rows at a time.
  std::int64_t sums_pitch(const Block& block) const {
    return plan_.bands == 1 ? block.columns : pitch_;
  }

  void sum_part(const Call& call, std::int64_t task, ZeroPoints zero_points) const {
    thread_local Memory memory;
    Block block = block_of(task / plan_.parts);
    const PixelSource a = source_of(call, block, true, zero_points[0]);
    const PixelSource gradients = of_weights_ ? source_of(call, block, false, 0) : PixelSource{};
    auto* zeros = reinterpret_cast<float*>(memory.zeros.take(a.pitch * word_bytes));
    start_lists(a, memory);

    Slides start{};
    start.columns = block.columns;
    start.inner = static_cast<int>(plan_.patch[0].size);
    start.group_columns = static_cast<int>(round_up(product_.columns.size, lanes()));
    start.pitch = pitch_;
    start.tap_step = plan_.tap_terms * pitch_;
    float* weights = nullptr;
    if (of_weights_) {
      weights = call.scratch_at<float>(0) + task * slab();
      std::fill_n(weights, slab(), 0.0F);
      start.gradients = memory.lists.back().pixels;
      start.out_ahead = gradients.is_in_place() ? next_line().b : 0;
    } else {
      weights = reinterpret_cast<float*>(memory.weights.take(terms_ * pitch_ * word_bytes));
      copy_weights(call, block, zero_points[1], weights);
      aim(call, block, memory, start);
    }

    Slides slides = start;
    const std::int64_t width = plan_.pixels[0].size;
    const std::int64_t part = task % plan_.parts;
    const std::int64_t first = plan_.all_lines() * part / plan_.parts;
    std::int64_t line = first % plan_.lines;
    std::int64_t x = first / plan_.lines * plan_.stripe;
    for (std::int64_t left = plan_.all_lines() * (part + 1) / plan_.parts - first; left > 0;
         --left) {
      const Extent pixel =
          part_of({offsets(std::span(plan_.pixels).subspan(1), line), 0, 0}, plan_.pixels[0], x, x)
              .first;
      slides.row_count = static_cast<int>(std::min(plan_.stripe, width - x));
      list_stretches(a, pixel, zeros, weights, memory, slides);
      if (of_weights_) {
        PixelList& list = memory.lists.back();
        list.key = {gradients.address + pixel.b * gradients.size, 0, slides.row_count};
        gradients.list(list, slides.row_count, zeros);
      } else {
        if (epilogue_.is_direct()) slides.out = start.out + pixel.dst;
        if (start.addend != nullptr) slides.addend = start.addend + pixel.dst;
      }
      slide_(slides);
      if (!of_weights_ && !epilogue_.is_direct()) {
        epilogue_.finish(call, {0, line * width + x, slides.row_count, block.column, block.columns},
                         {slides.out, sums_pitch(block)});
      }
      if (++line < plan_.lines) continue;
      line = 0;
      x += plan_.stripe;
      for (PixelList& list : memory.lists) list.key = {};
    }
    if (of_weights_ && plan_.parts == 1) join_parts(call, task);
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
  ContractionKernels::Slide slide_;
  std::array<std::size_t, 2> dense_bytes_;
  std::int64_t terms_;
  std::int64_t pitch_;                // Of the weights' copy, from a term to the next.
  std::vector<std::int32_t> places_;  // Of the plan's dense terms, in that copy.
};

class SlideRoutine final : public Routine {
 public:
  SlideRoutine(const CpuDevice& device, const ContractionProblem& problem,
               const std::vector<Product>& products)
      : factors_{problem.a, problem.b},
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
  }

  void run(const Call& call) const override {
    const ZeroPoints zero_points =
        zero_points_of(call, {factors_[0].zero_point, factors_[1].zero_point});
    if (wide_ &&
        terms_ * reach(call, 0, zero_points) * reach(call, 1, zero_points) > largest_exact_sum) {
      return wide_->run(call);
    }
    if (bias_gradient_) bias_gradient_->run(call);
    for (const SlideRun& product : runs_) product.run(call, zero_points);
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

  std::array<Factor, 2> factors_;
  std::array<TensorDesc, 2> tensors_;
  std::int64_t terms_ = 0;
  std::vector<SlideRun> runs_;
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
