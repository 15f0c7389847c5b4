#include "status/jobs.h"

#include <fstream>
#include <list>
#include <map>
#include <set>

namespace rankfold::tools::status {
namespace {

using Json = nlohmann::json;

struct Communicator {
  Json info;
  std::map<int, Json> ranks;
};

const Json* find_longest_wait(const Json& rank) {
  const Json& waits = rank.at("waits");
  const auto longest = std::max_element(waits.begin(), waits.end(), [](const Json& a, const Json& b) {
    return a.at("seconds") < b.at("seconds");
  });
  return longest == waits.end() ? nullptr : &*longest;
}

Json describe_rank(const Json& now, const Json& before, double seconds) {
  const auto rate = [&](const char* key) {
    return std::max(now.at(key).get<double>() - before.at(key).get<double>(), 0.0) / seconds;
  };
  const double calls = rate("collectives") + rate("transfers");
  const bool only_transfers = now.at("collectives") == 0 || (rate("collectives") == 0 && calls > 0);
  const Json* wait = now.at("process") == "alive" ? find_longest_wait(now) : nullptr;
  Json rank{{"state", now.at("process") != "alive" ? get_string(now, "process")
                      : wait != nullptr            ? "waiting"
                      : calls > 0                  ? "active"
                                                   : "quiet"},
            {"call", wait != nullptr ? wait->at("call") : now.at(only_transfers ? "transfer" : "collective")},
            {"calls_per_s", calls},
            {"bytes_per_s", rate("input_bytes")},
            {"waited_s", wait != nullptr ? wait->at("seconds") : Json(0)},
            {"waits_for", wait != nullptr ? wait->at("ranks") : Json::array()},
            {"they_are_absent", wait != nullptr && wait->at("are_absent") == true}};
  for (const char* key : {"rank", "global_rank", "host", "pid"}) rank[key] = now.at(key);
  return rank;
}

// Merges segments by communicator id. Local ranks that use a network transport have one segment each.
std::list<Communicator> merge_segments(const Json& before, const Json& now) {
  std::map<std::tuple<uint64_t, std::string, int>, const Json*> earlier;
  for (const Json& segment : before.at("communicators")) {
    for (const Json& rank : segment.at("ranks"))
      earlier[{segment.at("segment"), segment.at("id"), rank.at("rank")}] = &rank;
  }
  const double seconds = now.at("seconds").get<double>() - before.at("seconds").get<double>();
  std::list<Communicator> communicators;
  for (const Json& segment : now.at("communicators")) {
    auto communicator =
        std::find_if(communicators.begin(), communicators.end(), [&](const Communicator& other) {
          return other.info.at("id") == segment.at("id") &&
                 !other.ranks.contains(segment.at("ranks").at(0).at("rank"));
        });
    if (communicator == communicators.end()) communicator = communicators.insert(communicator, {segment, {}});
    if (!get_string(segment, "failure").empty()) communicator->info["failure"] = segment.at("failure");
    for (const Json& rank : segment.at("ranks")) {
      const Json* previous = earlier[{segment.at("segment"), segment.at("id"), rank.at("rank")}];
      communicator->ranks[rank.at("rank")] =
          describe_rank(rank, previous != nullptr ? *previous : rank, seconds);
    }
  }
  return communicators;
}

// Returns the most likely blocking ranks. A rank that is itself waiting is returned only if there is no other
// candidate, as in a deadlock.
Json find_blocking_ranks(const Communicator& communicator) {
  std::map<int, std::map<int, Json>> by_certainty;
  for (const auto& [number, waiter] : communicator.ranks) {
    for (Json candidate : waiter.at("waits_for")) {
      const int rank = candidate.at("rank");
      const auto local_rank = communicator.ranks.find(rank);
      const bool is_local = local_rank != communicator.ranks.end();
      const std::string state = is_local ? get_string(local_rank->second, "state") : "elsewhere";
      candidate["state"] = state;
      candidate["is_absent"] = waiter.at("they_are_absent");
      if (is_local) candidate["pid"] = local_rank->second.at("pid");
      const int certainty = state == "stopped" || state == "dead"  ? 3
                            : state == "waiting"                   ? 0
                            : waiter.at("they_are_absent") == true ? 3
                                                                   : 1;
      by_certainty[certainty][rank] = candidate;
    }
  }
  Json blocking_ranks = Json::array();
  if (by_certainty.empty()) return blocking_ranks;
  for (const auto& [rank, candidate] : by_certainty.rbegin()->second) blocking_ranks.push_back(candidate);
  return blocking_ranks;
}

Json describe_communicator(const Communicator& communicator, double stall_timeout_seconds) {
  Json ranks = Json::array();
  double bytes_per_second = 0;
  bool has_failed = !get_string(communicator.info, "failure").empty();
  bool has_stopped_rank = false;
  bool waits = false;
  for (const auto& [number, rank] : communicator.ranks) {
    ranks.push_back(rank);
    bytes_per_second += rank.at("bytes_per_s").get<double>();
    waits |= rank.at("state") == "waiting";
    has_stopped_rank |= rank.at("state") == "stopped";
    has_failed |= rank.at("state") == "dead";
  }
  const bool is_stuck =
      has_stopped_rank || std::any_of(ranks.begin(), ranks.end(), [&](const Json& rank) {
        return rank.at("state") == "waiting" && rank.at("waited_s") >= stall_timeout_seconds;
      });
  return {{"id", communicator.info.at("id")},
          {"name", communicator.info.at("name")},
          {"size", communicator.info.at("size")},
          {"state", has_failed ? "failed"
                    : is_stuck ? "stuck"
                    : waits    ? "waiting"
                               : "sound"},
          {"failure", communicator.info.at("failure")},
          {"bytes_per_s", bytes_per_second},
          {"waits_for", find_blocking_ranks(communicator)},
          {"ranks", ranks}};
}

// A set of communicators connected by shared processes.
struct Job {
  std::set<int> pids;
  std::vector<Json> communicators;
};

void add_to_jobs(std::list<Job>& jobs, const Json& communicator) {
  Job merged{{}, {communicator}};
  for (const Json& rank : communicator.at("ranks")) merged.pids.insert(rank.at("pid").get<int>());
  jobs.remove_if([&](const Job& job) {
    if (std::none_of(job.pids.begin(), job.pids.end(), [&](int pid) { return merged.pids.contains(pid); }))
      return false;
    merged.pids.insert(job.pids.begin(), job.pids.end());
    merged.communicators.insert(merged.communicators.begin(), job.communicators.begin(),
                                job.communicators.end());
    return true;
  });
  jobs.push_back(std::move(merged));
}

std::string get_program_name(int pid) {
  std::string name;  // Not cmdline, which may contain secrets.
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/comm"), name);
  return name;
}

}  // namespace

Json describe_jobs(const Json& before, const Json& now, const Options& options) {
  std::list<Job> jobs;
  for (const Communicator& communicator : merge_segments(before, now))
    add_to_jobs(jobs, describe_communicator(communicator, options.stall_timeout_seconds));
  Json described = Json::array();
  for (const Job& job : jobs) {
    if (options.pid != 0 && !job.pids.contains(options.pid)) continue;
    std::string program;
    for (auto pid = job.pids.begin(); pid != job.pids.end() && program.empty(); ++pid)
      program = get_program_name(*pid);
    described.push_back({{"program", program}, {"pids", job.pids}, {"communicators", job.communicators}});
  }
  return {{"format", "rankfold-status"},
          {"version", 1},
          {"jobs", described},
          {"unreadable_pids", options.pid == 0 ? now.at("unreadable_pids") : Json::array()}};
}

}  // namespace rankfold::tools::status
