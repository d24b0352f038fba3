#include "primitives.hpp"

#include "core/slots.hpp"
#include "members.hpp"
#include "ops/traits.hpp"

namespace treadle::python {
namespace {

using detail::Traits;
using detail::unflatten;

template <class Op>
std::vector<const char*> members_of() {
  Op op;
  std::vector<const char*> names;
  visit_members(op, [&](const char* name, auto&) { names.push_back(name); });
  return names;
}

template <class Op>
Op read(const nb::dict& members) {
  Op op;
  visit_members(op, [&](const char* name, auto& member) {
    if (members.contains(name)) Reader{Traits<Op>::name, name}.read(members[name], member);
  });
  return op;
}

template <class Op>
detail::Arguments arguments_of(const nb::dict& members) {
  return Traits<Op>::arguments(Traits<Op>::complete(read<Op>(members)));
}

template <class Op>
void start(const PlanBase& plan, const Stream& stream, detail::Slots slots, Scratch scratch) {
  typename Op::Args args;
  unflatten(slots, Traits<Op>::fields(args));
  detail::Primitive<Op>::run(plan.state(), stream, args, scratch, nullptr);
}

template <class Op>
AnyPlan plan_of(const Engine& engine, const nb::dict& members) {
  const Op op = read<Op>(members);
  const nb::gil_scoped_release released;  // The vendor's libraries may take long to load.
  const Plan<Op> made = plan(engine, op);
  return {made, Traits<Op>::arguments(made.op()), start<Op>};
}

template <class... Ops>
constexpr auto table_of(const std::variant<Ops...>*) {
  return std::array{
      Primitive{Traits<Ops>::name, members_of<Ops>, arguments_of<Ops>, plan_of<Ops>}...};
}

}  // namespace

void AnyPlan::run(const Stream& stream, std::vector<void*> slots, void* scratch) const {
  if (slots.size() != arguments.size()) {
    detail::invalid("a call has {} pointers; it must have {}", slots.size(), arguments.size());
  }
  // An empty array may have no address, but a null pointer would end a list of sources.
  static std::max_align_t nowhere;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (arguments[i].use == detail::Use::input && arguments[i].desc.bytes() == 0) {
      slots[i] = &nowhere;
    }
  }
  start(plan, stream, slots, {scratch, plan.scratch_bytes()});
}

const Primitive& primitive(std::string_view name) {
  static constexpr auto table = table_of(static_cast<const detail::Operation*>(nullptr));
  const auto* found = std::ranges::find(table, name, &Primitive::name);
  if (found == table.end()) detail::invalid("there is no primitive '{}'", name);
  return *found;
}

}  // namespace treadle::python
