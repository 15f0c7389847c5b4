#pragma once

#include <atomic>

#include "rankfold/detail/work_queue.hpp"
#include "rankfold/ops.hpp"
#include "settings.h"

namespace rankfold::ops {

struct Stream::State {
  explicit State(bool may_queue);
  // Whether an operation's setup should run on the worker thread instead of the caller.
  bool should_defer_setup() const {
    return queue && settings.task_queue == TaskQueueLevel::low_latency && queue->is_idle();
  }
  // Runs `task` on the worker thread, or immediately if there is no queue.
  void submit(std::function<void()> task);
  // Grows the stream's workspace to at least `bytes`. Only the launching thread may call it.
  std::span<std::byte> reserve_workspace(size_t bytes);

  const Settings settings = Settings::load();
  std::atomic<uint64_t> kernels{0};
  std::atomic<uint64_t> setups_on_queue{0};
  std::atomic<uint64_t> synchronizations{0};

  std::vector<std::byte, HeapAllocator<std::byte>> workspace;
  OwnedStream communication;
  std::unique_ptr<detail::WorkQueue> queue;  // Null if the caller launches the kernels.
};

}  // namespace rankfold::ops
