// Random collectives under random faults. Each episode is one job with one fault, in its own network
// namespace. CHAOS_FAULTS and CHAOS_COLLECTIVES set the minimum totals, and CHAOS_SEED the seed of the first
// episode.
#include <malloc.h>
#include <sched.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "api/random_collective.h"

namespace {

using Clock = std::chrono::steady_clock;

enum Fault {
  kill_rank,
  kill_during_init,
  stop_rank,
  reset_connections,
  brief_outage,
  partition,
  kFaultCount
};
constexpr std::array kFaultNames{
    "kills", "kills during initialization", "stops", "connection resets", "brief outages", "partitions"};

uint64_t get_env_integer(const char* name, uint64_t default_value) {
  return std::getenv(name) != nullptr ? std::stoull(std::getenv(name)) : default_value;
}

size_t get_malloc_bytes() {
  const struct mallinfo2 info = mallinfo2();
  return info.uordblks + info.hblkhd;
}

bool is_segment_mapped() { return read_text_file("/proc/self/maps").contains("rankfold-segment"); }

// Shared by all episodes.
struct ChaosTotals {
  std::atomic<uint64_t> collective_count;
  std::array<std::atomic<uint64_t>, kFaultCount> fault_counts;
  std::array<std::atomic<double>, kFaultCount> max_detection_seconds;
};

// Shared by the ranks of one episode and the process that injects the fault.
struct EpisodeState {
  std::atomic<uint64_t> call_count;
  std::atomic<bool> has_wrong_result;  // The exit status of a killed rank cannot report it.
  std::atomic<bool> is_fault_injected;
  std::atomic<Clock::time_point> injection_time;
};

class ChaosEpisode {
 public:
  ChaosEpisode(uint64_t seed, uint64_t mean_call_count, ChaosTotals& totals) : seed_(seed), totals_(totals) {
    job_.size = 2 + static_cast<int>(random_() % 4);
    target_rank_ = static_cast<int>(random_() % job_.size);
    // Partitions are rare because detecting one takes seconds of TCP keepalive probes.
    fault_ = seed % 50 == 0 ? partition : static_cast<Fault>(seed % partition);
    if (fault_ >= reset_connections || random_() % 3 == 0) distribute_over_hosts();
    // The weights give each kind of job a similar run time.
    call_count_ = 1 + (!job_.hosts.empty() ? mean_call_count / 6
                       : job_.size > 2     ? mean_call_count / 2
                                           : 13 * mean_call_count);
    job_.settings.push_back(
        choose_one({"RANKFOLD_BUFFSIZE=1", "RANKFOLD_FLOW_CONTROL_WINDOW_SIZE=2", "RANKFOLD_BUFFSIZE=200"}));
    if (fault_ == kill_during_init) job_.settings.emplace_back("RANKFOLD_CONNECT_TIMEOUT=3");
    if (fault_ == partition) job_.settings.emplace_back("RANKFOLD_WATCHDOG_INTERVAL=0.5");
  }

  // The calls that run() completes at least.
  uint64_t get_min_call_count() const {
    return fault_ == kill_during_init || fault_ == partition ? 0 : call_count_;
  }

  void run() {
    SCOPED_TRACE(testing::Message() << "seed=" << seed_ << " fault=" << kFaultNames[fault_] << " target_rank="
                                    << target_rank_ << " hosts=" << testing::PrintToString(job_.hosts)
                                    << " settings=" << testing::PrintToString(job_.settings));
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    run_shell_command("ip link set lo up");
    const rankfold_unique_id id = job_.make_unique_id();
    for (int rank = 0; rank < job_.size; ++rank)
      pids_.push_back(fork_child([&] { run_rank_and_check_leaks(id, rank); }));
    inject_fault();
    for (int rank = 0; rank < job_.size; ++rank) {
      EXPECT_EQ(wait_for_child(pids_[rank]), rank == target_rank_ && is_kill() ? SIGKILL : 0)
          << "wait status of rank " << rank;
    }
    EXPECT_FALSE(state_.has_wrong_result);
    totals_.collective_count += state_.call_count;
    ++totals_.fault_counts[fault_];
  }

 private:
  bool is_kill() const { return fault_ == kill_rank || fault_ == kill_during_init; }

  std::string choose_one(const std::vector<std::string>& choices) {
    return choices[random_() % choices.size()];
  }

