#include <pybind11/chrono.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "common/config.h"
#include "torch_backend/backend.h"

namespace rankfold::pytorch {
namespace {

c10::intrusive_ptr<c10d::Backend> create(const std::string& name, const std::string& id, int rank, int size,
                                         const std::string& label, const std::vector<std::string>& settings) {
  const rankfold_unique_id parsed = python::to_unique_id(id);
  rankfold_comm* comm = nullptr;
  check(rankfold_comm_create(&comm, &parsed, rank, size,
                             python::Config(settings, name == "hccl", label).get()));
  return c10::make_intrusive<Backend>(name, Comm(comm));
}

c10::intrusive_ptr<c10d::Backend> create_subgroup(const std::string& name,
                                                  const c10::intrusive_ptr<c10d::Backend>& world,
                                                  const std::vector<int>& ranks, const std::string& label,
                                                  const std::vector<std::string>& settings) {
  auto* const backend = dynamic_cast<Backend*>(world.get());
  if (backend == nullptr || backend->getBackendName() != name) return nullptr;
  return backend->make_subgroup(ranks, std::hash<std::string>()(label),
                                python::Config(settings, name == "hccl", label).get());
}

std::map<std::string, uint64_t> get_traffic(const c10::intrusive_ptr<c10d::Backend>& backend) {
  const rankfold_traffic sent = dynamic_cast<Backend&>(*backend).get_traffic();
  return {{"inline", sent.inline_bytes},
          {"staged", sent.staged_bytes},
          {"direct", sent.direct_bytes},
          {"tcp", sent.tcp_bytes}};
}

}  // namespace
}  // namespace rankfold::pytorch

PYBIND11_MODULE(rankfold_torch_backend, module) {
  using namespace rankfold::pytorch;
  using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;
  module.def("create", create, WithoutGil());
  module.def("create_subgroup", create_subgroup, WithoutGil());
  module.def("shut_down_all", Backend::shut_down_all, WithoutGil());
  module.def("get_traffic", get_traffic);
  module.def("get_timeout", [](const c10::intrusive_ptr<c10d::Backend>& backend) {
    return backend->getBackendOptions()->timeout;
  });
}
