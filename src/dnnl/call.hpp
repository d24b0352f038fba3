#pragma once

#include <array>
#include <span>
#include <vector>

#include "primitive.hpp"
#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"

namespace treadle::onednn {

/// One execution of a primitive: the checked pointer of each of its arguments.
class Call {
 public:
  /// Becomes whichever pointer a member of `Args` is.
  struct Pointer {
    void* address;
    template <class T>
    operator T*() const {
      return static_cast<T*>(address);
    }
  };

  Call(const dnnl_primitive_desc& pd, const dnnl_stream& stream) : pd_(pd), stream_(stream) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  void run(std::span<const dnnl_exec_arg_t> given);

  const dnnl_primitive_desc& pd() const { return pd_; }
  const Stream& stream() const { return stream_.stream; }
  /// The call's stream if it is of this engine, and otherwise the engine's own.
  const Stream& stream_on(const dnnl_engine& engine) const {
    return engine.shares_memory_with(*stream_.engine) ? stream() : engine.service;
  }
  Scratch scratch() const { return scratch_; }

  /// Null if the primitive has no such argument, whatever the caller passed.
  Pointer operator[](int id) const {
    const Argument* argument = pd_.find(id);
    return {argument != nullptr ? pointers_[argument - pd_.arguments.data()] : nullptr};
  }
  /// The same, but also null if the argument has another role.
  Pointer as(Role role, int id) const {
    const Argument* argument = pd_.find(id);
    return argument != nullptr && argument->role == role ? (*this)[id] : Pointer{nullptr};
  }
  QuantizationArgs quantization(int id) const;
  PostOpOperands post_ops() const;
  std::vector<const void*> sources() const;

 private:
  void* address_of(const Argument& argument, const dnnl_memory& memory);
  void* apart_from_outputs(const Argument& input, void* address);
  void* temporary(const dnnl_engine& engine, std::size_t bytes);

  const dnnl_primitive_desc& pd_;
  const dnnl_stream& stream_;
  // One pointer for each argument. Only long lists of sources need the heap.
  std::array<void*, 24> few_{};
  std::vector<void*> many_;
  void** pointers_ = few_.data();
  Scratch scratch_;
  std::vector<Buffer> temporaries_;
};

void execute(const_dnnl_primitive_t primitive, dnnl_stream_t stream, int count,
             const dnnl_exec_arg_t* given);

}  // namespace treadle::onednn
