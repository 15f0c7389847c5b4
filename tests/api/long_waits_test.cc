// Long waits: the watchdog's warnings, and the CPU time that waiting uses.
#include <sched.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "api/job.h"

namespace {

constexpr const char* kLongWaitWarning = "has waited for";

// An in-memory log that other threads and forked processes can read while it is written.
class SharedLog {
 public:
  SharedLog() = default;
  SharedLog(const SharedLog&) = delete;
  SharedLog& operator=(const SharedLog&) = delete;
  ~SharedLog() { close(fd_); }

  void redirect_stderr() const { ASSERT_EQ(dup2(fd_, STDERR_FILENO), STDERR_FILENO); }
  std::string read_text() const { return read_text_file("/proc/self/fd/" + std::to_string(fd_)); }

 private:
  int fd_ = memfd_create("log", 0);
};

TEST(Watchdog, WarnsOnceAfterTenIntervalsAndLetsTheCallComplete) {
  const SharedLog log;
  Job{2, RankMode::processes, {"RANKFOLD_WATCHDOG_INTERVAL=0.1"}}.run([&](Comm& comm) {
    if (comm.rank() == 0) log.redirect_stderr();
    const auto start = std::chrono::steady_clock::now();
    comm.barrier();
    if (comm.rank() == 1) {
      EXPECT_TRUE(wait_until([&] { return log.read_text().contains(kLongWaitWarning); }));
      const std::chrono::duration<double> delay = std::chrono::steady_clock::now() - start;
      EXPECT_GE(delay.count(), 1);
      EXPECT_LT(delay.count(), 30) << "the default interval gives 60 s";
      std::this_thread::sleep_for(1200ms);  // Long enough for a second warning.
    }
    verify_all_reduce(comm, 5);
  });
  const std::string text = log.read_text();
  EXPECT_THAT(text, AllOf(HasSubstr("rank 1 did not make call 2, all_reduce(count 5"),
                          HasSubstr("last made call 1, barrier")));
  EXPECT_EQ(text.find(kLongWaitWarning), text.rfind(kLongWaitWarning)) << text;
}

// Ranks 0 and 4 wait. Rank 1, on rank 0's host, and rank 2 are stopped. Rank 3 runs but does not make the
// call.
TEST(Watchdog, NamesStoppedAndMissingRanksWithoutFailingTheCall) {
  // With so short a backlog, a stopped rank's listener soon drops connections, as a partitioned host would.
  run_shell_command("echo 2 >/proc/sys/net/core/somaxconn");
  const std::array<SharedLog, 2> logs;
  const OutOfBandBarrier barrier;
  const Job job =
      make_multi_host_job({0, 0, 1, 2, 3}, {"RANKFOLD_WATCHDOG_INTERVAL=0.3"}, RankMode::processes);
  job.run([&](Comm& comm) {
    constexpr size_t kElementCount = 3'000'000;
    std::array<int, 5> pids{};
    comm.all_gather(std::array{getpid()}, pids);
    verify_all_reduce(comm, kElementCount);
    barrier.arrive_and_wait(comm.size());
    const auto describe_stop = [&](int rank) { return std::to_string(pids[rank]) + ") is stopped"; };
    if (comm.rank() == 0 || comm.rank() == 4) logs[comm.rank() / 4].redirect_stderr();
    if (comm.rank() == 1 || comm.rank() == 2) raise(SIGSTOP);
    if (comm.rank() == 3) {
      const testing::Matcher<std::string> has_all_warnings = AllOf(
          HasSubstr(describe_stop(1) + " or unresponsive"), HasSubstr(describe_stop(2) + " or unresponsive"),
          HasSubstr(kLongWaitWarning), HasSubstr("ranks 1-3 did not make call 3"),
          HasSubstr(std::to_string(pids[3]) + ") last made call 2, all_reduce(count 3000000"));
      for (const SharedLog& log : logs) {
        EXPECT_TRUE(wait_until([&] { return has_all_warnings.Matches(log.read_text()); })) << log.read_text();
        EXPECT_THAT(log.read_text(), Not(HasSubstr(describe_stop(3))));
      }
      for (const int stopped_rank : {1, 2}) kill(pids[stopped_rank], SIGCONT);
    }
    verify_all_reduce(comm, kElementCount);
  });
}

double get_process_cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// Six jobs run concurrently: three kinds of call, over shared memory and over TCP.
TEST(CpuUsage, BlockedCallsAndIdleCommunicatorsUseUnderOnePercent) {
  if (RANKFOLD_SANITIZED) GTEST_SKIP() << "sanitizers add CPU time";
  constexpr std::chrono::duration<double> kWaitTime = 4s;
  run_ranks(6, RankMode::processes, [&](int job_index) {
    // The interval is short enough for the wait to include a heartbeat.
    Job job{2, RankMode::processes, {"RANKFOLD_WATCHDOG_INTERVAL=3"}};
    if (job_index >= 3) {
      job.hosts = {0, 1};
      job.settings.push_back("RANKFOLD_COMM_ID=localhost:" + std::to_string(4000 + job_index));
    }
    job.run([&](Comm& comm) {
      std::vector<Comm> idle_comms(50);
      for (Comm& idle_comm : idle_comms) (idle_comm = comm.split(0)).barrier();
      std::array<int, 1> value{};
      const double start = get_process_cpu_seconds();
      if (comm.rank() == 0) std::this_thread::sleep_for(kWaitTime);
      if (job_index % 3 == 0) comm.broadcast(value, 0);
      if (job_index % 3 == 1) comm.barrier();
      if (job_index % 3 == 2) comm.rank() == 0 ? comm.send(value, 1) : comm.recv(value, 0);
      EXPECT_LT(get_process_cpu_seconds() - start, 0.01 * kWaitTime.count()) << "job " << job_index;
    });
  });
}

// A rank that spun while it waited would use a whole time slice, a millisecond or more, per call.
TEST(CpuUsage, OversubscribedRanksYieldTheCpuWhileWaiting) {
  if (RANKFOLD_SANITIZED) GTEST_SKIP() << "sanitizers add CPU time";
  constexpr int kCallsPerBatch = 2000;
  cpu_set_t single_cpu;
  CPU_ZERO(&single_cpu);
  CPU_SET(sched_getcpu(), &single_cpu);
  ASSERT_EQ(sched_setaffinity(0, sizeof single_cpu, &single_cpu), 0);
  for (const int rank_count : {2, 3, 5, 8, 16}) {
    run_ranks(2, RankMode::processes, [&](int /*job_index*/) {
      Job{rank_count, RankMode::processes}.run([](Comm& comm) {
        // Use the median, because a hypervisor's steal time may be charged to the running process.
        std::array<double, 5> batch_seconds{};
        for (double& seconds : batch_seconds) {
          const double start = get_process_cpu_seconds();
          for (int call = 0; call < kCallsPerBatch / comm.size(); ++call) verify_all_reduce(comm, 2);
          seconds = get_process_cpu_seconds() - start;
        }
        std::ranges::sort(batch_seconds);
        EXPECT_LT(batch_seconds[2], 0.3e-3 * kCallsPerBatch / comm.size());
      });
    });
  }
}

}  // namespace
