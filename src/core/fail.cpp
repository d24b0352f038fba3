#define FMT_HEADER_ONLY  // So that the library needs no libfmt at run time.
#include "core/fail.hpp"

#include <fmt/format.h>

namespace treadle::detail {

std::string vtext(fmt::string_view format, fmt::format_args args) {
  return fmt::vformat(format, args);
}

}  // namespace treadle::detail
