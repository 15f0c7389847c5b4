#pragma once

#include <map>
#include <string>

#include "config/settings.h"
#include "schedule/cost_model.h"
#include "selection/algorithm_filter.h"
#include "selection/registry.h"
#include "selection/tuning_table.h"
#include "topology/rank_topology.h"

namespace rankfold {

// Selects the algorithm for a call, from values that are equal on all ranks.
class Planner {
 public:
  struct Query {
    Collective collective;
    size_t bytes;  // Of the vector or of one block; 0 for variable counts.
    rankfold_type type;
    Op op;
    int root;
  };
  struct Estimate {
    const Algorithm* algorithm;
    double seconds;
    int hops;
    int messages;
  };
  struct Selection {
    std::string_view algorithm;
    std::string_view reason;
    Schedule schedule;
    bool widens = false;        // Partial sums are fp32, although the data type is narrower.
    size_t scratch_chunks = 0;  // The maximum over all ranks.
  };

  Planner(RankTopology topology, std::vector<int> leaders, bool is_oversubscribed, const Settings& settings);

  const RankTopology& topology() const { return topology_; }
  const SelectionContext& context() const { return context_; }
  const AlgorithmFilter& filter() const { return filter_; }
  const NetworkModel& network() const { return network_; }
  void set_network(const NetworkModel& measured) { network_ = measured; }

  Selection select(const Query& query, int rank) const;
  // The names of the algorithms that a setting or a tuning file can select for `query`.
  std::vector<std::string_view> get_candidates(const Query& query) const;
  // Estimates for the inter-host algorithms that support `query` and pass `is_allowed`, fastest first.
  std::vector<Estimate> estimate_costs(
      const Query& query, const NetworkModel& network,
      const std::function<bool(const Algorithm&)>& is_allowed = nullptr) const;

 private:
  bool is_flat(const Query& query) const;
  std::string_view find_tuned_algorithm(const Query& query) const;
  Selection select_flat(const Query& query, int rank) const;
  std::pair<const Algorithm*, std::string_view> select_inter_host(const Query& query) const;

  RankTopology topology_;
  std::vector<int> leaders_;
  SelectionContext context_;
  std::string host_algorithm_;
  AlgorithmFilter filter_;
  std::shared_ptr<const TuningTable> tuning_;
  bool is_deterministic_;
  NetworkModel network_;
  mutable std::map<std::pair<Collective, const Algorithm*>, ScheduleCost> costs_;
};

}  // namespace rankfold
