// Times problems with oneDNN on the CPU. It takes the words that `treadle bench` takes, and prints
// a JSON object with an entry for each problem's line.
//
//   onednn_peer --suite=bench/suites/cpu-stream.txt --gnorm

#include <iostream>
#include <nlohmann/json.hpp>
#include <variant>

#include "benchdnn/reader.hpp"
#include "call.hpp"
#include "median_time.hpp"

namespace treadle::peer {
namespace {

using Json = nlohmann::ordered_json;

Json time_problem(const cli::Case& problem, const dnnl::engine& engine) {
  try {
    Call call{problem, engine};
    std::visit([&](const auto& op) { build(call, op); }, problem.op);
    return {{"implementation", call.description.impl_info_str()},
            {"time_us", cli::median_wall_time([&] { call.run(); })}};
  } catch (const dnnl::error& error) {
    return {{"refused", error.what()}};
  } catch (const Refusal& refusal) {
    return {{"refused", refusal.what()}};
  }
}

}  // namespace
}  // namespace treadle::peer

int main(int argc, char** argv) try {
  using namespace treadle::cli;
  using namespace treadle::peer;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  Json results = Json::object();
  for (const Case& problem : read_command({argv + 1, argv + argc})) {
    if (!problem.skip.empty() || !problem.unsupported.empty()) continue;
    results[problem.line] = time_problem(problem, engine);
  }
  std::cout << results.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
} catch (const std::exception& error) {
  std::cerr << "onednn_peer: " << error.what() << '\n';
  return 2;
}
