// Concats that take a launch for dozens of inputs: as many as the kernel's arguments hold.

#include <algorithm>
#include <array>
#include <bit>

#include "core/concat_problem.hpp"
#include "gpu/kernels/addressing.hpp"

namespace treadle::detail::gpu {

/// A launch's inputs. Each has the indices from the `end` of the one before to its own.
template <class Piece, int Capacity>
struct Pieces {
  static constexpr int capacity = Capacity;

  int count;
  Piece all[Capacity];

  int total() const { return count > 0 ? all[count - 1].end : 0; }

  /// Makes `index` relative to the piece that it finds.
  TREADLE_DEVICE const Piece& find(int& index) const {
    int low = 0;
    for (int high = count - 1; low < high;) {
      const int middle = (low + high) >> 1;
      if (index < all[middle].end) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    if (low > 0) index -= all[low - 1].end;
    return all[low];
  }
};

/// Lengths count units of the kernel's `Size`.
struct RowPiece {
  const std::byte* src;
  int end;
  int start;  // In the destination's row.
  int width;
  int pitch;
};

struct ScaledRowPiece : RowPiece {
  const float* scale;  // May be null.
};

/// Neighbouring threads write neighbouring units of the destination. A thread finds its input once,
/// and then takes one column of several rows, or if rows are few, several columns of one.
/// Unless `Scaled` is void, it is the elements' 8-bit type, and they are scaled on the way.
template <int Size, class Scaled>
struct ConcatRowsKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 5;
  static constexpr int per_thread = Size == 16 ? 2 : Size == 8 ? 4 : 16;
  using Unit = std::conditional_t<Size == 16, Raw<4, 4>, Unsigned<Size>>;
  static constexpr bool scales = !std::is_void_v<Scaled>;

  /// The threads that share a row of an input, where they take several columns each.
  static TREADLE_INLINE int slice_of(int width) {
    return (width + 32 * per_thread - 1) / (32 * per_thread) * 32;
  }

  std::byte* dst;
  int pitch;
  int rows;
  int row_step;  // Between a thread's rows; 0 if it has one.
  Divisor<int> threads_a_row;
  std::conditional_t<scales, Pieces<ScaledRowPiece, 30>, Pieces<RowPiece, 40>> pieces;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    int column = static_cast<int>(item.group()) * usual_threads + item.thread();
    const int row = divide(column, threads_a_row);
    column -= row * threads_a_row;
    if (row >= (row_step > 0 ? row_step : rows)) return;
    const auto& piece = pieces.find(column);
    const Unit* from = reinterpret_cast<const Unit*>(piece.src) + (row * piece.pitch + column);
    Unit* to = reinterpret_cast<Unit*>(dst) + (row * pitch + piece.start + column);

    const int step = row_step > 0 ? row_step : slice_of(piece.width);
    const int left = row_step > 0 ? rows - row : piece.width - column;
    const std::int64_t from_step = row_step > 0 ? row_step * piece.pitch : step;
    const std::int64_t to_step = row_step > 0 ? row_step * pitch : step;
    Unit units[per_thread] = {};
    unrolled<per_thread>([&](int i) {
      if (i * step < left) units[i] = from[i * from_step];
    });
    if constexpr (scales) {
      const float scale = piece.scale != nullptr ? *piece.scale : 1;
      unrolled<per_thread>([&](int i) {
        auto elements = __builtin_bit_cast(Lanes<Scaled, Size>, units[i]);
        unrolled<Size>(
            [&](int j) { elements[j] = convert<Scaled>(static_cast<float>(elements[j]) * scale); });
        units[i] = __builtin_bit_cast(Unit, elements);
      });
    }
    unrolled<per_thread>([&](int i) {
      if (i * step >= left) return;
      if constexpr (Size == 16) {
        // Clang keeps a struct that is only ever copied whole on the stack.
        const auto& words = units[i].words;
        to[i * to_step] = {{words[0], words[1], words[2], words[3]}};
      } else {
        to[i * to_step] = units[i];
      }
    });
  }
};

inline constexpr int max_batch_rank = 4;

struct BatchPiece {
  const std::byte* src;
  const float* scale;  // May be null.
  int end;
  int start;  // On the joined axis.
  int size;   // The same.
  int strides[max_batch_rank];
  DType type;
};

