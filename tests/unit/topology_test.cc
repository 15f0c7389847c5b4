#include "topology/cpus.h"

#include <gtest/gtest.h>

#include <cmath>
#include <fstream>

#include "environment.h"
#include "transport/shm/segment.h"

namespace rankfold {
namespace {

// Binds rank r to `width` CPUs, starting at r * `stride`.
std::vector<CpuSet> make_cpu_sets(size_t rank_count, size_t stride, size_t width = 1) {
  std::vector<CpuSet> sets(rank_count);
  for (size_t rank = 0; rank < rank_count; ++rank) {
    for (size_t cpu = 0; cpu < width; ++cpu) sets[rank].set(rank * stride + cpu);
  }
  return sets;
}

TEST(Topology, GroupsRanksByLastLevelCache) {
  const ScopedEnv synthetic_topology("HWLOC_SYNTHETIC", "pack:2 numa:1 l3:4 core:8 pu:1");
  const std::vector<int> leaders = find_leaders(make_cpu_sets(64, 1));
  for (int rank = 0; rank < 64; ++rank) EXPECT_EQ(leaders[rank], rank / 8 * 8);
}

TEST(Topology, GroupsByNumaNodeWithoutACommonCache) {
  {
    const ScopedEnv synthetic_topology("HWLOC_SYNTHETIC", "pack:2 numa:1 l3:4 core:8 pu:1");
    EXPECT_EQ(find_leaders(make_cpu_sets(4, 16, 16)), (std::vector{0, 0, 2, 2}));
    EXPECT_EQ(find_leaders(make_cpu_sets(4, 0, 64)), (std::vector{0, 0, 0, 0}));
  }
  const ScopedEnv synthetic_topology("HWLOC_SYNTHETIC", "pack:1 numa:4 core:16 pu:1");
  EXPECT_EQ(find_leaders(make_cpu_sets(6, 10)), (std::vector{0, 0, 2, 2, 4, 5}));
}

TEST(Topology, DetectsOversubscription) {
  EXPECT_FALSE(are_cpus_oversubscribed(make_cpu_sets(64, 1), INFINITY));
  EXPECT_FALSE(are_cpus_oversubscribed(make_cpu_sets(4, 0, 4), INFINITY));
  EXPECT_TRUE(are_cpus_oversubscribed(make_cpu_sets(5, 0, 4), INFINITY));
  EXPECT_TRUE(are_cpus_oversubscribed(make_cpu_sets(4, 1), 3.5));
  std::vector<CpuSet> two_ranks_on_one_cpu = make_cpu_sets(3, 8, 8);
  two_ranks_on_one_cpu[0] = two_ranks_on_one_cpu[1] = CpuSet(1);
  EXPECT_TRUE(are_cpus_oversubscribed(two_ranks_on_one_cpu, INFINITY));
}

TEST(Topology, DividesIdleCoresEvenly) {
  EXPECT_EQ(get_core_share(make_cpu_sets(4, 0, 64), 1, INFINITY), 16);
  EXPECT_EQ(get_core_share(make_cpu_sets(4, 6, 6), 1, INFINITY), 6);
  EXPECT_EQ(get_core_share(make_cpu_sets(4, 0, 64), 1, 8), 2);
  EXPECT_EQ(get_core_share(make_cpu_sets(8, 0, 2), 1, INFINITY), 1);
}

TEST(Topology, ReadsSmallestQuotaOfCgroupV1AndV2) {
  const std::filesystem::path root = testing::TempDir() + "cgroups-" + std::to_string(getpid());
  const auto write_file = [&](const char* path, const char* text) {
    create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  EXPECT_EQ(get_cpu_quota(root), INFINITY);
  write_file("proc/self/cgroup", "0::/jobs/a\n");
  write_file("sys/fs/cgroup/jobs/a/cpu.max", "max 100000\n");
  write_file("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  EXPECT_EQ(get_cpu_quota(root), 2.5);
  write_file("proc/self/cgroup", "4:cpu,cpuacct:/b\n");
  write_file("sys/fs/cgroup/cpu,cpuacct/b/cpu.cfs_quota_us", "50000\n");
  write_file("sys/fs/cgroup/cpu,cpuacct/b/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(get_cpu_quota(root), 0.5);
  remove_all(root);
}

TEST(Segment, BytesPerRankAreBoundedUpTo32RanksAndThenLinear) {
  const auto get_bytes_per_rank = [](size_t rank_count) {
    return shm::Segment::Geometry(rank_count, 200 * kMiB).bytes / rank_count;
  };
  for (const size_t rank_count : {4, 8, 16, 32}) EXPECT_LE(get_bytes_per_rank(rank_count), 4 * kMiB);
  for (const size_t rank_count : {64, 256, 1024})
    EXPECT_LE(get_bytes_per_rank(rank_count), rank_count * 128 * kKiB);
}

TEST(Segment, KeepsSlotsWithinTheBufferSize) {
  for (const size_t rank_count : {1, 2, 3, 8, 64}) {
    const shm::Segment::Geometry geometry(rank_count, kMiB);
    EXPECT_LE((rank_count + 1) * kLaneCount * shm::kSlotCount * geometry.slot_stride(), kMiB);
  }
}

}  // namespace
}  // namespace rankfold
