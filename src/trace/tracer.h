// Records a rank's calls and steps in the "rankfold-rank-trace" file format.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "executor/executor.h"
#include "trace/trace_file.h"
#include "util/process.h"

namespace rankfold {

// Traces all communicators of this process whose settings name no trace directory. An empty `directory` stops
// that.
void set_process_trace_directory(const std::string& directory);

// One rank's trace of one communicator.
class Tracer {
 public:
  // Adds 1 to `observer_count` while tracing is on.
  Tracer(const shm::RankIdentity& identity, const Settings& settings, std::atomic<int>& observer_count);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer();

  bool is_on() const { return is_on_; }

 private:
  friend class TracedCall;
  friend void set_process_trace_directory(const std::string& directory);
  using ShapeKey = std::tuple<std::array<uint64_t, 2>, bool>;

  void set_directory(const std::string& directory);
  size_t get_shape_index(const CollectiveArgs& call, const Plan& plan);

  uint32_t fork_generation_ = fork_generation;
  shm::RankIdentity identity_;
  std::string id_;
  std::atomic<int>& observer_count_;
  std::atomic<bool> is_on_{false};

  std::mutex mutex_;
  std::optional<TraceFile> file_;
  std::map<ShapeKey, size_t> shape_indices_;
  uint64_t call_count_ = 0;
  uint64_t first_call_in_file_ = 0;
};

// Traces one call. Construct it just after Executor::start().
class TracedCall {
 public:
  TracedCall(Tracer& tracer, uint64_t sequence_number, const CollectiveArgs& call, const Executor& executor);
  // Replaces Executor::poll().
  Progress poll(Executor& executor);
  void end(bool has_succeeded);

 private:
  struct PendingStep {
    size_t index;
    size_t bytes;
  };
  void start_round(const Executor& executor, int64_t now);
  void write(std::string_view line) const;

  Tracer& tracer_;
  uint64_t call_index_;
  std::pair<size_t, size_t> round_;  // The slice, and the round in it.
  int64_t round_start_ = 0;
  std::vector<PendingStep> pending_steps_;
};

}  // namespace rankfold
