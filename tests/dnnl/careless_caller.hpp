#pragma once

// Calls oneDNN's C functions, and now and then passes a wrong value in place of the right one.

#include <dnnl.h>
#include <dnnl_debug.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "../confined.hpp"

namespace treadle::test {

/// Thrown once a refusal is counted, to end the request.
struct RefusedByAbi {};

class CarelessCaller {
 public:
  using Numbers = std::vector<dnnl_dim_t>;
  /// Stands for a descriptor, which is made when it is passed. With no axes it is the empty one.
  struct Tensor {
    Numbers dims{};
    dnnl_data_type_t type = dnnl_f32;
  };
  /// Stands for attributes that suit a tensor, or for none.
  struct AttributesFor {
    Tensor dst;
  };

  explicit CarelessCaller(RequestLog& log) : draws(log.seed), log_(log) {}
  CarelessCaller(const CarelessCaller&) = delete;
  CarelessCaller& operator=(const CarelessCaller&) = delete;

  /// Calls `function(&result, values...)`, and keeps the result until the request ends.
  template <class Object, class... Parameters, class... Values>
  Object* make(const char* name, dnnl_status_t (*function)(Object**, Parameters...),
               const Values&... values) {
    log_.note(std::string(" ") + name + "(");
    Object* result = nullptr;
    const dnnl_status_t status =
        InOrder{function, slips(8) ? nullptr : &result, static_cast<Parameters>(pass(values))...}
            .status;
    log_.note(" )");
    if ((status == dnnl_success) != (result != nullptr)) log_.fault("the result belies the status");
    expect_answer(status);
    keep(result);
    return result;
  }

  /// Calls `function(values...)`.
  template <class... Parameters, class... Values>
  dnnl_status_t call(const char* name, dnnl_status_t (*function)(Parameters...),
                     const Values&... values) {
    log_.note(std::string(" ") + name + ":");
    return InOrder{function, static_cast<Parameters>(pass(values))...}.status;
  }

  /// Ends the request unless the status is a success.
  void expect_answer(dnnl_status_t status) {
    if (status == dnnl_success) return;
    if (status != dnnl_invalid_arguments && status != dnnl_unimplemented) {
      log_.fault(std::string("the status is ") + dnnl_status2str(status));
    }
    throw RefusedByAbi{};
  }

  /// Whether to make a mistake now. Mistakes that teach little are `rarer`.
  bool slips(int rarer = 1) { return is_careless && draws.one_in(32 * rarer); }

  RequestDraws draws;
  bool is_careless = true;

 private:
  /// A call whose arguments, being in braces, are drawn from left to right.
  struct InOrder {
    template <class Function, class... Values>
    InOrder(Function function, Values... values) : status(function(values...)) {}
    dnnl_status_t status;
  };

  static void destroy(dnnl_memory_desc_t desc) { dnnl_memory_desc_destroy(desc); }
  static void destroy(dnnl_memory_t memory) { dnnl_memory_destroy(memory); }
  static void destroy(dnnl_post_ops_t post_ops) { dnnl_post_ops_destroy(post_ops); }
  static void destroy(dnnl_primitive_attr_t attr) { dnnl_primitive_attr_destroy(attr); }
  static void destroy(dnnl_primitive_desc_t pd) { dnnl_primitive_desc_destroy(pd); }
  static void destroy(dnnl_primitive_t primitive) { dnnl_primitive_destroy(primitive); }

  template <class Object>
  void keep(Object* object) {
    owned_.emplace_back(object, [](Object* kept) { destroy(kept); });
  }

  template <class T>
  T pass(T value) {
    if constexpr (std::is_pointer_v<T>) {
      if (slips(8)) value = nullptr;
      log_.note(value != nullptr ? " *" : " null");
    } else if constexpr (std::is_floating_point_v<T>) {
      if (slips()) value = draws.hard_real();
      log_.note(" " + std::to_string(value));
    } else {
      // A near value is often another of an enum's.
      auto number = static_cast<std::int64_t>(value);
      if (slips()) number = draws.one_in(2) ? draws.hard_number() : number + draws.below(7) - 3;
      log_.note(" " + std::to_string(number));
      value = static_cast<T>(number);
    }
    return value;
  }

