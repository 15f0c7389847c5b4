// ncclGroupStart and ncclGroupEnd. The calls between them go into the engine's group; this file adds only
// what NCCL's groups have in addition.
#pragma once

#include "comm.h"

namespace rankfold::nccl {

// A validated collective, send or receive.
struct Call {
  using NativeFunction = rankfold_status (*)(const Call& call, rankfold_op op, rankfold_stream* stream);
  // Reads `factor` and calls `native`.
  void submit() const;

  NativeFunction native;
  const void* send;
  void* recv;
  size_t count;
  rankfold_type type;
  ncclRedOp_t op;
  int root;  // The peer of a send or a receive.
  rankfold_comm* comm;
  cudaStream_t stream;
  std::optional<PreMulScalar> factor;
};

// The pending initialization of `comm`.
struct InitJob {
  std::function<ncclResult_t()> run;
  ncclComm* comm;
  bool is_blocking;
  const rankfold_comm* parent = nullptr;  // For a split or a shrink. `run` holds a reference to it.
};

// Runs each job on a separate thread, because the jobs may be ranks of the same communicator. Waits for the
// blocking ones.
ncclResult_t run_init_jobs(const std::vector<InitJob>& init_jobs);

// The calling thread's state between the outermost ncclGroupStart and ncclGroupEnd.
struct Group {
  // Keeps `comm` alive until the group ends, and counts the group's calls on it.
  struct CommUsage {
    ncclComm::Ref comm;
    size_t call_count = 0;
    size_t byte_count = 0;
    int self_send_balance = 0;  // Sends to this rank minus receives from it.
  };

  // Null if this thread has no open group.
  static Group* get_open_group();
  CommUsage& get_usage(ncclComm* comm);
  // Discards the group's calls. ncclGroupEnd will return `result`.
  void abort(ncclResult_t result);
  // If the group holds a reference to `comm`, aborts the group and releases all of its references.
  void abort_if_using(const rankfold_comm* comm);
  // Keeps the vectors' capacity, so that later groups do not allocate.
  void clear();

  std::vector<CommUsage> comm_usages;
  std::vector<InitJob> init_jobs;
  // Normally empty. An ncclScalarDevice factor may be written until ncclGroupEnd, but the engine takes
  // factors by value. Such a call is therefore submitted at ncclGroupEnd, and so are all later ones, to keep
  // the order.
  std::vector<Call> deferred_calls;
  ncclResult_t error = ncclSuccess;
};

[[noreturn]] inline void throw_unmatched_self_transfer() {
  throw CodedError(ncclInvalidUsage, "a rank's send to itself needs a matching receive in the same group");
}

}  // namespace rankfold::nccl
