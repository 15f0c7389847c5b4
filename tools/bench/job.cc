#include "bench/job.h"

#include <climits>
#include <format>

#include "bench/local_ranks.h"
#include "text.h"

namespace rankfold::bench {
namespace {

constexpr std::array<std::string_view, 3> kTransports{"shm", "tcp", "rdma"};

}  // namespace

int get_local_rank(const Comm& comm) {
  const auto get_host = [&](int rank) { return rankfold_comm_host_of(comm.get(), rank); };
  int local_rank = 0;
  for (int rank = 0; rank < comm.rank(); ++rank)
    local_rank += get_host(rank) == get_host(comm.rank()) ? 1 : 0;
  return local_rank;
}

bool uses_transport(const Comm& comm, std::string_view name) {
  for (int peer = 0; peer < comm.size(); ++peer) {
    if (peer != comm.rank() && rankfold_comm_transport(comm.get(), peer) == name) return true;
  }
  return false;
}

int run_job(std::optional<int> local_ranks, rankfold_dialect dialect,
            const std::function<int(const Comm&)>& body) {
  rankfold_config config = RANKFOLD_CONFIG_INIT;
  config.dialect = dialect;
  if (rankfold_launcher() == nullptr) return run_local_ranks(local_ranks, config, body);
  return body(Comm::from_environment(&config));
}

results::Run describe_job(const Comm& comm) {
  results::Run run;
  const rankfold_cluster cluster = comm.cluster();
  run.rankfold = rankfold_version();
  run.ranks = comm.size();
  run.hosts = cluster.hosts;
  if (cluster.hosts > 1) run.link = {cluster.latency * 1e6, cluster.bytes_per_second / 1e9};

  std::array<char, HOST_NAME_MAX + 1> host_name_buffer{};
  tools::get_host_name().copy(host_name_buffer.data(), HOST_NAME_MAX);
  for (const auto& name : all_gather_value(comm, host_name_buffer))
    run.members.push_back({static_cast<int>(run.members.size()), name.data()});

  std::array<uint8_t, kTransports.size()> is_used{};
  for (size_t index = 0; index < kTransports.size(); ++index)
    is_used[index] = uses_transport(comm, kTransports[index]) ? 1 : 0;
  comm.all_reduce(is_used, is_used, RANKFOLD_MAX);
  std::vector<std::string_view> used;
  for (size_t index = 0; index < kTransports.size(); ++index) {
    if (is_used[index] == 1) used.push_back(kTransports[index]);
  }
  run.transport = used.empty() ? "none" : tools::join(used, "+");
  return run;
}

std::string format_job(const results::Run& run) {
  return std::format("{} rank(s) on {} host(s), {}", *run.ranks, *run.hosts,
                     run.ranks == 1 ? "so nothing is sent" : "over " + *run.transport);
}

}  // namespace rankfold::bench
