#pragma once

#include <fmt/base.h>

#include <string>

#include "treadle/error.hpp"

namespace treadle::detail {

// <fmt/format.h> takes seconds to compile, so only fail.cpp includes it.
std::string vtext(fmt::string_view format, fmt::format_args args);

template <class... Args>
std::string text(fmt::format_string<Args...> format, Args&&... args) {
  return vtext(format.get(), fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, vtext(format.get(), fmt::make_format_args(args...)));
}

/// Refuses a request that breaks a rule.
template <class... Args>
[[noreturn]] void invalid(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::invalid_argument, vtext(format.get(), fmt::make_format_args(args...)));
}

}  // namespace treadle::detail
