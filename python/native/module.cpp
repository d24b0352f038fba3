// treadle._native: plans over descriptors and addresses. The Python side knows about arrays.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "members.hpp"
#include "openmp.hpp"
#include "primitives.hpp"
#include "treadle/error.hpp"

namespace treadle::python {
namespace {

nb::tuple to_python(const Dims& dims) {
  nb::list values;
  for (const std::int64_t value : dims) values.append(value);
  return nb::tuple(values);
}

nb::tuple to_python(const TensorDesc& desc) {
  return nb::make_tuple(to_python(desc.dims()), to_python(desc.strides()), name(desc.dtype()));
}

/// (label, tensor) for each slot of a call. The tensor is None where there is no such argument.
nb::list to_python(const detail::Arguments& arguments) {
  nb::list all;
  for (const detail::Argument& argument : arguments) {
    const bool used = argument.use != detail::Use::none;
    all.append(
        nb::make_tuple(argument.label(), used ? nb::object(to_python(argument.desc)) : nb::none()));
  }
  return all;
}

void raise_in_python(const std::exception_ptr& exception, void*) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    constexpr std::array classes{"InvalidArgument", "LimitExceeded", "Unsupported",
                                 "Unavailable",     "OutOfMemory",   "DeviceError"};
    const nb::object type =
        nb::module_::import_("treadle._errors").attr(classes.at(static_cast<int>(error.code())));
    PyErr_SetString(type.ptr(), error.what());
  }
}

void define_engines(nb::module_& module) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Engine>(module, "Engine")
      .def_static("open", &Engine::open, Released())
      .def_static("on_openmp", [](std::uintptr_t parallel, std::uintptr_t number, int threads) {
        // One thread must not enter OpenMP, which hangs in a child after fork.
        return Engine::cpu(
            {.threads = threads,
             .parallel_for = threads > 1 ? on_openmp(parallel, number, threads) : ParallelFor()});
      });
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<const Engine&>())
      .def_static("of_cuda", [](const Engine& engine, std::uintptr_t handle) {
        return detail::adopt_stream(EngineKind::cuda, engine, &handle);
      });
  module.def("devices", [] {
    nb::list all;
    for (const DeviceInfo& device : devices()) {
      all.append(nb::make_tuple(device.name, device.available, device.description));
    }
    return all;
  });
}

void define_plans(nb::module_& module) {
  nb::class_<AnyPlan>(module, "Plan")
      .def(nb::new_([](std::string_view name, const Engine& engine, const nb::dict& members) {
        return primitive(name).plan(engine, members);
      }))
      .def_prop_ro("arguments", [](const AnyPlan& any) { return to_python(any.arguments); })
      .def_prop_ro("scratch_bytes", [](const AnyPlan& any) { return any.plan.scratch_bytes(); })
      .def("run", [](const AnyPlan& any, const Stream& stream,
                     const std::vector<std::uintptr_t>& addresses, std::uintptr_t scratch) {
        const nb::gil_scoped_release released;
        std::vector<void*> slots(addresses.size());
        std::ranges::transform(addresses, slots.begin(), std::bit_cast<void*, std::uintptr_t>);
        any.run(stream, std::move(slots), std::bit_cast<void*>(scratch));
      });
  module.def("members", [](std::string_view name) { return primitive(name).members(); });
  module.def("arguments", [](std::string_view name, const nb::dict& members) {
    return to_python(primitive(name).arguments(members));
  });
  module.def(
      "dense", [](std::string_view name, nb::handle model, nb::handle shape, nb::handle type) {
        const Reader reader{name, "a size of the result"};
        return to_python(
            reader.get<TensorDesc>(model).dense(reader.get<Dims>(shape), reader.get<DType>(type)));
      });
}

}  // namespace
}  // namespace treadle::python

NB_MODULE(_native, module) {
  // Cached plans and engines live until the process ends.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(treadle::python::raise_in_python);
  module.attr("version") = TREADLE_VERSION;
  treadle::python::define_engines(module);
  treadle::python::define_plans(module);
}