  void distribute_over_hosts() {
    for (int rank = 0; rank < job_.size; ++rank)
      job_.hosts.push_back(rank < 2 ? rank : static_cast<int>(random_() % 4));
    std::ranges::shuffle(job_.hosts, random_);
    is_deterministic_ = random_() % 3 == 0;
    job_.settings = {is_deterministic_
                         ? "RANKFOLD_DETERMINISTIC=true"
                         : "RANKFOLD_ALGO=" + choose_one({"auto", "ring", "nhr", "tree", "h-d_r", "pat"}),
                     "RANKFOLD_MIN_NCHANNELS=" + choose_one({"1", "1", "3"})};
  }

  // WNOWAIT leaves the exit status for run() to check.
  bool has_rank_0_exited() const {
    siginfo_t info{};
    return waitid(P_PID, pids_[0], &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
  }

  void inject_fault() {
    const uint64_t trigger_call = fault_ == kill_during_init ? 0 : 1 + random_() % call_count_;
    while (state_.call_count < trigger_call && !has_rank_0_exited()) std::this_thread::sleep_for(1ms);
    std::this_thread::sleep_for(random_() % 6000 * 1us);
    const auto fault_duration = random_() % 400 * 1ms;
    state_.injection_time = Clock::now();
    if (is_kill()) {
      kill(pids_[target_rank_], SIGKILL);
    } else if (fault_ == stop_rank) {
      kill(pids_[target_rank_], SIGSTOP);
      std::this_thread::sleep_for(fault_duration);
      kill(pids_[target_rank_], SIGCONT);
    } else if (fault_ == reset_connections) {
      for (int reset = 0; reset < 4; ++reset) run_shell_command("ss -Kt state established >/dev/null");
    } else {
      run_shell_command("ip link set lo down");
    }
    if (fault_ == brief_outage) {
      std::this_thread::sleep_for(fault_duration);
      run_shell_command("ip link set lo up");
    }
    state_.is_fault_injected = true;
  }

  // All ranks derive the same calls from `seed`, and stop once rank 0's `is_done` returns true.
  void run_random_calls(const Comm& comm, uint64_t seed, const std::function<bool()>& is_done) const {
    reference::SplitMix64 random{seed + 1};
    const rankfold::OwnedStream stream;
    for (std::array<int, 1> done{}; done[0] == 0 && !testing::Test::HasFailure();) {
      for (int call = 0; call < 20; ++call) {
        const bool allows_floats = is_deterministic_ && random() % 2 == 0;
        const auto type =
            static_cast<rankfold_type>(random() % (allows_floats ? RANKFOLD_FP64 + 1 : RANKFOLD_UINT64 + 1));
        const auto op = static_cast<rankfold_op>(
            random() % (reference::is_float(type) ? RANKFOLD_AVG + 1 : reference::kPremulSum + 1));
        const uint64_t size_class = random();
        const size_t max_count = size_class % 2500 == 0  ? 400'000
                                 : size_class % 125 == 0 ? 20'000
                                 : size_class % 10 == 0  ? 400
                                                         : 16;
        const size_t count =
            random() % (reference::is_float(type) ? std::min<size_t>(max_count, 5000) : max_count);
        const auto kind =
            static_cast<RandomCollectiveCase::Kind>(random() % RandomCollectiveCase::kKindCount);
        RandomCollectiveCase(kind, count, type, op, random() % 1'000'000'000, comm).run(stream.get());
        if (testing::Test::HasFailure()) state_.has_wrong_result = true;
        if (comm.rank() == 0) ++state_.call_count;
      }
      done[0] = is_done() ? 1 : 0;
      comm.broadcast(done, 0);
    }
  }

  void expect_fault_report(const std::string& result) const {
    const double seconds = std::chrono::duration<double>(Clock::now() - state_.injection_time.load()).count();
    // A rank that dies before it connects to any other can be detected only by the timeout.
    if (fault_ == kill_during_init && result.starts_with("timeout")) return;
    if (seconds > totals_.max_detection_seconds[fault_]) totals_.max_detection_seconds[fault_] = seconds;
    if (fault_ == partition) {
      EXPECT_THAT(result, AllOf(testing::StartsWith("peer lost"), HasSubstr("heartbeats timed out")));
    } else {
      EXPECT_THAT(result, testing::ContainsRegex("^peer lost: .*rank " + std::to_string(target_rank_) +
                                                 " (\\(host [^)]*\\)|at [^ ]*) (died|exited)"));
    }
  }

  void run_rank(const rankfold_unique_id& id, int rank) const {
    const auto is_done = [&] { return state_.is_fault_injected && state_.call_count >= call_count_; };
    const bool is_fatal = is_kill() || fault_ == partition;
    Comm comm;
    const std::string result = format_result([&] {
      comm = job_.create_comm(id, rank);
      EXPECT_TRUE(is_segment_mapped()) << "the leak check does not recognize the segment's name";
      run_random_calls(comm, seed_, [&] { return !is_fatal && is_done(); });
    });
    if (!is_fatal) {
      EXPECT_EQ(result, "ok");
      return;
    }
    expect_fault_report(result);
    if (fault_ != kill_rank) return;
    const Comm survivors = comm.shrink();
    EXPECT_EQ(survivors.size(), job_.size - 1);
    run_random_calls(survivors, ~seed_, is_done);
  }

  void run_rank_and_check_leaks(const rankfold_unique_id& id, int rank) const {
    alarm(200 + call_count_ / 100);  // SIGALRM turns a hang into a failure.
    std::ignore = freopen("/dev/null", "w", stderr);
    // The heap keeps its file descriptor, so create it before the baseline is taken.
    rankfold::HeapAllocator<int>().deallocate(rankfold::HeapAllocator<int>().allocate(1), 1);
    const size_t initial_fd_count = count_directory_entries("/proc/self/fd");
    const size_t initial_malloc_bytes = get_malloc_bytes();
    EXPECT_NO_THROW(run_rank(id, rank));
    // Rank 0's rendezvous server keeps one descriptor. After a failed initialization it also keeps listening,
    // to report the error to late ranks.
    if (rank != 0 || fault_ != kill_during_init) {
      EXPECT_LE(count_directory_entries("/proc/self/fd"), initial_fd_count + (rank == 0 ? 1 : 0));
    }
    EXPECT_LE(get_malloc_bytes(), initial_malloc_bytes + (256 << 10));
    EXPECT_FALSE(is_segment_mapped());
  }

  uint64_t seed_;
  uint64_t call_count_;
  ChaosTotals& totals_;
  reference::SplitMix64 random_{seed_};
  EpisodeState& state_ = make_process_shared<EpisodeState>();
  Job job_{0, RankMode::processes};
  bool is_deterministic_ = true;
  int target_rank_;
  Fault fault_;
  std::vector<pid_t> pids_;
};

TEST(Chaos, FaultsCauseNoHangWrongResultOrLeak) {
  constexpr uint64_t kMaxConcurrentEpisodes = 6;
  const uint64_t min_fault_count = get_env_integer("CHAOS_FAULTS", 21);
  const uint64_t min_collective_count =
      get_env_integer("CHAOS_COLLECTIVES", RANKFOLD_SANITIZED ? 4'000 : 10'000);
  const uint64_t first_seed = get_env_integer("CHAOS_SEED", 0);
  const size_t initial_shm_file_count = count_directory_entries("/dev/shm");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  ChaosTotals& totals = make_process_shared<ChaosTotals>();
  // One episode in five is killed during initialization and makes almost no calls.
  const uint64_t mean_call_count = min_collective_count * 5 / 4 / min_fault_count;
  uint64_t started_count = 0;
  uint64_t failed_count = 0;
  uint64_t planned_call_count = 0;
  const auto needs_more_episodes = [&] {
    return started_count < min_fault_count ||
           (planned_call_count < min_collective_count && failed_count == 0);
  };
  for (uint64_t finished_count = 0; needs_more_episodes() || finished_count < started_count;) {
    if (needs_more_episodes() && started_count - finished_count < kMaxConcurrentEpisodes) {
      ChaosEpisode episode(first_seed + started_count++, mean_call_count, totals);
      planned_call_count += episode.get_min_call_count();
      fork_child([&] { episode.run(); });
    } else if (int status = 0; wait(&status) > 0) {
      failed_count += status != 0 ? 1 : 0;
      ++finished_count;
    }
  }
  EXPECT_EQ(failed_count, 0);
  EXPECT_GE(totals.collective_count, min_collective_count);
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a child process was leaked";
  EXPECT_EQ(count_directory_entries("/dev/shm"), initial_shm_file_count);
  std::cout << totals.collective_count << " collectives\n";
  for (int fault = 0; fault < kFaultCount; ++fault) {
    std::cout << totals.fault_counts[fault] << " " << kFaultNames[fault];
    if (totals.max_detection_seconds[fault] > 0)
      std::cout << ", detected within " << totals.max_detection_seconds[fault] << " s";
    std::cout << "\n";
  }
}

}  // namespace
