#include "benchdnn/driver.hpp"

#include <algorithm>

#include "benchdnn/attributes.hpp"

namespace treadle::cli::benchdnn {
namespace {

Driver with_attributes(Driver driver) {
  for (const Option& option : attribute_options()) driver.options.push_back(option);
  return driver;
}

const std::map<std::string_view, Driver>& drivers() {
  static const std::map<std::string_view, Driver> table{
      {"binary", with_attributes(binary_driver())},
      {"eltwise", with_attributes(eltwise_driver())},
      {"gnorm", with_attributes(group_norm_driver())},
      {"reorder", with_attributes(reorder_driver())},
      {"sum", with_attributes(sum_driver())},
      {"bnorm", with_attributes(batch_norm_driver())},
      {"lnorm", with_attributes(layer_norm_driver())},
      {"softmax", with_attributes(softmax_driver())},
      {"reduction", with_attributes(reduction_driver())},
      {"prelu", with_attributes(prelu_driver())},
      {"concat", with_attributes(concat_driver())},
      {"shuffle", with_attributes(shuffle_driver())},
      {"pool", with_attributes(pooling_driver())},
      {"resampling", with_attributes(resampling_driver())},
      {"lrn", with_attributes(lrn_driver())},
      {"matmul", with_attributes(matmul_driver())},
      {"ip", with_attributes(inner_product_driver())},
      {"conv", with_attributes(convolution_driver())},
      {"deconv", with_attributes(deconvolution_driver())},
      {"rnn", with_attributes(rnn_driver())},
  };
  return table;
}

}  // namespace

bool is_driver(std::string_view name) {
  static const Items names = split(
      "binary bnorm brgemm concat conv deconv eltwise gnorm graph ip lnorm lrn matmul pool prelu "
      "reduction reorder resampling rnn sdpa self shuffle softmax sum zeropad",
      ' ');
  return std::ranges::count(names, name) > 0 || find_driver(name) != nullptr;
}

const Driver* find_driver(std::string_view name) {
  const auto found = drivers().find(name);
  return found == drivers().end() ? nullptr : &found->second;
}

const Driver& require_driver(std::string_view name) {
  const Driver* driver = find_driver(name);
  if (driver == nullptr) bad_value("Treadle lacks this driver; it has {}", driver_flags());
  return *driver;
}

std::string driver_flags() {
  std::string flags;
  for (const auto& [name, driver] : drivers()) flags.append(flags.empty() ? "--" : ", --") += name;
  return flags;
}

std::string_view Combination::operator[](std::string_view option) {
  used.insert(option);
  return values.at(option);
}

DataTensors read_data_tensors(Combination& given, const Dims& dims, bool forward) {
  const Items types = read_items(given["dt"], forward ? 2 : 3);
  const Items tags = read_items(given["tag"], forward ? 2 : 3);
  const TensorDesc src = tensor(dims, read_type(types[0]).value_or(DType::f32), tags[0]);
  const auto like_src = [&](std::size_t i) {
    const std::string_view tag = tags[i < tags.size() ? i : 0];
    return tensor(dims, read_type(item(types, i)).value_or(src.dtype()), tag, src);
  };
  return {src, like_src(1), like_src(2)};
}

std::pair<Dims, Dims> read_two_shapes(std::string_view text) {
  const Items shapes = read_items(text, 2);
  if (shapes.size() < 2) bad_value("'{}' must give two shapes: 8x3:1x3", text);
  std::pair both(read_dims(shapes[0]), read_dims(shapes[1]));
  while (both.second.size() < both.first.size()) both.second.push_back(1);
  return both;
}

std::int64_t read_batch(Combination& given, std::int64_t in_descriptor) {
  const std::int64_t batch = read_size(given["mb"]);
  return batch == 0 ? in_descriptor : batch;
}

void read_in_place(Combination& given, const TensorDesc& input, const TensorDesc& output,
                   Case& problem) {
  problem.in_place = read_bool(given["inplace"]);
  if (problem.in_place &&
      (!input.same_layout(output) || size_of(input.dtype()) != size_of(output.dtype()))) {
    problem.skip = "in place needs one shape, layout and element size on both sides";
  }
}

}  // namespace treadle::cli::benchdnn
