// CPU affinity, cgroup quotas and cache locality of the ranks on a host.
#pragma once

#include <bitset>
#include <filesystem>
#include <span>
#include <vector>

namespace rankfold {

using CpuSet = std::bitset<1024>;

// The affinity mask of the calling thread, or all CPUs if it cannot be read.
CpuSet get_thread_cpus();

// The directories of this process's cgroups and of their ancestors. `root` is the file system's root.
std::vector<std::filesystem::path> get_cgroup_directories(const std::filesystem::path& root = "/");
// The smallest CPU quota of those cgroups, in cores, or infinity.
double get_cpu_quota(const std::filesystem::path& root = "/");

// Whether some rank has to share a core, given the affinity masks `rank_cpus` and the cgroup `quota`.
bool are_cpus_oversubscribed(std::span<const CpuSet> rank_cpus, double quota);

// How many cores `rank` can use without competing with another rank. At least 1.
size_t get_core_share(std::span<const CpuSet> rank_cpus, int rank, double quota);

// For each rank, the lowest rank under the same last-level cache or, failing that, on the same NUMA node.
std::vector<int> find_leaders(std::span<const CpuSet> rank_cpus);

}  // namespace rankfold
