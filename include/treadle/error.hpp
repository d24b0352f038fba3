#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "treadle/export.hpp"

namespace treadle {

enum class ErrorCode : std::uint8_t {
  invalid_argument,  ///< The request breaks a rule.
  limit_exceeded,    ///< The request is past one of the limits in <treadle/limits.hpp>.
  unsupported,       ///< No allowed implementation accepts the request.
  unavailable,       ///< The engine or the device is not there.
  out_of_memory,
  device,  ///< The device or its runtime reported a failure.
};

/// What Treadle throws. A call that is refused has written nothing.
class TREADLE_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message);
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace treadle
