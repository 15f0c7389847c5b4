#include "bootstrap/rank_info.h"

#include <sys/utsname.h>

#include <algorithm>
#include <format>

#include "memory/heap.h"
#include "util/process.h"
#include "util/text.h"

namespace rankfold {

RankInfo RankInfo::make_local(int rank, const Settings& settings) {
  utsname system{};
  uname(&system);
  return {rank,
          settings.global_rank >= 0 ? settings.global_rank : rank,
          getpid(),
          get_pid_namespace(),
          FixedString<64>(system.nodename),
          Heap::get_instance().token(),
          get_thread_cpus(),
          rankfold::get_cpu_quota()};
}

bool RankInfo::has_exited() const {
  return pid_namespace != 0 && pid_namespace == get_pid_namespace() && rankfold::has_process_exited(pid);
}

bool RankInfo::is_stopped() const {
  return pid_namespace == get_pid_namespace() && rankfold::is_process_stopped(pid);
}

std::string to_string(const RankInfo& rank_info) {
  const std::string global =
      rank_info.global_rank != rank_info.rank ? std::format("global rank {}, ", rank_info.global_rank) : "";
  return std::format("rank {} ({}host {}, pid {})", rank_info.rank, global, rank_info.host.view(),
                     rank_info.pid);
}

std::string format_rank_list(std::span<const int> ranks) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    ranges.push_back(first == last ? std::format("{}", ranks[first])
                                   : std::format("{}-{}", ranks[first], ranks[last]));
  }
  return std::format("rank{} {}", ranks.size() == 1 ? "" : "s", join(ranges, ", "));
}

std::vector<CpuSet> get_cpu_sets(std::span<const RankInfo> rank_infos) {
  std::vector<CpuSet> cpu_sets;
  cpu_sets.reserve(rank_infos.size());
  for (const RankInfo& rank_info : rank_infos) cpu_sets.push_back(rank_info.cpus);
  return cpu_sets;
}

double get_min_cpu_quota(std::span<const RankInfo> rank_infos) {
  return std::ranges::min_element(rank_infos, {}, &RankInfo::cpu_quota)->cpu_quota;
}

}  // namespace rankfold
