#include "schedule/cost_model.h"

#include <algorithm>
#include <map>
#include <set>

namespace rankfold {
namespace {

constexpr double kSecondsPerMessage = 4e-6;   // One system call and one pass through the network stack.
constexpr double kFragmentBytes = 64 * 1024;  // A relay receives this much before it forwards anything.

std::set<int> sample_hosts(int hosts) {
  constexpr int kMaxUnsampledHosts = 16;
  std::set<int> sample{hosts / 2, hosts - 1};
  for (int host = 0; host < (hosts <= kMaxUnsampledHosts ? hosts : 2); ++host) sample.insert(host);
  return sample;
}

// Counts the hops that data takes within one round. It generates the hosts' schedules on demand.
class HopCounter {
 public:
  explicit HopCounter(const std::function<Schedule(int)>& generate) : generate_(generate) {}

  const Schedule& get_schedule(int host) {
    const auto [found, is_new] = schedules_.try_emplace(host);
    if (is_new) found->second = generate_(host);
    return found->second;
  }

  // Only the first and the last sender of `step` are evaluated.
  int count_hops(int host, const Step& step) {
    if (const auto cached = hops_.find(&step); cached != hops_.end()) return cached->second;
    const auto is_peer = [](const Operand& operand) { return operand.is_peer(); };
    const auto first = std::find_if(step.sources.begin(), step.sources.end(), is_peer);
    if (first == step.sources.end()) return 0;
    const auto last = std::find_if(step.sources.rbegin(), step.sources.rend(), is_peer);
    return hops_[&step] =
               1 + std::max(count_upstream_hops(host, step, *first), count_upstream_hops(host, step, *last));
  }

 private:
  int count_upstream_hops(int host, const Step& step, const Operand& source) {
    const std::vector<Step>& steps = get_schedule(source.rank).steps;
    auto sender = std::partition_point(steps.begin(), steps.end(),
                                       [&](const Step& other) { return other.round < step.round; });
    for (; sender != steps.end() && sender->round == step.round; ++sender) {
      if (sender->chunk == step.chunk && contains(sender->targets, make_peer_operand(host, source.lane)))
        return count_hops(source.rank, *sender);
    }
    return 0;
  }

  const std::function<Schedule(int)>& generate_;
  std::map<int, Schedule> schedules_;
  std::map<const Step*, int> hops_;
};

}  // namespace

ScheduleCost::ScheduleCost(int hosts, const std::function<Schedule(int host)>& generate) {
  HopCounter hop_counter(generate);
  chunks_ = hop_counter.get_schedule(0).chunks;
  rounds_.resize(hop_counter.get_schedule(0).rounds);
  for (const int host : sample_hosts(hosts)) {
    std::vector<Round> host_rounds(rounds_.size());
    std::set<std::tuple<int, int, Lane>> messages;
    std::vector<std::vector<const Step*>> receivers(rounds_.size());
    for (const Step& step : hop_counter.get_schedule(host).steps) {
      Round& round = host_rounds[step.round];
      for (const Operand& source : step.sources) {
        if (source.is_peer()) ++(source.lane == Lane::pull ? round.in.pulled : round.in.pushed);
      }
      for (const Operand& target : step.targets) {
        if (!target.is_peer()) continue;
        ++(target.lane == Lane::pull ? round.out.pulled : round.out.pushed);
        round.messages += messages.insert({step.round, target.rank, target.lane}).second ? 1 : 0;
      }
      if (step.sources.size() > 1 || step.sources[0].is_peer()) receivers[step.round].push_back(&step);
    }
    for (size_t index = 0; index < rounds_.size(); ++index) {
      Round& round = rounds_[index];
      if (!receivers[index].empty()) {
        round.hops = std::max({round.hops, hop_counter.count_hops(host, *receivers[index].front()),
                               hop_counter.count_hops(host, *receivers[index].back())});
      }
      round.messages = std::max(round.messages, host_rounds[index].messages);
      for (const auto direction : {&Round::out, &Round::in}) {
        const Traffic& traffic = host_rounds[index].*direction;
        if (traffic.pulled + traffic.pushed > (round.*direction).pulled + (round.*direction).pushed)
          round.*direction = traffic;
      }
    }
  }
}

double ScheduleCost::estimate_seconds(const NetworkModel& network, double bytes, double pull_growth) const {
  const double chunk = bytes / chunks_;
  const auto get_bytes = [&](const Traffic& traffic) {
    return chunk * (traffic.pulled * pull_growth + traffic.pushed);
  };
  double total = 0;
  for (const Round& round : rounds_) {
    const double relayed_bytes =
        round.hops == 0 ? 0 : chunk + (round.hops - 1) * std::min(chunk, kFragmentBytes);
    total += round.hops * network.latency + round.messages * kSecondsPerMessage +
             std::max({get_bytes(round.out), get_bytes(round.in), relayed_bytes}) / network.bytes_per_second;
  }
  return total;
}

int ScheduleCost::hops() const {
  int total = 0;
  for (const Round& round : rounds_) total += round.hops;
  return total;
}

int ScheduleCost::messages() const {
  int total = 0;
  for (const Round& round : rounds_) total += round.messages;
  return total;
}

}  // namespace rankfold
