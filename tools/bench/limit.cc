#include "bench/limit.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "bench/job.h"

namespace rankfold::bench {
namespace {

constexpr int kMaxPartners = 8;
// Parallel flows per host pair, since one connection cannot saturate a fast link.
constexpr size_t kMaxFlows = 8;
// Shorter transfers measure the token bucket of a shaped link, or the ramp-up of a fast one.
constexpr size_t kMinProbeBytes = size_t{4} << 20;
constexpr size_t kMaxProbeBytes = size_t{32} << 20;
constexpr int kTransfers = 3;
constexpr int kRoundTrips = 10;
constexpr int kCopies = 7;
// The default CFS period, so that the probe observes cgroup throttling.
constexpr double kCpuProbeUs = 100'000;

double get_clock_us() { return get_elapsed_us(Clock::time_point()); }

// One rank's timestamps for one direction of one round. Ranks on the same host share a clock.
struct FlowTiming {
  bool sends = false;
  double latency_us = 0;
  std::array<double, kTransfers> start_us{};
  std::array<double, kTransfers> end_us{};
};

// In round r, host h is paired with host (r - h) mod hosts. All pairs transfer concurrently, as in a
// collective.
class LinkProbe {
 public:
  LinkProbe(const Comm& comm, const Device& device, size_t bytes)
      : comm_(comm),
        device_(device),
        ranks_by_host_(comm.cluster().hosts),
        local_rank_(get_local_rank(comm)),
        bytes_(bytes),
        buffer_(device.allocate(bytes)) {
    for (int rank = 0; rank < comm.size(); ++rank)
      ranks_by_host_[rankfold_comm_host_of(comm.get(), rank)].push_back(rank);
    device.write({buffer_.get(), bytes},
                 [](Device::Bytes host) { std::memset(host.data(), 1, host.size()); });
  }

  std::vector<results::Pair> run() const {
    std::vector<results::Pair> pairs;
    for (int round = 0; round < std::min(hosts(), kMaxPartners); ++round) {
      for (const bool from_lower_host : {true, false}) {
        const std::vector<FlowTiming> flows = all_gather_value(comm_, run_round(round, from_lower_host));
        for (int host = 0; host < hosts(); ++host) {
          if (flows[ranks_by_host_[host][0]].sends)
            pairs.push_back(summarize_flows(host, get_partner(host, round), flows));
        }
      }
    }
    return pairs;
  }

 private:
  int hosts() const { return static_cast<int>(ranks_by_host_.size()); }
  int get_partner(int host, int round) const { return (round - host + hosts()) % hosts(); }
  size_t get_flow_count(int host, int other) const {
    return host == other ? 0
                         : std::min({ranks_by_host_[host].size(), ranks_by_host_[other].size(), kMaxFlows});
  }

  // Transfers `bytes` in one direction and a one-byte acknowledgment in the other.
  void transfer(size_t bytes, int peer, bool sends) const {
    const auto post_transfer = [&](bool is_outgoing, size_t count) {
      check(is_outgoing
                ? rankfold_send(buffer_.get(), count, RANKFOLD_UINT8, peer, comm_.get(), device_.stream())
                : rankfold_recv(buffer_.get(), count, RANKFOLD_UINT8, peer, comm_.get(), device_.stream()));
    };
    post_transfer(sends, bytes);
    post_transfer(!sends, 1);
    device_.synchronize();
  }

  FlowTiming run_round(int round, bool from_lower_host) const {
    const int host = rankfold_comm_host_of(comm_.get(), comm_.rank());
    const int partner = get_partner(host, round);
    const size_t flows = get_flow_count(host, partner);
    const bool is_active = local_rank_ < flows;
    FlowTiming flow{is_active && (host < partner) == from_lower_host, INFINITY};
    for (int trip = 0; is_active && trip < kRoundTrips; ++trip) {
      const Clock::time_point start = Clock::now();
      transfer(1, ranks_by_host_[partner][local_rank_], flow.sends);
      flow.latency_us = std::min(flow.latency_us, get_elapsed_us(start) / 2);
    }
    for (int attempt = 0; attempt < kTransfers; ++attempt) {
      comm_.barrier();
      flow.start_us[attempt] = get_clock_us();
      if (is_active) transfer(bytes_ / flows, ranks_by_host_[partner][local_rank_], flow.sends);
      flow.end_us[attempt] = get_clock_us();
    }
    return flow;
  }

  results::Pair summarize_flows(int host, int partner, const std::vector<FlowTiming>& flows) const {
    double latency = INFINITY;
    double min_duration_us = INFINITY;
    for (int attempt = 0; attempt < kTransfers; ++attempt) {
      double start = INFINITY;
      double end = 0;
      for (const int rank : std::span(ranks_by_host_[host]).first(get_flow_count(host, partner))) {
        start = std::min(start, flows[rank].start_us[attempt]);
        end = std::max(end, flows[rank].end_us[attempt]);
        latency = std::min(latency, flows[rank].latency_us);
      }
      min_duration_us = std::min(min_duration_us, end - start);
    }
    const double transfer_us = std::max(min_duration_us - 2 * latency, min_duration_us / 2);
    return {ranks_by_host_[host][0], ranks_by_host_[partner][0], latency,
            static_cast<double>(bytes_) / transfer_us / 1e3};
  }

  const Comm& comm_;
  const Device& device_;
  std::vector<std::vector<int>> ranks_by_host_;
  size_t local_rank_;
  size_t bytes_;
  Device::Buffer buffer_;
};

}  // namespace

std::vector<results::Pair> measure_links(const Comm& comm, const Device& device, size_t bytes) {
  return LinkProbe(comm, device, std::clamp(bytes, kMinProbeBytes, kMaxProbeBytes)).run();
}

double measure_copy(const Comm& comm, const Device& device, size_t bytes) {
  const Device::Buffer source = device.allocate(bytes);
  const Device::Buffer destination = device.allocate(bytes);
  std::array<double, kCopies> times{};
  for (int copy = 0; copy < kCopies; ++copy) {
    device.write({source.get(), bytes},
                 [&](Device::Bytes host) { std::memset(host.data(), copy, host.size()); });
    comm.barrier();
    const Clock::time_point start = Clock::now();
    device.copy({destination.get(), bytes}, {source.get(), bytes});
    comm.barrier();
    times[copy] = get_elapsed_us(start);
    comm.barrier();
  }
  comm.all_reduce(times, times, RANKFOLD_MAX);
  return *std::ranges::min_element(times);
}

std::vector<double> measure_cpu_speeds(const Comm& comm) {
  std::mt19937_64 generator;
  double batches = 0;
  comm.barrier();
  const Clock::time_point start = Clock::now();
  for (; get_elapsed_us(start) < kCpuProbeUs; ++batches) generator.discard(4096);
  [[maybe_unused]] const volatile uint64_t result_sink = generator();
  std::vector<double> speeds = all_gather_value(comm, batches / get_elapsed_us(start));
  std::vector<double> sorted = speeds;
  std::ranges::sort(sorted);
  for (double& speed : speeds) speed /= sorted[sorted.size() / 2];
  return speeds;
}

}  // namespace rankfold::bench
