#include <iomanip>
#include <ostream>
#include <stdexcept>

#include "subcommands.hpp"

namespace treadle::cli {

int run_devices(std::string_view prefix, std::ostream& out) {
  bool listed = false;
  bool available = false;
  for (const DeviceInfo& device : devices()) {
    if (!device.name.starts_with(prefix)) continue;
    out << std::left << std::setw(16) << device.name << ' '
        << (device.available ? "" : "not available: ") << device.description << '\n';
    listed = true;
    available = available || device.available;
  }
  if (!listed) throw std::invalid_argument("no device is called " + std::string(prefix));
  return available ? 0 : 1;
}

}  // namespace treadle::cli