  /// As long as any count of axes can make it.
  const dnnl_dim_t* pass(const Numbers& numbers) {
    Numbers& kept = arrays_.emplace_back(numbers);
    log_.note(" [");
    for (dnnl_dim_t& number : kept) number = draws.one_in(2) ? pass(number) : note(number);
    log_.note(" ]");
    kept.resize(DNNL_MAX_NDIMS, 1);
    return slips(8) ? note(nullptr) : kept.data();
  }

  dnnl_dim_t note(dnnl_dim_t number) {
    log_.note(" " + std::to_string(number));
    return number;
  }
  std::nullptr_t note(std::nullptr_t) {
    log_.note(" null");
    return nullptr;
  }

  const_dnnl_memory_desc_t pass(const Tensor& tensor) {
    const int rank = static_cast<int>(tensor.dims.size());
    const bool was_careless = std::exchange(is_careless, is_careless && draws.one_in(4));
    const_dnnl_memory_desc_t desc = nullptr;
    if (slips()) {
      desc = make("scalar", dnnl_memory_desc_create_host_scalar, tensor.type);
    } else if (rank > 0 && draws.one_in(4)) {
      Numbers strides(rank, 1);
      for (int axis = rank - 1; axis > 0; --axis) {
        strides[axis - 1] = static_cast<dnnl_dim_t>(1ULL * strides[axis] * tensor.dims[axis]);
      }
      desc = make("strided", dnnl_memory_desc_create_with_strides, rank, tensor.dims, tensor.type,
                  strides);
    } else {
      constexpr std::array plain{dnnl_a, dnnl_a, dnnl_ab, dnnl_abc, dnnl_abcd, dnnl_abcde};
      const dnnl_format_tag_t tag = rank == 4 && draws.one_in(8) ? dnnl_aBcd8b
                                    : draws.one_in(16)           ? dnnl_format_tag_any
                                                                 : plain.at(rank);
      desc = make("tagged", dnnl_memory_desc_create_with_tag, rank, tensor.dims, tensor.type, tag);
    }
    is_careless = was_careless;
    return pass(desc);
  }

  const_dnnl_primitive_attr_t pass(const AttributesFor& wanted) {
    if (!draws.one_in(4)) return note(nullptr);
    dnnl_primitive_attr_t attr = make("attr", dnnl_primitive_attr_create);
    dnnl_post_ops_t chain = make("post_ops", dnnl_post_ops_create);
    const std::array arguments{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    for (int count = draws.one_in(32) ? 80 : 1 + draws.below(2); count > 0; --count) {
      const int argument = draws.among(arguments);
      const int mask = draws.below(4);
      const int groups = draws.below(3);
      switch (draws.below(7)) {
        case 0:
          expect_answer(
              call("sum", dnnl_post_ops_append_sum, chain, 1.0F, 0, dnnl_data_type_undef));
          break;
        case 1:
          expect_answer(
              call("eltwise", dnnl_post_ops_append_eltwise, chain, dnnl_eltwise_clip, 0.0F, 1.0F));
          break;
        case 2:
          expect_answer(
              call("binary", dnnl_post_ops_append_binary, chain, dnnl_binary_add, wanted.dst));
          break;
        case 3: expect_answer(call("prelu", dnnl_post_ops_append_prelu, chain, mask)); break;
        case 4:
          expect_answer(call("scales", dnnl_primitive_attr_set_scales, attr, argument, mask, groups,
                             Numbers{1, 2}, dnnl_f32));
          break;
        case 5:
          expect_answer(call("zero_points", dnnl_primitive_attr_set_zero_points, attr, argument,
                             mask, groups, Numbers{1, 1}, dnnl_s32));
          break;
        default:
          expect_answer(call("scratchpad", dnnl_primitive_attr_set_scratchpad_mode, attr,
                             dnnl_scratchpad_mode_user));
      }
    }
    expect_answer(call("set_post_ops", dnnl_primitive_attr_set_post_ops, attr, chain));
    return attr;
  }

  RequestLog& log_;
  std::deque<Numbers> arrays_;
  std::vector<std::shared_ptr<void>> owned_;
};

}  // namespace treadle::test
