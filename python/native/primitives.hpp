#pragma once

// Every operation behind one interface, in which a call is a flat list of pointers.

#include <nanobind/nanobind.h>

#include <string_view>
#include <vector>

#include "core/argument.hpp"
#include "treadle/plan.hpp"

namespace treadle::python {

struct AnyPlan {
  PlanBase plan;
  detail::Arguments arguments;
  void (*start)(const PlanBase& plan, const Stream& stream, detail::Slots slots, Scratch scratch);

  /// `slots` has a pointer for each of `arguments`.
  void run(const Stream& stream, std::vector<void*> slots, void* scratch) const;
};

struct Primitive {
  std::string_view name;
  std::vector<const char*> (*members)();
  /// Validates, and infers the outputs, without asking any engine.
  detail::Arguments (*arguments)(const nanobind::dict& members);
  AnyPlan (*plan)(const Engine& engine, const nanobind::dict& members);
};

/// By the name that messages use, such as "group_norm_backward".
const Primitive& primitive(std::string_view name);

}  // namespace treadle::python
