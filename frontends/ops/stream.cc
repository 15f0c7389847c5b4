#include "stream.h"

#include <omp.h>

namespace rankfold::ops {

Stream::State::State(bool may_queue) {
  if (!may_queue || settings.launch_blocking || settings.task_queue == TaskQueueLevel::disabled) return;
  const std::chrono::microseconds spin_duration(settings.task_queue == TaskQueueLevel::low_latency ? 200 : 0);
  queue = std::make_unique<detail::WorkQueue>(detail::WorkQueue::Options{
      .thread_name = "rankfold-ops", .max_task_count = 4096, .spin_duration = spin_duration});
}

void Stream::State::submit(std::function<void()> task) {
  if (!queue) return task();
  queue->push([task = std::move(task), threads = omp_get_max_threads()] {
    omp_set_num_threads(threads);  // OpenMP's thread count is per thread.
    task();
  });
}

std::span<std::byte> Stream::State::reserve_workspace(size_t bytes) {
  if (workspace.size() < bytes) {
    workspace = decltype(workspace)();
    workspace.resize(bytes + bytes / 8);
  }
  return workspace;
}

Stream::Stream(bool may_queue) : state_(std::make_unique<State>(may_queue)) {}

Stream::~Stream() = default;

void Stream::synchronize() {
  ++state_->synchronizations;
  if (state_->queue) state_->queue->drain();
}

Stream::Statistics Stream::statistics() const {
  return {state_->queue ? state_->kernels.load() : 0, state_->setups_on_queue, state_->synchronizations};
}

}  // namespace rankfold::ops
