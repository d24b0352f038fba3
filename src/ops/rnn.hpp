#pragma once

#include "core/rnn_problem.hpp"
#include "ops/common.hpp"

namespace treadle::detail {

template <>
struct Traits<Rnn> : RnnSlots {
  static constexpr std::string_view name = "rnn";
  static auto fields(auto& a) {
    return std::tie(a.src_layer, a.src_iter, a.src_iter_c, a.weights_layer, a.weights_deeper,
                    a.weights_iter, a.lengths, a.workspace, a.bias, a.dst_layer, a.dst_iter,
                    a.dst_iter_c, a.weights_quantization.scale, a.weights_quantization.zero_point);
  }

  static Rnn complete(Rnn op);
  /// Gives the weights a layout, if the caller has left that open.
  static void choose_weights(Rnn& op, const Device& device);
  static Arguments arguments(const Rnn& op);
  static RnnProblem problem(const Rnn& op, const Arguments& arguments);
  static std::string line(const Rnn& op, Slots slots);
};

template <>
struct Traits<RnnBackward> : RnnSlots {
  static constexpr std::string_view name = "rnn_backward";
  static auto fields(auto& a) {
    return std::tie(a.src_layer, a.src_iter, a.src_iter_c, a.weights_layer, a.weights_deeper,
                    a.weights_iter, a.lengths, a.workspace, a.diff_dst_layer, a.diff_dst_iter,
                    a.diff_dst_iter_c, a.diff_src_layer, a.diff_src_iter, a.diff_src_iter_c,
                    a.diff_weights_layer, a.diff_weights_deeper, a.diff_weights_iter, a.diff_bias);
  }

  static RnnBackward complete(RnnBackward op);
  static void choose_weights(RnnBackward& op, const Device& device);
  static Arguments arguments(const RnnBackward& op);
  static RnnProblem problem(const RnnBackward& op, const Arguments& arguments);
  static std::string line(const RnnBackward& op, Slots slots);
};

}  // namespace treadle::detail
