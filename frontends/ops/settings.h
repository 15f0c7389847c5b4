#pragma once

#include <string>

#include "workspace.h"

namespace rankfold::ops {

// The values of RANKFOLD_OPS_TASK_QUEUE.
enum class TaskQueueLevel {
  disabled,    // The caller launches the kernels.
  enabled,     // A worker thread launches them.
  low_latency  // Also, the worker does the setup when it is idle, and both threads spin before they sleep.
};

// The RANKFOLD_OPS_* settings. setting_rows.inc declares and documents them.
struct Settings {
  // Reads the current environment. Throws if a value is invalid.
  static Settings load();

  TaskQueueLevel task_queue;
  bool launch_blocking;
  bool sync_every_kernel;
  bool sync_every_runner;
  bool sync_every_operation;
  size_t local_cache_capacity;
  size_t global_cache_capacity;
  AllocationPolicy workspace_policy;
  bool compare_tiling;
  bool shuffle_k;
  bool quantize_symmetric;
  std::string comm_id;
  std::string name_suffix;
};

}  // namespace rankfold::ops
