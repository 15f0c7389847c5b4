// Each fault produces an error that names the responsible rank.
#include <sys/time.h>

#include <array>
#include <csignal>
#include <numeric>

#include "api/job.h"

namespace {

// The parameter is the number of simulated hosts. 0 uses only shared memory, 4 only TCP, and 2 both.
class Faults : public testing::TestWithParam<int> {
 protected:
  static Job make_job(int size, RankMode mode = RankMode::threads, std::vector<std::string> settings = {}) {
    Job job{size, mode, std::move(settings)};
    for (int rank = 0; GetParam() > 0 && rank < size; ++rank) job.hosts.push_back(rank % GetParam());
    return job;
  }
};
INSTANTIATE_TEST_SUITE_P(, Faults, testing::Values(0, 2, 4), testing::PrintToStringParamName());

TEST_P(Faults, AllSurvivorsNameTheDeadRank) {
  for (int killed_rank = 0; killed_rank < 3; ++killed_rank) {
    make_job(3, RankMode::processes).with_killed_ranks({killed_rank}).run([&](Comm& world) {
      std::vector<int> pids(3);
      world.all_gather(std::array{getpid()}, pids);
      const Comm comm = world.split(0);
      world.barrier();
      if (comm.rank() == killed_rank) kill_this_rank();
      const auto names_killed_rank =
          AllOf(HasSubstr("peer lost"), HasSubstr("rank " + std::to_string(killed_rank) + " (host"),
                HasSubstr("pid " + std::to_string(pids[killed_rank]) + ") died"));
      EXPECT_THAT(format_result([&] { verify_all_reduce(comm, 1); }), names_killed_rank);
      EXPECT_THAT(format_result([&] { comm.barrier(); }), names_killed_rank);
      EXPECT_THAT(format_result(rankfold_comm_status(comm.get())), names_killed_rank);
    });
  }
}

template <class Vector>
void verify_death_during_large_call(const Job& job) {
  const OutOfBandBarrier ready;
  job.with_killed_ranks({1}).run([&](Comm& comm) {
    const rankfold::OwnedStream stream;
    auto values = make_sequence<Vector>(4'000'000, 0);
    comm.barrier();
    ready.arrive_and_wait(comm.size());
    const std::jthread kill_thread([&] {
      std::this_thread::sleep_for(30ms);
      if (comm.rank() == 1) kill_this_rank();
    });
    const auto run_until_error = [&] {
      for (;; stream.synchronize()) comm.all_reduce(values, values, RANKFOLD_SUM, stream.get());
    };
    EXPECT_THAT(format_result(run_until_error), AllOf(HasSubstr("peer lost"), HasSubstr(": rank 1 (host")));
  });
}

TEST_P(Faults, DeathDuringALargeCallNamesTheDeadRankNotItsNeighbor) {
  verify_death_during_large_call<std::vector<uint32_t>>(
      make_job(4, RankMode::processes, {"RANKFOLD_ALGO=ring"}));
  verify_death_during_large_call<HeapVector<uint32_t>>(make_job(4, RankMode::processes));
}

TEST_P(Faults, DeathIsDetectedWhileAForkedChildLives) {
  make_job(2, RankMode::processes).with_killed_ranks({0}).run([](Comm& comm) {
    comm.barrier();
    std::array<int, 1> child{comm.rank() == 0 ? fork() : -1};
    if (child[0] == 0) _exit(static_cast<int>(sleep(90)));
    comm.broadcast(child, 0);
    ASSERT_GT(child[0], 0);
    if (comm.rank() == 0) kill_this_rank();
    EXPECT_THAT(format_result([&] { comm.barrier(); }), HasSubstr("died"));
    EXPECT_EQ(kill(child[0], SIGKILL), 0);
  });
}

TEST_P(Faults, RankMayExitAfterCompletingItsCall) {
  make_job(2, RankMode::processes).run([](Comm& comm) {
    auto values = make_sequence(100, comm.rank() == 0 ? 5 : 0);
    if (comm.rank() == 1) std::this_thread::sleep_for(200ms);
    comm.broadcast(values, 0);
    EXPECT_EQ(values, make_sequence(100, 5));
    if (comm.rank() == 0) return;
    EXPECT_THAT(format_result([&] { comm.recv(values, 0); }),
                AllOf(HasSubstr("peer lost"), HasSubstr(": rank 0 (host")));
  });
}

// Runs `body` on a child communicator, which no rank destroys until all have returned from `body`: destroying
// it earlier would be a second fault.
void run_with_deferred_destroy(const Job& job, const std::function<void(Comm&)>& body) {
  job.run([&](Comm& world) {
    Comm comm = world.split(0);
    body(comm);
    while (format_result([&] { world.barrier(); }) != "ok" &&
           rankfold_comm_status(world.get()) == RANKFOLD_OK)
      continue;
  });
}

TEST_P(Faults, TimeoutNamesTheRankThatDidNotCall) {
  run_with_deferred_destroy(make_job(4, RankMode::threads, {"RANKFOLD_EXEC_TIMEOUT=1"}), [](Comm& comm) {
    for (int call = 0; call < 6; ++call) verify_all_reduce(comm, 3);
    while (comm.rank() == 2 && rankfold_comm_status(comm.get()) == RANKFOLD_OK)
      std::this_thread::sleep_for(10ms);
    EXPECT_THAT(
        format_result([&] { verify_all_reduce(comm, 100'000); }),
        AllOf(HasSubstr("timeout"), HasSubstr("rank 2 did not make call 7"), HasSubstr("last made call 6")));
  });
}

struct CallMismatch {
  const char* rank_0_text;
  const char* other_ranks_text;
  std::function<rankfold_status(bool is_rank_0, void* data, rankfold_comm*)> call;
};

TEST_P(Faults, MismatchErrorShowsBothCalls) {
  const auto all_reduce = [](void* data, size_t count, rankfold_type type, rankfold_op op,
                             rankfold_comm* comm) {
    return rankfold_all_reduce(data, data, count, type, op, comm, nullptr);
  };
  const std::vector<CallMismatch> mismatches{
      {"count 256000", "count 512000",
       [&](bool is_rank_0, void* data, auto* comm) {
         return all_reduce(data, is_rank_0 ? 256000 : 512000, RANKFOLD_FP32, RANKFOLD_SUM, comm);
       }},
      {"count 2,", "count 512000",
       [&](bool is_rank_0, void* data, auto* comm) {
         return all_reduce(data, is_rank_0 ? 2 : 512000, RANKFOLD_FP32, RANKFOLD_SUM, comm);
       }},
      {"count 0", "count 1",
       [&](bool is_rank_0, void* data, auto* comm) {
         return all_reduce(data, is_rank_0 ? 0 : 1, RANKFOLD_FP32, RANKFOLD_SUM, comm);
       }},
      {"int32", "fp32",
       [&](bool is_rank_0, void* data, auto* comm) {
         return all_reduce(data, 9, is_rank_0 ? RANKFOLD_INT32 : RANKFOLD_FP32, RANKFOLD_SUM, comm);
       }},
      {"max", "sum",
       [&](bool is_rank_0, void* data, auto* comm) {
         return all_reduce(data, 9, RANKFOLD_FP32, is_rank_0 ? RANKFOLD_MAX : RANKFOLD_SUM, comm);
       }},
      {"root 0", "root 1",
       [](bool is_rank_0, void* data, auto* comm) {
         return rankfold_broadcast(data, data, 9, RANKFOLD_FP32, is_rank_0 ? 0 : 1, comm, nullptr);
       }},
      {"root 1", "root 0",
       [](bool is_rank_0, void* data, auto* comm) {
         return rankfold_broadcast(data, data, 9, RANKFOLD_FP32, is_rank_0 ? 1 : 0, comm, nullptr);
       }},
      {"barrier", "all_reduce", [&](bool is_rank_0, void* data, auto* comm) {
         return is_rank_0 ? rankfold_barrier(comm, nullptr)
                          : all_reduce(data, 9, RANKFOLD_FP32, RANKFOLD_SUM, comm);
       }}};
  for (const CallMismatch& mismatch : mismatches) {
    run_with_deferred_destroy(make_job(4), [&](Comm& comm) {
      auto data = make_sequence<HeapVector<uint32_t>>(512000, 0);
      rankfold_status status = mismatch.call(comm.rank() == 0, data.data(), comm.get());
      // A rank may complete its part before the mismatch is detected.
      if (status == RANKFOLD_OK) status = rankfold_barrier(comm.get(), nullptr);
      EXPECT_THAT(format_result(status),
                  AllOf(HasSubstr("mismatch"), HasSubstr("rank 0"), HasSubstr(mismatch.rank_0_text),
                        HasSubstr(mismatch.other_ranks_text)));
    });
  }
}

TEST_P(Faults, CountMismatchInRecvOrAllGatherVWritesNothingOutOfBounds) {
  run_with_deferred_destroy(make_job(2), [](Comm& comm) {
    std::vector<uint32_t> data = make_sequence(10, comm.rank() + 1);
    if (comm.rank() == 0) {
      // A slow sender may receive the mismatch error before it completes.
      EXPECT_THAT(format_result([&] { comm.send(data, 1); }),
                  testing::AnyOf("ok", HasSubstr("recv(count 5")));
      return;
    }
    EXPECT_THAT(format_result([&] { comm.recv(std::span(data).first(5), 0); }),
                AllOf(HasSubstr("send(count 10"), HasSubstr("recv(count 5")));
    EXPECT_EQ(data, make_sequence(10, 2));
  });
  run_with_deferred_destroy(make_job(2), [](Comm& comm) {
    const std::array<size_t, 2> counts{comm.rank() == 0 ? 90'000U : 50'000U, comm.rank() == 0 ? 1U : 40'001U};
    const HeapVector<uint32_t> sent(90'000, 1);
    HeapVector<uint32_t> received(100'000);
    rankfold_status status = rankfold_all_gather_v(sent.data(), received.data(), counts.data(), nullptr,
                                                   RANKFOLD_UINT32, comm.get(), nullptr);
    if (status == RANKFOLD_OK) status = rankfold_barrier(comm.get(), nullptr);
    EXPECT_THAT(format_result(status), HasSubstr("length differs from the receive count"));
    EXPECT_EQ(std::accumulate(received.begin() + 90'001, received.end(), 0U), 0);
  });
}

TEST_P(Faults, MismatchThatBlocksNoRankIsReportedByTheNextCall) {
  run_with_deferred_destroy(make_job(2), [](Comm& comm) {
    std::array<int, 1> local_value{};
    std::array<int, 2> gathered{};
    EXPECT_THAT(format_result([&] {
                  comm.broadcast(local_value, comm.rank());
                  comm.all_gather(local_value, gathered);
                }),
                AllOf(HasSubstr("differ in call 1"), HasSubstr("root 0"), HasSubstr("root 1")));
  });
}

TEST_P(Faults, DeathIsReportedWhileTheRootHasNotCalled) {
  const OutOfBandBarrier ready;
  make_job(3, RankMode::processes).with_killed_ranks({2}).run([&](Comm& comm) {
    comm.barrier();
    ready.arrive_and_wait(comm.size());
    if (comm.rank() == 2) kill_this_rank();
    while (comm.rank() == 0 && rankfold_comm_status(comm.get()) == RANKFOLD_OK)
      std::this_thread::sleep_for(10ms);
    std::array<int, 1> value{};
    EXPECT_THAT(format_result([&] { comm.broadcast(value, 0); }),
                AllOf(HasSubstr(": rank 2 (host"), HasSubstr("died")));
  });
}

TEST_P(Faults, SubsetNamesAMemberThatDiedEarlier) {
  make_job(4, RankMode::processes).with_killed_ranks({2}).run([](Comm& comm) {
    comm.barrier();
    if (comm.rank() == 2) kill_this_rank();
    rankfold_comm* child = nullptr;
    if (comm.rank() > 0) {
      EXPECT_THAT(
          format_result(rankfold_comm_subset(&child, comm.get(), std::array{1, 2, 3}.data(), 3, 0, nullptr)),
          AllOf(HasSubstr("peer lost"), HasSubstr("rank 2"), testing::ContainsRegex("died|exited")));
    }
    verify_all_reduce(comm.shrink(), 10);
  });
}

TEST_P(Faults, ShrinkOmitsDeadDyingAndExcludedRanks) {
  const OutOfBandBarrier ready;
  const OutOfBandBarrier shrunk;
  make_job(6, RankMode::processes).with_killed_ranks({0, 3}).run([&](Comm& comm) {
    comm.barrier();
    ready.arrive_and_wait(comm.size());
    if (comm.rank() == 0) kill_this_rank();
    EXPECT_THAT(format_result([&] { comm.barrier(); }), HasSubstr(": rank 0 (host"));
    if (comm.rank() == 3) {
      std::this_thread::sleep_for(700ms);
      kill_this_rank();
    }
    if (comm.rank() == 4) return shrunk.arrive_and_wait(4);  // The excluded rank stays alive throughout.
    const Comm survivors = comm.shrink(std::array{4});
    shrunk.arrive_and_wait(4);
    ASSERT_EQ(survivors.size(), 3);
    EXPECT_EQ(rankfold_comm_global_rank(survivors.get(), survivors.rank()), comm.rank());
    EXPECT_EQ(rankfold_comm_global_rank(survivors.get(), 2), 5);
    verify_all_reduce(survivors, 100'000);
  });
}

TEST_P(Faults, InterruptCheckAbortsABlockedCall) {
  const OutOfBandBarrier reported;
  make_job(2, RankMode::processes).run([&](Comm& comm) {
    std::array<int, 1> never_sent{};
    if (comm.rank() == 1) rankfold_set_interrupt_check([] { return 1; });
    EXPECT_THAT(format_result([&] { comm.recv(never_sent, 1 - comm.rank()); }),
                AllOf(HasSubstr("aborted"), HasSubstr(": rank 1 (host"), HasSubstr("was interrupted in")));
    reported.arrive_and_wait(comm.size());
  });
}

TEST_P(Faults, AbortFromAnotherThreadFailsCallsOnAllRanks) {
  const OutOfBandBarrier queued;
  run_with_deferred_destroy(make_job(3), [&](Comm& comm) {
    const rankfold::OwnedStream stream;
    std::array<int, 1> never_sent{};
    comm.recv(never_sent, (comm.rank() + 1) % 3, stream.get());
    queued.arrive_and_wait(comm.size());
    const std::jthread abort_thread([&] {
      std::this_thread::sleep_for(50ms);
      if (comm.rank() == 1) comm.abort();
    });
    EXPECT_THAT(format_result([&] { comm.recv(never_sent, (comm.rank() + 2) % 3); }),
                HasSubstr("aborted by rank 1"));
    EXPECT_THAT(format_result([&] { stream.synchronize(); }), HasSubstr("aborted by rank 1"));
    EXPECT_EQ(format_result([&] { stream.synchronize(); }), "ok");
  });
}

TEST_P(Faults, FrequentSignalsDoNotFailInitializationOrCalls) {
  const Job job = make_job(3, RankMode::processes);
  const rankfold_unique_id id = job.make_unique_id();
  run_ranks(job.size, job.mode, [&](int rank) {
    struct sigaction action{};
    static std::atomic<int> signal_count = 0;
    action.sa_handler = [](int) { ++signal_count; };
    sigaction(SIGALRM, &action, nullptr);
    const itimerval every_millisecond{{0, 1000}, {0, 1000}};
    setitimer(ITIMER_REAL, &every_millisecond, nullptr);
    std::this_thread::sleep_for(rank * 30ms);
    const Comm comm = job.create_comm(id, rank);
    std::this_thread::sleep_for(rank * 100ms);
    verify_all_reduce<HeapVector<uint32_t>>(comm, 5'000'000);
    EXPECT_GT(signal_count, 10);
  });
}

}  // namespace
