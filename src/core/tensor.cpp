#include "treadle/tensor.hpp"

#include <cstdlib>
#include <numeric>

#include "core/fail.hpp"

namespace treadle {
namespace {

using detail::fail;
using detail::invalid;

// Products and sums of sizes stop here, just past the limit, and so cannot overflow.
constexpr std::int64_t too_large = max_tensor_bytes + 1;

std::int64_t capped_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? too_large : std::min(product, too_large);
}

std::int64_t capped_sum(std::int64_t a, std::int64_t b) {
  return a >= too_large - b ? too_large : a + b;
}

[[noreturn]] void refuse_rank(std::size_t rank) {
  fail(ErrorCode::limit_exceeded, "tensor: {} axes; the limit is {}", rank, max_rank);
}

[[noreturn]] void refuse_size(const Dims& dims, DType dtype) {
  fail(ErrorCode::limit_exceeded, "tensor: {} of {} spans more than the limit of 2^62 bytes",
       to_string(dims), name(dtype));
}

}  // namespace

Dims::Dims(std::span<const std::int64_t> values) : size_(static_cast<int>(values.size())) {
  if (values.size() > max_rank) refuse_rank(values.size());
  std::copy(values.begin(), values.end(), values_.begin());
}

void Dims::push_back(std::int64_t value) {
  if (size_ == max_rank) refuse_rank(max_rank + 1);
  values_[size_++] = value;
}

std::string to_string(const Dims& dims) {
  std::string text;
  for (const std::int64_t size : dims) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text;
}

TensorDesc::TensorDesc(const Dims& dims, DType dtype, Layout layout) {
  if (layout > Layout::channels_last) {
    invalid("tensor: layout is {}; it must be a Layout", static_cast<int>(layout));
  }
  set_shape(dims, dtype, {});
  Order axes{};
  std::iota(axes.begin(), axes.end(), 0);
  if (layout == Layout::channels_last && rank() > 2) {
    std::rotate(axes.begin() + 1, axes.begin() + 2, axes.begin() + rank());
  }
  pack(axes);
}

TensorDesc TensorDesc::strided(const Dims& dims, DType dtype, const Dims& strides,
                               std::span<const Block> blocks) {
  TensorDesc desc;
  desc.set_shape(dims, dtype, blocks);
  desc.set_strides(strides);
  return desc;
}

TensorDesc TensorDesc::any(const Dims& dims, DType dtype) {
  TensorDesc desc(dims, dtype);
  desc.any_ = true;
  return desc;
}

TensorDesc TensorDesc::dense(const Dims& dims, DType dtype) const {
  if (dims.size() != rank()) {
    invalid("tensor: dims is {}; it must have {} axes", to_string(dims), rank());
  }
  TensorDesc desc;
  desc.set_shape(dims, dtype, blocks());
  desc.pack(order());
  return desc;
}

void TensorDesc::set_shape(const Dims& dims, DType dtype, std::span<const Block> blocks) {
  if (dtype > DType::f64) {
    invalid("tensor: dtype is {}; it must be a DType", static_cast<int>(dtype));
  }
  if (blocks.size() > max_blocks) {
    fail(ErrorCode::limit_exceeded, "tensor: {} blocks; the limit is {}", blocks.size(),
         max_blocks);
  }
  elements_ = 1;
  // The limit passes over empty axes, so that no product of some of the sizes can overflow.
  std::int64_t volume = 1;
  for (int axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] < 0) invalid("tensor: dims[{}] is {}; it must be at least 0", axis, dims[axis]);
    if (dims[axis] > max_tensor_bytes) refuse_size(dims, dtype);
    elements_ = capped_product(elements_, dims[axis]);
    volume = capped_product(volume, std::max<std::int64_t>(dims[axis], 1));
  }
  std::int64_t block_elements = 1;
  for (const Block& block : blocks) {
    if (block.axis < 0 || block.axis >= dims.size() || block.size < 1) {
      invalid("tensor: a block of {} on axis {}; it must be at least 1, on one of the {} axes",
              block.size, block.axis, dims.size());
    }
    if (block.size > 1) blocks_[block_count_++] = block;
    block_elements = capped_product(block_elements, block.size);
  }
  if (capped_product(std::max(volume, block_elements), size_of(dtype)) == too_large) {
    refuse_size(dims, dtype);
  }
  dims_ = dims;
  dtype_ = dtype;
  given_ = true;
}

