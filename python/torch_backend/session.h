#pragma once

#include <deque>
#include <mutex>

#include "torch_backend/work.h"

namespace rankfold::pytorch {

// A backend's communicator and its unfinished works. Each thread that uses it holds a reference, so it may
// outlive the backend's shutdown.
//
// Only application threads release works, because freeing a tensor may need the GIL.
class Session {
 public:
  Session(std::string backend, Comm comm) : backend_(std::move(backend)), comm_(std::move(comm)) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  rankfold_comm* comm() const { return comm_.get(); }
  rankfold_stream* stream() const { return stream_.get(); }
  Timeouts& timeouts() { return timeouts_; }
  // The caller must hold submit_mutex().
  rankfold_stream* gpu_stream() {
    if (!gpu_stream_) gpu_stream_ = OwnedStream::on_cuda(nullptr);
    return gpu_stream_->get();
  }
  std::string get_profiler_name(const char* call) const { return backend_ + ":" + call; }
  // Held while a collective is submitted, so that the group's collectives have one order.
  std::mutex& submit_mutex() { return submit_mutex_; }

  void track_work(c10::intrusive_ptr<StreamWork> work);
  void track_work(c10::intrusive_ptr<TransferWork> work);
  void release_finished();
  // Waits for the queued collectives. Returns false if `seconds` elapse first.
  bool drain(double seconds);
  // Waits up to `seconds` for each pending send and for the queued collectives, and aborts the communicator
  // on a timeout.
  void close(double seconds);
  bool is_closing() const { return is_closing_; }

 private:
  const pid_t owner_pid_ = getpid();
  std::string backend_;
  Comm comm_;
  Timeouts timeouts_{comm_.get()};
  OwnedStream stream_;
  std::optional<OwnedStream> gpu_stream_;
  std::mutex submit_mutex_;
  std::atomic<bool> is_closing_{false};

  std::mutex mutex_;
  std::deque<c10::intrusive_ptr<StreamWork>> queued_;
  std::deque<c10::intrusive_ptr<TransferWork>> transfers_;
};

}  // namespace rankfold::pytorch
