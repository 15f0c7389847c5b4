#pragma once

#include <ATen/core/ivalue.h>

#include <atomic>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "torch_backend/staging.h"
#include "torch_backend/timeouts.h"

namespace rankfold::pytorch {

class Session;

// An asynchronous call.
class Work : public c10d::Work {
 public:
  struct Description {
    c10d::OpType type;
    const char* name;  // For the profiler.
    c10::ArrayRef<at::Tensor> inputs;
    c10::ArrayRef<at::Tensor> results;
  };
  Work(const std::shared_ptr<Session>& session, const Description& description);

  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout) override;
  Tensors result() override { return results_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  void abort() override;

  Staging& staging() { return staging_; }
  // Once this is true, no other thread accesses the work without holding a reference.
  bool is_finished() const { return is_finished_; }
  // Sets the result if the native call has completed. Does not block.
  virtual void poll() {}
  // Returns false if `seconds` elapse first.
  virtual bool progress_until_complete(Session& session, double seconds) = 0;

 protected:
  // Called once, on any thread.
  void set_result(rankfold_status status, const char* message);
  // Makes the work complete even if no thread ever waits for it.
  virtual void ensure_progress(Session& session) = 0;
  virtual std::string explain_wait(Session& session) const = 0;

  std::weak_ptr<Session> session_;

 private:
  void complete_future();

  Staging staging_;
  Tensors results_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  std::atomic<bool> future_is_claimed_{false};
  std::atomic<bool> is_finished_{false};
};

// The collectives that were queued on the session's stream before enqueue_completion().
class StreamWork final : public Work {
 public:
  using Work::Work;
  // Applies `timeout` to the calls queued between this and enqueue_completion().
  void set_call_timeout(Timeouts& timeouts, std::chrono::milliseconds timeout, rankfold_stream* stream);
  void enqueue_completion(rankfold_comm* comm, rankfold_stream* stream);
  bool progress_until_complete(Session& session, double seconds) override;

 private:
  void ensure_progress(Session& session) override;
  std::string explain_wait(Session& session) const override;

  rankfold_comm* comm_ = nullptr;
  Timeouts* timeouts_ = nullptr;
  std::chrono::milliseconds timeout_{};
  std::optional<Timeouts::Scope> timeout_scope_;
};

class TransferWork final : public Work {
 public:
  using Work::Work;
  TransferWork(const TransferWork&) = delete;
  TransferWork& operator=(const TransferWork&) = delete;
  ~TransferWork() override { rankfold_transfer_destroy(transfer_); }

  void post(const at::Tensor& tensor, int peer, int tag, rankfold_comm* comm);
  int sourceRank() const override { return peer_; }
  void poll() override;
  bool progress_until_complete(Session& session, double seconds) override;

 private:
  void ensure_progress(Session& session) override;
  std::string explain_wait(Session& session) const override;

  rankfold_transfer* transfer_ = nullptr;
  int peer_ = RANKFOLD_ANY_RANK;
  int tag_ = 0;
  std::once_flag finish_once_;
};

// The calls between startCoalescing() and endCoalescing().
class CoalescedWork final : public c10d::Work {
 public:
  explicit CoalescedWork(std::vector<c10::intrusive_ptr<c10d::Work>> parts) : parts_(std::move(parts)) {}
  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout) override;

 private:
  std::vector<c10::intrusive_ptr<c10d::Work>> parts_;
};

}  // namespace rankfold::pytorch
