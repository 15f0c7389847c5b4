// Collectives over TCP, and over TCP and shared memory together.
#include <algorithm>
#include <array>
#include <fstream>
#include <future>

#include "api/random_collective.h"
#include "environment.h"

namespace {

using rankfold::OwnedStream;

const std::vector<int> kInterleavedHosts{0, 1, 0, 2, 1, 0};  // Hosts of 3, 2 and 1 ranks.

TEST(Network, AllCollectivesMatchTheReferenceBetweenTwoProcesses) {
  make_multi_host_job({0, 1}, {}, RankMode::processes).run([](Comm& comm) {
    EXPECT_EQ(comm.cluster().hosts, 2);
    verify_all_collectives(comm, RANKFOLD_SANITIZED ? 600004 : SIZE_MAX);
  });
}

class MultiHostSettings : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, MultiHostSettings,
                         testing::Values("ALGO=auto", "ALGO=one_shot", "ALGO=pairwise", "ALGO=ring",
                                         "ALGO=nhr", "ALGO=h-d_r", "ALGO=nhr_v1", "ALGO=nb", "ALGO=pat",
                                         "ALGO=tree", "ALGO=chain", "TRANSPORT=tcp", "MIN_NCHANNELS=3",
                                         "DETERMINISTIC=true", "FLOW_CONTROL_WINDOW_SIZE=1"),
                         format_setting_as_test_name);

