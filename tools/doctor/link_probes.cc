
#include <algorithm>
#include <atomic>
#include <future>

#include "doctor/links.h"
#include "doctor/system_files.h"

namespace rankfold::tools::doctor {
namespace {

using Round = std::vector<Direction>;

constexpr size_t kMaxConcurrentProbes = 64;
constexpr int kRetryCount = 2;

Json run_probe(const Session& session, int rank, rankfold_probe kind) {
  Json result = call_json_api(
      [&](const char** json) { return rankfold_survey_probe(session.get(), rank, kind, json); });
  const long long megabits =
      read_number(Path("/sys/class/net") / result.value("interface", "") / "speed").value_or(0);
  result.update({{"from", session.rank()},
                 {"to", rank},
                 {"nic_gigabits", static_cast<double>(std::max(megabits, 0LL)) / 1e3}});
  return result;
}

// Starts each rank's probe server. Returns, by rank, whether it is listening.
std::vector<bool> start_listening(const Session& session, const JobLayout& layout, Findings& findings) {
  const char* error_message = nullptr;
  check(rankfold_survey_listen(session.get(), &error_message));
  std::vector<bool> is_listening;
  for (const Json& peer_value : session.gather(error_message)) {
    const std::string evidence = peer_value;
    const auto is_reported = [&](const Finding& finding) { return finding.evidence == evidence; };
    if (!evidence.empty() && std::ranges::none_of(findings, is_reported)) {
      Check(findings, "address")
          .add(Severity::fault, "a rank can't listen here", evidence, "",
               layout.names[layout.host_of[is_listening.size()]]);
    }
    is_listening.push_back(evidence.empty());
  }
  return session.broadcast(is_listening);
}

// Each host's leader probes every rank on the other hosts. Probes run concurrently, since a blocked port
// takes seconds to time out.
Json probe_ports(const Session& session, const JobLayout& layout, const std::vector<bool>& is_listening) {
  const int host_index = layout.host_of[session.rank()];
  std::vector<int> ranks;
  for (int rank = 0; rank < session.size() && session.rank() == layout.get_leader(host_index) &&
                     is_listening[session.rank()];
       ++rank) {
    if (layout.host_of[rank] != host_index && is_listening[rank]) ranks.push_back(rank);
  }
  std::vector<Json> results(ranks.size());
  std::atomic<size_t> next = 0;
  std::vector<std::atomic<bool>> has_failed(layout.hosts());
  std::vector<std::future<void>> workers(std::min(ranks.size(), kMaxConcurrentProbes));
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (size_t index = 0; (index = next++) < ranks.size();) {
        const int host = layout.host_of[ranks[index]];
        if (has_failed[host]) continue;
        const bool is_leader = ranks[index] == layout.get_leader(host);
        Json result =
            run_probe(session, ranks[index], is_leader ? RANKFOLD_PROBE_PACKETS : RANKFOLD_PROBE_PORT);
        if (result["outcome"] != "ok") has_failed[host] = true;
        if (is_leader || result["outcome"] != "ok") results[index] = std::move(result);
      }
    });
  }
  for (std::future<void>& worker : workers) worker.get();
  std::erase_if(results, [](const Json& result) { return result.is_null(); });
  return results;
}

Direction get_direction(const Json& result, const JobLayout& layout) {
  return {layout.host_of.at(result.at("from")), layout.host_of.at(result.at("to"))};
}

// Round-robin schedule: in each round a host has at most one peer, and either sends or receives.
std::vector<Round> plan_rounds(const Probes& probes, int hosts) {
  const int step_count = hosts % 2 == 1 ? hosts : hosts - 1;
  std::vector<Round> rounds(2 * step_count);
  for (const auto& [direction, result] : probes) {
    const auto [low, high] = std::minmax(direction.first, direction.second);
    const int step = (low + (high == step_count ? low : high)) % step_count;
    if (result.at("outcome") == "ok")
      rounds[2 * step + (direction.first == low ? 0 : 1)].push_back(direction);
  }
  std::erase(rounds, Round());
  return rounds;
}

// Collective. `round` must be the value that rank 0 broadcast.
std::vector<Json> run_round(const Session& session, const JobLayout& layout, const Round& round) {
  Json result;
  for (const auto& [from, to] : round) {
    if (layout.get_leader(from) == session.rank())
      result = run_probe(session, layout.get_leader(to), RANKFOLD_PROBE_SPEED);
  }
  return session.gather(result);
}

// Runs `round` and merges the results into `probes`, keeping each link's highest bandwidth and lowest
// latency.
void run_round_as_root(const Session& session, const JobLayout& layout, const Round& round, Probes& probes) {
  for (Json& result : run_round(session, layout, session.broadcast(round))) {
    if (result.is_null()) continue;
    Json& stored = probes[get_direction(result, layout)];
    if (stored.contains("gb_per_s") && result.contains("gb_per_s")) {
      result["gb_per_s"] = std::max(result["gb_per_s"], stored["gb_per_s"]);
      result["latency_us"] = std::min(result["latency_us"], stored["latency_us"]);
    }
    stored.update(result);
  }
}

}  // namespace

Probes probe_links(const Session& session, const JobLayout& layout, Findings& findings) {
  Probes probes;
  for (const Json& results :
       session.gather(probe_ports(session, layout, start_listening(session, layout, findings)))) {
    for (const Json& result : results) {
      Json& stored = probes[get_direction(result, layout)];
      if (stored.is_null() || stored["outcome"] == "ok") stored = result;
    }
  }
  if (!session.is_root()) {
    for (Round round; !(round = session.broadcast(nullptr).get<Round>()).empty();)
      run_round(session, layout, round);
    return {};
  }
  for (const Round& round : plan_rounds(probes, layout.hosts()))
    run_round_as_root(session, layout, round, probes);
  // Measure slow links again, so that transient load is not reported as a fault.
  for (int retry = 0; retry < kRetryCount; ++retry) {
    Probes suspect_probes;
    for (const auto find : {find_low_bandwidth_links, find_high_latency_links}) {
      for (const Direction& direction : find(probes)) suspect_probes[direction] = probes[direction];
    }
    for (const Round& round : plan_rounds(suspect_probes, layout.hosts()))
      run_round_as_root(session, layout, round, probes);
  }
  session.broadcast(Round());
  return probes;
}

}  // namespace rankfold::tools::doctor
