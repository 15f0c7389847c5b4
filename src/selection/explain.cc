#include "selection/explain.h"

#include "util/json.h"

namespace rankfold {

std::string explain_selection(const Planner::Query& query, int rank, const rankfold_cluster& cluster,
                              const Settings& settings) {
  std::vector<int> host_ids;
  for (int host = 0; host < cluster.hosts; ++host)
    host_ids.insert(host_ids.end(), cluster.ranks_per_host, host);
  Planner planner(RankTopology(host_ids), std::vector<int>(host_ids.size()), false, settings);
  planner.set_network({cluster.latency, cluster.bytes_per_second});
  const Planner::Selection selection = planner.select(query, rank);

  nlohmann::ordered_json json{
      {"format", "rankfold-explain"},        {"version", 1},
      {"algorithm", selection.algorithm},    {"reason", selection.reason},
      {"chunks", selection.schedule.chunks}, {"simulated", nlohmann::ordered_json::array()}};
  if (cluster.hosts > 1) {
    for (const Planner::Estimate& estimate : planner.estimate_costs(query, planner.network())) {
      json["simulated"].push_back({{"algorithm", estimate.algorithm->name},
                                   {"seconds", estimate.seconds},
                                   {"hops", estimate.hops},
                                   {"messages", estimate.messages}});
    }
  }
  for (const Step& step : selection.schedule.steps) json["steps"].push_back(to_string(step));
  return json.dump(2);
}

}  // namespace rankfold
