// Benchmark output: the HCCL Test table, which `rankfold bench` extends with columns and findings.
#pragma once

#include "bench/job.h"
#include "bench/options.h"

namespace rankfold::bench {

// Formats the HCCL Test columns of `row`, without a newline.
std::string format_hccl_row(const results::Row& row);

// Exists only on the root rank.
class Table {
 public:
  Table(const Options& options, const SizeSweep& sizes) : options_(options), sizes_(sizes) {}

  void start(const results::Run& run);
  void show_progress(size_t bytes, int call);
  void show_progress(const results::SoakTotals& soak);
  void add(const results::Run& run, const results::Row& row);
  void finish(const results::Run& run);

 private:
  void print(const std::string& text);
  void clear_progress();

  const Options& options_;
  const SizeSweep& sizes_;
  bool shows_progress_ = false;
  Clock::time_point last_progress_ = Clock::now();
  Clock::time_point last_soak_line_ = Clock::now();
};

}  // namespace rankfold::bench
