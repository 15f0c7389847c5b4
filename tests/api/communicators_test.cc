// Communicators on one host: initialization, splitting, fork, and resource usage.
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "api/job.h"

namespace {

TEST(Communicators, SplitOrdersByKeyAndChildrenRunConcurrently) {
  Job{7}.run([](Comm& world) {
    const int rank = world.rank();
    const Comm half = world.split(rank == 6 ? -1 : rank % 2, -rank);
    const Comm duplicate = world.split(0);
    ASSERT_EQ(static_cast<bool>(half), rank != 6);
    const std::jthread duplicate_thread([&] {
      for (size_t count = 1; count < 100'000; count *= 3) verify_all_reduce(duplicate, count);
    });
    if (!half) return;
    std::vector<int> members(3);
    half.all_gather(std::array{rank}, members);
    EXPECT_EQ(members, (std::vector{4 + rank % 2, 2 + rank % 2, rank % 2}));
    for (size_t count = 1; count < 100'000; count *= 3) verify_all_reduce(half, count);
  });
}

TEST(Communicators, SubsetInvolvesOnlyItsMembersAndOutlivesItsParent) {
  Job{4, RankMode::processes}.run([](Comm& world) {
    const std::array ranks{3, 1};
    if (world.rank() % 2 == 0) return;
    rankfold_comm* created = nullptr;
    check(rankfold_comm_subset(&created, world.get(), ranks.data(), 2, 5, nullptr));
    const Comm pair(created);
    EXPECT_EQ(ranks.at(pair.rank()), world.rank());
    world = Comm();
    verify_all_reduce<HeapVector<uint32_t>>(pair, 100'000);
  });
}

struct stat stat_arena_file() {
  struct stat file_status{};
  for (const auto& link : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored_error;
    if (read_symlink(link, ignored_error).string().starts_with("/memfd:rankfold-segments"))
      stat(link.path().c_str(), &file_status);
  }
  EXPECT_GT(file_status.st_size, 0);
  return file_status;
}

size_t get_arena_resident_bytes() { return stat_arena_file().st_blocks * 512; }

TEST(Communicators, ReuseTheSegmentsOfDestroyedAndAbortedOnes) {
  for (const RankMode mode : {RankMode::threads, RankMode::processes}) {
    Job{4, mode}.run([](Comm& world) {
      off_t baseline_size = 0;
      for (int round = 0; round < 60; ++round) {
        Comm child = world.split(world.rank() % (1 + round % 3), round % 2 == 0 ? 0 : -world.rank());
        for (const size_t count : {1 + round, 700 + round, 30'000}) verify_all_reduce(child, count);
        if (round % 4 == 1 && child.rank() > 0)
          child.send(make_sequence(3, round), 0);  // Leaves an unreceived message in the segment.
        world.barrier();
        if (round % 5 == 0) check(rankfold_comm_abort(child.get()));
        child = Comm();
        world.barrier();
        if (round == 11) baseline_size = stat_arena_file().st_size;
      }
      EXPECT_LE(stat_arena_file().st_size, 2 * baseline_size);
    });
  }
}

TEST(Communicators, SplitsOpenNoDescriptorsAndFreeTheirSegments) {
  Job{3, RankMode::processes}.run([](Comm& world) {
    const size_t initial_fd_count = count_directory_entries("/proc/self/fd");
    std::vector<Comm> children;
    for (int child = 0; child < 100; ++child) verify_all_reduce(children.emplace_back(world.split(0)), 100);
    EXPECT_EQ(count_directory_entries("/proc/self/fd"), initial_fd_count);
    const size_t peak_bytes = get_arena_resident_bytes();
    world.barrier();
    children.clear();
    world.barrier();
    EXPECT_LT(get_arena_resident_bytes(), peak_bytes / 20);
  });
}

TEST(Communicators, SegmentIsFreedAfterARankDies) {
  const OutOfBandBarrier barrier;
  Job{3, RankMode::processes}.with_killed_ranks({0}).run([&](Comm& world) {
    verify_all_reduce(world, 100'000);
    const size_t initial_bytes = get_arena_resident_bytes();
    barrier.arrive_and_wait(3);
    if (world.rank() == 0) kill_this_rank();
    EXPECT_THAT(format_result([&] { world.barrier(); }), HasSubstr("rank 0"));
    rankfold_comm* created = nullptr;
    check(rankfold_comm_shrink(&created, world.get(), nullptr, 0, nullptr));
    const Comm survivors(created);
    world = Comm();
    survivors.barrier();
    EXPECT_LT(get_arena_resident_bytes(), initial_bytes / 10);
  });
}

std::string try_create_subset(const Comm& world, const std::vector<std::string>& settings) {
  const std::array ranks{0, 1, 2, 3};
  std::string result;
  Job{4, RankMode::threads, settings}.with_config({}, [&](const rankfold_config* config) {
    rankfold_comm* created = nullptr;
    result = format_result(rankfold_comm_subset(&created, world.get(), ranks.data(), 4, 0, config));
  });
  return result;
}

TEST(Bootstrap, SubsetTimeoutNamesMissingRanksOnLateRanksToo) {
  for (const int late_rank : {0, 2}) {
    const OutOfBandBarrier barrier;
    Job{4}.run([&](Comm& world) {
      barrier.arrive_and_wait(4);
      if (world.rank() == late_rank) barrier.arrive_and_wait(4);
      EXPECT_THAT(try_create_subset(world, {"RANKFOLD_CONNECT_TIMEOUT=1"}),
                  AllOf(HasSubstr("timeout"), HasSubstr("rank " + std::to_string(late_rank) + " of 4")));
      if (world.rank() != late_rank) barrier.arrive_and_wait(4);
    });
  }
}

TEST(Bootstrap, SubsetReportsASettingMismatchOnAllRanks) {
  Job{4}.run([&](Comm& world) {
    for (const int mismatched_rank : {0, 3}) {
      EXPECT_THAT(try_create_subset(world, {world.rank() == mismatched_rank ? "RANKFOLD_BUFFSIZE=1"
                                                                            : "RANKFOLD_BUFFSIZE=99"}),
                  AllOf(HasSubstr("RANKFOLD_BUFFSIZE=1"), HasSubstr("RANKFOLD_BUFFSIZE=99")));
      verify_all_reduce(world.split(0), 30'000);
    }
  });
}

TEST(Communicators, SeventyProcessesInitializeAndAllReduce) {
  Job{RANKFOLD_SANITIZED ? 12 : 70, RankMode::processes}.run([](Comm& comm) {
    for (const size_t count : {1, 300'001}) {
      verify_all_reduce(comm, count);
      verify_all_reduce<HeapVector<uint32_t>>(comm, count);
    }
  });
}

TEST(Bootstrap, TimeoutNamesMissingRanks) {
  const Job job{6, RankMode::threads, {"RANKFOLD_CONNECT_TIMEOUT=1"}};
  const rankfold_unique_id id = Job{1}.make_unique_id();
  run_ranks(2, RankMode::threads, [&](int index) {
    EXPECT_THAT(format_result([&] { job.create_comm(id, 1 + 3 * index); }),
                AllOf(HasSubstr("timeout"), HasSubstr("ranks 0, 2-3, 5 of 6")));
  });
}

TEST(Bootstrap, SettingOrSizeMismatchFailsOnAllRanks) {
  const rankfold_unique_id id = Job{1}.make_unique_id();
  run_ranks(3, RankMode::threads, [&](int rank) {
    const Job job{
        3, RankMode::threads, {rank == 2 ? "RANKFOLD_DETERMINISTIC=TRUE" : "RANKFOLD_DETERMINISTIC=0"}};
    EXPECT_THAT(format_result([&] { job.create_comm(id, rank); }),
                AllOf(HasSubstr("RANKFOLD_DETERMINISTIC=false"), HasSubstr("rank 2"),
                      HasSubstr("RANKFOLD_DETERMINISTIC=true")));
  });
  run_ranks(2, RankMode::threads, [&](int rank) {
    EXPECT_THAT(format_result([&] { Job{2 + rank}.create_comm(id, rank); }),
                AllOf(HasSubstr("mismatch"), HasSubstr("expects 3")));
  });
}

TEST(Bootstrap, MismatchAtTheEndOfALongSettingIsDetected) {
  const rankfold_unique_id id = Job{1}.make_unique_id();
  run_ranks(2, RankMode::threads, [&](int rank) {
    const Job job{2, RankMode::threads, {"RANKFOLD_ALGO=ring" + std::string(2000 + rank, ',')}};
    EXPECT_THAT(format_result([&] { job.create_comm(id, rank); }),
                AllOf(HasSubstr("mismatch"), HasSubstr("digest")));
  });
}

TEST(Bootstrap, InvalidIdRankSizeOrSettingIsRejected) {
  const rankfold_unique_id id = Job{1}.make_unique_id();
  EXPECT_THAT(format_result([] { Job{1}.create_comm({}, 0); }), HasSubstr("not a unique id"));
  EXPECT_THAT(format_result([&] { Job{2}.create_comm(id, 2); }), HasSubstr("rank=2 is out of range"));
  EXPECT_THAT(format_result([&] { Job{0}.create_comm(id, 0); }), HasSubstr("size=0 is out of range"));
  EXPECT_THAT(
      format_result([&] { Job{1, RankMode::threads, {"RANKFOLD_HOST_ALGO=best"}}.create_comm(id, 0); }),
      HasSubstr("sliced"));
}

// The abstract socket name on which this test's rank 0 listens. Each test has its own network namespace.
std::string find_bootstrap_socket_name() {
  std::string name;
  EXPECT_TRUE(wait_until([&] {
    std::ifstream sockets("/proc/net/unix");
    while (sockets >> name && !name.starts_with("@rankfold-")) continue;
    return !sockets.fail();
  }));
  return name.substr(1);
}

TEST(Bootstrap, UnauthenticatedConnectionsAndDuplicateRanksDoNotFailTheJob) {
  const Job job{2};
  const rankfold_unique_id id = Job{1}.make_unique_id();
  const std::jthread rank_0([&] { verify_all_reduce(job.create_comm(id, 0), 5); });
  const std::string name = find_bootstrap_socket_name();
  sockaddr_un address{AF_UNIX, {}};
  name.copy(address.sun_path + 1, name.size());
  std::vector<int> unauthenticated_sockets;
  for (const size_t bytes : {0, 3, 64, 5000}) {
    for (int copy = 0; copy < 50; ++copy) {
      unauthenticated_sockets.push_back(socket(AF_UNIX, SOCK_SEQPACKET, 0));
      // The name is listed after bind, which is slightly before listen.
      ASSERT_TRUE(wait_until([&] {
        return connect(unauthenticated_sockets.back(), reinterpret_cast<sockaddr*>(&address),
                       3 + name.size()) == 0;
      }));
      if (bytes > 0)
        send(unauthenticated_sockets.back(), std::string(bytes, 'x').data(), bytes, MSG_NOSIGNAL);
    }
  }
  EXPECT_THAT(format_result([&] { job.create_comm(id, 0); }), HasSubstr("has joined already"));
  verify_all_reduce(job.create_comm(id, 1), 5);
  for (const int fd : unauthenticated_sockets) close(fd);
}

TEST(Communicators, DestroyLeaksNoDescriptorOrThread) {
  Job{3, RankMode::processes}.run([](Comm& world) {
    const auto create_and_use_child = [&] {
      const Comm child = world.split(0);
      const rankfold::OwnedStream stream;
      child.barrier(stream.get());
      stream.synchronize();
    };
    create_and_use_child();
    const size_t initial_fd_count = count_directory_entries("/proc/self/fd");
    for (int round = 0; round < 20; ++round) create_and_use_child();
    EXPECT_EQ(count_directory_entries("/proc/self/fd"), initial_fd_count);
    // A joined thread stays in /proc/self/task for a moment.
    EXPECT_TRUE(wait_until([] { return count_threads_named("rankfold-") == 0; }));
  });
}

TEST(Fork, ChildReadsTheHeapWithoutAffectingTheParent) {
  Job{2, RankMode::processes}.run([](Comm& comm) {
    auto values = make_sequence<HeapVector<uint32_t>>(1'000'000, 1);
    run_ranks(1, RankMode::processes, [&](int) {
      EXPECT_TRUE(values == make_sequence<HeapVector<uint32_t>>(1'000'000, 1));
      std::fill(values.begin(), values.end(), 7);
      values = HeapVector<uint32_t>();
      EXPECT_THAT(format_result([&] { comm.barrier(); }), HasSubstr("forked process"));
      comm = Comm();
    });
    EXPECT_TRUE(values == make_sequence<HeapVector<uint32_t>>(1'000'000, 1));
    // The delay makes rank 1 check that rank 0 is alive.
    if (comm.rank() == 0) std::this_thread::sleep_for(300ms);
    verify_all_reduce<HeapVector<uint32_t>>(comm, 100'000);
  });
}

TEST(Limits, FileSizeLimitGivesAnErrorInsteadOfSigxfsz) {
  run_ranks(1, RankMode::processes, [](int) {
    const rlimit limit{1 << 20, 1 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    void* memory = nullptr;
    EXPECT_THAT(format_result(rankfold_malloc(&memory, 100)), HasSubstr("ulimit -f"));
  });
}

TEST(Limits, ElementCountLimitCoversTheBlocksOfAllRanks) {
  Job{2}.run([](Comm& comm) {
    char byte = 0;
    EXPECT_THAT(format_result(
                    rankfold_all_gather(&byte, &byte, size_t{1} << 48, RANKFOLD_UINT8, comm.get(), nullptr)),
                HasSubstr("count exceeds the limit of 2^48"));
  });
}

TEST(Limits, SoftDescriptorLimitIsRaised) {
  const Job job{12, RankMode::processes};
  const rankfold_unique_id id = Job{1}.make_unique_id();
  run_ranks(job.size, job.mode, [&](int rank) {
    const rlimit limit{12, 1024};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    verify_all_reduce(job.create_comm(id, rank), 10);
  });
}

}  // namespace
