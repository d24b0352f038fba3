#pragma once

namespace treadle::test {

/// Whether a sanitizer has replaced the allocator. gcc defines a macro, and clang has a feature.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool is_sanitized = true;
#elif defined(__has_feature)
inline constexpr bool is_sanitized =  // NOLINTNEXTLINE(misc-redundant-expression)
    __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
inline constexpr bool is_sanitized = false;
#endif

}  // namespace treadle::test