/// A thread to each element of small inputs of any types and strides.
struct ConcatBatchKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;

  std::byte* dst;
  DType type;
  int joined;
  int count;
  int sizes[max_batch_rank];
  int strides[max_batch_rank];
  Pieces<BatchPiece, 20> pieces;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    int index = static_cast<int>(item.group()) * usual_threads + item.thread();
    if (index >= count) return;
    const BatchPiece& piece = pieces.find(index);
    int from = 0;
    int to = piece.start * strides[joined];
    unrolled<max_batch_rank>([&](int axis) {
      const int size = axis == joined ? piece.size : sizes[axis];
      from += index % size * piece.strides[axis];
      to += index % size * strides[axis];
      index /= size;
    });
    with_common_type(type, [&](auto tag) {
      using T = typename decltype(tag)::type;
      reinterpret_cast<T*>(dst)[to] = read<T>(piece, from);
    });
  }

  template <class To>
  TREADLE_DEVICE To read(const BatchPiece& piece, int offset) const {
    if (piece.scale == nullptr) {
      if (piece.type == type) return reinterpret_cast<const To*>(piece.src)[offset];
      // The only type that f32 does not hold.
      if (piece.type == DType::s32) {
        return convert<To>(reinterpret_cast<const std::int32_t*>(piece.src)[offset]);
      }
    }
    const float x = with_common_type(piece.type, [&](auto tag) {
      using T = typename decltype(tag)::type;
      return static_cast<float>(reinterpret_cast<const T*>(piece.src)[offset]);
    });
    return convert<To>(piece.scale != nullptr ? x * *piece.scale : x);
  }
};

namespace {

/// These kernels count in 32 bits, with room for a thread's steps past the end.
constexpr std::int64_t max_span = 1 << 30;
constexpr const char* too_large = "a tensor spans more than 2^30 elements";
constexpr const char* not_one_scale = "an input has a zero point, or more than one scale";

bool is_too_large(const ConcatProblem& problem) {
  const auto large = [&](int slot) {
    const TensorDesc& desc = problem.tensors[slot].desc;
    return desc.elements() > max_span || desc.bytes() / size_of(desc.dtype()) > max_span;
  };
  return large(problem.dst) || std::ranges::any_of(problem.inputs, [&](const auto& input) {
           return large(input.slot());
         });
}

Grid grid_of(std::int64_t threads) {
  return {.groups = (threads + usual_threads - 1) / usual_threads};
}

/// The slot of an input's one scale, or -1 if it has no quantization. Nothing if it has more.
std::optional<int> scale_of(const ConcatProblem& problem, const ConcatProblem::Input& input) {
  const Chain& chain = input.chain;
  if (chain.size() == 1) return -1;
  const int slot = chain[1].operand.slot;
  if (chain[1].binary != BinaryAlg::mul || problem.tensors[slot].desc.elements() > 1) return {};
  return slot;
}

struct RowInput : ConcatRows::Input {
  int scale;
};

template <int Size, class Scaled>
void launch_rows(const Call& call, const ConcatRows& rows, std::span<const RowInput> inputs) {
  using Kernel = ConcatRowsKernel<Size, Scaled>;
  const auto units = [](std::int64_t bytes) { return static_cast<int>(bytes / Size); };
  Kernel kernel{};
  kernel.dst = call.get<std::byte>(rows.dst);
  kernel.pitch = units(rows.pitch);
  kernel.rows = static_cast<int>(rows.rows);
  const bool by_rows = rows.rows >= Kernel::per_thread;
  kernel.row_step = by_rows ? (kernel.rows - 1) / Kernel::per_thread + 1 : 0;
  for (const RowInput& input : inputs) {
    const int width = units(input.width);
    const int end = kernel.pieces.total() + (by_rows ? width : Kernel::slice_of(width));
    auto& piece = kernel.pieces.all[kernel.pieces.count++];
    static_cast<RowPiece&>(piece) = {call.get<std::byte>(input.slot), end, units(input.start),
                                     width, units(input.pitch)};
    if constexpr (Kernel::scales)
      piece.scale = input.scale >= 0 ? call.get<float>(input.scale) : nullptr;
  }
  kernel.threads_a_row = kernel.pieces.total();
  launch(call.queue, kernel,
         grid_of((by_rows ? kernel.row_step : rows.rows) * kernel.threads_a_row));
}

template <class Scaled>
void copy_rows(const Call& call, const ConcatRows& rows, std::span<const RowInput> inputs) {
  // The widest unit that every row of these inputs is made of.
  const auto address = [&](int slot) { return reinterpret_cast<std::intptr_t>(call.slots[slot]); };
  const auto pitch = [&](std::int64_t bytes) { return rows.rows > 1 ? bytes : 0; };
  std::int64_t all = vector_bytes | address(rows.dst) | pitch(rows.pitch);
  for (const ConcatRows::Input& input : inputs) {
    all |= address(input.slot) | input.start | input.width | pitch(input.pitch);
  }
  constexpr bool copies = std::is_void_v<Scaled>;  // Scaling has fewer kernels.
  constexpr std::array launchers{launch_rows<1, Scaled>, launch_rows < copies ? 2 : 1, Scaled >,
                                 launch_rows<4, Scaled>, launch_rows < copies ? 8 : 4, Scaled >,
                                 launch_rows<16, Scaled>};
  launchers[std::countr_zero(static_cast<std::uint64_t>(all))](call, rows, inputs);
}

/// Calls `visit` for runs of `length` items.
template <class Item, class Visit>
void in_runs(const std::vector<Item>& items, std::size_t length, const Visit& visit) {
  for (std::size_t i = 0; i < items.size(); i += length) {
    visit(std::span(items).subspan(i, std::min(length, items.size() - i)));
  }
}

template <class Scaled>
Answer rows_routine(ConcatRows rows, std::vector<RowInput> inputs) {
  return routine_of([rows = std::move(rows), inputs = std::move(inputs)](const Call& call) {
    in_runs(inputs, decltype(ConcatRowsKernel<1, Scaled>::pieces)::capacity,
            [&](auto run) { copy_rows<Scaled>(call, rows, run); });
  });
}

/// A piece, with the slots of its pointers.
struct BatchInput {
  BatchPiece piece;
  int elements;
  int src;
  int scale;
};

}  // namespace

