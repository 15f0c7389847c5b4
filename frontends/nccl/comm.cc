// Communicator state, queries and destruction.
#include <deque>
#include <thread>

#include "group.h"

using namespace rankfold::nccl;
using rankfold::check;

ncclComm::Ref::Ref(ncclComm* comm)
    : comm_(&require_non_null(comm, "comm")), is_primary_(!comm_->has_primary_ref_.exchange(true)) {
  if (!is_primary_) ++comm_->secondary_ref_count_;
  const ncclResult_t init_state = comm_->init_state_;
  if (init_state == ncclSuccess) return;
  release();
  throw CodedError(
      ncclInvalidArgument,
      init_state == ncclInProgress
          ? "the communicator is not ready; poll ncclCommGetAsyncError until it gives ncclSuccess"
          : "the communicator was destroyed or aborted, or its initialization failed");
}

ncclComm* ncclComm::create(Config config, int device) {
  static std::mutex mutex;
  static auto* const handles = new std::deque<ncclComm>;
  const std::lock_guard lock(mutex);
  ncclComm& comm = handles->emplace_back();
  comm.config = std::move(config);
  comm.device = device;
  return &comm;
}

ncclResult_t ncclComm::initialize(const std::function<rankfold_comm*()>& create_native) {
  rankfold_comm* created = nullptr;
  const ncclResult_t result = translate_errors([&] { created = create_native(); });
  const std::lock_guard lock(mutex_);
  if (is_destroyed_) {
    rankfold_comm_destroy(created);
    return ncclInvalidUsage;
  }
  native_ = created;
  return init_state_ = result;
}

ncclResult_t ncclComm::get_async_error() {
  const std::lock_guard lock(mutex_);
  if (init_state_ != ncclSuccess) return init_state_;
  if (async_error_ == ncclSuccess && !is_revoked)
    async_error_ = translate_errors([&] { check(rankfold_comm_status(native_)); });
  return async_error_;
}

// An idle communicator is not aborted: programs call this at exit, while other ranks may still be completing
// their last call.
void ncclComm::abort_active_calls() {
  if (Group* const group = Group::get_open_group()) group->abort_if_using(native_);
  const auto is_in_use = [&] { return has_primary_ref_ || secondary_ref_count_ > 0; };
  if (is_in_use()) rankfold_comm_abort(native_);
  while (is_in_use()) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

void ncclComm::destroy() {
  std::unique_lock lock(mutex_);
  require(!std::exchange(is_destroyed_, true), "the communicator was destroyed or aborted already");
  const bool was_ready = init_state_.exchange(ncclInvalidArgument) == ncclSuccess;
  scalars_.clear();
  lock.unlock();
  if (!was_ready) return;
  abort_active_calls();
  check(rankfold_comm_destroy(native_));
}

ncclRedOp_t ncclComm::add_scalar(PreMulScalar scalar) {
  const std::lock_guard lock(mutex_);
  const int op = scalars_.empty() ? ncclNumOps : scalars_.rbegin()->first + 1;
  scalars_.emplace(op, scalar);
  return static_cast<ncclRedOp_t>(op);
}

PreMulScalar ncclComm::get_scalar(ncclRedOp_t op) {
  const std::lock_guard lock(mutex_);
  const auto found = scalars_.find(op);
  require(found != scalars_.end(), "operator {} was not created on this communicator", static_cast<int>(op));
  return found->second;
}

void ncclComm::remove_scalar(ncclRedOp_t op) {
  get_scalar(op);  // Throws if `op` is unknown.
  const std::lock_guard lock(mutex_);
  scalars_.erase(op);
}

// Calls are complete when they return, so there is nothing to flush.
ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return translate_errors([&] { const ncclComm::Ref ref(comm); });
}
DEFINE_PROFILING_ALIAS(ncclCommFinalize);

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return translate_errors([&] {
    if (comm != nullptr) comm->destroy();
  });
}
DEFINE_PROFILING_ALIAS(ncclCommDestroy);

ncclResult_t ncclCommAbort(ncclComm_t comm) { return ncclCommDestroy(comm); }
DEFINE_PROFILING_ALIAS(ncclCommAbort);

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
  return translate_errors([&] {
    require(flags == NCCL_REVOKE_DEFAULT, "ncclCommRevoke takes no flags; pass 0");
    ncclComm::Ref(comm)->is_revoked = true;
    comm->abort_active_calls();
  });
}
DEFINE_PROFILING_ALIAS(ncclCommRevoke);

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  return translate_errors(
      [&] { require_non_null(asyncError, "asyncError") = require_non_null(comm, "comm").get_async_error(); });
}
DEFINE_PROFILING_ALIAS(ncclCommGetAsyncError);

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return translate_errors(
      [&] { require_non_null(count, "count") = rankfold_comm_size(ncclComm::Ref(comm).native()); });
}
DEFINE_PROFILING_ALIAS(ncclCommCount);

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return translate_errors(
      [&] { require_non_null(rank, "rank") = rankfold_comm_rank(ncclComm::Ref(comm).native()); });
}
DEFINE_PROFILING_ALIAS(ncclCommUserRank);

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return translate_errors([&] { require_non_null(device, "device") = ncclComm::Ref(comm)->device; });
}
DEFINE_PROFILING_ALIAS(ncclCommCuDevice);

// Buffers are registered on first use, so the handle carries no state.
ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle) {
  return translate_errors([&] {
    const ncclComm::Ref ref(comm);
    require(buff != nullptr || size == 0, "the argument `buff` is NULL");
    require_non_null(handle, "handle") = buff;
  });
}
DEFINE_PROFILING_ALIAS(ncclCommRegister);

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* /*handle*/) { return ncclCommFinalize(comm); }
DEFINE_PROFILING_ALIAS(ncclCommDeregister);

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int /*flags*/) {
  return ncclCommRegister(comm, buff, size, reinterpret_cast<void**>(win));
}
DEFINE_PROFILING_ALIAS(ncclCommWindowRegister);

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) {
  return ncclCommDeregister(comm, win);
}
DEFINE_PROFILING_ALIAS(ncclCommWindowDeregister);
