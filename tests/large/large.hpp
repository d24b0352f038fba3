#pragma once

// Tensors past 2^31 elements, whose values and right results are formulas of the offset in memory.
// They are written and checked in pieces, so the host needs no copy.

#include <bit>
#include <cmath>
#include <cstdio>
#include <mutex>

#include "../confined.hpp"
#include "../engines.hpp"
#include "cpu/threads.hpp"

namespace treadle::test {

class Large : public OnEachEngine {
 protected:
  using Index = std::int64_t;

  /// A number of rows of `width`, a multiple of 4, with more than 2^31 elements in all, or more
  /// than TREADLE_TEST_ELEMENTS.
  static Index rows_of(Index width) {
    static const auto least =
        static_cast<Index>(number_in_variable("TREADLE_TEST_ELEMENTS", 1ULL << 31));
    return (least + least / 512) / width / 4 * 4 + 4;
  }

  /// Each value must be exact in the type, which is bf16, f32, s32 or of 8 bits.
  template <class Value>
  Buffer make(const TensorDesc& desc, const Value& value) const {
    Buffer buffer(engine(), desc.bytes());
    in_pieces(desc, [&]<class Bits>(Index first, std::vector<Bits>& piece) {
      for (Index i = 0; i < std::ssize(piece); ++i) piece[i] = encode<Bits>(value(first + i));
      stream().copy(buffer.data<Bits>() + first, piece.data(), piece.size() * sizeof(Bits));
    });
    return buffer;
  }

  /// Calls `call(plan, result)` and compares every element of the result. On a GPU it does so for
  /// each kernel that accepts `op`. The CPU's later entries would take minutes.
  template <class Op, class Call, class Expected>
  void check(const Op& op, TensorDesc Op::* result, const Call& call, const Expected& expected,
             float tolerance = 0) const {
    const TensorDesc desc = plan(engine(), op).op().*result;
    const Buffer buffer(engine(), desc.bytes());
    int count = 0;
    for (const auto& [name, accepts, reason] : explain(engine(), op)) {
      const bool is_needed = count == 0;
      if (!accepts ||
          (!is_needed && (engine().kind() == EngineKind::cpu || name.ends_with("composed")))) {
        continue;
      }
      poison(buffer);
      call(plan(engine(), op, {.only = {name}}), buffer.data());
      EXPECT_EQ(first_mistake(desc, buffer, expected, tolerance), "") << name;
      std::printf("checked %s\n", name.c_str());
      std::fflush(stdout);
      ++count;
    }
    EXPECT_GT(count, 0);
  }

  /// For an operation from `src` to `dst` alone.
  template <class Op, class Value, class Expected>
  void check_unary(const Op& op, const Value& value, const Expected& expected,
                   float tolerance = 0) const {
    const Buffer src = make(op.src, value);
    const auto call = [&](const Plan<Op>& planned, void* dst) {
      planned(stream(), {.src = src.data(), .dst = dst});
    };
    check(op, &Op::dst, call, expected, tolerance);
  }

 private:
  // bf16 goes as its 16 bits.
  template <class Bits>
  static Bits encode(auto value) {
    if constexpr (sizeof(Bits) == 2) return std::bit_cast<std::uint32_t>(1.0F * value) >> 16;
    return static_cast<Bits>(value);
  }

  template <class Bits>
  static float decode(Bits bits) {
    if constexpr (sizeof(Bits) == 2) return std::bit_cast<float>(std::uint32_t{bits} << 16);
    return static_cast<float>(bits);
  }

  template <class Work>
  void in_pieces(const TensorDesc& desc, const Work& work) const {
    constexpr Index size = 1 << 21;
    const auto count = static_cast<Index>(desc.bytes()) / size_of(desc.dtype());
    const auto with = [&]<class Bits>(Bits) {
      host_.run((count + size - 1) / size, [&](Index task) {
        thread_local std::vector<Bits> piece;
        piece.resize(std::min(size, count - task * size));
        work(task * size, piece);
      });
    };
    switch (desc.dtype()) {
      case DType::bf16: return with(std::uint16_t{});
      case DType::f32: return with(float{});
      case DType::s32: return with(std::int32_t{});
      default: return with(std::uint8_t{});
    }
  }

  /// With bytes that are no right result: NaN, -1 or 255.
  void poison(const Buffer& buffer) const {
    const Buffer ones = poisoned<std::uint8_t>(std::min<std::size_t>(buffer.bytes(), 1 << 24));
    for (std::size_t done = 0; done < buffer.bytes(); done += ones.bytes()) {
      stream().copy(buffer.data<std::byte>() + done, ones.data(),
                    std::min(ones.bytes(), buffer.bytes() - done));
    }
  }

  template <class Expected>
  std::string first_mistake(const TensorDesc& desc, const Buffer& buffer, const Expected& expected,
                            float tolerance) const {
    std::mutex mutex;
    Index earliest = INT64_MAX;
    std::string mistake;
    in_pieces(desc, [&]<class Bits>(Index first, std::vector<Bits>& piece) {
      stream().copy(piece.data(), buffer.data<Bits>() + first, piece.size() * sizeof(Bits));
      for (Index i = 0; i < std::ssize(piece); ++i) {
        const auto right = static_cast<float>(expected(first + i));
        if (std::abs(decode(piece[i]) - right) <= tolerance * std::abs(right)) continue;
        const std::lock_guard lock(mutex);
        if (first + i > earliest) return;
        earliest = first + i;
        mistake = "element " + std::to_string(earliest) + " is " +
                  std::to_string(decode(piece[i])) + ", not " + std::to_string(right);
        return;
      }
    });
    return mistake;
  }

  const detail::cpu::Threads host_{{}};
};

}  // namespace treadle::test