void TensorDesc::set_strides(const Dims& strides) {
  if (strides.size() != rank()) {
    invalid("tensor: strides has {} axes and dims {}; they must agree", strides.size(), rank());
  }
  strides_ = strides;
  if (elements_ == 0) return;

  const Dims counts = block_counts();
  std::int64_t span = 1;
  std::int64_t before = 0;
  for (const Block& block : blocks()) span *= block.size;
  for (int axis = 0; axis < rank(); ++axis) {
    const std::int64_t stride = std::max(strides[axis], -too_large);
    const std::int64_t reach = capped_product(std::abs(stride), counts[axis] - 1);
    span = capped_sum(span, reach);
    if (stride < 0) before = capped_sum(before, reach);
  }
  if (capped_product(span, size_of(dtype_)) == too_large) refuse_size(dims_, dtype_);
  bytes_ = span * size_of(dtype_);
  origin_ = before * size_of(dtype_);
}

void TensorDesc::pack(const Order& order) {
  const Dims counts = block_counts();
  Dims strides = dims_;
  std::int64_t stride = 1;
  for (const Block& block : blocks()) stride *= block.size;
  for (int i = rank() - 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride = capped_product(stride, std::max<std::int64_t>(counts[order[i]], 1));
  }
  set_strides(strides);
}

TensorDesc::Order TensorDesc::order() const {
  // An insertion sort by falling stride. Axes that are broadcast say nothing about the order, so
  // they keep their place; of two with one stride, the longer is the outer.
  const Dims counts = block_counts();
  const auto key = [&](int axis) {
    return std::pair(std::abs(std::max(strides_[axis], -too_large)), counts[axis] > 1);
  };
  Order order{};
  std::iota(order.begin(), order.end(), 0);
  for (int i = 1; i < rank(); ++i) {
    if (strides_[order[i]] == 0) continue;
    for (int moving = i, j = i - 1; j >= 0; --j) {
      if (strides_[order[j]] == 0) continue;
      if (key(order[j]) >= key(order[moving])) break;
      std::swap(order[j], order[moving]);
      moving = j;
    }
  }
  return order;
}

Dims TensorDesc::block_counts() const {
  Dims counts = dims_;
  for (const Block& block : blocks()) {
    counts[block.axis] = (counts[block.axis] + block.size - 1) / block.size;
  }
  return counts;
}

Dims TensorDesc::padded_dims() const {
  Dims padded = block_counts();
  for (const Block& block : blocks()) padded[block.axis] *= block.size;
  return padded;
}

std::int64_t TensorDesc::offset(const Dims& position) const {
  Dims rest = position;
  std::int64_t offset = 0;
  std::int64_t stride = 1;
  for (auto block = blocks().rbegin(); block != blocks().rend(); ++block) {
    offset += rest[block->axis] % block->size * stride;
    rest[block->axis] /= block->size;
    stride *= block->size;
  }
  for (int axis = 0; axis < rank(); ++axis) offset += rest[axis] * strides_[axis];
  return offset;
}

bool TensorDesc::same_layout(const TensorDesc& other) const {
  if (dims_ != other.dims_ || !std::ranges::equal(blocks(), other.blocks())) return false;
  const Dims counts = block_counts();
  for (int axis = 0; axis < rank() && elements_ > 0; ++axis) {
    if (counts[axis] > 1 && strides_[axis] != other.strides_[axis]) return false;
  }
  return true;
}

}  // namespace treadle
