#include "status.hpp"

#include <oneapi/dnnl/dnnl_debug.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "treadle/error.hpp"

namespace treadle::onednn {
namespace {

std::atomic<bool>& verbose() {
  static std::atomic<bool> on = [] {
    const char* set = std::getenv("ONEDNN_VERBOSE");
    if (set == nullptr) set = std::getenv("DNNL_VERBOSE");
    const std::string_view value = set != nullptr ? set : "";
    return !value.empty() && value != "0" && value != "none";
  }();
  return on;
}

dnnl_status_t status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return dnnl_invalid_arguments;
    case ErrorCode::limit_exceeded:
    case ErrorCode::unsupported: return dnnl_unimplemented;
    case ErrorCode::out_of_memory: return dnnl_out_of_memory;
    default: return dnnl_runtime_error;
  }
}

}  // namespace

void invalid(const std::string& reason) { throw Error(ErrorCode::invalid_argument, reason); }

void unimplemented(const std::string& reason) { throw Error(ErrorCode::unsupported, reason); }

void set_verbose(bool on) { verbose() = on; }

dnnl_status_t report(const char* function, dnnl_status_t status, const char* reason) noexcept {
  if (verbose()) {
    // oneDNN's own log goes to the standard output.
    std::printf("onednn_verbose,treadle,%s,%s,%s\n", function, dnnl_status2str(status), reason);
    std::fflush(stdout);
  }
  return status;
}

dnnl_status_t report_exception(const char* function) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return report(function, status_of(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return report(function, dnnl_out_of_memory, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(function, dnnl_runtime_error, error.what());
  } catch (...) {
    return report(function, dnnl_runtime_error, "an unknown exception");
  }
}

}  // namespace treadle::onednn
