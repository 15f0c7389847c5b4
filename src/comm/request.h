#pragma once

#include "comm/communicator.h"

namespace rankfold {

// One collective or point-to-point call in progress on a communicator.
//
// poll() and check_watchdog() throw the communicator's error. Once one of them has thrown or returned
// Progress::finished, the request is over and another thread may destroy the communicator.
class Request {
 public:
  Request() = default;
  Request(Communicator& communicator, const CollectiveArgs& args)
      : communicator_(&communicator), queue_(&communicator.get_queue(args.signature)), args_(args) {}

  CollectiveArgs& args() { return args_; }
  const CollectiveArgs& args() const { return args_; }
  Communicator& communicator() const { return *communicator_; }

  // Initializes a request whose args() were written in place.
  void bind(Communicator& communicator, OrderingQueue& queue) {
    communicator_ = &communicator;
    queue_ = &queue;
    is_running_ = is_recorded_ = false;
  }
  // Not an atomic addition: the user has to serialize the calls that share a queue anyway.
  void assign_sequence_number() {
    sequence_number_ = queue_->issued_count.load(std::memory_order_relaxed) + 1;
    queue_->issued_count.store(sequence_number_, std::memory_order_relaxed);
  }
  // Writes the flight record before any call of a group starts. Recording a point-to-point call is an atomic
  // addition, which would otherwise wait for the stores of the preceding send.
  void record_early() {
    is_recorded_ = is_next_in_order();
    if (is_recorded_) communicator_->flight_recorder().record_call(get_sequenced_call());
  }
  // With `backoff` it may spin for a message, so pass one only if the thread has no other work.
  Progress poll(const Backoff* backoff = nullptr);
  // Call it instead of poll() after pause() has returned true.
  Progress check_watchdog(const Backoff& backoff);
  bool pause(Backoff& backoff) const { return communicator_->pause(backoff); }

  // The number of later calls in this queue that have already sent their messages.
  size_t preposted_count() const { return queue_->executor.preposted_count(); }
  // While this call waits, tries to send the message of `later`, which must follow the preposted calls.
  bool prepost_send(const Request& later);
  // Whether the call has started and is not instrumented.
  bool is_running() const { return is_running_; }

  // Assigns a sequence number, and returns when the call has completed.
  void run();
  // Ends the call if it has not ended. The communicator must have failed, and the call be next in order.
  void cancel();

 private:
  SequencedCall get_sequenced_call() const { return {sequence_number_, args_.signature}; }
  bool is_next_in_order() const {
    return queue_->completed_count.load(std::memory_order_acquire) + 1 == sequence_number_;
  }
  void start();
  // A call is instrumented while it is logged, traced or blocked. It then has is_running_ false and keeps the
  // CallLogger active, so that poll() reaches this function with no extra branch on the fast path.
  Progress poll_instrumented();
  void begin_instrumentation();
  void end_instrumentation(bool has_succeeded);
  void mark_complete();
  // Fails the communicator with the current exception, ends the call and throws the communicator's error.
  [[noreturn]] void handle_exception();

  Communicator* communicator_ = nullptr;
  OrderingQueue* queue_ = nullptr;
  uint64_t sequence_number_ = 0;
  bool is_running_ = false;
  bool is_recorded_ = false;
  bool is_instrumented_ = false;
  CollectiveArgs args_;
};

[[gnu::always_inline]] inline void Request::start() {
  is_running_ = true;
  Communicator& communicator = *communicator_;
  communicator.error_state().throw_if_failed();
  if (!is_recorded_) communicator.flight_recorder().record_call(get_sequenced_call());
  communicator.flight_recorder().add_input_bytes(args_.input_bytes);
  queue_->executor.start(args_, sequence_number_);
}

[[gnu::always_inline]] inline Progress Request::poll(const Backoff* backoff) {
  if (!is_running_ && !is_next_in_order()) return Progress::none;
  try {
    if (!is_running_) {
      if (communicator_->call_logger().is_active()) [[unlikely]] {
        return poll_instrumented();
      }
      start();
    }
    const Progress progress = queue_->executor.poll(
        backoff != nullptr ? backoff->get_spin_count(communicator_->is_oversubscribed()) : 0);
    if (progress == Progress::finished) mark_complete();
    return progress;
  } catch (...) {
    handle_exception();
  }
}

inline void Request::mark_complete() {
  // Another thread may be waiting to start the next call. The store comes last, as the communicator may be
  // destroyed after it.
  if (queue_->issued_count.load(std::memory_order_relaxed) != sequence_number_)
    communicator_->error_state().local_state().wake_event.notify();
  queue_->completed_count.store(sequence_number_, std::memory_order_release);
}

}  // namespace rankfold
