#include <cmath>

#include "api/arguments.h"
#include "api/boundary.h"
#include "selection/explain.h"
#include "util/text.h"

using namespace rankfold;

namespace {

constexpr int kMaxSimulatedHosts = 8192;

void check_cluster(const rankfold_cluster& cluster) {
  if (cluster.hosts < 1 || cluster.hosts > kMaxSimulatedHosts || cluster.ranks_per_host < 1 ||
      cluster.ranks_per_host > std::min(kMaxRanksPerHost, kMaxRanks / cluster.hosts)) {
    throw_invalid_argument(
        "hosts={} with ranks_per_host={} is out of range; a simulated cluster has 1 to {} hosts, 1 to {} "
        "ranks per host, and at most {} ranks",
        cluster.hosts, cluster.ranks_per_host, kMaxSimulatedHosts, kMaxRanksPerHost, kMaxRanks);
  }
  if (!(cluster.latency >= 0 && std::isfinite(cluster.latency) && cluster.bytes_per_second > 0)) {
    throw_invalid_argument(
        "latency={} or bytes_per_second={} is out of range; the latency must be finite and not negative, and "
        "the bandwidth must be positive",
        cluster.latency, cluster.bytes_per_second);
  }
}

Planner::Query parse_query(const rankfold_question& query, int size) {
  if (std::min(query.root, query.rank) < 0 || std::max(query.root, query.rank) >= size)
    throw_invalid_argument("root={} or rank={} is out of range [0, {})", query.root, query.rank, size);
  const std::string_view name = &require_non_null(query.collective, "collective");
  const std::optional<Collective> collective = find_collective(name);
  if (!collective)
    throw_invalid_argument("there is no collective \"{}\"; use a name such as all_reduce", name);
  const CollectiveInfo& info = get_info(*collective);
  const size_t element_bytes = rankfold_type_size(query.type);
  if (element_bytes == 0)
    throw_invalid_argument("type={} is not a type; use a constant such as RANKFOLD_FP32",
                           static_cast<int>(query.type));
  if (query.count > kMaxElements)
    throw_invalid_argument("count={} exceeds the limit of 2^48 elements per buffer", query.count);
  if (info.reduces && (!is_builtin_op(query.op) || !can_reduce(query.type, static_cast<Op>(query.op)))) {
    throw_invalid_argument("op={} is not supported for type {}", query.op, kTypes[query.type].name);
  }
  return {*collective, query.count * element_bytes, query.type,
          info.reduces ? static_cast<Op>(query.op) : Op::none, info.is_rooted() ? query.root : 0};
}

}  // namespace

rankfold_status rankfold_explain(const char** json, const rankfold_question* query,
                                 const rankfold_cluster* cluster, const rankfold_config* config) {
  return translate_errors([&] {
    check_cluster(require_non_null(cluster, "cluster"));
    const Planner::Query planner_query =
        parse_query(require_non_null(query, "query"), cluster->hosts * cluster->ranks_per_host);
    require_non_null(json, "json") =
        store_string(explain_selection(planner_query, query->rank, *cluster, load_validated_settings(config)),
                     "explanation");
  });
}

rankfold_status rankfold_comm_choice(const rankfold_comm* comm, const rankfold_question* query,
                                     rankfold_choice* choice) {
  return translate_errors([&] {
    const Planner& planner = get_communicator(comm).planner();
    const Planner::Query planner_query =
        parse_query(require_non_null(query, "query"), from_handle(comm)->size());
    const Planner::Selection selection = planner.select(planner_query, query->rank);
    require_non_null(choice, "choice") = {
        store_string(std::string(selection.algorithm), "algorithm"),
        store_string(std::string(selection.reason), "reason"),
        store_string(join(planner.get_candidates(planner_query), " "), "candidates")};
  });
}

int rankfold_comm_host_of(const rankfold_comm* comm, int rank) {
  return is_valid_rank(comm, rank) ? from_handle(comm)->planner().topology().get_host(rank) : -1;
}
