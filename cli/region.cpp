#include "region.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <new>
#include <utility>

namespace treadle::cli {
namespace {

constexpr std::size_t guard_bytes = 256;

/// Memory that touches, on one side, pages which can't be read.
std::shared_ptr<std::byte> allocate_fenced(std::size_t bytes, Fence fence) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t wall = 16 * page;
  const std::size_t open = (bytes + page - 1) / page * page;
  const std::size_t all = open + 2 * wall;
  void* const pages = mmap(nullptr, all, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  std::byte* const first = static_cast<std::byte*>(pages) + wall;
  std::shared_ptr<std::byte> memory(fence == Fence::before ? first : first + open - bytes,
                                    [=](std::byte*) { munmap(pages, all); });
  if (mprotect(first, open, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  return memory;
}

}  // namespace

const Stream& host_stream() {
  static const Stream stream(Engine::cpu());
  return stream;
}

Region::Region(std::string name, const Stream& stream, std::size_t bytes, std::size_t shift,
               const TrialOptions& options)
    : name(std::move(name)), stream_(stream) {
  const Fence fence = stream.engine().kind() == EngineKind::cpu ? options.fence : Fence::none;
  start = fence == Fence::before ? 0 : guard_bytes + shift;
  const std::size_t behind = fence == Fence::after ? 0 : guard_bytes;
  const std::size_t all = start + bytes + behind;
  if (fence == Fence::none) {
    const auto buffer = std::make_shared<Buffer>(stream.engine(), all);
    memory_ = {buffer, buffer->data<std::byte>()};
  } else {
    memory_ = allocate_fenced(all, fence);
  }
  before = Buffer(host_stream().engine(), all);
  const int guard_value = options.stray_nans ? 0xff : 0x5c;
  std::memset(before.data(), guard_value, start);
  std::memset(content() + bytes, guard_value, behind);
}

Buffer Region::download() const {
  Buffer after(host_stream().engine(), before.bytes());
  stream_.copy(after.data(), memory(), after.bytes());
  return after;
}

}  // namespace treadle::cli
