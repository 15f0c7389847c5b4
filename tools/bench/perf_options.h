// The command line and variables of nccl-tests' *_perf programs.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "rankfold/rankfold.h"
#include "results/test_info.h"

namespace rankfold::bench {

enum PerfStatus : int {
  kPerfSuccess = 0,
  kPerfInternalError = 1,
  kPerfLibraryError = 3,
  kPerfTimeout = 4,
  kPerfNotImplemented = 5,
  kPerfInvalidUsage = 6,
  kPerfBadResults = 7,
  kPerfBadSize = 255,
};

template <class T>
struct Named {
  std::string name;
  T value;
};

struct PerfOptions {
  enum Average : int { kRankZero, kMean, kMin, kMax };
  enum Blocking : int { kNever, kWaitAndBarrier, kWait, kWaitAndBarrierPerIteration };

  const results::TestInfo* test = nullptr;
  size_t min_bytes = 0;
  size_t max_bytes = 0;
  size_t step_bytes = 0;
  size_t step_factor = 1;
  int threads = 1;
  int devices_per_thread = 1;
  int iterations = 20;
  int warmups = 1;
  int calls_per_group = 1;
  int cycles = 1;  // 0: unlimited
  int checks = 1;
  std::vector<Named<rankfold_type>> types;
  std::vector<Named<rankfold_op>> ops;
  int root = 0;  // -1: every rank
  int average = kMean;
  int blocking = kNever;
  int uses_null_stream = 0;
  int timeout_seconds = 0;
  int graph_launches = 0;
  int shows_cpu_time = 0;
  int shows_timestamps = 0;
  int shows_memory = 0;
  int misalignment = 0;
  int times_each_iteration = 0;
  int skipped_iterations = 0;
  std::optional<std::string> json;  // Empty: standard output.

  std::optional<int> first_device;
  std::optional<double> min_bus_bandwidth;
  char split_operator = '&';
  unsigned long split_operand = 0;

  std::string program() const { return std::string(test->name) + "_perf"; }
  int ranks_per_process() const { return threads * devices_per_thread; }
  bool is_split() const { return split_operator != '&' || split_operand != 0; }
  int get_group_index(int process) const;
  size_t get_next_size(size_t bytes) const;
};

// Returns the options, or the exit status if the program must exit.
std::variant<PerfOptions, int> parse_perf_options(const results::TestInfo& test, int argc, char** argv);

}  // namespace rankfold::bench
