#pragma once

#include <span>
#include <string>

#include "config/settings.h"
#include "memory/heap_view.h"
#include "topology/cpus.h"
#include "util/text.h"

namespace rankfold {

// Describes a rank's process. It is trivially copyable, as the local bootstrap sends it as bytes.
struct RankInfo {
  int rank = -1;
  int global_rank = -1;
  int pid = 0;
  uint64_t pid_namespace = 0;
  FixedString<64> host;
  ProcessToken process{};
  CpuSet cpus;
  double cpu_quota = 0;
  int leader = 0;      // See ScheduleParams::leaders.
  int slot_index = 0;  // Of its RankSlot in the host's arena.

  // Only for a rank on this host. Both return false if it is in another pid namespace.
  bool has_exited() const;
  bool is_stopped() const;

  static RankInfo make_local(int rank, const Settings& settings);
};

// "rank 3 (host a, pid 17)", or "rank 0 (global rank 3, host a, pid 17)"
std::string to_string(const RankInfo& rank_info);

// "rank 3", or "ranks 0-2, 5", for ascending ranks.
std::string format_rank_list(std::span<const int> ranks);

std::vector<CpuSet> get_cpu_sets(std::span<const RankInfo> rank_infos);
double get_min_cpu_quota(std::span<const RankInfo> rank_infos);

}  // namespace rankfold
