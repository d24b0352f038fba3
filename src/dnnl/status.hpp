#pragma once

// Inside the library failures are exceptions. `guarded` turns them into a status at the ABI.

#include <oneapi/dnnl/dnnl_common_types.h>

#include <string>

namespace treadle::onednn {

/// The request breaks a rule of oneDNN's API.
[[noreturn]] void invalid(const std::string& reason);
/// The request is valid, but Treadle can't do it.
[[noreturn]] void unimplemented(const std::string& reason);

inline void require(bool holds, const char* rule) {
  if (!holds) invalid(rule);
}

/// What a pointer that must not be null points to.
template <class T>
T& at(T* pointer, const char* name) {
  if (pointer == nullptr) invalid(std::string(name) + " is null");
  return *pointer;
}

/// Prints the reason if ONEDNN_VERBOSE asks for it, and returns the status.
dnnl_status_t report(const char* function, dnnl_status_t status, const char* reason) noexcept;

/// Reports the exception that is being handled.
dnnl_status_t report_exception(const char* function) noexcept;

void set_verbose(bool on);

template <class Body>
dnnl_status_t guarded(const Body& body, const char* function = __builtin_FUNCTION()) noexcept {
  try {
    body();
    return dnnl_success;
  } catch (...) {
    return report_exception(function);
  }
}

/// Hands a new object to the caller, who destroys it.
template <class T>
void hand_over(T** handle, T object) {
  T*& place = at(handle, "the pointer for the result");
  place = new T(std::move(object));
}

/// For results that the caller may not want.
template <class T, class Value>
void store_if_wanted(T* result, const Value& value) {
  if (result != nullptr) *result = value;
}

}  // namespace treadle::onednn
