// A FIFO of tasks that worker threads run, for the front ends. It is not part of the public API.
//
// A rankfold_stream cannot replace it: a stream runs callbacks on whichever thread submits to it or waits for
// it, whereas push() returns without running a task.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace rankfold::detail {

class WorkQueue {
 public:
  struct Options {
    const char* thread_name;
    // A thread is started when a task would otherwise wait. With 1, tasks run in order.
    size_t max_thread_count = 1;
    // push() blocks while this many tasks are queued or running.
    size_t max_task_count = SIZE_MAX;
    // How long a producer or a worker spins before it sleeps.
    std::chrono::microseconds spin_duration{0};
  };

  explicit WorkQueue(const Options& options) : options_(options) {}
  // Runs the queued tasks first.
  ~WorkQueue() {
    std::unique_lock lock(mutex_);
    is_closing_ = true;
    lock.unlock();
    task_queued_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void push(std::function<void()> task) {
    const auto lock = wait_until(task_completed_, [&] { return pending_count_ < options_.max_task_count; });
    if (is_stopped_) return;
    if (threads_.size() <= pending_count_ && threads_.size() < options_.max_thread_count)
      threads_.emplace_back([this] { run_worker(); });
    tasks_.push_back(std::move(task));
    ++pending_count_;
    ++queued_count_;
    task_queued_.notify_one();
  }

  bool is_idle() const { return pending_count_ == 0; }

  // Waits for all tasks, and rethrows the first exception. With one thread, the tasks queued between that
  // exception and this call are skipped, because they may depend on the failed one.
  void drain() {
    const auto lock = wait_until(task_completed_, [&] { return is_idle(); });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

  // Waits up to `timeout` for all tasks. Those that have not started by then never run.
  void stop(std::chrono::seconds timeout) {
    std::unique_lock lock(mutex_);
    task_completed_.wait_for(lock, timeout, [&] { return is_idle(); });
    is_stopped_ = true;
  }

 private:
  // `is_ready` reads only atomics, because the spin loop calls it without the lock.
  std::unique_lock<std::mutex> wait_until(std::condition_variable& condition, const auto& is_ready) {
    using Clock = std::chrono::steady_clock;
    if (options_.spin_duration.count() > 0) {
      const auto deadline = Clock::now() + options_.spin_duration;
      while (!is_ready() && Clock::now() < deadline) std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    condition.wait(lock, is_ready);
    return lock;
  }

  void run_worker() {
    pthread_setname_np(pthread_self(), options_.thread_name);
    const auto has_task = [&] { return queued_count_ > 0 && !is_stopped_; };
    while (true) {
      std::unique_lock lock = wait_until(task_queued_, [&] { return has_task() || is_closing_; });
      if (!has_task()) return;
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      --queued_count_;
      const bool should_skip = error_ != nullptr && options_.max_thread_count == 1;
      lock.unlock();
      std::exception_ptr error;
      try {
        if (!should_skip) task();
      } catch (...) {
        error = std::current_exception();
      }
      task = nullptr;  // Its captures' destructors may block.
      lock.lock();
      if (!error_) error_ = error;
      error = nullptr;  // Under the lock, since drain() may rethrow it as soon as that is released.
      --pending_count_;
      task_completed_.notify_all();
    }
  }

  const Options options_;
  std::mutex mutex_;
  std::condition_variable task_queued_;
  std::condition_variable task_completed_;
  std::deque<std::function<void()>> tasks_;
  std::atomic<size_t> queued_count_{0};
  std::atomic<size_t> pending_count_{0};  // Queued or running.
  std::atomic<bool> is_stopped_{false};
  std::atomic<bool> is_closing_{false};
  std::exception_ptr error_;
  std::vector<std::thread> threads_;
};

}  // namespace rankfold::detail
