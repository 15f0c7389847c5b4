#include "bench/timing.h"

#include <algorithm>

#include "bench/job.h"

namespace rankfold::bench {
namespace {

using results::Times;

// Enqueueing a call may execute it inline. Up to this size, that takes far less than kMinEnqueueDelayUs.
constexpr size_t kMaxSmallCallBytes = size_t{256} << 10;
constexpr double kMinEnqueueDelayUs = 1000;

struct RankTiming {
  double mean_us = 0;
  double enqueue_us = 0;
  size_t sent_bytes = 0;
};

size_t get_bytes_sent(const Comm& comm) {
  rankfold_traffic sent;
  check(rankfold_comm_traffic(comm.get(), &sent));
  return uses_transport(comm, "tcp") ? sent.tcp_bytes
                                     : sent.inline_bytes + sent.staged_bytes + sent.direct_bytes;
}

std::optional<size_t> get_max_sent_bytes(const Comm& comm, const std::vector<RankTiming>& ranks) {
  const bool spans_hosts = comm.cluster().hosts > 1;
  // rankfold_traffic does not separate RDMA bytes from shared-memory bytes.
  if (spans_hosts && comm.cluster().hosts < comm.size() && !uses_transport(comm, "tcp")) return std::nullopt;
  std::vector<size_t> totals(ranks.size());
  for (int rank = 0; rank < comm.size(); ++rank)
    totals[spans_hosts ? rankfold_comm_host_of(comm.get(), rank) : rank] += ranks[rank].sent_bytes;
  return *std::ranges::max_element(totals);
}

// Ranks that wait for a straggler have the same call time as it, so it is identified by its enqueue time.
void find_slowest_rank(const Workload& workload, const std::vector<RankTiming>& ranks, Timing& timing) {
  const auto find_max = [&](auto field) {
    return std::ranges::max_element(
        ranks, [&](const RankTiming& a, const RankTiming& b) { return a.*field < b.*field; });
  };
  const auto latest = find_max(&RankTiming::enqueue_us);
  const auto is_fast = [&](const RankTiming& rank) { return rank.enqueue_us < latest->enqueue_us / 10; };
  const bool is_late = workload.payload_bytes() <= kMaxSmallCallBytes &&
                       latest->enqueue_us > kMinEnqueueDelayUs &&
                       std::ranges::count_if(ranks, is_fast) + 1 == std::ssize(ranks);
  timing.slowest_rank = static_cast<int>((is_late ? latest : find_max(&RankTiming::mean_us)) - ranks.begin());
  timing.enqueue_delay_us = is_late && ranks.size() > 1 ? latest->enqueue_us : 0;
}

}  // namespace

Timing time_calls(Workload& workload, const TimingOptions& options,
                  const std::function<void(int)>& before_call) {
  const Comm& comm = workload.comm();
  const int calls = options.warmups + options.iterations;
  const size_t sent_before = get_bytes_sent(comm);
  std::vector<double> times(calls);
  std::vector<double> enqueue_times(calls);
  if (options.is_queued) {
    workload.write_input();
    times = workload.device().time_queued(comm, calls, [&] { workload.call(); });
  }
  for (int call = 0; call < calls && !options.is_queued; ++call) {
    if (before_call) before_call(call + 1);
    workload.write_input();
    comm.barrier();
    const Clock::time_point start = Clock::now();
    workload.call();
    if (options.measures_enqueue_time) enqueue_times[call] = get_elapsed_us(start);
    workload.device().synchronize();
    times[call] = get_elapsed_us(start);
    comm.barrier();  // Keeps the next write_input() from preempting a rank that is still timed.
  }
  times.erase(times.begin(), times.begin() + options.warmups);

  const std::vector<RankTiming> ranks = all_gather_value(
      comm, RankTiming{Times::from_samples(times).mean, *Times::from_samples(enqueue_times).p50,
                       (get_bytes_sent(comm) - sent_before) / calls});
  Timing timing{.microseconds = std::move(times), .sent_bytes = get_max_sent_bytes(comm, ranks)};
  comm.all_reduce(timing.microseconds, timing.microseconds, RANKFOLD_MAX);
  find_slowest_rank(workload, ranks, timing);
  return timing;
}

}  // namespace rankfold::bench
