// Runs in the VM of scripts/rdma_vm.sh, and reconfigures its two Soft-RoCE devices.
#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <optional>
#include <set>

#include "api/random_collective.h"
#include "environment.h"

namespace {

using rankfold::OwnedStream;
using testing::ContainsRegex;
using testing::StartsWith;

// Runs `setup_command` now and `cleanup_command` at the end of the scope.
class ScopedShellCommand {
 public:
  ScopedShellCommand(const std::string& setup_command, std::string cleanup_command)
      : cleanup_command_(std::move(cleanup_command)) {
    run_shell_command(setup_command);
  }
  ScopedShellCommand(const ScopedShellCommand&) = delete;
  ScopedShellCommand& operator=(const ScopedShellCommand&) = delete;
  ~ScopedShellCommand() { run_shell_command(cleanup_command_); }

 private:
  std::string cleanup_command_;
};

constexpr const char* kDropAllPackets = "tc qdisc add dev v0 root netem loss 100%";
constexpr const char* kRemoveQdisc = "tc qdisc del dev v0 root";

uint64_t get_sent_packet_count(const std::string& device) {
  uint64_t count = 0;
  EXPECT_TRUE(std::ifstream("/sys/class/infiniband/" + device + "/ports/1/hw_counters/sent_pkts") >> count);
  return count;
}

// TCP stays on loopback, so the veth pair carries only RDMA.
Job make_rdma_job(const std::vector<int>& hosts, std::vector<std::string> settings = {}) {
  settings.emplace_back("RANKFOLD_IF_IP=127.0.0.1");
  return make_multi_host_job(hosts, std::move(settings), RankMode::processes);
}

// Runs two ranks with one device each. `prepare` runs in each process before it creates the communicator.
void run_rdma_pair(const Job& job, const std::function<void(int)>& prepare,
                   const std::function<void(Comm&)>& body) {
  const rankfold_unique_id id = job.make_unique_id();
  run_ranks(2, job.mode, [&](int rank) {
    setenv("RANKFOLD_RDMA_HCA", rank == 0 ? "=rxe0:1" : "^=rxe0", 1);
    if (prepare) prepare(rank);
    Comm comm = job.create_comm(id, rank);
    body(comm);
  });
}

std::string_view get_remote_transport(const Comm& comm) {
  return rankfold_comm_transport(comm.get(), comm.rank() + 1 < comm.size() ? comm.size() - 1 : 0);
}

TEST(Rdma, AllCollectivesMatchTheReferenceAndSendPackets) {
  const std::array initial_packet_counts{get_sent_packet_count("rxe0"), get_sent_packet_count("rxe1")};
  run_rdma_pair(make_rdma_job({0, 1}), nullptr, [](Comm& comm) {
    EXPECT_EQ(get_remote_transport(comm), "rdma");
    verify_all_collectives(comm, 600004);
    EXPECT_EQ(get_traffic(comm).tcp_bytes, 0);
  });
  EXPECT_GT(get_sent_packet_count("rxe0"), initial_packet_counts[0] + 2000);
  EXPECT_GT(get_sent_packet_count("rxe1"), initial_packet_counts[1] + 2000);
}

class RdmaMultiHostSettings : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, RdmaMultiHostSettings,
                         testing::Values("ALGO=auto", "ALGO=ring", "ALGO=tree", "TRANSPORT=rdma",
                                         "MIN_NCHANNELS=3", "FLOW_CONTROL_WINDOW_SIZE=1"),
                         format_setting_as_test_name);

