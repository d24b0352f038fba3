#include "treadle/transfer.hpp"

#include "core/check_call.hpp"
#include "core/fail.hpp"
#include "core/slots.hpp"
#include "ops/traits.hpp"

namespace treadle {
namespace {

/// The reorder that remains once the source, without its gaps, is on the other engine.
Reorder after_arrival(const Reorder& op) {
  Reorder rest = detail::Traits<Reorder>::complete(op);
  rest.src = op.src.dense(op.src.dtype());
  return rest;
}

bool is_plain_copy(const Reorder& op) {
  const auto none = [](const Quantization& q) { return !q.scale && !q.zero_point; };
  return op.src == op.dst && op.dst.padded_dims() == op.dst.dims() && op.post_ops.empty() &&
         none(op.src_quantization) && none(op.dst_quantization) &&
         op.overflow == Overflow::standard;
}

void check_stream(const char* name, const Stream& stream, const Engine& engine) {
  if (stream.engine().kind() != engine.kind() ||
      (engine.kind() != EngineKind::cpu && stream.engine().name() != engine.name())) {
    detail::invalid("reorder: the stream `{}` is of the engine {}; it must be of {}", name,
                    stream.engine().name(), engine.name());
  }
}

void copy_across(const Stream& from, const void* src, const Stream& to, void* dst,
                 std::size_t bytes) {
  from.wait();
  to.wait();
  if (from.engine().kind() == EngineKind::cpu) return to.copy(dst, src, bytes);
  if (to.engine().kind() == EngineKind::cpu) return from.copy(dst, src, bytes);
  const Buffer host(Engine::cpu(), bytes);
  from.copy(host.data(), src, bytes);
  to.copy(dst, host.data(), bytes);
}

}  // namespace

Transfer::Transfer(const Engine& from, const Engine& to, const Reorder& op,
                   const PlanOptions& options)
    : reorder_(plan(to, after_arrival(op), options)),
      pack_(plan(from, Reorder{.src = op.src, .dst = reorder_.op().src})) {}

void Transfer::operator()(const Stream& from, const Stream& to, const Reorder::Args& args) const {
  using Traits = detail::Traits<Reorder>;
  check_stream("from", from, pack_.engine());
  check_stream("to", to, reorder_.engine());
  detail::Arguments arguments = Traits::arguments(reorder_.op());
  arguments[Traits::src].desc = pack_.op().src;
  detail::check_call(Traits::name, arguments,
                     detail::flatten(Traits::name, Traits::fields(args), arguments));

  const std::size_t bytes = pack_.op().dst.bytes();
  const void* src = args.src;
  Buffer packed;
  if (pack_.op().src != pack_.op().dst) {
    packed = Buffer(from.engine(), bytes);
    pack_(from, {.src = src, .dst = packed.data()});
    src = packed.data();
  }
  if (is_plain_copy(reorder_.op())) return copy_across(from, src, to, args.dst, bytes);

  const Buffer arrived(to.engine(), bytes);
  copy_across(from, src, to, arrived.data(), bytes);
  Reorder::Args rest = args;
  rest.src = arrived.data();
  reorder_(to, rest);
  to.wait();
}

}  // namespace treadle
