#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "stream/task.h"

namespace rankfold {

// An ordered queue of tasks, run by whichever thread holds the progress lock. A thread that waits for the
// stream takes that lock. The progress thread takes it only if no thread waits, and releases it to a waiter.
class Stream {
 public:
  static constexpr size_t kMaxQueuedTasks = size_t{1} << 20;

  Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Whether this process is a forked child of the one that created the stream.
  bool is_inherited() const { return fork_generation_ != fork_generation; }
  // Throws unless `task_count` more tasks can be enqueued. Call it before any irreversible step, such as
  // assigning a sequence number.
  void check_can_enqueue(size_t task_count) const {
    if (is_inherited() || queued_count_.load(std::memory_order_relaxed) + task_count > kMaxQueuedTasks)
      throw_enqueue_error();
  }

  // A scope in which tasks are appended to list(). The destructor progresses them without blocking.
  class Submission {
   public:
    explicit Submission(Stream& stream)
        : stream_(stream), has_progress_lock_(!stream.is_offloaded() && stream.try_lock_progress()) {
      is_queued_ = !has_progress_lock_ || !stream.running_tasks_.empty() ||
                   stream.queued_count_.load(std::memory_order_relaxed) > 0;
      if (is_queued_) stream.queue_mutex_.lock();
    }
    Submission(const Submission&) = delete;
    Submission& operator=(const Submission&) = delete;
    ~Submission() { stream_.end_submission(has_progress_lock_, is_queued_); }
    TaskList& list() const { return is_queued_ ? stream_.queued_tasks_ : stream_.running_tasks_; }

   private:
    Stream& stream_;
    bool has_progress_lock_;
    bool is_queued_;
  };

  void enqueue_callback(rankfold_callback callback, void* argument);
  static void enqueue_event_record(const std::shared_ptr<Stream>& stream,
                                   const std::shared_ptr<Event>& event);
  void enqueue_event_wait(const std::shared_ptr<Event>& event);
  void enqueue_progress_task(ProgressTask& task);

  // While a stream is offloaded, only its progress thread runs tasks.
  void set_offloaded(bool is_offloaded) { is_offloaded_.store(is_offloaded, std::memory_order_relaxed); }
  // Progresses the stream without blocking, unless another thread holds the progress lock.
  void progress_once();
  // Waits for the tasks enqueued so far. Returns false at `deadline`. Throws and clears the first error.
  bool synchronize(Clock::time_point deadline);
  // Progresses the stream until `is_done`, which one of its tasks must make true. Returns false at
  // `deadline`.
  bool wait_until(const std::function<bool()>& is_done, Clock::time_point deadline);
  // Makes the progress thread start on the pending tasks now, instead of at its next poll.
  void request_background_progress();
  void stop_progress_thread();

 private:
  // Releases the progress lock, which the thread already holds.
  class ProgressLockGuard {
   public:
    explicit ProgressLockGuard(Stream& stream) : stream_(stream) {}
    ProgressLockGuard(const ProgressLockGuard&) = delete;
    ProgressLockGuard& operator=(const ProgressLockGuard&) = delete;
    ~ProgressLockGuard() { stream_.unlock_progress(); }

   private:
    Stream& stream_;
  };

  void enqueue_task(Task::Kind kind, auto initialize);
  void end_submission(bool has_progress_lock, bool is_queued);
  bool is_offloaded() const { return is_offloaded_.load(std::memory_order_relaxed); }
  bool try_lock_progress() { return !is_progress_locked_.exchange(true, std::memory_order_acquire); }
  bool wait_for_progress_lock(Backoff& backoff, auto is_done);
  void unlock_progress() {
    const bool has_running_tasks = !running_tasks_.empty();
    has_error_.store(error_.has_value(), std::memory_order_relaxed);
    has_running_tasks_.store(has_running_tasks, std::memory_order_release);
    unlock_count_.store(unlock_count_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    is_progress_locked_.store(false, std::memory_order_release);
    waiter_event_.notify();
    if (has_running_tasks || queued_count_.load(std::memory_order_relaxed) > 0) wake_progress_thread();
  }
  bool has_work() const { return queued_count_ > 0 || has_running_tasks_; }
  // Refills running_tasks_ if it is empty. Returns false if there is no task.
  bool fetch_tasks() {
    return !running_tasks_.empty() || (queued_count_.load(std::memory_order_relaxed) > 0 && swap_queues());
  }
  bool swap_queues();
  [[noreturn]] void throw_enqueue_error() const;
  void wake_progress_thread();
  void run_progress_thread();
  bool progress_in_background();

  uint32_t fork_generation_ = fork_generation;
  std::atomic<bool> is_progress_locked_{false};
  std::atomic<bool> is_offloaded_{false};
  // These two mirror running_tasks_ and error_ for threads without the progress lock.
  std::atomic<bool> has_running_tasks_{false};
  std::atomic<bool> has_error_{false};
  std::atomic<uint32_t> waiter_count_{0};
  std::atomic<uint32_t> unlock_count_{0};  // Tells the progress thread whether the stream is in use.
  FutexEvent waiter_event_;                // Notified when the lock is released or a task has progressed.
  FutexEvent unpark_event_;                // Notified when tasks are left pending.

  // Guarded by the progress lock.
  TaskList running_tasks_;
  std::optional<Error> error_;

  std::mutex queue_mutex_;
  TaskList queued_tasks_;
  std::atomic<size_t> queued_count_{0};
  std::atomic<uint64_t> swap_count_{0};

  std::once_flag thread_start_flag_;
  std::atomic<bool> has_thread_{false};
  std::atomic<bool> is_stopping_{false};
  std::atomic<bool> is_background_progress_requested_{false};
  FutexEvent poll_event_;  // Ends the progress thread's sleep between polls.
  std::optional<BackgroundThread> progress_thread_;
};

}  // namespace rankfold
