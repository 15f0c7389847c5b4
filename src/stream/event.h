#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "util/backoff.h"
#include "util/error.h"

namespace rankfold {

class Stream;

// Marks a point in a stream, like a CUDA event. Each record has a generation, counted from 1. A wait is bound
// to a generation when it is enqueued.
class Event {
 public:
  struct Record {
    uint64_t generation = 0;  // 0 if the event is new or has been reset.
    std::shared_ptr<Stream> stream;
  };

  // Both return the generation of the new record or wait.
  uint64_t add_record(const std::shared_ptr<Stream>& stream);
  uint64_t add_wait();
  void reset();
  Record get_latest_record() const;

  void signal_event(uint64_t generation, const std::optional<Error>& error);
  bool is_signaled(uint64_t generation) const {
    return signaled_generation_.load(std::memory_order_acquire) >= generation;
  }
  // The time of the latest signal. Throws the error that the stream had then, or RANKFOLD_BUSY if
  // `generation` is not signaled.
  Clock::time_point get_signal_time(uint64_t generation) const;
  FutexEvent& wake_event() { return wake_event_; }

  // Progresses the recording stream once, and returns get_signal_time() of the latest record.
  Clock::time_point query() const;
  // Progresses the recording stream until the latest record, if any, is signaled. Throws the stream's error.
  void synchronize() const;

 private:
  mutable std::mutex mutex_;
  uint64_t recorded_generation_ = 0;
  uint64_t awaited_generation_ = 0;
  uint64_t reset_generation_ = 0;  // Records up to this one do not satisfy new waits.
  std::weak_ptr<Stream> stream_;
  Clock::time_point signal_time_;
  std::optional<Error> error_;
  std::atomic<uint64_t> signaled_generation_{0};
  FutexEvent wake_event_;
};

}  // namespace rankfold