TEST_P(RdmaMultiHostSettings, CollectivesMatchTheReferenceOnUnevenHosts) {
  make_rdma_job({0, 1, 0, 2}, {std::string("RANKFOLD_") + GetParam(), "RANKFOLD_BUFFSIZE=1"})
      .run([](Comm& comm) {
        EXPECT_EQ(get_remote_transport(comm), "rdma");
        const OwnedStream stream;
        uint64_t seed = 0;
        for (const size_t count : {0, 13, 2048, 2049, 20'001}) {
          for (int kind = 0; kind < RandomCollectiveCase::kKindCount; ++kind)
            RandomCollectiveCase(static_cast<RandomCollectiveCase::Kind>(kind), count, RANKFOLD_INT32,
                                 RANKFOLD_SUM, ++seed, comm)
                .run(stream.get());
        }
        verify_all_reduce<HeapVector<uint32_t>>(comm, 200'001);
        for (const size_t count : {8192, 9001})
          verify_exact_float_all_reduce(comm, RANKFOLD_FP8_E4M3, RANKFOLD_AVG, count);
      });
}

TEST(Rdma, GroupsSplitsAndTaggedTransfersDeliverCorrectData) {
  make_rdma_job({0, 1, 2}).run([](Comm& world) {
    const auto sent = make_sequence<HeapVector<uint32_t>>(70'001, world.rank() + 1);
    std::vector<HeapVector<uint32_t>> received(world.size(), HeapVector<uint32_t>(sent.size()));
    rankfold::grouped([&] {
      for (int peer = 0; peer < world.size(); ++peer)
        world.send(sent, peer), world.recv(received[peer], peer);
    });
    for (int peer = 0; peer < world.size(); ++peer)
      EXPECT_TRUE(received[peer] == make_sequence<HeapVector<uint32_t>>(sent.size(), peer + 1));

    const Comm pair = world.split(world.rank() % 2, -world.rank());
    if (pair.size() == 1) return;
    EXPECT_EQ(get_remote_transport(pair), "rdma");
    std::array<rankfold_transfer*, 4> transfers{};
    for (const int tag : {0, 1}) {
      check(rankfold_send_tagged(&sent[tag], 50'000, RANKFOLD_UINT32, 1 - pair.rank(), tag, pair.get(),
                                 &transfers[tag]));
      check(rankfold_recv_tagged(received[1 - tag].data(), 50'000, RANKFOLD_UINT32, RANKFOLD_ANY_RANK,
                                 1 - tag, pair.get(), &transfers[2 + tag]));
    }
    for (rankfold_transfer* transfer : transfers) {
      check(rankfold_transfer_wait(transfer, 60, nullptr));
      check(rankfold_transfer_destroy(transfer));
    }
    for (const uint32_t tag : {0, 1}) EXPECT_EQ(received[tag][49'999], (3 - world.rank()) * (50'000 + tag));
  });
}

TEST(Rdma, IntraRoceEnableSelectsRdmaWithinAHost) {
  const ScopedEnv intra_roce("HCCL_INTRA_ROCE_ENABLE", "1");
  make_rdma_job({0, 0}).with_dialect(RANKFOLD_DIALECT_HCCL).run([](Comm& comm) {
    EXPECT_EQ(get_remote_transport(comm), "rdma");
    verify_all_reduce(comm, 10'000);
  });
}

TEST(Rdma, LostPacketsAreRetransmitted) {
  run_rdma_pair(make_rdma_job({0, 1}, {"RANKFOLD_RDMA_TIMEOUT=14", "RANKFOLD_MIN_NCHANNELS=2"}), nullptr,
                [](Comm& comm) {
                  std::optional<ScopedShellCommand> packet_loss;
                  if (comm.rank() == 0)
                    packet_loss.emplace("tc qdisc add dev v0 root netem loss 1%", kRemoveQdisc);
                  for (size_t count = 1; count < 300'000; count *= 3)
                    verify_all_reduce<HeapVector<uint32_t>>(comm, count);
                });
}

// ---- Copies, system calls and registrations, counted because Soft-RoCE timings mean nothing ----

TEST(Rdma, HeapMemoryIsZeroCopyAndMallocMemoryIsStaged) {
  for (const bool is_ring : {false, true}) {
    make_rdma_job({0, 1, 2}, {is_ring ? "RANKFOLD_ALGO=ring" : "RANKFOLD_ALGO=pairwise"})
        .run([&](Comm& comm) {
          constexpr size_t kCount = 96 << 10;
          const auto input = make_sequence<HeapVector<uint32_t>>(kCount, comm.rank() + 1);
          HeapVector<uint32_t> output(kCount);
          const rankfold_traffic initial_traffic = get_traffic(comm);
          comm.all_reduce(input, output);
          EXPECT_TRUE(output == make_sequence<HeapVector<uint32_t>>(kCount, 6));
          const size_t partial_sum_bytes =
              is_ring ? kCount * 4 / 3 : 0;  // Partial sums are in neither user buffer.
          EXPECT_EQ(get_traffic(comm).staged_bytes - initial_traffic.staged_bytes, partial_sum_bytes);
          EXPECT_EQ(get_traffic(comm).direct_bytes - initial_traffic.direct_bytes,
                    kCount * 4 * 4 / 3 - partial_sum_bytes);
          verify_all_reduce(comm, kCount);
          EXPECT_GE(get_traffic(comm).staged_bytes - initial_traffic.staged_bytes, kCount * 4);
          verify_all_reduce(comm, 1);
          EXPECT_GT(get_traffic(comm).inline_bytes, initial_traffic.inline_bytes);
        });
  }
}

// Soft-RoCE rings its doorbell with write(2), where hardware uses a register. sched_yield and clock_gettime
// are for waiting.
void install_system_call_allowlist() {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const uint32_t allowed : {SYS_write, SYS_sched_yield, SYS_clock_gettime, SYS_exit_group}) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, allowed, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

// One thread runs both ranks over one device's loopback, so neither rank sleeps while it waits for the other.
void run_steady_state_calls_and_exit() {
  Job job = make_rdma_job({0, 1}, {"RANKFOLD_RDMA_HCA=rxe0"});
  job.mode = RankMode::threads;
  std::array<Comm, 2> comms;
  job.run([&](Comm& comm) { comms[comm.rank()] = std::move(comm); });
  const std::array inputs{make_sequence<HeapVector<uint32_t>>(100'000, 1),
                          make_sequence<HeapVector<uint32_t>>(100'000, 2)};
  const auto expected = make_sequence<HeapVector<uint32_t>>(100'000, 3);
  std::array outputs = inputs;
  for (int round = 0; round < 30; ++round) {
    if (round == 5) install_system_call_allowlist();
    for (const size_t count : {2, 1000, 100'000}) {
      rankfold::grouped([&] {
        for (const int rank : {0, 1})
          comms[rank].all_reduce(std::span(inputs[rank]).first(count), std::span(outputs[rank]).first(count));
      });
    }
  }
  _exit(outputs[0] == expected && outputs[1] == expected && !testing::Test::HasFailure() ? 0 : 1);
}

// A system call on the data path kills every attempt. A sleep caused by a pause of the VM kills only one.
TEST(Rdma, SteadyStateHeapCallsMakeNoSystemCall) {
  int status = -1;
  for (int attempt = 0; attempt < 3; ++attempt) {
    status = wait_for_child(fork_child(run_steady_state_calls_and_exit));
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGSYS) break;
  }
  EXPECT_EQ(status, 0);
}

size_t count_memory_regions(const std::string& device) {
  const std::unique_ptr<FILE, int (*)(FILE*)> list(
      popen(("rdma resource show mr dev " + device + " | wc -l").c_str(), "r"), pclose);
  std::array<char, 32> line{};
  return std::stoul(std::fgets(line.data(), line.size(), list.get()));
}

TEST(Rdma, HeapBlockIsRegisteredOnceAndDeregisteredOnFree) {
  run_rdma_pair(make_rdma_job({0, 1}), nullptr, [](Comm& comm) {
    const std::string device = "rxe" + std::to_string(comm.rank());
    verify_all_reduce(comm, 300'000);
    const size_t initial_count = count_memory_regions(device);
    // Later blocks reuse the first block's address with different physical pages.
    for (int block = 0; block < 3; ++block) {
      HeapVector<uint32_t> values(100'000);
      for (size_t call = 1; call < 4; ++call) {
        if (comm.rank() == 0)
          std::ranges::copy(make_sequence(values.size(), call + 10 * block), values.begin());
        comm.broadcast(values, 0);
        EXPECT_TRUE(std::ranges::equal(values, make_sequence(values.size(), call + 10 * block)));
      }
      EXPECT_EQ(count_memory_regions(device), initial_count + 1);
    }
    EXPECT_EQ(count_memory_regions(device), initial_count);
  });
}

TEST(Rdma, BlockedRankSleepsInsteadOfPolling) {
  run_rdma_pair(make_rdma_job({0, 1}), nullptr, [](Comm& comm) {
    verify_all_reduce(comm, 1);
    if (comm.rank() == 0) std::this_thread::sleep_for(3s);
    const std::clock_t start = std::clock();
    verify_all_reduce(comm, 1);
    EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC);
  });
}

TEST(Rdma, ForkedChildDoesNotAffectTheParent) {
  run_rdma_pair(make_rdma_job({0, 1}), nullptr, [](Comm& comm) {
    HeapVector<uint32_t> values(100'000);
    for (size_t round = 1; round < 4; ++round) {
      std::ranges::copy(make_sequence(values.size(), round * (comm.rank() + 1)), values.begin());
      const pid_t child = fork_child([&] {
        std::ranges::fill(values, 7);
        values = HeapVector<uint32_t>();
        comm = Comm();
      });
      comm.all_reduce(values, values);
      EXPECT_TRUE(std::ranges::equal(values, make_sequence(values.size(), 3 * round)));
      verify_all_reduce(comm, 10'000);
      EXPECT_EQ(wait_for_child(child), 0);
    }
  });
}

// ---- Settings ----

// Returns the last line of rank 0's NET log, which has the attributes read back from the queue pair.
std::string get_queue_pair_log(const Job& job, rankfold_dialect dialect) {
  const std::string path = "/dev/shm/log";
  run_rdma_pair(
      job.with_dialect(dialect),
      [&](int rank) {
        setenv("RANKFOLD_DEBUG", rank == 0 ? "info" : "", 1);
        setenv("RANKFOLD_DEBUG_SUBSYS", "net", 1);
        setenv("RANKFOLD_DEBUG_FILE", path.c_str(), 1);
      },
      [](Comm& comm) {
        EXPECT_EQ(get_remote_transport(comm), "rdma");
        verify_all_reduce(comm, 10'000);
      });
  std::ifstream log(path);
  std::string last_line;
  for (std::string line; std::getline(log, line);) last_line = line;
  return last_line;
}

// The traffic classes of the IPv4 RoCE packets that `body` sends over the veth pair.
std::set<int> capture_traffic_classes(const std::function<void()>& body) {
  const int packet_socket = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK, htons(ETH_P_IP));
  const sockaddr_ll link_address{AF_PACKET, htons(ETH_P_IP), static_cast<int>(if_nametoindex("v1")), 0, 0, 0,
                                 {}};
  EXPECT_EQ(bind(packet_socket, reinterpret_cast<const sockaddr*>(&link_address), sizeof link_address), 0);
  body();
  std::set<int> classes;
  for (std::array<uint8_t, 24> header{}; recv(packet_socket, header.data(), header.size(), 0) > 0;) {
    if (header[9] == IPPROTO_UDP && header[22] * 256 + header[23] == 4791) classes.insert(header[1]);
  }
  close(packet_socket);
  return classes;
}

TEST(RdmaSettings, QueuePairAttributesAndPacketTrafficClassFollowTheSettings) {
  const Job job = make_rdma_job({0, 1});
  const auto expect_attributes = [&](rankfold_dialect dialect, int traffic_class,
                                     const char* attributes_pattern) {
    const auto run = [&] {
      EXPECT_THAT(
          get_queue_pair_log(job, dialect),
          ContainsRegex("mtu=4096 gid=[0-9]+ tc=" + std::to_string(traffic_class) + attributes_pattern));
    };
    EXPECT_THAT(capture_traffic_classes(run), testing::ElementsAre(traffic_class));
  };
  expect_attributes(RANKFOLD_DIALECT_HCCL, 132, " sl=[0-9] \\(asked for 4\\) timeout=20 retries=7");
  expect_attributes(RANKFOLD_DIALECT_NCCL, 0, " sl=0 \\(asked for 0\\) timeout=20 retries=7");
  const std::array variables{ScopedEnv("HCCL_RDMA_TC", "100"),     ScopedEnv("HCCL_RDMA_SL", "3"),
                             ScopedEnv("HCCL_RDMA_TIMEOUT", "18"), ScopedEnv("HCCL_RDMA_RETRY_CNT", "6"),
                             ScopedEnv("NCCL_IB_TC", "0x68"),      ScopedEnv("NCCL_IB_SL", "5"),
                             ScopedEnv("NCCL_IB_TIMEOUT", "22"),   ScopedEnv("NCCL_IB_RETRY_CNT", "4")};
  expect_attributes(RANKFOLD_DIALECT_HCCL, 100, " sl=[0-9] \\(asked for 3\\) timeout=18 retries=6");
  expect_attributes(RANKFOLD_DIALECT_NCCL, 104, " sl=[0-9] \\(asked for 5\\) timeout=22 retries=4");
}

TEST(RdmaSettings, GidSelectionFollowsTheSettings) {
  const auto get_log_with_variable = [](const char* name, const char* value) {
    const ScopedEnv variable(name, value);
    return get_queue_pair_log(make_rdma_job({0, 1}), RANKFOLD_DIALECT_NCCL);
  };
  EXPECT_THAT(get_log_with_variable("NCCL_IB_ADDR_FAMILY", "AF_INET6"),
              HasSubstr(", fd09::1, RoCE v2) to rxe1:1"));
  EXPECT_THAT(get_log_with_variable("NCCL_IB_ADDR_RANGE", "fd09::/16"), HasSubstr(", fd09::1, RoCE v2)"));
  EXPECT_THAT(get_log_with_variable("NCCL_IB_GID_INDEX", "-1"),
              HasSubstr("rxe0:1 (GID 1, 10.9.0.1, RoCE v2)"));
  EXPECT_THAT(get_log_with_variable("NCCL_IB_GID_INDEX", "2"), HasSubstr("gid=2"));
}

TEST(RdmaSettings, BothDevicesCarryTrafficUnlessMaxChannelsIsOne) {
  const auto count_active_devices = [](const std::vector<std::string>& settings) {
    int active_count = 0;
    Job job = make_rdma_job({0, 1}, settings);
    job.mode = RankMode::threads;
    job.run([&](Comm& comm) {
      HeapVector<uint32_t> values(1 << 20);
      comm.barrier();
      const std::array initial_packet_counts{get_sent_packet_count("rxe0"), get_sent_packet_count("rxe1")};
      comm.barrier();
      comm.broadcast(values, 0);
      if (comm.rank() == 0)
        active_count = int{get_sent_packet_count("rxe0") > initial_packet_counts[0] + 400} +
                       int{get_sent_packet_count("rxe1") > initial_packet_counts[1] + 400};
    });
    return active_count;
  };
  run_ranks(1, RankMode::processes, [&](int) {
    EXPECT_EQ(count_active_devices({}), 2);
    EXPECT_EQ(count_active_devices({"RANKFOLD_MAX_NCHANNELS=1"}), 1);
  });
}

// ---- Fallback to TCP ----

// Expects one warning that matches `reason` and a fallback to TCP, and an error if RANKFOLD_TRANSPORT=rdma.
void expect_tcp_fallback(const std::string& reason, const std::function<void(int)>& prepare) {
  const std::string log = capture_stderr([&] {
    run_rdma_pair(make_rdma_job({0, 1}), prepare, [](Comm& comm) {
      EXPECT_EQ(get_remote_transport(comm), "tcp");
      verify_all_reduce(comm, 10'000);
    });
  });
  EXPECT_THAT(log, ContainsRegex("not RDMA: .*" + reason));
  EXPECT_EQ(std::count(log.begin(), log.end(), '\n'), 1) << log;

  const Job rdma_only_job = make_rdma_job({0, 1}, {"RANKFOLD_TRANSPORT=rdma"});
  const rankfold_unique_id id = rdma_only_job.make_unique_id();
  run_ranks(2, rdma_only_job.mode, [&](int rank) {
    setenv("RANKFOLD_RDMA_HCA", rank == 0 ? "rxe0" : "rxe1", 1);
    if (prepare) prepare(rank);
    EXPECT_THAT(format_result([&] { rdma_only_job.create_comm(id, rank); }),
                ContainsRegex("RANKFOLD_TRANSPORT=rdma, but .*" + reason));
  });
}

TEST(TcpFallback, WhenARankHasNoMatchingDevice) {
  expect_tcp_fallback("rank 1 .*port rxe1:1 is not in", [](int rank) {
    if (rank == 1) setenv("RANKFOLD_RDMA_HCA", "mlx5", 1);
  });
}

TEST(TcpFallback, WhenAPortIsDown) {
  const ScopedShellCommand inactive_device(
      "ip link add v2 type veth peer name v3 && rdma link add rxe2 type rxe netdev v2",
      "rdma link del rxe2 && ip link del v2");
  expect_tcp_fallback("rank 0 .*port rxe2:1 is down", [](int rank) {
    if (rank == 0) setenv("RANKFOLD_RDMA_HCA", "rxe2", 1);
  });
}

TEST(TcpFallback, WhenTheMemlockLimitIsTooLow) {
  expect_tcp_fallback("rank 1 .*limit is 64 KiB.*ulimit -l", [](int rank) {
    const rlimit limit{64 << 10, 64 << 10};
    EXPECT_TRUE(rank == 0 || (setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && setuid(65534) == 0));
  });
}

TEST(TcpFallback, WhenGidFamiliesDiffer) {
  expect_tcp_fallback("no common kind of GID.*10.9.0.1.*fd09::2", [](int rank) {
    if (rank == 1) setenv("RANKFOLD_RDMA_ADDR_FAMILY", "AF_INET6", 1);
  });
}

TEST(TcpFallback, WhenTheProbeIsDropped) {
  const ScopedShellCommand packet_loss(kDropAllPackets, kRemoveQdisc);
  expect_tcp_fallback("probe from rank 0 .* to rank 1 .*retry counter exceeded", nullptr);
}

TEST(TcpFallback, WhenOneRankDisablesRdma) {
  const Job job = make_rdma_job({0, 1}).with_dialect(RANKFOLD_DIALECT_NCCL);
  const auto disable_rdma_on_rank_1 = [](int rank) { setenv("NCCL_IB_DISABLE", rank == 1 ? "1" : "0", 1); };
  EXPECT_EQ(capture_stderr([&] {
              run_rdma_pair(job, disable_rdma_on_rank_1,
                            [](Comm& comm) { EXPECT_EQ(get_remote_transport(comm), "tcp"); });
            }),
            "");
}

// ---- Failures ----

TEST(RdmaFailure, RetryExhaustionNamesBothPortsEvenAfterTheSendReturns) {
  for (const size_t count : {1, 100'000}) {
    const ScopedShellCommand cleanup("true", kRemoveQdisc);
    const OutOfBandBarrier ready;
    run_rdma_pair(
        make_rdma_job({0, 1}, {"RANKFOLD_RDMA_TIMEOUT=16", "RANKFOLD_RDMA_RETRY_CNT=3"}), nullptr,
        [&](Comm& comm) {
          HeapVector<uint32_t> values(count);
          comm.broadcast(values, 0);
          comm.barrier();
          ready.arrive_and_wait(comm.size());
          if (comm.rank() == 0) run_shell_command(kDropAllPackets);
          const std::string result = format_result([&] {
            comm.broadcast(values, 0);
            for (;; std::this_thread::sleep_for(50ms)) check(rankfold_comm_status(comm.get()));
          });
          EXPECT_THAT(result,
                      ContainsRegex(
                          "^peer lost: .*rank 1 \\(host.*from rxe0:1 .* to rxe1:1 .*retry counter exceeded"));
        });
  }
}

TEST(RdmaFailure, DeadRankIsNamedAndSurvivorsShrink) {
  const OutOfBandBarrier ready;
  make_rdma_job({0, 1, 2}).with_killed_ranks({1}).run([&](Comm& comm) {
    verify_all_reduce<HeapVector<uint32_t>>(comm, 50'000);
    comm.barrier();
    ready.arrive_and_wait(comm.size());
    if (comm.rank() == 1) kill_this_rank();
    EXPECT_THAT(format_result([&] { verify_all_reduce<HeapVector<uint32_t>>(comm, 50'000); }),
                ContainsRegex("^peer lost: .*rank 1 \\(host[^)]*\\) died"));
    verify_all_reduce<HeapVector<uint32_t>>(comm.shrink(), 50'000);
  });
}

TEST(RdmaFailure, CountMismatchIsReportedAndWritesNothing) {
  for (const std::array<size_t, 2> counts :
       {std::array<size_t, 2>{90'000, 50'000}, {90'000, 5}, {5, 50'000}}) {
    run_rdma_pair(make_rdma_job({0, 1}), nullptr, [&](Comm& comm) {
      HeapVector<uint32_t> values(100'000, comm.rank());
      const std::string result = format_result([&] {
        comm.broadcast(std::span(values).first(counts[comm.rank()]), 0);
        comm.barrier();
      });
      EXPECT_THAT(result, StartsWith("mismatch"));
      EXPECT_EQ(std::count(values.begin(), values.end(), comm.rank()), values.size());
    });
  }
}

}  // namespace
