#include "bench/local_ranks.h"

// GCC warns about a branch of hwloc_distrib that its first iteration never takes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Warray-bounds"
#include <hwloc.h>
#pragma GCC diagnostic pop
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstring>
#include <map>
#include <print>
#include <system_error>
#include <thread>
#include <vector>

namespace rankfold::bench {
namespace {

using namespace std::chrono_literals;

// The cores that this process may use.
class CoreTopology {
 public:
  CoreTopology() {
    hwloc_topology_init(&topology_);
    hwloc_topology_set_flags(topology_,
                             HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING);
    if (hwloc_topology_load(topology_) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot read the topology");
  }
  CoreTopology(const CoreTopology&) = delete;
  CoreTopology& operator=(const CoreTopology&) = delete;
  ~CoreTopology() { hwloc_topology_destroy(topology_); }

  int count() const {
    return static_cast<int>(
        hwloc_get_nbobjs_by_depth(topology_, hwloc_get_type_or_below_depth(topology_, HWLOC_OBJ_CORE)));
  }

  // Binds this process to an equal share of the cores. Adjacent ranks share caches.
  void bind(int rank, int ranks) const {
    std::vector<hwloc_cpuset_t> cpusets(ranks);
    hwloc_obj_t root = hwloc_get_root_obj(topology_);
    hwloc_distrib(topology_, &root, 1, cpusets.data(), ranks, INT_MAX, 0);
    hwloc_set_cpubind(topology_, cpusets[rank], 0);
    for (hwloc_cpuset_t cpuset : cpusets) hwloc_bitmap_free(cpuset);
  }

 private:
  hwloc_topology_t topology_ = nullptr;
};

// Reaps the children in `ranks` (pid to rank) and returns the first nonzero exit status. After a failure, the
// remaining ranks have 2 s to print their errors before SIGKILL.
int wait_for_ranks(std::map<pid_t, int> ranks, int first_error_status) {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  bool killed = false;
  while (!ranks.empty()) {
    if (first_error_status != 0 && !deadline) deadline = std::chrono::steady_clock::now() + 2s;
    int status = 0;
    const pid_t pid = waitpid(-1, &status, deadline ? WNOHANG : 0);
    if (ranks.contains(pid)) {
      if (WIFSIGNALED(status) && !killed && WTERMSIG(status) != SIGPIPE) {
        std::print(stderr, "rank {} (pid {}) was terminated by a signal: {}\n", ranks[pid], pid,
                   strsignal(WTERMSIG(status)));
      }
      if (first_error_status == 0)
        first_error_status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
      ranks.erase(pid);
    } else if (deadline && std::chrono::steady_clock::now() >= *deadline && !killed) {
      for (const auto& [child, rank] : ranks) kill(child, SIGKILL);
      killed = true;
    } else {
      std::this_thread::sleep_for(5ms);
    }
  }
  return first_error_status;
}

}  // namespace

int run_local_ranks(std::optional<int> count, rankfold_config config,
                    const std::function<int(const Comm&)>& body) {
  const std::array<const char*, 2> settings{"RANKFOLD_SINGLE_HOST=1", nullptr};
  config.settings = settings.data();
  const CoreTopology cores;
  const int ranks = count.value_or(cores.count());
  const rankfold_unique_id id = unique_id(&config);
  const pid_t parent = getpid();
  std::signal(SIGCHLD, SIG_DFL);  // An inherited SIG_IGN would discard the exit statuses.
  std::map<pid_t, int> children;
  for (int rank = 0; rank < ranks; ++rank) {
    const pid_t pid = fork();
    if (pid < 0) {
      std::print(stderr, "cannot start rank {}: {}; lower -p\n", rank, std::strerror(errno));
      return wait_for_ranks(children, EXIT_FAILURE);
    }
    if (pid > 0) {
      children[pid] = rank;
      continue;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) return EXIT_FAILURE;
    cores.bind(rank, ranks);
    return body(Comm(id, rank, ranks, &config));
  }
  return wait_for_ranks(children, EXIT_SUCCESS);
}

}  // namespace rankfold::bench
