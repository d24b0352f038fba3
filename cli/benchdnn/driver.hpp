// What a driver is made of. To add one: write a file like sum.cpp, declare its function at the end
// of this one, and enter it in the table in driver.cpp.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "benchdnn/values.hpp"
#include "case.hpp"

namespace treadle::cli::benchdnn {

/// An option whose value is a comma list.
struct Option {
  std::string_view name;
  std::string_view fallback;
  /// Sees each item where it is written, so that a mistake is reported there.
  void (*check)(std::string_view item);
};

/// Makes a check of a function that reads a value.
template <auto read>
void valid(std::string_view item) {
  read(item);
}

/// Makes a check of `A:B:C` from a function that reads one of the items.
template <auto read, std::size_t most = std::string_view::npos>
void each_valid(std::string_view text) {
  for (const std::string_view item : read_items(text, most)) read(item);
}

/// Checks --strides, which has an item, maybe empty, for each of the driver's tensors.
template <std::size_t tensors>
void check_strides(std::string_view text) {
  const Items items = split(text, ':');
  if (items.size() != tensors) bad_value("'{}' must have {} items", text, tensors);
  for (const std::string_view strides : items) check_tag(with_strides("", strides));
}

/// One item of every option's list, and a descriptor.
struct Combination {
  std::string_view descriptor{};  ///< Without the problem's name.
  std::map<std::string_view, std::string_view> values{};
  /// The options that the driver has asked for. An attribute that it passes over would silently
  /// change the problem, so the reader refuses that.
  std::set<std::string_view> used{};

  std::string_view operator[](std::string_view option);
  Items items(std::string_view option) { return split((*this)[option], ':'); }
};

struct Driver {
  /// In the order of benchdnn's loops, outermost first. Every driver also takes the attributes.
  std::vector<Option> options;
  Case (*make)(Combination& given);
};

/// Whether benchdnn has a driver of this name.
bool is_driver(std::string_view name);

/// Null if Treadle lacks it.
const Driver* find_driver(std::string_view name);

/// Throws `BadValue` if Treadle lacks it.
const Driver& require_driver(std::string_view name);

/// "--binary, --eltwise, ..."
std::string driver_flags();

/// The tensors of a primitive whose input and output have one shape, from --dt and --tag.
/// Forward these are SRC[:DST], and backward SRC[:DIFF_DST[:DIFF_SRC]]. An item that is left out
/// repeats the first.
struct DataTensors {
  TensorDesc src;
  TensorDesc dst;  ///< Backward: diff_dst.
  TensorDesc diff_src;
};
DataTensors read_data_tensors(Combination& given, const Dims& dims, bool forward);

/// `2x3x4:1x3`. As in benchdnn, the second gets axes of size 1 at the end, up to the first's rank.
std::pair<Dims, Dims> read_two_shapes(std::string_view text);

/// The size of axis 0, which --mb overrides unless it is 0.
std::int64_t read_batch(Combination& given, std::int64_t in_descriptor);

/// Reads --inplace. The case is skipped if the two can't share their memory.
void read_in_place(Combination& given, const TensorDesc& input, const TensorDesc& output,
                   Case& problem);

Driver binary_driver();
Driver eltwise_driver();
Driver group_norm_driver();
Driver reorder_driver();
Driver sum_driver();
Driver batch_norm_driver();
Driver layer_norm_driver();
Driver softmax_driver();
Driver reduction_driver();
Driver prelu_driver();
Driver concat_driver();
Driver shuffle_driver();
Driver pooling_driver();
Driver resampling_driver();
Driver lrn_driver();
Driver matmul_driver();
Driver inner_product_driver();
Driver convolution_driver();
Driver deconvolution_driver();
Driver rnn_driver();

}  // namespace treadle::cli::benchdnn
