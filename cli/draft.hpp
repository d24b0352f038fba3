#pragma once

// A random problem's line while it is written, and the choices that all drivers share.

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "dice.hpp"

namespace treadle::cli {

/// Fast kernels take only usual problems, which independent choices would seldom give. So a draft
/// starts from one type and one layout, and each choice departs from those with the draft's own
/// odds.
class Draft : public Dice {
 public:
  /// Elements of an input may share an address, and those of an output may not.
  enum Role : std::uint8_t { input, output };

  /// A tensor that may have scales and zero points.
  struct Quantized {
    std::string name;
    int rank = 0;
    bool has_one_scale = false;  ///< And no zero point.
  };

  explicit Draft(std::uint64_t key);

  const std::string& line() const { return line_; }
  Draft& operator<<(std::string_view text);
  Draft& operator<<(std::int64_t number);
  Draft& operator<<(const Dims& dims);

  /// Replaces the usual layout.
  void prefer(std::string_view tag) { tag_ = tag; }
  /// Whether to make an unusual choice.
  bool odd() { return one_in(odds_); }
  /// About how many elements a tensor may have.
  std::int64_t budget() const { return budget_; }

  /// `size`, which in half of the drafts is cut to whole vectors, and is seldom 0.
  std::int64_t extent(std::int64_t size);
  /// A shape of such extents, within the budget divided by `share`.
  Dims dims(int rank, std::int64_t share = 1);
  /// From `least` up, and seldom over 5.
  int rank(int least);
  /// Batch, channels and 0 to 3 spatial axes.
  int image_rank() { return static_cast<int>(pick({2, 3, 4, 4, 4, 5})); }
  /// Mostly along none, one or all of the axes.
  int mask(int rank);
  /// `dims`, with the size 1 along some axes.
  Dims broadcast(const Dims& dims);

  /// For what may be any of the six common types.
  std::string type();
  std::string float_type();
  /// One of the two, as for a pass whose gradients take no integers.
  std::string type(bool forward) { return forward ? type() : float_type(); }
  /// One that is in place with `type`.
  std::string type_as_wide_as(const std::string& type);

  std::string tag(const Dims& dims, Role role);
  /// Any order of axes, and at times blocks, which leave out `whole_axis`. It has no strides.
  std::string dense_tag(const Dims& dims, int whole_axis = -1);
  /// `tag` with gaps and reversed axes; for an input, with overlaps too.
  std::string with_strides(const Dims& dims, const std::string& tag, Role role);

  /// `NAME:ALPHA:BETA`
  std::string activation();

  // These write whole options, or nothing.

  /// --dt and --tag as SRC:DST or SRC:DIFF_DST:DIFF_SRC, and --inplace. Returns the last type.
  /// `read` is the role of the last but one.
  std::string data_tensors(const Dims& dims, bool forward, bool may_be_in_place, Role read = input);
  /// Tags of operands have no strides or blocks unless `has_any_tags`.
  void post_ops(const Dims& dims, const std::string& type, bool has_any_tags = true,
                bool has_functions = true);
  void quantization(std::initializer_list<Quantized> tensors, bool likely = false);
  /// `mb2ic3ih4iw5`
  void image(const Dims& dims);
  /// `ih4iw5`, from the axes after the first two.
  void space(std::string_view key, const Dims& dims);

 private:
  std::string post_op(const Dims& dims, const std::string& type, bool has_any_tags);

  std::string line_;
  int odds_;
  std::int64_t budget_;
  bool has_whole_vectors_;
  std::string type_;
  std::string float_type_;
  std::string tag_;
};

// Each writes a driver's options and its descriptor.
using WriteProblem = void(Draft& draft);
WriteProblem draft_binary, draft_concat, draft_eltwise, draft_prelu, draft_reorder, draft_shuffle,
    draft_sum;
WriteProblem draft_batch_norm, draft_group_norm, draft_layer_norm, draft_reduction, draft_softmax;
WriteProblem draft_lrn, draft_pooling, draft_resampling;
WriteProblem draft_convolution, draft_deconvolution, draft_inner_product, draft_matmul, draft_rnn;

}  // namespace treadle::cli
