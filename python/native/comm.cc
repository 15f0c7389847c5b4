#include "native/comm.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "common/config.h"
#include "native/array.h"
#include "native/gil.h"

namespace rankfold::python {
namespace {

using namespace nb::literals;
using Access = Array::Access;
using Settings = std::vector<std::string>;

// Each call holds a reference to the communicator, because another thread may close it during the call.
class CommHandle {
 public:
  explicit CommHandle(Comm comm) : comm_(std::make_shared<Comm>(std::move(comm))) {}
  std::shared_ptr<Comm> comm() const {
    if (!comm_) throw Error(RANKFOLD_INVALID_ARGUMENT, "this communicator is closed");
    return comm_;
  }
  void close() { comm_.reset(); }

 private:
  std::shared_ptr<Comm> comm_;
};

void run_without_gil(const CommHandle& handle, auto call) {
  const std::shared_ptr<Comm> comm = handle.comm();
  check(call_without_gil([&] { return call(comm->get()); }));
}

rankfold_op parse_op(std::string_view name, const Array& array) {
  constexpr std::array<std::string_view, 8> kNames{"sum", "prod",    "min",    "max",
                                                   "avg", "bit_and", "bit_or", "bit_xor"};
  const auto* const found = std::ranges::find_if(kNames, [&](std::string_view op_name) {
    return std::ranges::equal(name, op_name, {},
                              [](unsigned char character) { return std::tolower(character); });
  });
  if (found == kNames.end()) {
    throw Error(RANKFOLD_INVALID_ARGUMENT,
                "op=\"" + std::string(name) +
                    "\" is invalid; use sum, prod, min, max, avg, bit_and, bit_or or bit_xor");
  }
  return get_native_op(array.element(), static_cast<rankfold_op>(found - kNames.begin()));
}

// Runs call(input, output, comm). `out` must have `numerator / denominator` times the length of `array`. The
// call is in place if `out` is `array`.
void run_with_output(const CommHandle& handle, nb::handle array, nb::handle out, size_t numerator,
                     size_t denominator, auto call) {
  Array input(array, out.is(array) ? Access::write : Access::read, "array");
  std::optional<Array> separate_output;
  Array& output = out.is(array) ? input : separate_output.emplace(out, Access::write, "out");
  output.check_size_and_type(input, numerator, denominator);
  run_without_gil(handle, [&](rankfold_comm* comm) { return call(input, output, comm); });
  output.write_back();
}

void run_with_input(const CommHandle& handle, nb::handle array, auto call) {
  Array input(array, Access::read, "array");
  run_without_gil(handle, [&](rankfold_comm* comm) { return call(input, input, comm); });
}

void all_reduce(const CommHandle& handle, nb::handle array, std::string_view op, nb::handle out) {
  run_with_output(handle, array, out.is_none() ? array : out, 1, 1,
                  [&](Array& input, Array& output, rankfold_comm* comm) {
                    return rankfold_all_reduce(input.data(), output.data(), output.count(), output.type(),
                                               parse_op(op, output), comm, nullptr);
                  });
}

void reduce(const CommHandle& handle, nb::handle array, int root, std::string_view op, nb::handle out) {
  const auto call = [&](Array& input, Array& output, rankfold_comm* comm) {
    return rankfold_reduce(input.data(), output.data(), output.count(), output.type(), parse_op(op, output),
                           root, comm, nullptr);
  };
  if (handle.comm()->rank() != root) return run_with_input(handle, array, call);
  run_with_output(handle, array, out.is_none() ? array : out, 1, 1, call);
}

void broadcast(const CommHandle& handle, nb::handle array, int root) {
  const auto call = [&](Array& input, Array& output, rankfold_comm* comm) {
    return rankfold_broadcast(input.data(), output.data(), output.count(), output.type(), root, comm,
                              nullptr);
  };
  handle.comm()->rank() == root ? run_with_input(handle, array, call)
                                : run_with_output(handle, array, array, 1, 1, call);
}

void all_gather(const CommHandle& handle, nb::handle array, nb::handle out) {
  run_with_output(
      handle, array, out, handle.comm()->size(), 1, [](Array& input, Array& output, rankfold_comm* comm) {
        return rankfold_all_gather(input.data(), output.data(), input.count(), output.type(), comm, nullptr);
      });
}

void reduce_scatter(const CommHandle& handle, nb::handle array, nb::handle out, std::string_view op) {
  run_with_output(handle, array, out, 1, handle.comm()->size(),
                  [&](Array& input, Array& output, rankfold_comm* comm) {
                    return rankfold_reduce_scatter(input.data(), output.data(), output.count(), output.type(),
                                                   parse_op(op, output), comm, nullptr);
                  });
}

void all_to_all(const CommHandle& handle, nb::handle array, nb::handle out) {
  const size_t size = handle.comm()->size();
  run_with_output(handle, array, out, size, size, [&](Array& input, Array& output, rankfold_comm* comm) {
    return rankfold_all_to_all(input.data(), output.data(), output.count() / size, output.type(), comm,
                               nullptr);
  });
}

void gather(const CommHandle& handle, nb::handle array, nb::handle out, int root) {
  const auto call = [&](Array& input, Array& output, rankfold_comm* comm) {
    return rankfold_gather(input.data(), output.data(), input.count(), output.type(), root, comm, nullptr);
  };
  if (handle.comm()->rank() != root) return run_with_input(handle, array, call);
  run_with_output(handle, array, out, handle.comm()->size(), 1, call);
}

void scatter(const CommHandle& handle, nb::handle array, nb::handle out, int root) {
  const bool is_root = handle.comm()->rank() == root;
  run_with_output(handle, is_root ? array : out, out, 1, is_root ? handle.comm()->size() : 1,
                  [&](Array& input, Array& output, rankfold_comm* comm) {
                    return rankfold_scatter(input.data(), output.data(), output.count(), output.type(), root,
                                            comm, nullptr);
                  });
}

rankfold_status wait_for_transfer(rankfold_status post_status, rankfold_transfer* transfer, int* peer) {
  if (post_status != RANKFOLD_OK) return post_status;
  const rankfold_status status = rankfold_transfer_wait(transfer, INFINITY, peer);
  rankfold_transfer_destroy(transfer);
  return status;
}

void send(const CommHandle& handle, nb::handle array, int peer, int64_t tag) {
  run_with_input(handle, array, [&](Array& input, Array&, rankfold_comm* comm) {
    rankfold_transfer* transfer = nullptr;
    const rankfold_status post_status =
        rankfold_send_tagged(input.data(), input.count(), input.type(), peer, tag, comm, &transfer);
    return wait_for_transfer(post_status, transfer, nullptr);
  });
}

int recv(const CommHandle& handle, nb::handle array, std::optional<int> peer, int64_t tag) {
  if (peer && *peer < 0)
    throw Error(RANKFOLD_INVALID_ARGUMENT,
                "peer=" + std::to_string(*peer) + " is negative; omit it to receive from any rank");
  int sender = peer.value_or(RANKFOLD_ANY_RANK);
  run_with_output(handle, array, array, 1, 1, [&](Array&, Array& output, rankfold_comm* comm) {
    rankfold_transfer* transfer = nullptr;
    const rankfold_status post_status =
        rankfold_recv_tagged(output.data(), output.count(), output.type(), sender, tag, comm, &transfer);
    return wait_for_transfer(post_status, transfer, &sender);
  });
  return sender;
}

}  // namespace

void bind_comm(nb::module_& module) {
  nb::class_<CommHandle>(module, "Comm")
      .def(
          "__init__",
          [](CommHandle* self, const nb::bytes& id, int rank, int size, const Settings& settings) {
            const rankfold_unique_id parsed = to_unique_id({id.c_str(), id.size()});
            new (self) CommHandle(
                call_without_gil([&] { return Comm(parsed, rank, size, Config(settings, false).get()); }));
          },
          "unique_id"_a, "rank"_a, "size"_a, "settings"_a = Settings())
      .def_static(
          "from_environment",
          [](const Settings& settings) {
            return CommHandle(
                call_without_gil([&] { return Comm::from_environment(Config(settings, false).get()); }));
          },
          "settings"_a = Settings())
      .def_prop_ro("rank", [](const CommHandle& self) { return self.comm()->rank(); })
      .def_prop_ro("size", [](const CommHandle& self) { return self.comm()->size(); })
      .def("all_reduce", all_reduce, "array"_a, "op"_a = "sum", nb::kw_only(), "out"_a = nb::none())
      .def("reduce", reduce, "array"_a, "root"_a = 0, "op"_a = "sum", nb::kw_only(), "out"_a = nb::none())
      .def("broadcast", broadcast, "array"_a, "root"_a = 0)
      .def("all_gather", all_gather, "array"_a, "out"_a)
      .def("reduce_scatter", reduce_scatter, "array"_a, "out"_a, "op"_a = "sum")
      .def("all_to_all", all_to_all, "array"_a, "out"_a)
      .def("gather", gather, "array"_a, "out"_a.none(), "root"_a = 0)
      .def("scatter", scatter, "array"_a.none(), "out"_a, "root"_a = 0)
      .def("barrier",
           [](const CommHandle& self) {
             run_without_gil(self, [](rankfold_comm* comm) { return rankfold_barrier(comm, nullptr); });
           })
      .def("send", send, "array"_a, "peer"_a, "tag"_a = 0)
      .def("recv", recv, "array"_a, "peer"_a = nb::none(), "tag"_a = 0)
      .def(
          "split",
          [](const CommHandle& self, int color, int key) {
            Comm child = call_without_gil([&, comm = self.comm()] { return comm->split(color, key); });
            return child ? std::optional(CommHandle(std::move(child))) : std::nullopt;
          },
          "color"_a, "key"_a = 0)
      .def(
          "shrink",
          [](const CommHandle& self, const std::vector<int>& excluded) {
            return CommHandle(call_without_gil([&, comm = self.comm()] { return comm->shrink(excluded); }));
          },
          "excluded"_a = std::vector<int>())
      .def("abort", [](const CommHandle& self) { self.comm()->abort(); })
      .def("close", &CommHandle::close)
      .def("__enter__", [](nb::handle self) { return self; })
      .def("__exit__", [](CommHandle& self, const nb::args&) { self.close(); });
}

}  // namespace rankfold::python
