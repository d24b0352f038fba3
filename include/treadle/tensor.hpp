#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/dtype.hpp"
#include "treadle/export.hpp"
#include "treadle/limits.hpp"

namespace treadle {

/// One number an axis: sizes, strides or an element's position. Holds at most `max_rank`.
class TREADLE_API Dims {
 public:
  Dims() = default;
  Dims(std::span<const std::int64_t> values);
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span<const std::int64_t>(values.begin(), values.size())) {}
  Dims(const std::vector<std::int64_t>& values) : Dims(std::span<const std::int64_t>(values)) {}

  int size() const { return size_; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }
  void push_back(std::int64_t value);

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

/// "2x320x64x64"
TREADLE_API std::string to_string(const Dims& dims);

/// The two common dense layouts. Axes are always numbered batch, channels, then space.
enum class Layout : std::uint8_t {
  row_major,  ///< oneDNN's `abx`.
  channels_first = row_major,
  channels_last,  ///< oneDNN's `axb`.
};

/// An inner block of a blocked layout: the `16c` of `nChw16c` is `{.axis = 1, .size = 16}`.
struct Block {
  int axis = 0;
  int size = 1;
  friend bool operator==(const Block&, const Block&) = default;
};

/// A tensor's shape, element type and layout; it holds no data. Every constructor validates.
class TREADLE_API TensorDesc {
 public:
  /// Not given. An operation infers the outputs that are left so.
  TensorDesc() = default;

  TensorDesc(const Dims& dims, DType dtype, Layout layout = Layout::row_major);

  /// A layout by its oneDNN tag: `abx`, `acdb`, `nhwc`, `nChw16c`, `OIhw4i16o4i`, `aBx16b`.
  /// Strides may follow an `@`, with or without a tag before it: `@64x1`.
  TensorDesc(const Dims& dims, DType dtype, std::string_view tag);

  /// Strides count elements and may be zero or negative. With `blocks` (outermost first), an
  /// axis's stride is the distance between its whole blocks.
  static TensorDesc strided(const Dims& dims, DType dtype, const Dims& strides,
                            std::span<const Block> blocks = {});

  /// Leaves the layout to the plan, whose `op()` tells what it chose. Matmul, inner product,
  /// convolution, deconvolution and RNN choose; to everything else the tensor is row-major.
  static TensorDesc any(const Dims& dims, DType dtype);

  bool given() const { return given_; }
  bool is_any() const { return any_; }
  DType dtype() const { return dtype_; }
  int rank() const { return dims_.size(); }
  const Dims& dims() const { return dims_; }
  const Dims& strides() const { return strides_; }
  std::span<const Block> blocks() const { return {blocks_.data(), block_count_}; }
  std::int64_t elements() const { return elements_; }

  /// The sizes rounded up to whole blocks.
  Dims padded_dims() const;

  /// Bytes from the lowest address to the end of the highest: what to allocate.
  std::size_t bytes() const { return bytes_; }

  /// Where in those bytes the first element lies, which is what a call's pointer points to.
  /// Zero unless a stride is negative.
  std::size_t origin() const { return origin_; }

  /// Distance in elements from the first element to the one at `position`.
  std::int64_t offset(const Dims& position) const;

  /// A tensor with no gaps that has this one's order of axes and blocks.
  TensorDesc dense(DType dtype) const { return dense(dims_, dtype); }
  TensorDesc dense(const Dims& dims, DType dtype) const;

  /// The layout as the tag constructor reads it.
  std::string tag() const;

  /// Whether both put every element at the same offset; strides of axes of size 1 don't count.
  bool same_layout(const TensorDesc& other) const;

  friend bool operator==(const TensorDesc& a, const TensorDesc& b) {
    return a.given_ == b.given_ && a.any_ == b.any_ && a.dtype_ == b.dtype_ && a.same_layout(b);
  }

 private:
  using Order = std::array<int, max_rank>;  // Axes, outermost first.

  void set_shape(const Dims& dims, DType dtype, std::span<const Block> blocks);
  void set_strides(const Dims& strides);
  void pack(const Order& order);
  Order order() const;
  Dims block_counts() const;

  Dims dims_;
  Dims strides_;
  std::array<Block, max_blocks> blocks_{};
  std::size_t block_count_ = 0;
  std::int64_t elements_ = 0;
  std::size_t bytes_ = 0;
  std::size_t origin_ = 0;
  DType dtype_ = DType::f32;
  bool given_ = false;
  bool any_ = false;
};

}  // namespace treadle
