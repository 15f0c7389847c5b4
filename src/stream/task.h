// Deferred work, held by a stream or a group.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "comm/request.h"
#include "stream/event.h"

namespace rankfold {

// A multi-step operation of a higher layer that a TaskList can progress.
class ProgressTask {
 public:
  virtual ~ProgressTask() = default;
  // `expired_backoff` is not null if a watchdog check is due. An exception ends the task.
  virtual Progress poll(const Backoff* expired_backoff) = 0;
  // As Communicator::pause().
  virtual bool pause(Backoff& backoff) const = 0;
};

// Polls `request`, or runs its watchdog check if `expired_backoff` is not null.
inline Progress poll_or_check(Request& request, const Backoff* expired_backoff) {
  return expired_backoff != nullptr ? request.check_watchdog(*expired_backoff) : request.poll();
}

// Copies the variable-count blocks of `args` to `storage`, and points `args` at the copies.
void copy_blocks(CollectiveArgs& args, std::vector<Block>& storage);

struct Task {
  enum class Kind : uint8_t { request, callback, event_record, event_wait, progress_task };

  // Call it after filling in `request`. Variable-count blocks are copied into the task.
  void init_as_request() {
    kind = Kind::request;
    if (request.args().signature.has_variable_counts) copy_blocks(request.args(), blocks);
  }
  void init_as_progress_task(ProgressTask& task) {
    kind = Kind::progress_task;
    progress_task = &task;
  }

  Kind kind = Kind::request;
  bool ends_batch = true;  // The tasks of a batch progress concurrently; batches run in order.
  bool is_done = false;
  Request request;
  std::vector<Block> blocks;
  rankfold_callback callback = nullptr;
  void* callback_argument = nullptr;
  std::shared_ptr<Event> event;
  uint64_t event_generation = 0;
  ProgressTask* progress_task = nullptr;
};

// A FIFO of tasks. It reuses their storage, so it does not allocate in the steady state.
class TaskList {
 public:
  bool empty() const { return first_ == end_; }
  size_t size() const { return end_ - first_; }
  std::span<Task> tasks() { return {tasks_.data() + first_, size()}; }
  void clear() { first_ = end_ = 0; }

  // The task that append() will add. Fill it in first if doing so can throw.
  Task& reserve_task() {
    if (end_ == tasks_.size()) tasks_.emplace_back();
    return tasks_[end_];
  }
  Task& append() {
    Task& task = reserve_task();
    ++end_;
    task.ends_batch = true;
    task.is_done = false;
    return task;
  }

  // Polls the first batch, and returns false if it made no progress. `error` keeps the first error.
  [[gnu::always_inline]] bool advance(std::optional<Error>& error, const Backoff* backoff = nullptr) {
    Task& task = tasks_[first_];
    if (task.kind != Task::Kind::request || !task.ends_batch || task.is_done)
      return advance_batch(error, nullptr);
    try {
      const Progress progress = task.request.poll(backoff);
      if (progress != Progress::finished) return progress == Progress::some;
    } catch (const Error& thrown) {
      if (!error) error = thrown;
    }
    if (++first_ == end_) clear();
    return true;
  }
  [[gnu::always_inline]] void advance_or_pause(std::optional<Error>& error, Backoff& backoff) {
    if (advance(error, &backoff)) return backoff.reset();
    if (size() > 1) prepost_sends();
    if (pause(backoff) && advance_batch(error, &backoff)) backoff.reset();
  }
  // Runs all tasks on this thread. Then throws the first error, which may be in `error` already.
  [[gnu::always_inline]] void run_all(std::optional<Error>& error) {
    for (Backoff backoff; !empty();) advance_or_pause(error, backoff);
    if (error) throw Error(*error);
  }

 private:
  // `expired_backoff` is not null if a watchdog check is due.
  bool advance_batch(std::optional<Error>& error, const Backoff* expired_backoff);
  // Sends the messages of the calls behind the first. On oversubscribed cores every wait costs a context
  // switch per rank, which several small calls then share.
  void prepost_sends();
  bool pause(Backoff& backoff) const;

  std::vector<Task> tasks_;
  size_t first_ = 0;
  size_t end_ = 0;
};

}  // namespace rankfold
