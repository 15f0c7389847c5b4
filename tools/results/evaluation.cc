#include "results/evaluation.h"

#include <algorithm>
#include <format>
#include <map>
#include <set>

#include "text.h"

namespace rankfold::results {
namespace {

constexpr size_t kMaxReportedLinks = 5;
// Smaller calls are latency-bound and do not measure link bandwidth.
constexpr size_t kMinEvaluatedBytes = size_t{1} << 20;
constexpr long kLeakBytes = 8 << 20;
// In earlier rounds, first-touch page faults still increase the resident size.
constexpr size_t kWarmupRounds = 4;

double get_upper_median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

bool is_slow(const Run& run, const Pair& pair) { return *pair.gb_per_s < run.limit->gb_per_s / 2; }

// Returns the ranks that are endpoint `end` of at least two links, all of which are slow.
std::set<int> find_slow_endpoints(const Run& run, int Pair::* end) {
  std::map<int, std::pair<int, int>> slow_and_total_counts;
  for (const Pair& pair : run.pairs) {
    slow_and_total_counts[pair.*end].first += is_slow(run, pair) ? 1 : 0;
    ++slow_and_total_counts[pair.*end].second;
  }
  std::set<int> ranks;
  for (const auto& [rank, counts] : slow_and_total_counts) {
    if (counts.first == counts.second && counts.second > 1) ranks.insert(rank);
  }
  return ranks;
}

std::string format_mebibytes(long bytes) {
  return std::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

}  // namespace

Link get_typical_link(std::span<const Pair> pairs) {
  std::map<int, double> best_rate_by_host;
  std::vector<double> latencies;
  for (const Pair& pair : pairs) {
    best_rate_by_host[pair.from] = std::max(best_rate_by_host[pair.from], *pair.gb_per_s);
    latencies.push_back(*pair.latency_us);
  }
  std::vector<double> rates;
  rates.reserve(best_rate_by_host.size());
  for (const auto& [host, rate] : best_rate_by_host) rates.push_back(rate);
  return {get_upper_median(latencies), get_upper_median(rates)};
}

double get_time_at_limit(const Link& limit, double bytes_on_link) {
  return limit.latency_us + bytes_on_link / limit.gb_per_s / 1e3;
}

void evaluate_links(Run& run) {
  const std::set<int> senders = find_slow_endpoints(run, &Pair::from);
  const std::set<int> receivers = find_slow_endpoints(run, &Pair::to);
  std::vector<Pair> slow;
  std::ranges::copy_if(run.pairs, std::back_inserter(slow),
                       [&](const Pair& pair) { return is_slow(run, pair); });
  std::ranges::sort(slow, [](const Pair& a, const Pair& b) { return a.gb_per_s < b.gb_per_s; });
  std::set<std::string> reported;
  for (const Pair& pair : slow) {
    const int slow_rank = !senders.contains(pair.from) && receivers.contains(pair.to) ? pair.to : pair.from;
    const bool sends = senders.contains(slow_rank);
    const bool receives = receivers.contains(slow_rank);
    const std::string summary = sends || receives
                                    ? std::format("the link of {} is slow {}", run.format_rank(slow_rank),
                                                  sends && receives ? "in both directions"
                                                  : sends           ? "outbound"
                                                                    : "inbound")
                                    : std::format("the link from {} to {} is slow",
                                                  run.format_rank(pair.from), run.format_rank(pair.to));
    if (!reported.insert(summary).second || reported.size() > kMaxReportedLinks) continue;
    run.findings.push_back(
        {"link", Severity::warning, summary,
         std::format("{:.3g} GB/s from rank {} to rank {}, where a healthy link has {:.3g}; {} of {} "
                     "measured directions are slow",
                     *pair.gb_per_s, pair.from, pair.to, run.limit->gb_per_s, slow.size(), run.pairs.size()),
         "rankfold doctor", run.members[slow_rank].host});
  }
}

void evaluate_share_of_limit(Run& run, double min_share) {
  const Row* largest = nullptr;
  for (const Row& row : run.rows) {
    if (row.share_of_limit && (largest == nullptr || row.bytes > largest->bytes)) largest = &row;
  }
  if (largest == nullptr) {
    if (min_share > 0)
      run.findings.push_back(
          {"share", Severity::fault, "--min-share cannot be checked: this run has no measured limit"});
    return;
  }
  const double share = *largest->share_of_limit;
  // Within a host the limit is memcpy bandwidth, which a reduction cannot reach.
  const double expected_share = run.limit ? 0.5 : 0.25;
  const bool is_evaluated = largest->bytes >= kMinEvaluatedBytes;
  const bool is_low = share < min_share || (is_evaluated && share < expected_share);
  run.findings.push_back(
      {"share",
       share < min_share ? Severity::fault
       : is_low          ? Severity::warning
       : is_evaluated    ? Severity::ok
                         : Severity::note,
       std::format("{} reaches {}{:.0f}% of the limit{}", format_size(largest->bytes), is_low ? "only " : "",
                   share * 100, is_low || is_evaluated ? "" : "; sweep to 1M or more to evaluate it"),
       std::format("a call takes {:.1f} us, and the {} would allow {:.1f} us", largest->time_us.mean,
                   run.limit ? "links" : "memory", *largest->limit_us),
       is_low ? "rankfold doctor" : ""});
}

void evaluate_results(Run& run) {
  std::set<size_t> sizes;
  for (const Row& row : run.rows) {
    if (row.has_failed()) sizes.insert(row.bytes);
  }
  if (!sizes.empty()) {
    run.findings.push_back(
        {"results", Severity::fault, std::format("results are wrong at {} size(s)", sizes.size()),
         std::format("from {} to {}", format_size(*sizes.begin()), format_size(*sizes.rbegin()))});
  }
  if (run.ranks == 1) {
    run.findings.push_back({"ranks", Severity::warning, "there is only 1 rank, so nothing is sent", "",
                            "start more ranks, with -p or a launcher"});
  }
}

void evaluate_soak(Run& run) {
  const SoakTotals& soak = *run.soak;
  run.findings.push_back({"soak failures", soak.failures > 0 ? Severity::fault : Severity::ok,
                          std::format("{} wrong result(s) in {} round(s)", soak.failures, soak.rounds),
                          std::format("{} timed calls in {:.1f} s", soak.calls, soak.seconds)});
  std::vector<std::string> worst;
  worst.reserve(soak.worst_outliers.size());
  for (const Outlier& call : soak.worst_outliers) {
    worst.push_back(std::format("round {}, {}: {:.0f} us against a median of {:.1f}", call.round,
                                format_size(call.bytes), call.time_us, call.median_us));
  }
  run.findings.push_back({"soak outliers", soak.outliers > 0 ? Severity::warning : Severity::ok,
                          std::format("{} outlier(s), over 10 times the median and 1 ms", soak.outliers),
                          tools::join(worst, "; "), soak.outliers > 0 ? "rankfold trace -- COMMAND" : ""});
  const bool has_leak = soak.rounds >= kWarmupRounds && soak.late_growth_bytes > kLeakBytes;
  run.findings.push_back(
      {"soak memory", has_leak ? Severity::fault : Severity::ok,
       has_leak ? std::format("the memory of {} keeps growing", run.format_rank(soak.growing_rank))
                : std::format("memory grew by {} at most", format_mebibytes(soak.memory_growth_bytes)),
       std::format("rank {}: {} since the first round, {} in the second half", soak.growing_rank,
                   format_mebibytes(soak.memory_growth_bytes), format_mebibytes(soak.late_growth_bytes))});
}

}  // namespace rankfold::results
