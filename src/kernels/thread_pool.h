#pragma once

#include <atomic>
#include <cstddef>
#include <list>
#include <mutex>

#include "kernels/float_mode.h"
#include "kernels/kernels.h"
#include "util/backoff.h"
#include "util/process.h"

namespace rankfold {

// A fork-join pool: splits one large kernel call between the caller and worker threads, which start on first
// use.
class ThreadPool {
 public:
  static constexpr size_t kChunkBytes = 128 * kKiB;
  static constexpr size_t kMinParallelBytes = 4 * kChunkBytes;

  explicit ThreadPool(size_t thread_count) : thread_count_(thread_count) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  size_t thread_count() const { return thread_count_; }
  void run(Kernel kernel, const Operands& operands, size_t bytes) {
    const StandardFloatMode float_mode;
    if (bytes < kMinParallelBytes || thread_count_ == 1) return run_with_copies(kernel, operands, 0, bytes);
    run_parallel(kernel, operands, bytes);
  }

 private:
  void run_parallel(Kernel kernel, const Operands& operands, size_t bytes);
  bool run_next_chunk();
  void run_worker();

  size_t thread_count_;
  std::mutex run_mutex_;
  Kernel kernel_ = nullptr;
  const Operands* operands_ = nullptr;
  size_t bytes_ = 0;
  std::atomic<size_t> unclaimed_chunks_{0};
  std::atomic<size_t> unfinished_chunks_{0};
  std::atomic<bool> is_stopping_{false};
  FutexEvent work_arrived_;
  FutexEvent work_finished_;
  std::list<BackgroundThread> workers_;
};

}  // namespace rankfold
