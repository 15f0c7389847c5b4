#pragma once

#include "checks.h"

namespace rankfold::ops {

// A communicator and the properties that prepared kernels depend on. key() includes all of them, because a
// later communicator may reuse the address.
struct CommInfo {
  explicit CommInfo(rankfold_comm* native_comm) : comm(native_comm) {
    rankfold_cluster cluster{};
    check(rankfold_comm_cluster(comm, &cluster));
    rank = rankfold_comm_rank(comm);
    size = rankfold_comm_size(comm);
    spans_hosts = cluster.hosts > 1;
  }
  std::string key() const {
    return std::format("{} {} {} {}", static_cast<const void*>(comm), rank, size, spans_hosts);
  }

  // These multiply or divide the first dimension of `spec` by `size`. Errors refer to input `index`.
  Spec get_gathered_spec(const Inputs& in, size_t index, Spec spec) const {
    require_dimensions(in, index, 1);
    spec.shape[0] *= size;
    return spec;
  }
  Spec get_scattered_spec(const Inputs& in, size_t index, Spec spec) const {
    require_dimensions(in, index, 1);
    if (spec.shape[0] % size != 0)
      in.refuse(index, std::format("have a first dimension that is divisible by the rank count, {}", size));
    spec.shape[0] /= size;
    return spec;
  }

  rankfold_comm* comm;
  size_t rank;
  size_t size;
  bool spans_hosts;
};

}  // namespace rankfold::ops
