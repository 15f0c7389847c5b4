#include "bench/soak.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace rankfold::bench {
namespace {

constexpr size_t kMaxOutliers = 5;
constexpr double kOutlierFactor = 10;
constexpr double kMinOutlierUs = 1000;

long get_resident_bytes() {
  long pages = 0;
  long resident = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

}  // namespace

results::Times Soak::SizeStatistics::get_times() const {
  results::Times all = results::Times::from_samples(
      {reservoir.begin(), reservoir.begin() + std::min(calls, reservoir.size())});
  all.mean = total_us / static_cast<double>(calls);
  all.min = min_us;
  all.max = max_us;
  return all;
}

void Soak::add(const results::Row& row, size_t payload_bytes, const std::vector<double>& microseconds) {
  SizeStatistics& statistics = sizes_[row.bytes];
  if (row.time_us.mean >= statistics.worst_round.time_us.mean) statistics.worst_round = row;
  statistics.payload_bytes = payload_bytes;
  statistics.has_failed |= row.has_failed();
  for (const double time : microseconds) {
    const size_t sample_index = statistics.calls < statistics.reservoir.size()
                                    ? statistics.calls
                                    : random_() % (statistics.calls + 1);
    if (sample_index < statistics.reservoir.size()) statistics.reservoir[sample_index] = time;
    statistics.min_us = statistics.calls++ == 0 ? time : std::min(statistics.min_us, time);
    statistics.max_us = std::max(statistics.max_us, time);
    statistics.total_us += time;
  }
  totals_.calls += microseconds.size();
  totals_.failures += row.has_failed() ? 1 : 0;
  const double median = *statistics.get_times().p50;
  for (const double time : microseconds) {
    if (time > std::max(kOutlierFactor * median, kMinOutlierUs))
      record_outlier({totals_.rounds + 1, row.bytes, time, median});
  }
}

void Soak::record_outlier(const results::Outlier& call) {
  ++totals_.outliers;
  std::vector<results::Outlier>& worst = totals_.worst_outliers;
  const auto is_smaller = [&](const results::Outlier& other) {
    return other.time_us - other.median_us < call.time_us - call.median_us;
  };
  worst.insert(std::ranges::find_if(worst, is_smaller), call);
  if (worst.size() > kMaxOutliers) worst.pop_back();
}

void Soak::record_memory(const std::vector<long>& resident, double progress) {
  if (totals_.rounds == 1) resident_at_first_ = resident;
  if (totals_.rounds == 1 || progress <= 0.5) resident_at_half_ = resident;
  const auto get_growth = [&](size_t rank) { return resident[rank] - resident_at_first_[rank]; };
  size_t max_rank = 0;
  for (size_t rank = 1; rank < resident.size(); ++rank)
    max_rank = get_growth(rank) > get_growth(max_rank) ? rank : max_rank;
  totals_.growing_rank = static_cast<int>(max_rank);
  totals_.memory_growth_bytes = get_growth(max_rank);
  totals_.late_growth_bytes = resident[max_rank] - resident_at_half_[max_rank];
}

bool Soak::end_round() {
  ++totals_.rounds;
  totals_.seconds = all_reduce_value(comm_, RANKFOLD_MAX, get_elapsed_us(start_) / 1e6);
  const double progress = options_.soak_seconds ? totals_.seconds / *options_.soak_seconds
                                                : static_cast<double>(totals_.rounds) /
                                                      static_cast<double>(*options_.soak_rounds);
  record_memory(all_gather_value(comm_, get_resident_bytes()), progress);
  return progress < 1;
}

std::vector<results::Row> Soak::rows() const {
  std::vector<results::Row> rows;
  for (const auto& [bytes, statistics] : sizes_) {
    results::Row& row = rows.emplace_back(statistics.worst_round);
    row.set_time(statistics.get_times(), statistics.payload_bytes);
    row.bus_gb_per_s = row.gb_per_s * options_.test().get_bus_factor(comm_.size());
    row.set_limit(row.limit_us.value_or(0));
    if (statistics.has_failed) row.set_check(false);
  }
  return rows;
}

}  // namespace rankfold::bench
