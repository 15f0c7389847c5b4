#include "topology/cpus.h"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>
#include <memory>
#include <string>

#include "util/text.h"

namespace rankfold {
namespace {

constexpr double kNoQuota = std::numeric_limits<double>::infinity();

double read_cgroup_quota(const std::filesystem::path& directory) {
  double quota = 0;
  double period = 0;
  const bool has_quota = (std::ifstream(directory / "cpu.max") >> quota >> period) ||
                         ((std::ifstream(directory / "cpu.cfs_quota_us") >> quota) &&
                          (std::ifstream(directory / "cpu.cfs_period_us") >> period));
  return has_quota && quota > 0 && period > 0 ? quota / period : kNoQuota;
}

size_t count_ranks(std::span<const CpuSet> rank_cpus, auto predicate) {
  return static_cast<size_t>(std::ranges::count_if(rank_cpus, predicate));
}

// The smallest L3 cache or NUMA domain that covers `cpus`, or null.
const hwloc_obj* find_locality_domain(hwloc_topology_t topology, const CpuSet& cpus) {
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> set(hwloc_bitmap_alloc(),
                                                                      hwloc_bitmap_free);
  for (unsigned cpu = 0; cpu < cpus.size(); ++cpu) {
    if (cpus[cpu]) hwloc_bitmap_set(set.get(), cpu);
  }
  const hwloc_obj* domain = hwloc_get_obj_covering_cpuset(topology, set.get());
  while (domain != nullptr && domain->type != HWLOC_OBJ_L3CACHE && domain->memory_arity == 0) {
    domain = domain->parent;
  }
  return domain;
}

}  // namespace

CpuSet get_thread_cpus() {
  cpu_set_t allowed;
  CpuSet cpus;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return cpus.set();
  for (size_t cpu = 0; cpu < cpus.size(); ++cpu) cpus[cpu] = CPU_ISSET(cpu, &allowed);
  return cpus;
}

std::vector<std::filesystem::path> get_cgroup_directories(const std::filesystem::path& root) {
  std::vector<std::filesystem::path> directories;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string_view> fields = split(line, ':');  // id:controllers:path
    if (fields.size() < 3) continue;
    std::filesystem::path directory = root / "sys/fs/cgroup" / fields[1];
    for (const std::string_view name : split(fields[2], '/')) directories.push_back(directory /= name);
  }
  return directories;
}

double get_cpu_quota(const std::filesystem::path& root) {
  double quota = kNoQuota;
  for (const std::filesystem::path& directory : get_cgroup_directories(root))
    quota = std::min(quota, read_cgroup_quota(directory));
  return quota;
}

bool are_cpus_oversubscribed(std::span<const CpuSet> rank_cpus, double quota) {
  CpuSet all;
  for (const CpuSet& cpus : rank_cpus) {
    all |= cpus;
    if (count_ranks(rank_cpus, [&](const CpuSet& other) { return (other & ~cpus).none(); }) > cpus.count())
      return true;
  }
  return static_cast<double>(rank_cpus.size()) > std::min(static_cast<double>(all.count()), quota);
}

size_t get_core_share(std::span<const CpuSet> rank_cpus, int rank, double quota) {
  const size_t overlapping_count =
      count_ranks(rank_cpus, [&](const CpuSet& other) { return (other & rank_cpus[rank]).any(); });
  const double share =
      std::min(static_cast<double>(rank_cpus[rank].count()) / static_cast<double>(overlapping_count),
               quota / static_cast<double>(rank_cpus.size()));
  return std::max<size_t>(1, static_cast<size_t>(share));
}

std::vector<int> find_leaders(std::span<const CpuSet> rank_cpus) {
  std::vector<int> leaders(rank_cpus.size(), 0);
  // Loading the topology takes milliseconds, and two ranks or unbound ones gain nothing from it.
  if (rank_cpus.size() <= 2 ||
      count_ranks(rank_cpus, [&](const CpuSet& cpus) { return cpus != rank_cpus[0]; }) == 0) {
    return leaders;
  }
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return leaders;
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, hwloc_topology_destroy);
  hwloc_topology_set_flags(topology,
                           HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(topology) != 0) return leaders;
  std::map<const hwloc_obj*, int> first_in_domain;
  for (int rank = 0; rank < static_cast<int>(rank_cpus.size()); ++rank) {
    leaders[rank] =
        first_in_domain.try_emplace(find_locality_domain(topology, rank_cpus[rank]), rank).first->second;
  }
  return leaders;
}

}  // namespace rankfold
