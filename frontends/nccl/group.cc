#include "group.h"

#include <algorithm>
#include <memory>
#include <ranges>

using namespace rankfold::nccl;
using rankfold::check;

namespace {

[[gnu::tls_model("initial-exec")]] thread_local int group_depth = 0;

Group& get_thread_group() {
  [[gnu::tls_model("initial-exec")]] static thread_local Group group;
  return group;
}

void check_no_calls_with_init(const Group& group) {
  if (!group.init_jobs.empty() && std::ranges::any_of(group.comm_usages, &Group::CommUsage::call_count)) {
    throw CodedError(ncclInvalidUsage,
                     "a group cannot contain both communicator initialization and communication calls; use "
                     "two groups");
  }
}

// Closes one nesting level. At the outermost one, calls `prepare(group)` unless the group has failed, ends
// the engine's group and runs the initializations. If `is_simulation`, the calls are discarded.
ncclResult_t end_group(bool is_simulation, auto prepare) try {
  if (group_depth == 0)
    throw CodedError(ncclInvalidUsage, "ncclGroupEnd has no ncclGroupStart before it on this thread");
  if (--group_depth > 0) return ncclSuccess;
  const std::unique_ptr<Group, void (*)(Group*)> group(&get_thread_group(),
                                                       [](Group* ended) { ended->clear(); });
  if (group->error == ncclSuccess) {
    group->error = translate_errors([&] {
      check_no_calls_with_init(*group);
      prepare(*group);
    });
  }
  const bool discards_calls = is_simulation || group->error != ncclSuccess;
  if (discards_calls) rankfold_group_abort();
  const rankfold_status status = rankfold_group_end();
  if (!discards_calls) check(status);
  if (group->error == ncclSuccess) return run_init_jobs(group->init_jobs);
  for (const InitJob& job : group->init_jobs) job.comm->destroy();
  return group->error;
} catch (const std::exception&) {
  return report_current_exception();
}

}  // namespace

Group* Group::get_open_group() { return group_depth > 0 ? &get_thread_group() : nullptr; }

Group::CommUsage& Group::get_usage(ncclComm* comm) {
  for (CommUsage& usage : std::views::reverse(comm_usages)) {
    if (usage.comm.get() == comm) return usage;
  }
  return comm_usages.emplace_back(ncclComm::Ref(comm));
}

void Group::abort(ncclResult_t result) {
  error = result;
  rankfold_group_abort();
}

void Group::abort_if_using(const rankfold_comm* comm) {
  const auto get_native = [](const CommUsage& usage) { return usage.comm.native(); };
  if (!std::ranges::contains(comm_usages, comm, get_native) &&
      !std::ranges::contains(init_jobs, comm, &InitJob::parent)) {
    return;
  }
  abort(translate_errors([] {
    throw CodedError(
        ncclInvalidUsage,
        "a communicator was destroyed, aborted or revoked while the open group had a call on it; "
        "call ncclGroupEnd first");
  }));
  comm_usages.clear();
  for (InitJob& job : init_jobs) job.run = nullptr;
}

void Group::clear() {
  comm_usages.clear();
  init_jobs.clear();
  deferred_calls.clear();
  error = ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  return translate_errors([] {
    if (group_depth == 0) check(rankfold_group_start());
    ++group_depth;
  });
}
DEFINE_PROFILING_ALIAS(ncclGroupStart);

ncclResult_t ncclGroupEnd() {
  return end_group(/*is_simulation=*/false, [](const Group& group) {
    if (std::ranges::any_of(group.comm_usages, &Group::CommUsage::self_send_balance))
      throw_unmatched_self_transfer();
    for (const Call& call : group.deferred_calls) call.submit();
  });
}
DEFINE_PROFILING_ALIAS(ncclGroupEnd);

// Sends nothing. The estimate models each call as one message on its communicator's link.
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo) {
  return end_group(/*is_simulation=*/true, [&](const Group& group) {
    require(require_non_null(simInfo, "simInfo").magic == ncclSimInfo_t(NCCL_SIM_INFO_INITIALIZER).magic,
            "initialize simInfo with NCCL_SIM_INFO_INITIALIZER");
    double seconds = 0;
    for (const Group::CommUsage& usage : group.comm_usages) {
      rankfold_cluster link{};
      check(rankfold_comm_cluster(usage.comm.native(), &link));
      seconds += static_cast<double>(usage.call_count) * link.latency +
                 static_cast<double>(usage.byte_count) / link.bytes_per_second;
    }
    simInfo->estimatedTime = static_cast<float>(seconds * 1e6);
  });
}
DEFINE_PROFILING_ALIAS(ncclGroupSimulateEnd);
