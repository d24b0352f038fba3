#include "core/rnn_problem.hpp"

#include "core/contraction_problem.hpp"

namespace treadle::detail {

Packing rnn_packing(const Device& device, DType data, DType weights, std::int64_t terms,
                    std::int64_t columns) {
  const Arguments tensors{{"a", TensorDesc({1, terms}, data), Use::input},
                          {"b", TensorDesc({terms, columns}, weights), Use::input},
                          {"dst", TensorDesc({1, columns}, DType::f32), Use::output}};
  return device.packing({.tensors = tensors, .a = {0}, .b = {1}, .dst = 2});
}

}  // namespace treadle::detail
