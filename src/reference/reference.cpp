#include "reference/reference.hpp"

#include <cstring>
#include <utility>

#include "core/element.hpp"
#include "cpu/device.hpp"
#include "math/random.hpp"
#include "ops/reorder.hpp"

namespace treadle::detail::reference {
namespace {

/// Moves to the next position in row-major order; false after the last.
bool step(Dims& position, const Dims& from, const Dims& to) {
  for (int axis = position.size() - 1; axis >= 0; --axis) {
    if (++position[axis] < to[axis]) return true;
    position[axis] = from[axis];
  }
  return false;
}

Dims position_of(std::int64_t index, const Dims& dims) {
  Dims position = dims;
  for (int axis = dims.size() - 1; axis >= 0; --axis) {
    position[axis] = index % dims[axis];
    index /= dims[axis];
  }
  return position;
}

class ReferenceRoutine final : public Routine {
 public:
  ReferenceRoutine(const cpu::Threads& threads, Operation op, Arguments arguments)
      : threads_(threads), op_(std::move(op)), arguments_(std::move(arguments)) {}

  void run(const Call& call) const override {
    const auto address = [&](int slot, const Dims& position) {
      const TensorDesc& desc = arguments_[slot].desc;
      return call.get<std::byte>(slot) + desc.offset(position) * size_of(desc.dtype());
    };
    const Sink sink = [&](int slot, const Dims& position, std::int64_t index, Estimate estimate) {
      store(op_, call.slots, index, estimate.value, arguments_[slot].desc.dtype(),
            address(slot, position));
    };
    std::visit([&](const auto& op) { compute(op, {arguments_, call.slots, threads_, sink}); }, op_);
    for (int slot = 0; slot < std::ssize(arguments_); ++slot) {
      if (!arguments_[slot].is_output() || call.slots[slot] == nullptr) continue;
      const TensorDesc& desc = arguments_[slot].desc;
      for_each_padding(desc, [&](const Dims& position) {
        std::memset(address(slot, position), 0, size_of(desc.dtype()));
      });
    }
  }

 private:
  const cpu::Threads& threads_;
  Operation op_;
  Arguments arguments_;
};

}  // namespace

double Job::at(int slot, const Dims& position, DType type) const {
  const TensorDesc& tensor = desc(slot);
  Dims own = position;
  for (int axis = 0; axis < own.size(); ++axis) {
    if (tensor.dims()[axis] == 1) own[axis] = 0;
  }
  return read<double>(static_cast<std::byte*>(slots[slot]) + tensor.offset(own) * size_of(type),
                      type);
}

void Job::fill(int slot, const std::function<Estimate(const Dims&)>& element) const {
  constexpr std::int64_t task_size = 4096;
  const Dims& dims = desc(slot).dims();
  const std::int64_t count = has(slot) ? desc(slot).elements() : 0;
  // Long rows go in tiles, so that a matmul's factors are used again while they are in the cache.
  constexpr std::int64_t tile_rows = 16;
  constexpr std::int64_t tile_columns = task_size / tile_rows;
  if (const int last = dims.size() - 1;
      count > 0 && last > 0 && dims[last] >= tile_columns && count >= tile_rows * dims[last]) {
    const std::int64_t columns = dims[last];
    const std::int64_t across = (columns + tile_columns - 1) / tile_columns;
    return threads.run(
        (count / columns + tile_rows - 1) / tile_rows * across, [&](std::int64_t task) {
          const std::int64_t first = task / across * tile_rows * columns;
          std::vector<Dims> rows;
          for (std::int64_t i = first; i < std::min(count, first + tile_rows * columns);
               i += columns) {
            rows.push_back(position_of(i, dims));
          }
          const std::int64_t left = task % across * tile_columns;
          for (std::int64_t column = left; column < std::min(columns, left + tile_columns);
               ++column) {
            for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
              rows[row][last] = column;
              sink(slot, rows[row], first + row * columns + column, element(rows[row]));
            }
          }
        });
  }
  threads.run((count + task_size - 1) / task_size, [&](std::int64_t task) {
    const Dims origin = position_of(0, dims);
    Dims position = position_of(task * task_size, dims);
    for (std::int64_t i = task * task_size; i < std::min(count, (task + 1) * task_size); ++i) {
      sink(slot, position, i, element(position));
      step(position, origin, dims);
    }
  });
}

Estimate Job::dequantize(Estimate x, int scale, const Dims& position) const {
  if (has(scale + 1)) x = binary(BinaryAlg::sub, in_f32(x), in_f32({at(scale + 1, position)}));
  return has(scale) ? binary(BinaryAlg::mul, in_f32(x), {at(scale, position)}) : x;
}

Estimate Job::quantize(Estimate x, int scale, const Dims& position) const {
  if (has(scale)) x = binary(BinaryAlg::div, in_f32(x), {at(scale, position)});
  return has(scale + 1) ? binary(BinaryAlg::add, in_f32(x), in_f32({at(scale + 1, position)})) : x;
}

Estimate Job::post_ops(Estimate x, const PostOps& chain, int first_operand, int dst,
                       const Dims& position) const {
  for (const PostOp& post_op : chain) {
    x = in_f32(x);
    if (const auto* function = std::get_if<Activation>(&post_op)) {
      x = eltwise(*function, x);
    } else if (const auto* other = std::get_if<BinaryPostOp>(&post_op)) {
      x = binary(other->alg, x, in_f32({at(first_operand++, position)}));
    } else if (const auto* sum = std::get_if<SumPostOp>(&post_op)) {
      Estimate old = in_f32({at(dst, position, sum->dtype.value_or(desc(dst).dtype()))});
      old = binary(BinaryAlg::sub, old, in_f32({static_cast<double>(sum->zero_point)}));
      x = binary(BinaryAlg::add, x, in_f32(binary(BinaryAlg::mul, old, {sum->scale})));
    } else {
      x = prelu(x, in_f32({at(first_operand++, position)}));
    }
  }
  return x;
}

void store(const Operation& op, Slots slots, std::int64_t index, double value, DType type,
           void* to) {
  const auto* reorder = std::get_if<Reorder>(&op);
  if (reorder == nullptr) return write(to, type, value);
  const auto* seed = static_cast<const std::uint64_t*>(slots[Traits<Reorder>::seed]);
  write(to, type, value, reorder->rounding, reorder->overflow,
        seed != nullptr ? random_bits(*seed, index) : 0);
}

void for_each_padding(const TensorDesc& desc, const std::function<void(const Dims&)>& visit) {
  if (desc.elements() == 0) return;
  const Dims padded = desc.padded_dims();
  Dims to = desc.dims();
  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (to[axis] == padded[axis]) continue;
    Dims from = position_of(0, to);
    from[axis] = std::exchange(to[axis], padded[axis]);
    Dims position = from;
    do {
      visit(position);
    } while (step(position, from, to));
  }
}

Answer plan(const Planner& planner, const Operation& op, const Arguments& arguments) {
  return std::make_unique<ReferenceRoutine>(cpu::device_of(planner).threads, op, arguments);
}

}  // namespace treadle::detail::reference
