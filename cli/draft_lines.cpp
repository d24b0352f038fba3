// Random problems of the normalizations, softmax and reduction.

#include <algorithm>

#include "draft.hpp"

namespace treadle::cli {
namespace {

std::string epsilon(Draft& d) { return d.word("1e-05 1e-05 0.0625 1e-12"); }

/// The options that all normalizations have. `letters` are the driver's own flags.
void write_norm(Draft& d, const Dims& dims, bool forward, std::string_view letters) {
  d << " --dir=" << d.word(forward ? "FWD_D FWD_I" : "BWD_DW BWD_DW BWD_D")
    << " --flags=" << letters << (d.one_in(6) ? "G" : "") << (d.one_in(4) ? "" : "C")
    << (d.one_in(3) ? "" : "H") << (!forward && d.odd() ? "S" : "");
  if (d.one_in(2)) d << " --ss_dt=" << d.float_type();
  // The residual's gradient has the layout of diff_dst.
  const std::string type =
      d.data_tensors(dims, forward, true, letters == "A" ? Draft::output : Draft::input);
  if (!forward) return;
  // Batch norm's own letters are post-ops already.
  if (letters.find_first_of("AR") == std::string_view::npos) d.post_ops(dims, type);
  d.quantization({{"src", dims.size(), true}, {"dst", dims.size()}});
}

}  // namespace

void draft_group_norm(Draft& d) {
  const Dims dims = d.dims(d.one_in(6) ? 2 : d.image_rank());
  write_norm(d, dims, d.one_in(2), "");
  d << " g" << d.divisor_of(dims[1]);
  d.image(dims);
  d << "eps" << epsilon(d);
}

void draft_batch_norm(Draft& d) {
  const Dims dims = d.dims(d.image_rank());
  const bool forward = d.one_in(2);
  write_norm(d, dims, forward, d.one_in(3) ? d.word("R R A") : "");
  d << " ";
  d.image(dims);
  d << "eps" << epsilon(d);
}

void draft_layer_norm(Draft& d) {
  const int rank = d.rank(1);
  Dims dims = d.dims(rank);
  const bool forward = d.one_in(2);
  if (!forward && rank == 2 && d.budget() >= 1 << 15 && d.one_in(3)) {
    // The gradients of scale and shift are fused only where the rows fill a large device.
    dims = {0, d.extent(d.size(1024))};
    dims[0] = d.between(1 << 21, 3 << 20) / std::max<std::int64_t>(dims[1], 8);
  }
  const int axes = d.one_in(4) ? static_cast<int>(d.between(1, rank)) : 1;
  d << " --eps=" << epsilon(d) << " --axes=" << axes;
  if (d.odd()) d << " --stat_tag=" << d.tag(std::span(dims.begin(), rank - axes), Draft::output);
  if (forward && d.one_in(4)) {
    d << " --residual=" << d.type() << ":" << d.tag(dims, Draft::input);
    if (d.one_in(2)) d << " --residual-sum=" << d.type() << ":" << d.tag(dims, Draft::output);
  }
  write_norm(d, dims, forward, d.one_in(3) ? "M" : "");
  d << " " << dims;
}

void draft_softmax(Draft& d) {
  const int rank = d.rank(1);
  const Dims dims = d.dims(rank);
  const bool forward = !d.one_in(3);
  const bool in_place = d.one_in(5);
  d << " --alg=" << d.word("SOFTMAX SOFTMAX LOGSOFTMAX")
    << " --axis=" << (d.one_in(2) ? rank - 1 : d.below(rank));
  const std::string read_type = d.type(forward);
  const std::string read_tag = d.tag(dims, in_place ? Draft::output : Draft::input);
  const std::string type = in_place ? d.type_as_wide_as(read_type) : d.type(forward);
  const std::string tag = in_place ? read_tag : d.tag(dims, Draft::output);
  if (forward) {
    d << " --sdt=" << read_type << " --ddt=" << type << " --stag=" << read_tag << " --dtag=" << tag
      << (d.one_in(4) ? " --masked-rows=zero" : "");
    if (d.one_in(2)) d.post_ops(dims, type);
    d.quantization({{"src", rank, true}, {"dst", rank}});
  } else {
    d << " --dir=BWD_D --sdt=" << type << " --ddt=" << d.float_type() << ":" << read_type
      << " --stag=" << tag << " --dtag=" << d.tag(dims, Draft::input) << ":" << read_tag;
  }
  d << (in_place ? " --inplace=true " : " ") << dims;
}

void draft_reduction(Draft& d) {
  const Dims dims = d.dims(d.rank(1));
  Dims kept = dims;
  kept[d.below(dims.size())] = 1;
  if (d.one_in(2)) kept = d.broadcast(kept);
  if (d.one_in(3)) {
    d << " --alg=" << d.word("norm_lp_max norm_lp_sum norm_lp_power_p_max norm_lp_power_p_sum")
      << " --p=" << d.word("1 2 2 3 1.5") << " --eps=" << d.word("0 1e-05 0.5 100");
  } else {
    d << " --alg=" << d.word("sum sum mean mean min max mul");
  }
  const std::string type = d.one_in(4) ? "f32" : d.type();
  d << " --sdt=" << (d.one_in(8) ? "s32" : d.type()) << " --ddt=" << type
    << " --stag=" << d.tag(dims, Draft::input) << " --dtag=" << d.tag(kept, Draft::output);
  if (d.one_in(2)) d.post_ops(kept, type);
  d << " " << dims << ":" << kept;
}

}  // namespace treadle::cli
