// The ncclComm_t handle.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "errors.h"

namespace rankfold::nccl {

// The fields of ncclConfig_t that Rankfold uses.
struct Config {
  Config() = default;
  explicit Config(const ncclConfig_t* user_config);
  void with_native(const std::function<void(const rankfold_config*)>& body) const;

  bool is_blocking = true;
  std::string name;
  std::vector<std::string> settings;
};

// The factor of a pre-multiplied sum.
struct PreMulScalar {
  ncclDataType_t type;
  const void* address;  // For ncclScalarDevice. Null if `bits` holds the value.
  uint64_t bits;
};

}  // namespace rankfold::nccl

// Handles are never freed, because a watchdog may abort the communicator between two calls of another thread.
struct ncclComm {
  // A counted reference that keeps the native communicator alive. The constructor throws if `comm` is
  // destroyed or not yet initialized.
  class Ref {
   public:
    explicit Ref(ncclComm* comm);
    Ref(const Ref& other) : comm_(other.comm_) { ++comm_->secondary_ref_count_; }
    Ref& operator=(const Ref&) = delete;
    Ref(Ref&& other) noexcept : comm_(std::exchange(other.comm_, nullptr)), is_primary_(other.is_primary_) {}
    Ref& operator=(Ref&&) = delete;
    ~Ref() { release(); }
    ncclComm* get() const { return comm_; }
    ncclComm* operator->() const { return comm_; }
    rankfold_comm* native() const { return comm_->native_; }

   private:
    // The primary reference is released with a plain store. An atomic decrement would stall until the call's
    // stores have reached the peers.
    void release() {
      if (comm_ == nullptr) return;
      is_primary_ ? comm_->has_primary_ref_.store(false, std::memory_order_release)
                  : void(--comm_->secondary_ref_count_);
    }

    ncclComm* comm_;
    bool is_primary_ = false;
  };

  static ncclComm* create(rankfold::nccl::Config config, int device);
  // Stores the communicator that `create_native` returns, or its error code.
  ncclResult_t initialize(const std::function<rankfold_comm*()>& create_native);
  ncclResult_t get_async_error();
  // Aborts the communicator if other threads are inside calls on it, and waits for those calls to return.
  void abort_active_calls();
  void destroy();

  ncclRedOp_t add_scalar(rankfold::nccl::PreMulScalar scalar);
  rankfold::nccl::PreMulScalar get_scalar(ncclRedOp_t op);
  void remove_scalar(ncclRedOp_t op);

  rankfold::nccl::Config config;
  int device = 0;
  std::atomic<bool> is_revoked{false};

 private:
  std::atomic<ncclResult_t> init_state_{ncclInProgress};
  std::atomic<bool> has_primary_ref_{false};
  std::atomic<int> secondary_ref_count_{0};
  rankfold_comm* native_ = nullptr;

  std::mutex mutex_;
  bool is_destroyed_ = false;
  ncclResult_t async_error_ = ncclSuccess;
  std::map<int, rankfold::nccl::PreMulScalar> scalars_;
};
