// Times problems with oneDNN on the CPU. It takes the words that `treadle bench` takes, and prints
// a JSON object with an entry for each problem's line.
//
//   onednn_peer --suite=bench/suites/cpu-stream.txt --gnorm

#include <dnnl_debug.h>

#include <dnnl.hpp>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "benchdnn/reader.hpp"
#include "median_time.hpp"

namespace treadle::cli {
namespace {

using Json = nlohmann::ordered_json;
using Desc = dnnl::memory::desc;
using Type = dnnl::memory::data_type;

struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

Type translate(DType type) {
  switch (type) {
    case DType::f32: return Type::f32;
    case DType::bf16: return Type::bf16;
    case DType::f16: return Type::f16;
    case DType::s32: return Type::s32;
    case DType::s8: return Type::s8;
    case DType::u8: return Type::u8;
    case DType::e4m3: return Type::f8_e4m3;
    case DType::e5m2: return Type::f8_e5m2;
    case DType::f64: return Type::f64;
  }
  throw Refusal("oneDNN has no such type");
}

Desc translate(const TensorDesc& tensor) {
  const Type type = translate(tensor.dtype());
  if (tensor.rank() == 0) return {{1}, type, dnnl::memory::format_tag::a};
  const dnnl::memory::dims dims(tensor.dims().begin(), tensor.dims().end());
  if (tensor.blocks().empty()) {
    return {dims, type, dnnl::memory::dims(tensor.strides().begin(), tensor.strides().end())};
  }
  // oneDNN's API takes a blocked layout only as an enumerator.
  const std::string name = tensor.tag();
  for (int tag = 0; tag < dnnl_format_tag_last; ++tag) {
    if (name == dnnl_fmt_tag2str(static_cast<dnnl_format_tag_t>(tag))) {
      return {dims, type, static_cast<dnnl::memory::format_tag>(tag)};
    }
  }
  throw Refusal("oneDNN has no tag " + name);
}

/// The two libraries give their algorithms the same names.
dnnl::algorithm find_algorithm(const std::string& name) {
  for (const int first :
       {int{dnnl_eltwise_relu}, int{dnnl_eltwise_relu_use_dst_for_bwd}, int{dnnl_binary_add}}) {
    for (int kind = first; kind < first + 32; ++kind) {
      if (name == dnnl_alg_kind2str(static_cast<dnnl_alg_kind_t>(kind))) {
        return static_cast<dnnl::algorithm>(kind);
      }
    }
  }
  throw Refusal("oneDNN has no " + name);
}

dnnl::algorithm translate(EltwiseAlg alg, bool from_dst = false) {
  return find_algorithm("eltwise_" + std::string(name(alg)) + (from_dst ? "_use_dst_for_bwd" : ""));
}

dnnl::algorithm translate(BinaryAlg alg) {
  return find_algorithm("binary_" + std::string(name(alg)));
}

/// One problem's primitive and arguments.
class Call {
 public:
  Call(const Case& problem, const dnnl::engine& engine)
      : problem_(problem), engine_(engine), stream_(engine) {
    std::visit([&](const auto& op) { build(op); }, problem.op);
  }

  std::string implementation() const { return description_.impl_info_str(); }

  void run() {
    primitive_.execute(stream_, arguments_);
    stream_.wait();
  }

