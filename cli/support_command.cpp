#include <algorithm>
#include <ostream>
#include <set>
#include <utility>

#include "benchdnn/reader.hpp"
#include "benchdnn/values.hpp"
#include "core/choose.hpp"
#include "gpu/nvidia_facts.hpp"
#include "subcommands.hpp"
#include "treadle/error.hpp"

namespace treadle::cli {
namespace {

using benchdnn::split;

/// A primitive, and problems that between them suit each of its kernels. They are only planned, so
/// their size costs nothing.
struct Probes {
  std::string_view name;
  std::string_view driver;
  /// Each row's name and its option: `forward:--dir=FWD_D,backward:--dir=BWD_D`.
  std::string_view directions;
  /// `%` stands for the type.
  std::string_view problems;
};

constexpr std::string_view forward_only = "forward:";
constexpr std::string_view both_ways = "forward:--dir=FWD_I,backward:--dir=BWD_D";
constexpr std::string_view with_parameters = "forward:--dir=FWD_I,backward:--dir=BWD_DW";
constexpr std::string_view three_passes =
    "forward:--dir=FWD_I,backward data:--dir=BWD_D,backward weights:--dir=BWD_W";

constexpr std::string_view convolutions =
    "--dt=% --stag=axb --dtag=axb --wtag=any,axb mb8ic64ih56oc64kh3ph1 mb8ic3ih224oc64kh7sh2ph3 "
    "mb8ic67ih56oc67kh3ph1 mb1ic256ih2oc256kh1 --wtag=any g64mb8ic64ih56oc64kh3ph1 "
    "g16mb8ic64ih56oc64kh3ph1";

constexpr Probes all_probes[] = {
    {"eltwise", "--eltwise", both_ways, "--dt=% --tag=abx,aBx4b:aBx6b 8x64x56x56"},
    {"binary", "--binary", forward_only,
     "--sdt=%:% --ddt=% --stag=abx:abx,aBx4b:aBx6b 8x64x56x56:8x64x56x56"},
    {"sum", "--sum", forward_only, "--sdt=%:%:% --ddt=% --stag=abx,abx:aBx4b:aBx6b 8x64x56x56"},
    {"PReLU", "--prelu", with_parameters,
     "--sdt=%:% --stag=abx,axb,aBx4b:aBx6b 8x64x56x56:1x64x1x1 4096x512:4096x1 64x131072:64x1"},
    {"reorder", "--reorder", forward_only,
     "--sdt=% --ddt=%,f32 --stag=abx,aBx4b --dtag=abx,axb,aBx6b 8x64x56x56 --stag=abx --dtag=acb "
     "4096x2x4"},
    {"concat", "--concat", forward_only, "--sdt=% --dtag=abx,aBx16b --ddt=% 8x24x7x7:8x40x7x7"},
    {"shuffle", "--shuffle", both_ways,
     "--dt=% --tag=abx,axb,aBx16b --group=2 8x8x56x56 --group=32 8x1024x14x14"},
    {"group norm", "--gnorm", with_parameters,
     "--dt=% --flags=CH --tag=abx,axb g32mb256ic256ih16 g32mb8ic512ih64 g32mb65536ic1024"},
    {"batch norm", "--bnorm", with_parameters,
     "--dt=% --flags=CH --tag=abx,axb mb8ic64ih56 mb8ic4096 mb1ic64iw131072"},
    {"layer norm", "--lnorm", with_parameters, "--dt=% --flags=CH 262144x1024 1024x65536"},
    {"LRN", "--lrn", both_ways, "--dt=% --tag=abx,axb mb8ic96ih55ls5"},
    {"softmax", "--softmax", both_ways, "--sdt=% --ddt=% 8192x1024 1024x65536"},
    {"reduction", "--reduction", forward_only,
     "--sdt=% --ddt=% 8192x1024:8192x1 64x131072:64x1 --alg=mean 8192x1024:1x1024"},
    {"pooling", "--pool", both_ways,
     "--dt=% --tag=abx,axb --alg=max,avg_np mb8ic64ih112kh3sh2ph1 mb8ic2048ih8oh1"},
    {"resampling", "--resampling", both_ways,
     "--sdt=% --ddt=% --tag=abx,axb --alg=nearest,linear mb8ic64ih32oh64"},
    {"matmul", "--matmul", forward_only,
     "--dt=% --wtag=ab,ba 1024x1024:1024x1024 1x4096:4096x4096 1023x1023:1023x1023"},
    {"inner product", "--ip", three_passes,
     "--dt=% --wtag=ab,ba mb256ic2048oc1000 mb1ic2048oc1024 mb255ic1023oc1023"},
    {"convolution", "--conv", three_passes, convolutions},
    {"deconvolution", "--deconv", three_passes, convolutions},
    {"RNN", "--rnn", "forward:--prop=FWD_I,backward:--prop=BWD_DW",
     "--dt=% --alg=VANILLA_LSTM l1t8mb16sic256"},
};

/// The entries that accept any of a line's valid problems, in the list's order.
std::string accepting_any(const std::string& line, const Engine& engine) {
  std::vector<Verdict> verdicts;
  std::set<std::string> accepting;
  for (const Case& problem : read_line(line)) {
    if (!problem.skip.empty() || !problem.unsupported.empty()) continue;
    try {
      verdicts = std::visit(
          [&](const auto& op) { return explain(engine, op, problem.plan_options); }, problem.op);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument) throw;
      continue;
    }
    for (const Verdict& verdict : verdicts) {
      if (verdict.accepts) accepting.insert(verdict.implementation);
    }
  }
  std::string names;
  for (const Verdict& verdict : verdicts) {
    const std::string& name = verdict.implementation;
    if (!accepting.contains(name) || name == "cpu:reference") continue;
    names += (names.empty() ? "" : ", ") + name.substr(name.find(':') + 1);
  }
  return names;
}

std::string with_type(std::string_view problems, std::string_view type) {
  std::string text;
  for (const char letter : problems) text += letter == '%' ? type : std::string_view(&letter, 1);
  return text;
}

/// Types that have the same entries share a row.
void print_rows(const Probes& probes, std::string_view direction, const std::string& filters,
                const Engine& engine, std::ostream& out) {
  const benchdnn::Items parts = split(direction, ':');
  const std::string start = benchdnn::text_of("{} {} {} ", filters, probes.driver, parts[1]);
  std::vector<std::pair<std::string, std::string>> rows;
  for (const std::string_view type : split("f32 bf16 f16 s32 s8 u8 e4m3 e5m2 f64", ' ')) {
    const std::string entries = accepting_any(start + with_type(probes.problems, type), engine);
    if (entries.empty()) continue;
    const auto row = std::ranges::find(rows, entries, [](const auto& both) { return both.second; });
    if (row == rows.end()) {
      rows.emplace_back(type, entries);
    } else {
      row->first.append(", ") += type;
    }
  }
  for (const auto& [types, entries] : rows) {
    out << "| " << probes.name << " | " << parts[0] << " | " << types << " | " << entries << " |\n";
  }
}

/// Plans as for an H100 SXM, whatever GPU there is.
Engine open_h100_model() {
  const detail::gpu::NvidiaFacts facts{
      {.multiprocessors = 132,
       .max_threads = 1024,
       .local_bytes = 48 << 10,
       .has_f64 = true,
       .max_cluster = 8},
      {.multiprocessors = 132, .local_bytes = 227 << 10, .has_wgmma = true}};
  return detail::adopt_engine(EngineKind::cuda, &facts);
}

}  // namespace

void print_support(const Engine& engine, const std::string& filters, std::ostream& out) {
  out << "\n## " << detail::name(engine.kind())
      << "\n\n| primitive | direction | types | implementations |\n| --- | --- | --- | --- |\n";
  for (const Probes& probes : all_probes) {
    for (const std::string_view direction : split(probes.directions, ',')) {
      print_rows(probes, direction, filters, engine, out);
    }
  }
}

void print_support(const std::string& filters, std::ostream& out, std::ostream& err) {
  for (const std::string_view name : {"cpu", "sycl", "cuda"}) {
    try {
      if (name == "cuda") {
        // The vendor's libraries answer only for a GPU that is there. `filters` ends in a list.
        print_support(open_h100_model(), filters + ",cublaslt,cudnn", out);
      } else {
        print_support(Engine::open(name), filters, out);
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
      err << "treadle: " << error.what() << '\n';
    }
  }
}

}  // namespace treadle::cli
