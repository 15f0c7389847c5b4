// Checks of kernel resource limits.
#include <sys/resource.h>

#include <algorithm>
#include <format>

#include "doctor/host_checks.h"
#include "text.h"

namespace rankfold::tools::doctor {
namespace {

void check_backlog(const HostInfo& host, Check check, const char* name, const Path& file) {
  const int client_count = host.spans_hosts() ? host.ranks : host.local_rank_count;
  const std::optional<long long> backlog = read_number(file);
  if (!backlog) return check.add(Severity::note, std::format("{} can't be read", name), file.string());
  const std::string evidence = std::format("{} is {}, and {} may connect concurrently", name, *backlog,
                                           format_count(client_count, "rank"));
  if (*backlog < client_count) {
    check.add(Severity::warning,
              "the listen backlog is smaller than the job, so initialization needs retries", evidence,
              std::format("sudo sysctl -w {}={}", name, std::max(client_count, 4096)));
  }
  check.pass_if_no_findings("the listen backlog is large enough for the job", evidence);
}

std::string format_limit(rlim_t limit) {
  return limit == RLIM_INFINITY ? "unlimited" : std::to_string(limit);
}

// Returns "" if `cgroup` has no CPU quota.
std::string make_quota_removal_command(const Path& cgroup) {
  for (const auto& [file, unlimited] : {std::pair("cpu.max", "max"), std::pair("cpu.cfs_quota_us", "-1")}) {
    if (read_number(cgroup / file) > 0)
      return std::format("echo {} | sudo tee {}", unlimited, quote_shell_word((cgroup / file).string()));
  }
  return "";
}

void check_throttling(const Path& cgroup, Check& check) {
  constexpr long long kMaxThrottledPercent = 5;
  const long long periods = std::atoll(read_field(cgroup / "cpu.stat", "nr_periods").c_str());
  const long long throttled = std::atoll(read_field(cgroup / "cpu.stat", "nr_throttled").c_str());
  if (throttled * 100 <= periods * kMaxThrottledPercent || make_quota_removal_command(cgroup).empty()) return;
  check.add(Severity::warning,
            "the cgroup's CPU quota is throttling its processes, and one throttled rank delays all ranks",
            std::format("{} was throttled in {} of {} periods", cgroup.string(), throttled, periods),
            make_quota_removal_command(cgroup));
}

}  // namespace

void check_backlogs(const HostInfo& host, Findings& findings) {
  check_backlog(host, {findings, "somaxconn"}, "net.core.somaxconn", "/proc/sys/net/core/somaxconn");
  if (!host.spans_hosts())
    return Check(findings, "syn_backlog").pass_if_no_findings("a job on one host needs no SYN backlog");
  check_backlog(host, {findings, "syn_backlog"}, "net.ipv4.tcp_max_syn_backlog",
                "/proc/sys/net/ipv4/tcp_max_syn_backlog");
}

// The library raises the soft limit itself.
void check_descriptors(const HostInfo& host, Findings& findings) {
  constexpr rlim_t kBaseDescriptors = 16;
  constexpr rlim_t kApplicationDescriptors = 256;
  const rlim_t remote_rank_count = host.ranks - host.local_rank_count;
  const rlim_t required_at_init =
      kBaseDescriptors + std::max<rlim_t>(2 * host.local_rank_count, remote_rank_count > 0 ? host.ranks : 0);
  const rlim_t required_at_peak =
      kApplicationDescriptors + kBaseDescriptors + 2 * host.local_rank_count +
      3 * remote_rank_count * std::max(host.get_integer("RANKFOLD_MIN_NCHANNELS"), 1);
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const std::string evidence = std::format(
      "`ulimit -Hn` is {}; a rank needs {} to initialize {}, and up to {} later",
      format_limit(limit.rlim_max), required_at_init, format_count(host.ranks, "rank"), required_at_peak);
  Check check(findings, "descriptors");
  if (limit.rlim_max < required_at_peak) {
    const bool can_initialize = limit.rlim_max >= required_at_init;
    check.add(
        can_initialize ? Severity::warning : Severity::fault,
        can_initialize ? "ranks may run out of descriptors"
                       : "there are too few descriptors for initialization",
        evidence,
        std::format("sudo prlimit --pid $$ --nofile={0}:{0}", std::max<rlim_t>(required_at_peak, 65536)));
  }
  check.pass_if_no_findings("there are enough descriptors", evidence);
}

void check_locked_memory(const HostInfo& host, Findings& findings) {
  constexpr rlim_t kRecommendedBytes = rlim_t{1} << 30;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const std::string evidence =
      "`ulimit -l` is " +
      format_limit(limit.rlim_cur == RLIM_INFINITY ? limit.rlim_cur : limit.rlim_cur / 1024);
  Check check(findings, "memlock");
  if (host.rdma_ports.empty() || !host.is_rdma_enabled())
    return check.pass_if_no_findings("with no RDMA, no memory is locked", evidence);
  if (limit.rlim_cur < kRecommendedBytes) {
    check.add(Severity::warning, "RDMA may be unable to register its buffers", evidence + " KiB",
              "sudo prlimit --pid $$ --memlock=unlimited:unlimited");
  }
  check.pass_if_no_findings("RDMA can lock enough memory", evidence);
}

void check_cgroups(const HostInfo& host, Findings& findings) {
  Check quota(findings, "cpu_quota");
  const std::string evidence = host.cpu_quota > 0
                                   ? std::format("the cgroup allows {:.3g} cores' time for {}",
                                                 host.cpu_quota, format_count(host.local_rank_count, "rank"))
                                   : "the cgroup has no quota";
  if (host.cpu_quota > 0 && host.cpu_quota < host.local_rank_count) {
    std::vector<std::string> fixes(host.cgroups.size());
    std::ranges::transform(host.cgroups, fixes.begin(), make_quota_removal_command);
    std::erase(fixes, "");
    quota.add(Severity::warning, "the CPU quota is less than a core for each rank", evidence,
              join(fixes, "; "));
  }
  quota.pass_if_no_findings("the CPU quota leaves a core for each rank", evidence);

  Check throttling(findings, "throttling");
  for (const std::string& cgroup : host.cgroups) check_throttling(cgroup, throttling);
  throttling.pass_if_no_findings("the cgroup is not being throttled");
}

void check_huge_pages(const HostInfo& host, Findings& findings) {
  const Path file = "/sys/kernel/mm/transparent_hugepage/shmem_enabled";
  const std::string mode = read_first_line(file);
  const Setting& setting = host.get_setting("RANKFOLD_USE_HUGEPAGE");
  const std::string evidence = std::format("{} is {}", file.string(), mode.empty() ? "absent" : mode);
  Check check(findings, "huge_pages");
  if (setting.value == "0") {
    check.add(Severity::note, "huge pages are turned off, which slows large calls", setting.source + "=0",
              "unset " + setting.source);
  } else if (mode.empty()) {
    check.add(setting.value == "1" ? Severity::warning : Severity::note,
              "this kernel has no transparent huge pages", evidence);
  } else if (mode.contains("[deny]")) {
    check.add(Severity::warning, "shared memory is denied huge pages, which slows large calls", evidence,
              "echo advise | sudo tee " + file.string());
  }
  check.pass_if_no_findings("shared memory may have huge pages", evidence);
}

}  // namespace rankfold::tools::doctor
