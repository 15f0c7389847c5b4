// The results of one benchmark run, from any supported program. The fields mirror the rankfold-bench format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/finding.h"

namespace rankfold::results {

inline constexpr size_t kMaxRows = 100'000;  // Limit per input file.

struct Times {
  double mean = 0;
  std::optional<double> min{}, p50{}, p90{}, p99{}, max{};

  // `samples` must not be empty.
  static Times from_samples(std::vector<double> samples);
};

// The call parameters other than the size.
struct Variant {
  std::optional<std::string> datatype{}, op{};
  std::optional<int> root{};
  std::optional<bool> in_place{};
};

struct Row {
  size_t bytes = 0;
  std::optional<size_t> count{};
  Variant variant{};  // Overrides of Run::variant.
  Times time_us{};
  double gb_per_s = 0;
  std::optional<double> bus_gb_per_s{};
  std::string check = "off";
  std::optional<std::string> algorithm{};
  std::optional<int> slowest_rank{};
  std::optional<size_t> sent_bytes{};
  std::optional<double> limit_us{}, share_of_limit{};

  void set_time(const Times& times, size_t payload_bytes);
  void set_check(bool is_correct) { check = is_correct ? "success" : "failed"; }
  void set_limit(double microseconds);
  bool has_failed() const { return check == "failed"; }
};

struct Link {
  double latency_us = 0;
  double gb_per_s = 0;
};

struct Pair {
  int from = 0;
  int to = 0;
  std::optional<double> latency_us{}, gb_per_s{};
};

struct RankInfo {
  int rank = 0;
  std::string host;
};

struct Outlier {
  size_t round = 0;
  size_t bytes = 0;
  double time_us = 0;
  double median_us = 0;
};

struct SoakTotals {
  size_t rounds = 0;
  double seconds = 0;
  size_t calls = 0;
  size_t failures = 0;
  size_t outliers = 0;
  std::vector<Outlier> worst_outliers;
  long memory_growth_bytes = 0;  // The maximum over ranks, measured from the end of the first round.
  long late_growth_bytes = 0;    // Growth of `growing_rank` in the second half of the soak.
  int growing_rank = 0;
};

struct Run {
  std::optional<std::string> name;      // Label in a report.
  std::optional<std::string> program;   // Such as all_reduce_perf.
  std::optional<std::string> rankfold;  // Rankfold version.
  std::optional<std::string> test, transport, memory;
  std::optional<int> ranks, hosts, iterations, warmups;
  std::optional<bool> queued;
  Variant variant;
  std::optional<Link> link;   // Measured during communicator initialization.
  std::optional<Link> limit;  // Measured before the sweep, or set by --link-rate.
  std::vector<RankInfo> members;
  std::vector<Pair> pairs;
  std::vector<Row> rows;
  std::optional<SoakTotals> soak;
  Findings findings;

  bool has_fault() const;
  Variant get_variant(const Row& row) const;
  // "rank 3 (host a)"
  std::string format_rank(int rank) const;
};

// "float sum root 0 in place"
std::string format_variant(const Variant& variant);
// "512 B", "8 KiB" or "1.5 MiB"
std::string format_size(size_t bytes);
// Returns the summary, evidence and fix, one line each.
std::string format_finding(const Finding& finding);

}  // namespace rankfold::results
