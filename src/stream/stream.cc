#include "stream/stream.h"

#include <algorithm>
#include <format>

#include "util/log.h"

namespace rankfold {
namespace {

using namespace std::chrono_literals;

// The progress thread polls a busy stream, because waking it for each call would cost more than most calls
// do. The poll interval doubles while it finds no work. On an idle or offloaded stream it parks until
// notified.
constexpr Clock::duration kMinPollInterval = 50us;
constexpr Clock::duration kMaxPollInterval = 4ms;
constexpr Clock::duration kParkTimeout = 1s;

}  // namespace

void Stream::throw_enqueue_error() const {
  if (is_inherited())
    throw_invalid_argument("this stream belongs to the parent of this forked process; create a new one");
  throw_invalid_argument("the stream has reached the limit of {} queued tasks; synchronize it",
                         kMaxQueuedTasks);
}

bool Stream::swap_queues() {
  const std::lock_guard lock(queue_mutex_);
  std::swap(running_tasks_, queued_tasks_);
  ++swap_count_;
  has_running_tasks_ = true;
  queued_count_ = 0;
  return true;
}

void Stream::end_submission(bool has_progress_lock, bool is_queued) {
  if (is_queued) {
    queued_count_ = queued_tasks_.size();
    queue_mutex_.unlock();
  }
  if (!has_progress_lock) return wake_progress_thread();
  const ProgressLockGuard guard(*this);
  for (size_t previous_size = 0; fetch_tasks() && previous_size != running_tasks_.size();) {
    previous_size = running_tasks_.size();
    running_tasks_.advance(error_);
    if (running_tasks_.empty()) previous_size = 0;
  }
}

void Stream::progress_once() {
  if (!is_offloaded() && has_work() && try_lock_progress()) end_submission(true, false);
}

// Returns false if `is_done` became true, or `backoff` expired, before this thread acquired the lock.
bool Stream::wait_for_progress_lock(Backoff& backoff, auto is_done) {
  if (!is_offloaded() && try_lock_progress()) return true;
  ++waiter_count_;
  bool has_lock = false;
  while (!is_done()) {
    has_lock = (!is_offloaded() || !has_work()) && !is_progress_locked_ && try_lock_progress();
    if (has_lock || backoff.is_expired()) break;
    backoff.pause(waiter_event_, true);
  }
  --waiter_count_;
  backoff.reset();
  return has_lock;
}

bool Stream::synchronize(Clock::time_point deadline) {
  check_can_enqueue(0);
  // Avoids the progress lock, whose atomic exchange would wait for this core's pending stores.
  if (!has_work() && !has_error_) return true;
  // The tasks enqueued so far are running after at most one more swap. Stopping there keeps other threads
  // from extending this wait.
  const uint64_t last_swap = queued_count_ > 0 ? swap_count_ + 1 : swap_count_.load();
  Backoff backoff(deadline);
  if (!wait_for_progress_lock(backoff, [] { return false; })) return false;
  const ProgressLockGuard guard(*this);
  while (running_tasks_.empty() ? swap_count_ < last_swap && fetch_tasks() : swap_count_ <= last_swap) {
    if (backoff.is_expired() && !running_tasks_.advance(error_)) return false;
    if (!running_tasks_.empty()) running_tasks_.advance_or_pause(error_, backoff);
  }
  if (error_) throw Error(*std::exchange(error_, std::nullopt));
  return true;
}

bool Stream::wait_until(const std::function<bool()>& is_done, Clock::time_point deadline) {
  check_can_enqueue(0);
  Backoff backoff(deadline);
  while (!is_done() && wait_for_progress_lock(backoff, std::cref(is_done))) {
    const ProgressLockGuard guard(*this);
    while (!is_done() && fetch_tasks()) {
      running_tasks_.advance_or_pause(error_, backoff);
      waiter_event_.notify();  // Another waiter's condition may have become true.
      if (backoff.is_expired()) break;
    }
    if (backoff.is_expired()) break;
  }
  return is_done();
}

void Stream::enqueue_task(Task::Kind kind, auto initialize) {
  check_can_enqueue(1);
  const Submission submission(*this);
  Task& task = submission.list().append();
  task.kind = kind;
  initialize(task);
}

void Stream::enqueue_callback(rankfold_callback callback, void* argument) {
  enqueue_task(Task::Kind::callback, [&](Task& task) {
    task.callback = callback;
    task.callback_argument = argument;
  });
}

void Stream::enqueue_event_record(const std::shared_ptr<Stream>& stream,
                                  const std::shared_ptr<Event>& event) {
  stream->enqueue_task(Task::Kind::event_record, [&](Task& task) {
    task.event = event;
    task.event_generation = event->add_record(stream);
  });
}

void Stream::enqueue_event_wait(const std::shared_ptr<Event>& event) {
  enqueue_task(Task::Kind::event_wait, [&](Task& task) {
    task.event = event;
    task.event_generation = event->add_wait();
  });
}

void Stream::enqueue_progress_task(ProgressTask& task) {
  Submission(*this).list().append().init_as_progress_task(task);
}

void Stream::request_background_progress() {
  if (!has_work()) return;
  is_background_progress_requested_ = true;
  poll_event_.notify();
  wake_progress_thread();
}

void Stream::wake_progress_thread() {
  if (has_thread_.load(std::memory_order_relaxed)) return unpark_event_.notify();
  std::call_once(thread_start_flag_, [this] {
    try {
      progress_thread_.emplace("rankfold-stream", [this] { run_progress_thread(); });
    } catch (const std::system_error& error) {
      log_warning(
          std::format("cannot start a thread ({}), so a stream advances only while it is waited for; "
                      "raise `ulimit -u`",
                      error.what()));
    }
    has_thread_ = true;
  });
}

void Stream::stop_progress_thread() {
  is_stopping_ = true;
  poll_event_.notify();
  unpark_event_.notify();
  progress_thread_.reset();
}

bool Stream::progress_in_background() {
  const auto should_progress = [&] { return !is_stopping_ && (waiter_count_ == 0 || is_offloaded()); };
  if (!has_work() || !should_progress() || !try_lock_progress()) return false;
  const ProgressLockGuard guard(*this);
  Backoff backoff;
  if (!is_offloaded()) backoff.disable_yield();
  while (should_progress() && fetch_tasks()) {
    running_tasks_.advance_or_pause(error_, backoff);
    waiter_event_.notify();  // A thread may be waiting for an event that was just signaled.
  }
  return true;
}

void Stream::run_progress_thread() {
  Clock::duration poll_interval = kMinPollInterval;
  for (uint32_t last_unlock_count = unlock_count_; !is_stopping_;) {
    if (progress_in_background()) {
      poll_interval = kMinPollInterval;
      continue;
    }
    const bool is_idle = std::exchange(last_unlock_count, unlock_count_) == last_unlock_count &&
                         poll_interval == kMaxPollInterval;
    const bool should_park = is_idle || is_offloaded();
    FutexEvent& wake_event = should_park ? unpark_event_ : poll_event_;
    const uint32_t armed = wake_event.arm();
    if (is_background_progress_requested_.exchange(false)) continue;
    if (!is_stopping_) wake_event.sleep(armed, should_park ? kMinPollInterval : poll_interval);
    if (should_park && !is_stopping_ && (is_progress_locked_ || !has_work()))
      wake_event.sleep(armed, kParkTimeout);
    poll_interval = should_park && wake_event.was_notified_since(armed)
                        ? kMinPollInterval
                        : std::min(2 * poll_interval, kMaxPollInterval);
  }
}

}  // namespace rankfold
