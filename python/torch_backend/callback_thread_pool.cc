#include "torch_backend/callback_thread_pool.h"

#include "rankfold/detail/work_queue.hpp"

namespace rankfold::pytorch {
namespace {

constexpr detail::WorkQueue::Options kQueueOptions{.thread_name = "rankfold-future", .max_thread_count = 32};

// Never destroyed, because a callback may still be blocked at exit. A forked child inherits no threads, so it
// gets a new queue.
detail::WorkQueue* queue = [] {
  pthread_atfork(nullptr, nullptr, [] { queue = new detail::WorkQueue(kQueueOptions); });
  return new detail::WorkQueue(kQueueOptions);
}();

}  // namespace

void run_on_callback_thread(std::function<void()> job) { queue->push(std::move(job)); }

void shut_down_callback_threads(std::chrono::seconds timeout) { queue->stop(timeout); }

}  // namespace rankfold::pytorch
