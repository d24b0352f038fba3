#pragma once

// One seeded case of the comparison. It is written against dnnl.hpp alone, and must draw the same
// numbers under both libraries: nothing that it draws may depend on a layout that they chose.

#include <dnnl.hpp>
#include <functional>
#include <initializer_list>
#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

namespace compare {

using dnnl::algorithm;
using dnnl::memory;
using dnnl::prop_kind;
using Desc = memory::desc;
using Dims = memory::dims;
using Tag = memory::format_tag;
using Type = memory::data_type;

/// A tensor's elements in row-major order, whatever its layout.
using Values = std::vector<double>;

/// Whether oneDNN's value of an element is what a known fault would make of the right one.
using Fault = std::function<bool(std::size_t index, double right, double theirs)>;

struct Result {
  int argument = 0;
  /// An element may be off by this share of the tensor's largest, plus `slack`.
  double tolerance = 0;
  double slack = 0;
  Values values{};
  /// What all of oneDNN's implementations are known to get wrong here, its reference too.
  Fault known_fault{};
};

/// What one primitive did.
struct Step {
  std::string name;
  std::string facts{};  ///< Answers of the library that must be the same to the letter.
  std::vector<Result> results{};
  bool is_refused = false;  ///< For a refusal that doesn't end the case.
};

/// With a NaN after them if a byte that is no element's is not zero.
Values read_memory(const memory& from);
std::int64_t volume(const Dims& dims);
std::string text(const Dims& dims);
/// All that the queries tell of a descriptor.
std::string text(const Desc& desc);

class Case {
 public:
  /// With `plainest`, each primitive is the last in its library's list, which is its reference.
  Case(unsigned seed, const dnnl::engine& on, bool plainest);

  dnnl::engine engine;
  dnnl::stream stream;
  dnnl::primitive_attr attr;  ///< For the forward pass.
  /// The inputs that were drawn or set, and the outputs so far, by argument.
  std::map<int, Values> values;
  /// For arguments that have run-time dimensions, or that no query describes.
  std::map<int, Desc> descs;
  /// Outputs that are also the memory of another argument.
  std::map<int, int> in_place;
  /// Inputs whose layout may be opaque, so that only a reorder from f32 can write them.
  std::set<int> reordered;
  dnnl::primitive_attr reorder_attr;
  bool is_exact = false;
  double float_slack = 0;
  std::vector<Step> steps;
  std::string description;  ///< The layouts that were run, for a failure's message.

  std::int64_t number(std::int64_t least, std::int64_t most);
  double real(double least, double most);
  bool chance(double probability = 0.5) { return real(0, 1) < probability; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[number(0, std::ssize(choices) - 1)];
  }
  prop_kind forward() { return pick({prop_kind::forward_training, prop_kind::forward_inference}); }
  /// Mostly f32, since oneDNN has the others only on some processors.
  Type floating() { return chance(0.85) ? Type::f32 : pick({Type::bf16, Type::f16}); }
  Type byte() { return pick({Type::s8, Type::u8}); }
  Type any_type() { return chance(0.7) ? floating() : chance(0.8) ? byte() : Type::s32; }

  /// Batch, channels and space.
  Dims image(int least_rank = 3, int most_rank = 5);
  /// Channels first, last or in blocks.
  Tag image_tag(std::size_t rank, bool may_block = true);
  /// Any order of axes, and sometimes with gaps or as a sub-memory.
  Desc strided(const Dims& dims, Type type, bool may_have_gaps = true);
  /// The descriptor, or sometimes one like it with the layout `any`.
  Desc or_any(const Desc& desc);
  /// Some of the axes at the size 1.
  Dims broadcast(Dims dims);
  Values draw(std::int64_t count, Type type);
  Values draw(std::int64_t count, double least, double most);

  /// A new memory with these elements. All its other bytes are zero.
  memory make_memory(const Desc& desc, const dnnl::engine& on, const Values& elements);

  void add_post_ops(const Dims& dst, bool may_sum = false);
  void add_scales(int argument, int mask = 0, std::int64_t count = 1);
  void add_zero_point(int argument);
  /// Scales, and zero points of 8 bits, for groups of a matrix's elements.
  void add_grouped(int argument, const Dims& groups, std::int64_t count);

  /// Moves on to the library's last implementation, if the case asks for that.
  void choose(const dnnl::primitive_desc_base& pd) const;
  /// Runs a primitive with the layouts that it reports. Arguments that it lacks are skipped, and
  /// those of its attributes added.
  void run(const std::string& name, const dnnl::primitive_desc_base& pd,
           const std::vector<int>& inputs, const std::vector<int>& outputs);
  /// For one output of the last step. By default, any of its values may be wrong.
  void mark_known_fault(int argument, const Fault& fault = [](auto...) { return true; });
  /// Adds to the last step's results.
  void record(int argument, const memory& from);

 private:
  memory input_memory(int argument, const Desc& desc);
  void add_attribute_input(int argument, const Desc& desc, const Values& drawn);

  std::mt19937 random_;
  bool plainest_;
  std::vector<int> attribute_inputs_;
  std::vector<memory> parents_;  ///< Of sub-memories.
  memory workspace_;
};

// The families of cases.
void batch_norm(Case& c);
void binary(Case& c);
void cnn(Case& c);
void concat(Case& c);
void constants(Case& c);
void convolution(Case& c);
void deconvolution(Case& c);
void eltwise(Case& c);
void gemm(Case& c);
void group_norm(Case& c);
void inner_product(Case& c);
void layer_norm(Case& c);
void lrn(Case& c);
void matmul(Case& c);
void pooling(Case& c);
void prelu(Case& c);
void reduction(Case& c);
void reorder(Case& c);
void resampling(Case& c);
void rnn(Case& c);
void shuffle(Case& c);
void softmax(Case& c);
void sum(Case& c);
void views(Case& c);

}  // namespace compare
