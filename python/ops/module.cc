// The bindings behind rankfold.ops. A separate module, so that programs that do not use it do not load
// oneDNN.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <ranges>

#include "common/config.h"
#include "native/gil.h"
#include "rankfold/ops.hpp"

namespace nb = nanobind;
using namespace rankfold;
using namespace rankfold::ops;
using python::call_without_gil;

namespace {

// (address, rankfold_type, shape)
using TensorDescriptor = std::tuple<uintptr_t, int, Shape>;

Tensor to_tensor(const TensorDescriptor& descriptor) {
  const auto& [address, type, shape] = descriptor;
  return {std::bit_cast<void*>(address), {static_cast<rankfold_type>(type), shape}};
}

std::vector<Tensor> to_tensors(const std::vector<TensorDescriptor>& descriptors) {
  return descriptors | std::views::transform(to_tensor) | std::ranges::to<std::vector>();
}

std::vector<Spec> to_specs(const std::vector<TensorDescriptor>& descriptors) {
  const auto to_spec = [](const TensorDescriptor& descriptor) { return to_tensor(descriptor).spec; };
  return descriptors | std::views::transform(to_spec) | std::ranges::to<std::vector>();
}

// Python passes enumerations as integers.
template <class T>
using PythonArgument = std::conditional_t<std::is_enum_v<T>, int, T>;

template <class... Parameters>
void bind_operation(nb::module_& module, const char* name, Operation (*factory)(Parameters...)) {
  module.def(name, [factory](PythonArgument<Parameters>... arguments) {
    return factory(static_cast<Parameters>(arguments)...);
  });
}

template <class... Parameters>
void bind_operation(nb::module_& module, const char* name,
                    Operation (*factory)(rankfold_comm*, Parameters...)) {
  module.def(
      name,
      [factory](const Comm& comm, PythonArgument<Parameters>... arguments) {
        return factory(comm.get(), static_cast<Parameters>(arguments)...);
      },
      nb::keep_alive<0, 1>());
}

}  // namespace

NB_MODULE(_ops, module) {
  nb::module_::import_("rankfold._native");  // Registers the exception translator and the SIGINT check.

  nb::class_<Comm>(module, "Domain", nb::is_weak_referenceable())
      .def_prop_ro("rank", &Comm::rank)
      .def_prop_ro("size", &Comm::size);
  module.def("join_domain", [](int rank, int size, int domain) {
    return call_without_gil([&] { return join_domain(rank, size, domain); });
  });
  module.def("join", [](const nb::bytes& id, int rank, int size, const std::vector<std::string>& settings,
                        bool is_hccl) {
    const rankfold_unique_id parsed = python::to_unique_id({id.c_str(), id.size()});
    return call_without_gil(
        [&] { return Comm(parsed, rank, size, python::Config(settings, is_hccl, "operators").get()); });
  });

  nb::class_<Stream>(module, "Stream")
      .def(nb::init<bool>())
      .def("synchronize", [](Stream& stream) { call_without_gil([&] { stream.synchronize(); }); })
      .def_prop_ro("kernels_on_queue",
                   [](const Stream& stream) { return stream.statistics().kernels_on_queue; });

  nb::class_<Operation>(module, "Operation")
      .def("infer_shapes",
           [](const Operation& operation, const std::vector<TensorDescriptor>& inputs) {
             std::vector<std::pair<int, Shape>> results;
             for (Spec& spec : operation.infer_shapes(to_specs(inputs)))
               results.emplace_back(spec.type, std::move(spec.shape));
             return results;
           })
      .def("setup",
           [](const Operation& operation, const std::vector<TensorDescriptor>& inputs) {
             return operation.setup(to_specs(inputs));
           })
      .def("execute", [](const Operation& operation, const std::vector<TensorDescriptor>& inputs,
                         const std::vector<TensorDescriptor>& outputs, Stream& stream) {
        call_without_gil([&] { operation.execute(to_tensors(inputs), to_tensors(outputs), stream); });
      });

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<std::string>())
      .def("input", &Graph::input)
      .def("constant",
           [](Graph& graph, const TensorDescriptor& tensor) { return graph.constant(to_tensor(tensor)); })
      .def("add", &Graph::add)
      .def("build",
           [](const Graph& graph, const std::vector<Graph::Value>& outputs) { return graph.build(outputs); });

  bind_operation(module, "linear", linear);
  bind_operation(module, "linear_all_reduce", linear_all_reduce);
  bind_operation(module, "linear_reduce_scatter", linear_reduce_scatter);
  bind_operation(module, "all_gather_linear", all_gather_linear);
  bind_operation(module, "all_reduce", all_reduce);
  bind_operation(module, "reduce_scatter", reduce_scatter);
  bind_operation(module, "all_gather", all_gather);
  bind_operation(module, "all_to_all", all_to_all);
  bind_operation(module, "broadcast", broadcast);
  bind_operation(module, "norm", norm);
  bind_operation(module, "add_norm", add_norm);
  bind_operation(module, "all_reduce_add_norm", all_reduce_add_norm);
  bind_operation(module, "gelu", gelu);
  bind_operation(module, "swiglu", swiglu);
  bind_operation(module, "elementwise", elementwise);
  bind_operation(module, "quantize", quantize);
  bind_operation(module, "dequantize", dequantize);
  bind_operation(module, "embedding", embedding);
  bind_operation(module, "rotary", rotary);
  bind_operation(module, "attention", attention);
}
