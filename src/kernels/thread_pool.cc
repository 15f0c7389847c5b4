#include "kernels/thread_pool.h"

#include <algorithm>

namespace rankfold {

ThreadPool::~ThreadPool() {
  is_stopping_ = true;
  work_arrived_.notify();
  workers_.clear();
}

void ThreadPool::run_parallel(Kernel kernel, const Operands& operands, size_t bytes) {
  const std::unique_lock lock(run_mutex_, std::try_to_lock);
  if (!lock) return run_with_copies(kernel, operands, 0, bytes);
  while (workers_.size() + 1 < thread_count_)
    workers_.emplace_back("rankfold-worker", [this] { run_worker(); });
  kernel_ = kernel;
  operands_ = &operands;
  bytes_ = bytes;
  unclaimed_chunks_ = unfinished_chunks_ = (bytes + kChunkBytes - 1) / kChunkBytes;
  work_arrived_.notify();
  // Chunks are claimed dynamically, so a worker that is slow to wake delays nothing.
  for (Backoff backoff; unfinished_chunks_ > 0;) {
    if (!run_next_chunk()) backoff.pause(work_finished_, false);
  }
}

bool ThreadPool::run_next_chunk() {
  size_t remaining = unclaimed_chunks_;
  while (remaining > 0 && !unclaimed_chunks_.compare_exchange_weak(remaining, remaining - 1)) {
  }
  if (remaining == 0) return false;
  const size_t begin = round_up(bytes_, kChunkBytes) - remaining * kChunkBytes;
  run_with_copies(kernel_, *operands_, begin, std::min(begin + kChunkBytes, bytes_));
  if (--unfinished_chunks_ == 0) work_finished_.notify();
  return true;
}

void ThreadPool::run_worker() {
  const StandardFloatMode float_mode;
  for (Backoff backoff; !is_stopping_;) {
    if (run_next_chunk()) {
      backoff.reset();
    } else {
      backoff.pause(work_arrived_, true);
    }
  }
}

}  // namespace rankfold
