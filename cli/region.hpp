#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "treadle/engine.hpp"
#include "trial.hpp"

namespace treadle::cli {

/// The stream of the checker's own CPU engine.
const Stream& host_stream();

/// Memory on an engine with guard bytes on both sides, and what it holds before a call.
class Region {
 public:
  /// The content lies `shift` bytes past an aligned address. On the CPU the options' fence takes
  /// the place of that, and of one side's guard bytes.
  Region(std::string name, const Stream& stream, std::size_t bytes, std::size_t shift,
         const TrialOptions& options = {});

  /// On the engine. Guard bytes come first.
  std::byte* memory() const { return memory_.get(); }
  /// In `before`.
  std::byte* content() const { return before.data<std::byte>() + start; }
  void upload() const { stream_.copy(memory(), before.data(), before.bytes()); }
  Buffer download() const;

  std::string name;
  std::size_t start = 0;
  Buffer before;

 private:
  Stream stream_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace treadle::cli
