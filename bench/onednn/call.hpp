#pragma once

#include <dnnl.hpp>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "case.hpp"

namespace treadle::peer {

using Desc = dnnl::memory::desc;
using Type = dnnl::memory::data_type;

inline constexpr auto inference = dnnl::prop_kind::forward_inference;
inline constexpr auto training = dnnl::prop_kind::forward_training;

struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

Type translate(DType type);
Desc translate(const TensorDesc& tensor);
/// The same, for a tensor that may be missing or have any layout.
Desc describe(const TensorDesc& tensor);
dnnl::algorithm translate(EltwiseAlg alg, bool from_dst = false);
dnnl::algorithm translate(BinaryAlg alg);

/// One problem's primitive and arguments.
struct Call {
  bool has(const std::string& argument) const { return problem.optional.contains(argument); }

  void add_post_ops(const PostOps& post_ops);
  void add_quantization(int argument, const std::string& name, const TensorDesc& tensor,
                        const Quantization& quantization);
  /// Adds an argument that holds `constant`, or else random values up to 3 * `scale`, none of them
  /// zero.
  void add(int argument, const TensorDesc& tensor, std::optional<double> constant = {},
           float scale = 1);
  /// Moves an argument into the layout that `description` chose.
  void pack(int argument);
  dnnl::memory allocate(const Desc& desc);
  /// Makes the primitive, and adds the two arguments that may share their memory.
  void finish(const dnnl::primitive_desc_base& desc, int input, const TensorDesc& input_tensor,
              int output, const TensorDesc& output_tensor);

  void run() {
    primitive.execute(stream, arguments);
    stream.wait();
  }

  const cli::Case& problem;
  dnnl::engine engine;
  dnnl::stream stream{engine};
  std::vector<Buffer> buffers{};
  dnnl::primitive_attr attributes{};
  dnnl::primitive_desc_base description{};
  dnnl::primitive primitive{};
  std::unordered_map<int, dnnl::memory> arguments{};
  std::mt19937 random{};
};

void build(Call& call, const GroupNorm& op);
void build(Call& call, const GroupNormBackward& op);
void build(Call& call, const Sum& op);
void build(Call& call, const Eltwise& op);
void build(Call& call, const EltwiseBackward& op);
void build(Call& call, const Binary& op);
void build(Call& call, const Reorder& op);
void build(Call& call, const BatchNorm& op);
void build(Call& call, const BatchNormBackward& op);
void build(Call& call, const LayerNorm& op);
void build(Call& call, const LayerNormBackward& op);
void build(Call& call, const Softmax& op);
void build(Call& call, const SoftmaxBackward& op);
void build(Call& call, const Reduction& op);
void build(Call& call, const PRelu& op);
void build(Call& call, const PReluBackward& op);
void build(Call& call, const Concat& op);
void build(Call& call, const Shuffle& op);
void build(Call& call, const ShuffleBackward& op);
void build(Call& call, const Pooling& op);
void build(Call& call, const PoolingBackward& op);
void build(Call& call, const Resampling& op);
void build(Call& call, const ResamplingBackward& op);
void build(Call& call, const Lrn& op);
void build(Call& call, const LrnBackward& op);
void build(Call& call, const Matmul& op);
void build(Call& call, const InnerProduct& op);
void build(Call& call, const InnerProductBackwardData& op);
void build(Call& call, const InnerProductBackwardWeights& op);
void build(Call& call, const Convolution& op);
void build(Call& call, const ConvolutionBackwardData& op);
void build(Call& call, const ConvolutionBackwardWeights& op);
void build(Call& call, const Deconvolution& op);
void build(Call& call, const DeconvolutionBackwardData& op);
void build(Call& call, const DeconvolutionBackwardWeights& op);
void build(Call& call, const Rnn& op);
void build(Call& call, const RnnBackward& op);

}  // namespace treadle::peer