Answer plan_concat_rows(const Planner&, const ConcatProblem& problem) {
  const DType type = problem.tensors[problem.dst].desc.dtype();
  ConcatProblem unscaled = problem;
  if (type == DType::s8 || type == DType::u8) {
    for (ConcatProblem::Input& input : unscaled.inputs) input.chain.resize(1);
  }
  std::optional<ConcatRows> rows = as_rows(unscaled);
  if (!rows) return not_rows;
  if (is_too_large(problem)) return too_large;
  std::vector<RowInput> inputs;
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    const std::optional<int> scale = scale_of(problem, problem.inputs[i]);
    if (!scale) return not_one_scale;
    inputs.push_back({rows->inputs[i], *scale});
  }
  const bool scales =
      std::ranges::any_of(inputs, [](const RowInput& input) { return input.scale >= 0; });
  const auto make = !scales             ? rows_routine<void>
                    : type == DType::s8 ? rows_routine<std::int8_t>
                                        : rows_routine<std::uint8_t>;
  return make(std::move(*rows), std::move(inputs));
}

Answer plan_concat_batch(const Planner&, const ConcatProblem& problem) {
  if (!problem.epilogue.empty()) return "it has post-ops or a quantized destination";
  if (is_too_large(problem)) return too_large;
  const TensorDesc& dst = problem.tensors[problem.dst].desc;
  // About what this kernel moves in the time that a launch takes.
  if (dst.elements() > std::ssize(problem.inputs) << 17) return "the inputs are not small";
  const std::optional<ConcatAxes> axes = shared_axes(problem);
  if (!axes || axes->dst.size() > max_batch_rank) return "the tensors don't share up to 4 axes";

  ConcatBatchKernel shared{};
  shared.type = dst.dtype();
  shared.joined = axes->joined;
  std::ranges::fill(shared.sizes, 1);
  for (std::size_t axis = 0; axis < axes->dst.size(); ++axis) {
    shared.sizes[axis] = static_cast<int>(axes->dst[axis].size);
    shared.strides[axis] = static_cast<int>(axes->dst[axis].stride);
  }
  std::vector<BatchInput> inputs;
  int start = 0;
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    const Chain& chain = problem.inputs[i].chain;
    const std::optional<int> scale = scale_of(problem, problem.inputs[i]);
    if (!scale) return not_one_scale;
    const std::vector<Axis>& own = axes->inputs[i];
    BatchPiece piece{};
    piece.start = start;
    piece.size = static_cast<int>(own[axes->joined].size);
    piece.type = chain[0].operand.type;
    std::ranges::transform(own, piece.strides,
                           [](Axis axis) { return static_cast<int>(axis.stride); });
    const int src = problem.inputs[i].slot();
    inputs.push_back({piece, static_cast<int>(problem.tensors[src].desc.elements()), src, *scale});
    start += piece.size;
  }

  return routine_of([shared, inputs, dst = problem.dst](const Call& call) {
    in_runs(inputs, decltype(shared.pieces)::capacity, [&](std::span<const BatchInput> run) {
      ConcatBatchKernel kernel = shared;
      kernel.dst = call.get<std::byte>(dst);
      for (const BatchInput& input : run) {
        BatchPiece& piece = kernel.pieces.all[kernel.pieces.count++] = input.piece;
        piece.src = call.get<std::byte>(input.src);
        piece.scale = input.scale >= 0 ? call.get<float>(input.scale) : nullptr;
        piece.end = kernel.count += input.elements;
      }
      launch(call.queue, kernel, grid_of(kernel.count));
    });
  });
}

}  // namespace treadle::detail::gpu
