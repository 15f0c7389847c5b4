#pragma once

#include <map>
#include <random>

#include "bench/job.h"
#include "bench/options.h"

namespace rankfold::bench {

// Aggregates the rounds of a soak test. It allocates nothing after the first round, since that would count as
// memory growth.
class Soak {
 public:
  Soak(const Options& options, const Comm& comm) : options_(options), comm_(comm) {}

  void add(const results::Row& row, size_t payload_bytes, const std::vector<double>& microseconds);
  // Collective. Returns true if another round follows.
  bool end_round();

  const results::SoakTotals& totals() const { return totals_; }
  std::vector<results::Row> rows() const;

 private:
  struct SizeStatistics {
    results::Row worst_round;
    size_t payload_bytes = 0;
    bool has_failed = false;
    size_t calls = 0;
    double total_us = 0;
    double min_us = 0;
    double max_us = 0;
    std::array<double, 1024> reservoir{};  // A uniform random sample of the call times.

    results::Times get_times() const;
  };

  void record_outlier(const results::Outlier& call);
  void record_memory(const std::vector<long>& resident, double progress);

  const Options& options_;
  const Comm& comm_;
  Clock::time_point start_ = Clock::now();
  std::mt19937_64 random_;
  std::map<size_t, SizeStatistics> sizes_;
  std::vector<long> resident_at_first_;  // Indexed by rank.
  std::vector<long> resident_at_half_;
  results::SoakTotals totals_;
};

}  // namespace rankfold::bench