 private:
  void build(const GroupNorm& op) {
    add_post_ops(op.post_ops);
    add_quantization(DNNL_ARG_SRC, "src", op.src, op.src_quantization);
    add_quantization(DNNL_ARG_DST, "dst", op.dst, op.dst_quantization);
    const auto kind = has("mean") ? dnnl::prop_kind::forward_training : inference;
    const dnnl::group_normalization_forward::primitive_desc desc(
        engine_, kind, translate(op.src), translate(op.dst), op.groups, op.epsilon, flags(op),
        attributes_);
    finish(desc, DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
    add_parameters(op);
  }

  void build(const GroupNormBackward& op) {
    const Desc src = translate(op.src);
    const dnnl::group_normalization_forward::primitive_desc forward(
        engine_, training, src, translate(op.diff_dst), op.groups, op.epsilon, flags(op));
    const auto kind = has("diff_scale") || has("diff_shift") ? dnnl::prop_kind::backward
                                                             : dnnl::prop_kind::backward_data;
    const dnnl::group_normalization_backward::primitive_desc desc(
        engine_, kind, translate(op.diff_src), translate(op.diff_dst), src, op.groups, op.epsilon,
        flags(op), forward);
    finish(desc, DNNL_ARG_DIFF_DST, op.diff_dst, DNNL_ARG_DIFF_SRC, op.diff_src);
    add(DNNL_ARG_SRC, op.src);
    add_parameters(op);
  }

  void build(const Sum& op) {
    std::vector<Desc> srcs;
    srcs.reserve(op.srcs.size());
    for (const TensorDesc& src : op.srcs) srcs.push_back(translate(src));
    const dnnl::sum::primitive_desc desc(engine_, translate(op.dst), op.scales, srcs);
    finish(desc, DNNL_ARG_MULTIPLE_SRC, op.srcs[0], DNNL_ARG_DST, op.dst);
    for (int i = 1; i < std::ssize(op.srcs); ++i) add(DNNL_ARG_MULTIPLE_SRC + i, op.srcs[i]);
  }

  void build(const Eltwise& op) {
    add_post_ops(op.post_ops);
    const auto [alg, alpha, beta] = op.function;
    const dnnl::eltwise_forward::primitive_desc desc(engine_, inference, translate(alg),
                                                     translate(op.src), translate(op.dst), alpha,
                                                     beta, attributes_);
    finish(desc, DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
  }

  void build(const EltwiseBackward& op) {
    const TensorDesc& tensor = op.dst.given() ? op.dst : op.src;
    const Desc data = translate(tensor);
    const auto [alg, alpha, beta] = op.function;
    const dnnl::algorithm algorithm = translate(alg, op.dst.given());
    const dnnl::eltwise_forward::primitive_desc forward(engine_, training, algorithm, data, data,
                                                        alpha, beta);
    const dnnl::eltwise_backward::primitive_desc desc(engine_, algorithm, translate(op.diff_src),
                                                      translate(op.diff_dst), data, alpha, beta,
                                                      forward);
    finish(desc, DNNL_ARG_DIFF_DST, op.diff_dst, DNNL_ARG_DIFF_SRC, op.diff_src);
    add(op.dst.given() ? DNNL_ARG_DST : DNNL_ARG_SRC, tensor);
  }

  void build(const Binary& op) {
    add_post_ops(op.post_ops);
    add_quantization(DNNL_ARG_SRC_0, "src0", op.src0, op.src0_quantization);
    add_quantization(DNNL_ARG_SRC_1, "src1", op.src1, op.src1_quantization);
    add_quantization(DNNL_ARG_DST, "dst", op.dst, op.dst_quantization);
    const auto describe = [&](const auto&... tensors) {
      return dnnl::binary::primitive_desc(engine_, translate(op.alg), translate(tensors)...,
                                          attributes_);
    };
    const auto desc = op.condition.given() ? describe(op.src0, op.src1, op.condition, op.dst)
                                           : describe(op.src0, op.src1, op.dst);
    finish(desc, DNNL_ARG_SRC_0, op.src0, DNNL_ARG_DST, op.dst);
    add(DNNL_ARG_SRC_1, op.src1);
    if (op.condition.given()) add(DNNL_ARG_SRC_2, op.condition);
  }

  void build(const Reorder& op) {
    if (op.rounding != Rounding::nearest_even || op.overflow != Overflow::standard) {
      throw Refusal("oneDNN's reorder on the CPU has one way to round");
    }
    add_post_ops(op.post_ops);
    add_quantization(DNNL_ARG_SRC, "src", op.src, op.src_quantization);
    add_quantization(DNNL_ARG_DST, "dst", op.dst, op.dst_quantization);
    const dnnl::reorder::primitive_desc desc(engine_, translate(op.src), engine_, translate(op.dst),
                                             attributes_);
    finish(desc, DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
  }

  bool has(const std::string& argument) const { return problem_.optional.contains(argument); }

  template <class Norm>
  dnnl::normalization_flags flags(const Norm& op) const {
    using Flags = dnnl::normalization_flags;
    if (op.parameter_type != DType::f32) throw Refusal("oneDNN's scale and shift are f32");
    return (op.statistics == Statistics::supplied ? Flags::use_global_stats : Flags::none) |
           (has("scale") || has("diff_scale") ? Flags::use_scale : Flags::none) |
           (has("shift") || has("diff_shift") ? Flags::use_shift : Flags::none);
  }

  /// Adds those of a norm's small arguments that its primitive takes.
  template <class Norm>
  void add_parameters(const Norm& op) {
    const auto takes = [&](int argument) {
      return !description_.query_md(dnnl::query::exec_arg_md, argument).is_zero();
    };
    for (const int argument :
         {DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT}) {
      if (takes(argument)) add(argument, TensorDesc({op.src.dims()[1]}, DType::f32));
    }
    const TensorDesc statistics({op.src.dims()[0], op.groups}, DType::f32);
    if (takes(DNNL_ARG_MEAN)) add(DNNL_ARG_MEAN, statistics);
    if (takes(DNNL_ARG_VARIANCE)) add(DNNL_ARG_VARIANCE, statistics, 1);
  }

  void add_post_ops(const PostOps& post_ops) {
    dnnl::post_ops chain;
    for (const PostOp& step : post_ops) {
      const int argument = DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len());
      if (const auto* function = std::get_if<Activation>(&step)) {
        chain.append_eltwise(translate(function->alg), function->alpha, function->beta);
      } else if (const auto* binary = std::get_if<BinaryPostOp>(&step)) {
        chain.append_binary(translate(binary->alg), translate(binary->operand));
        add(argument | DNNL_ARG_SRC_1, binary->operand);
      } else if (const auto* sum = std::get_if<SumPostOp>(&step)) {
        chain.append_sum(sum->scale, sum->zero_point,
                         sum->dtype ? translate(*sum->dtype) : Type::undef);
      } else {
        const TensorDesc& slope = std::get<PReluPostOp>(step).slope;
        if (slope != TensorDesc(slope.dims(), DType::f32, Layout::channels_last)) {
          throw Refusal("oneDNN's slopes are f32, channels last");
        }
        int mask = 0;
        for (int axis = 0; axis < slope.rank(); ++axis) mask |= (slope.dims()[axis] != 1) << axis;
        chain.append_prelu(mask);
        add(argument | DNNL_ARG_WEIGHTS, slope);
      }
    }
    attributes_.set_post_ops(chain);
  }

  void add_quantization(int argument, const std::string& name, const TensorDesc& tensor,
                        const Quantization& quantization) {
    const auto add_values = [&](int kind, const char* field, AxisMask mask, DType type) {
      std::int64_t count = 1;
      for (int axis = 0; axis < tensor.rank(); ++axis) {
        if ((mask & per_axis(axis)) != 0) count *= tensor.dims()[axis];
      }
      const auto constant = problem_.constants.find(name + "_quantization." + field);
      add(kind | argument, TensorDesc({count}, type),
          constant == problem_.constants.end() ? std::nullopt : std::optional(constant->second));
    };
    if (const auto mask = quantization.scale) {
      attributes_.set_scales_mask(argument, static_cast<int>(*mask));
      add_values(DNNL_ARG_ATTR_SCALES, "scale", *mask, DType::f32);
    }
    if (const auto mask = quantization.zero_point) {
      attributes_.set_zero_points_mask(argument, static_cast<int>(*mask));
      add_values(DNNL_ARG_ATTR_ZERO_POINTS, "zero_point", *mask, DType::s32);
    }
  }

  /// Adds an argument that holds `constant`, or else random values, none of them zero.
  void add(int argument, const TensorDesc& tensor, std::optional<double> constant = {}) {
    const float unit = is_integer(tensor.dtype()) ? 16 : 1;
    std::uniform_real_distribution<float> magnitude(unit / 16, 3 * unit);
    std::bernoulli_distribution negative(tensor.dtype() == DType::u8 ? 0 : 0.5);
    std::vector<float> values(tensor.elements(), static_cast<float>(constant.value_or(0)));
    if (!constant) {
      for (float& value : values) value = (negative(random_) ? -1.0F : 1.0F) * magnitude(random_);
    }
    dnnl::memory from(translate(TensorDesc(tensor.dims(), DType::f32)), engine_, values.data());
    // Treadle's allocator, so that both libraries get the same kind of pages.
    const Desc desc = translate(tensor);
    dnnl::memory to(desc, engine_, buffers_.emplace_back(Engine::cpu(), desc.get_size()).data());
    dnnl::reorder(from, to).execute(stream_, from, to);
    stream_.wait();
    arguments_[argument] = to;
  }

  /// Makes the primitive, and adds the two arguments that may share their memory.
  void finish(const dnnl::primitive_desc_base& desc, int input, const TensorDesc& input_tensor,
              int output, const TensorDesc& output_tensor) {
    description_ = desc;
    primitive_ = dnnl::primitive(desc.get());
    add(input, input_tensor);
    if (problem_.in_place) {
      arguments_[output] = arguments_[input];
    } else {
      add(output, output_tensor);
    }
  }

  static constexpr auto inference = dnnl::prop_kind::forward_inference;
  static constexpr auto training = dnnl::prop_kind::forward_training;

  const Case& problem_;
  std::vector<Buffer> buffers_;
  dnnl::engine engine_;
  dnnl::stream stream_;
  dnnl::primitive_attr attributes_;
  dnnl::primitive_desc_base description_;
  dnnl::primitive primitive_;
  std::unordered_map<int, dnnl::memory> arguments_;
  std::mt19937 random_;
};

Json time_problem(const Case& problem, const dnnl::engine& engine) {
  try {
    Call call(problem, engine);
    return {{"implementation", call.implementation()},
            {"time_us", median_wall_time([&] { call.run(); })}};
  } catch (const dnnl::error& error) {
    return {{"refused", error.what()}};
  } catch (const Refusal& refusal) {
    return {{"refused", refusal.what()}};
  }
}

}  // namespace
}  // namespace treadle::cli

int main(int argc, char** argv) try {
  using namespace treadle::cli;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  Json results = Json::object();
  for (const Case& problem : read_command({argv + 1, argv + argc})) {
    if (!problem.skip.empty() || !problem.unsupported.empty()) continue;
    results[problem.line] = time_problem(problem, engine);
  }
  std::cout << results.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
} catch (const std::exception& error) {
  std::cerr << "onednn_peer: " << error.what() << '\n';
  return 2;
}