// RANKFOLD_BUFFSIZE=1 splits large reductions into slices.
TEST_P(MultiHostSettings, CollectivesMatchTheReferenceOnUnevenInterleavedHosts) {
  make_multi_host_job(kInterleavedHosts, {std::string("RANKFOLD_") + GetParam(), "RANKFOLD_BUFFSIZE=1"})
      .run([](Comm& comm) {
        verify_all_collectives(comm, RANKFOLD_SANITIZED ? 24580 : 70004);
        for (const RandomCollectiveCase::Kind kind :
             {RandomCollectiveCase::all_reduce, RandomCollectiveCase::reduce,
              RandomCollectiveCase::reduce_scatter_v, RandomCollectiveCase::broadcast}) {
          RandomCollectiveCase(kind,
                               kind == RandomCollectiveCase::reduce_scatter_v ? 50'001
                               : RANKFOLD_SANITIZED                           ? 140'001
                                                                              : 300'001,
                               RANKFOLD_INT64, RANKFOLD_AVG, 3 + kind, comm)
              .run(nullptr);
        }
        RandomCollectiveCase(RandomCollectiveCase::all_reduce, 5000, RANKFOLD_INT16, reference::kPremulSum, 1,
                             comm)
            .run(nullptr);
        RandomCollectiveCase(RandomCollectiveCase::all_reduce, 5000, RANKFOLD_BF16, RANKFOLD_MAX, 1, comm)
            .run(nullptr);
        for (const rankfold_type type :
             {RANKFOLD_FP8_E4M3, RANKFOLD_FP8_E5M2, RANKFOLD_FP16, RANKFOLD_BF16, RANKFOLD_FP32}) {
          for (const rankfold_op op : {+RANKFOLD_SUM, +RANKFOLD_AVG, reference::kPremulSum}) {
            for (const size_t count : {5, 20, 9001}) verify_exact_float_all_reduce(comm, type, op, count);
          }
        }
        verify_exact_float_all_reduce(comm, RANKFOLD_BF16, RANKFOLD_AVG, 300'001);
        comm.barrier();
      });
}

TEST_P(MultiHostSettings, Bf16SumIsRoundedAtMostTwice) {
  make_multi_host_job({0, 0, 0, 1, 1, 1, 2, 2, 2}, {std::string("RANKFOLD_") + GetParam()})
      .run(verify_bf16_sum_precision);
}

// Sums 1000 random elements per rank, placed at byte `offset` of a buffer that has `offset` bytes of padding
// on each side.
reference::Bytes run_padded_sum(const Comm& comm, rankfold_type type, size_t offset) {
  const reference::Bytes input = reference::make_random_elements(type, 1000, comm.rank());
  reference::Bytes buffer(2 * offset + input.size());
  std::copy(input.begin(), input.end(), &buffer[offset]);
  check(rankfold_all_reduce(buffer.data(), buffer.data(), buffer.size() / reference::get_type_size(type),
                            type, RANKFOLD_SUM, comm.get(), nullptr));
  return {buffer.data() + offset, buffer.data() + offset + input.size()};
}

TEST(Network, DeterministicModeMatchesSingleHostBitsForAnyPlacementAndSize) {
  const ScopedEnv deterministic("HCCL_DETERMINISTIC", "true");
  for (const rankfold_type type : {RANKFOLD_FP32, RANKFOLD_BF16}) {
    std::vector<reference::Bytes> inputs(5);
    for (int rank = 0; rank < 5; ++rank) inputs[rank] = reference::make_random_elements(type, 1000, rank);
    const reference::Bytes expected = reference::reduce(inputs, type, RANKFOLD_SUM);
    for (const std::vector<int>& hosts : {std::vector{0, 0, 1, 1, 1}, {0, 1, 1, 1, 0}, {0, 1, 2, 3, 4}}) {
      make_multi_host_job(hosts, {"RANKFOLD_ALGO=ring"})
          .with_dialect(RANKFOLD_DIALECT_HCCL)
          .run([&](Comm& comm) {
            for (const size_t offset : {0, 64'004, 1'000'012})
              EXPECT_EQ(run_padded_sum(comm, type, offset), expected);
          });
    }
  }
}

TEST(Network, OneShotAndPairwiseGiveIdenticalBits) {
  for (const rankfold_type type : {RANKFOLD_FP32, RANKFOLD_BF16}) {
    std::vector<reference::Bytes> results(2 * kInterleavedHosts.size());
    for (const size_t run : {0, 1}) {
      make_multi_host_job(kInterleavedHosts, {run == 0 ? "RANKFOLD_ALGO=one_shot" : "RANKFOLD_ALGO=pairwise"})
          .run([&](Comm& comm) {
            results[run * comm.size() + comm.rank()] = run_padded_sum(comm, type, run * 100'000);
          });
    }
    EXPECT_EQ(std::count(results.begin(), results.end(), results[0]), results.size());
  }
}

TEST(Network, CollectivesSendTheMinimumBytesBetweenHosts) {
  constexpr size_t kCount = 6 << 16;
  for (const char* algorithm : {"pairwise", "ring", "nhr", "nb"}) {
    make_multi_host_job(kInterleavedHosts, {std::string("RANKFOLD_ALGO=") + algorithm}).run([](Comm& comm) {
      std::vector<uint32_t> full_buffer(kCount);
      std::vector<uint32_t> block(kCount / 6);
      // The bytes that all ranks send over TCP, in units of the full buffer.
      const auto measure_tcp_traffic = [&](const std::function<void()>& call) {
        const uint64_t initial_bytes = get_traffic(comm).tcp_bytes;
        call();
        std::array sent{get_traffic(comm).tcp_bytes - initial_bytes};
        comm.all_reduce(sent, sent);
        return static_cast<double>(sent[0]) / (4 * kCount);
      };
      EXPECT_EQ(measure_tcp_traffic([&] { comm.all_reduce(full_buffer, full_buffer); }), 4);
      EXPECT_EQ(measure_tcp_traffic([&] { comm.all_gather(block, full_buffer); }), 2);
      EXPECT_EQ(measure_tcp_traffic([&] { comm.reduce_scatter(full_buffer, block); }), 2);
      EXPECT_EQ(measure_tcp_traffic([&] { comm.broadcast(full_buffer, 4); }), 2);
    });
  }
}

TEST(Network, GroupsStreamsAndSplitsRunConcurrently) {
  make_multi_host_job(kInterleavedHosts).run([](Comm& world) {
    const Comm inter_host = world.split(world.rank() % 2, -world.rank());
    const Comm intra_host = world.split(kInterleavedHosts[world.rank()]);
    EXPECT_EQ(intra_host.cluster().hosts, 1);
    const OwnedStream stream;
    const auto sent = make_sequence(700'001, world.rank() + 1);
    std::vector<std::vector<uint32_t>> received(world.size(), std::vector<uint32_t>(sent.size()));
    rankfold::grouped([&] {
      for (int peer = 0; peer < world.size(); ++peer) world.send(sent, peer, stream.get());
      for (int peer = 0; peer < world.size(); ++peer) world.recv(received[peer], peer, stream.get());
    });
    verify_all_reduce(inter_host, 300'001);
    verify_all_reduce(intra_host, 300'001);
    stream.synchronize();
    for (int peer = 0; peer < world.size(); ++peer)
      EXPECT_TRUE(received[peer] == make_sequence(sent.size(), peer + 1));
  });
}

// Counts the rows of /proc/net/tcp with `state`. Each test has its own network namespace.
size_t count_tcp_sockets(std::string_view state) {
  std::ifstream table("/proc/net/tcp");
  size_t count = 0;
  for (std::string row_index, local, remote, row_state, remaining_columns;
       table >> row_index >> local >> remote >> row_state && std::getline(table, remaining_columns);) {
    count += row_state == state ? 1 : 0;
  }
  return count;
}

constexpr std::string_view kEstablished = "01";
constexpr std::string_view kListening = "0A";

// Counts the sockets in `state` while the communicators of `job` exist. The rendezvous server closes
// asynchronously, so this waits until the count is at most `max_count`.
size_t count_job_sockets(const Job& job, std::string_view state, size_t max_count = SIZE_MAX) {
  size_t count = 0;
  std::vector<Comm> comms(job.size);
  job.run([&](Comm& comm) { comms[comm.rank()] = std::move(comm); });
  std::this_thread::sleep_for(300ms);
  EXPECT_TRUE(wait_until([&] { return (count = count_tcp_sockets(state)) <= max_count; }));
  return count;
}

TEST(Network, OnlyMultiHostJobsKeepListeningSockets) {
  EXPECT_EQ(count_job_sockets(make_multi_host_job({0, 0, 0}), kListening, 0), 0);
  EXPECT_EQ(count_job_sockets(make_multi_host_job({0, 0, 1}), kListening, 3), 3);
  EXPECT_EQ(count_tcp_sockets(kListening), 0);
}

TEST(NetworkSettings, MinChannelsSetsTheConnectionCountAndOverridesMaxChannels) {
  const Job job = make_multi_host_job({0, 1}).with_dialect(RANKFOLD_DIALECT_NCCL);
  const size_t single_channel_count = count_job_sockets(job, kEstablished);
  const ScopedEnv min_channels("NCCL_MIN_NCHANNELS", "4");
  const ScopedEnv max_channels("NCCL_MAX_NCHANNELS", "2");
  EXPECT_GT(single_channel_count, 0);
  EXPECT_EQ(count_job_sockets(job, kEstablished), 4 * single_channel_count);
}

TEST(NetworkSettings, EachVariableThatDisablesSharedMemorySelectsTcp) {
  for (const auto& [name, value, dialect] :
       {std::tuple("HCCL_INTRA_ROCE_ENABLE", "1", RANKFOLD_DIALECT_HCCL),
        std::tuple("NCCL_SHM_DISABLE", "1", RANKFOLD_DIALECT_NCCL),
        std::tuple("RANKFOLD_TRANSPORT", "TCP", RANKFOLD_DIALECT_NATIVE)}) {
    const ScopedEnv variable(name, value);
    Job{3}.with_dialect(dialect).run([](Comm& comm) {
      verify_all_reduce(comm, 100'000);
      EXPECT_EQ(get_traffic(comm).staged_bytes, 0);
      EXPECT_GT(get_traffic(comm).tcp_bytes, 400'000);
    });
  }
}

TEST(NetworkSettings, DialectSelectsWhichAlgorithmVariableIsRead) {
  const ScopedEnv entry_log("RANKFOLD_ENTRY_LOG_ENABLE", "1");
  const ScopedEnv hccl("HCCL_ALGO", "allreduce=level0:NA;level1:NHR_V1");
  const ScopedEnv nccl("NCCL_ALGO", "NVLSTree");
  const auto capture_call_log = [](rankfold_dialect dialect) {
    const Job job = make_multi_host_job({0, 1, 2}).with_dialect(dialect);
    return capture_stderr([&] { job.run([](Comm& comm) { verify_all_reduce(comm, 3); }); });
  };
  EXPECT_THAT(capture_call_log(RANKFOLD_DIALECT_HCCL), HasSubstr("sum) by nhr_v1"));
  EXPECT_THAT(capture_call_log(RANKFOLD_DIALECT_NCCL),
              AllOf(HasSubstr("sum) by tree"), HasSubstr("names switch hardware")));
  EXPECT_THAT(capture_call_log(RANKFOLD_DIALECT_NATIVE), HasSubstr("sum) by one_shot"));
}

// The bytes that rank 0 writes to its socket before rank 1 posts its receive.
size_t measure_tcp_bytes_in_flight(const char* setting) {
  size_t bytes = 0;
  std::promise<void> measured;
  make_multi_host_job({0, 1}, {setting}).run([&](Comm& comm) {
    constexpr size_t kBytes = 64 << 20;
    const TestBuffer buffer(kBytes, MemoryKind::malloc);  // The content is irrelevant.
    const std::span data(reinterpret_cast<uint8_t*>(buffer.data), kBytes);
    if (comm.rank() == 1) {
      measured.get_future().wait();
      return comm.recv(data, 0);
    }
    const OwnedStream stream;
    const size_t initial_bytes = get_traffic(comm).tcp_bytes;
    comm.send(data, 1, stream.get());
    bytes = get_traffic(comm).tcp_bytes - initial_bytes;
    measured.set_value();
  });
  return bytes;
}

TEST(NetworkSettings, WindowSizeLimitsTheBytesInFlight) {
  if (RANKFOLD_SANITIZED)
    GTEST_SKIP() << "reading the traffic counters of a busy communicator is a data race";
  const size_t small_window_bytes = measure_tcp_bytes_in_flight("RANKFOLD_FLOW_CONTROL_WINDOW_SIZE=1");
  const size_t large_window_bytes = measure_tcp_bytes_in_flight("RANKFOLD_FLOW_CONTROL_WINDOW_SIZE=1000000");
  // Flow control also shrinks the largest window if the link measured slow on busy CPUs, so compare with it
  // off.
  EXPECT_LT(small_window_bytes, measure_tcp_bytes_in_flight("RANKFOLD_FLOW_CONTROL=0"));
  EXPECT_LT(large_window_bytes, 48 << 20);
}

TEST(ConnectionResets, UnacknowledgedDataIsRetransmittedAfterTheSendReturns) {
  run_shell_command(
      "cd /proc/sys/net/ipv4 && echo 4096 65536 65536 >tcp_rmem && echo 4096 4000000 4000000 >tcp_wmem");
  for (const char* channels : {"RANKFOLD_MIN_NCHANNELS=1", "RANKFOLD_MIN_NCHANNELS=3"}) {
    for (const int sender : {0, 1}) {
      const OutOfBandBarrier barrier;
      make_multi_host_job({0, 1}, {channels, "RANKFOLD_FLOW_CONTROL=0"}).run([&](Comm& comm) {
        // More than the receive buffer holds, and less than the send and receive buffers together.
        constexpr size_t kCount = 150'000;
        auto values = make_sequence(kCount, 3);
        comm.rank() == sender ? comm.send(std::span(values).first(1), 1 - sender)
                              : comm.recv(std::span(values).first(1), sender);
        if (comm.rank() == sender) {
          comm.send(values, 1 - sender);
          std::fill(values.begin(), values.end(), 0);
          barrier.arrive_and_wait(2);
          barrier.arrive_and_wait(2);  // The sender makes no call until the data has arrived.
        } else {
          barrier.arrive_and_wait(2);
          EXPECT_EQ(std::system(
                        "ss -t state established | awk '$2 > 1000' | grep -q '^[0-9]' && ss -Kt >/dev/null"),
                    0)
              << "no socket had unacknowledged data";
          values.assign(kCount, 0);
          EXPECT_EQ(format_result([&] { comm.recv(values, sender); }), "ok");
          EXPECT_TRUE(values == make_sequence(kCount, 3));
          barrier.arrive_and_wait(2);
        }
        verify_all_reduce(comm, 100'000);
      });
    }
  }
}

}  // namespace
