// Collectives on one host: results, protocol selection and argument checks.
#include <sched.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "api/random_collective.h"
#include "environment.h"

namespace {

constexpr size_t kMaxBlockBytes = RANKFOLD_SANITIZED ? 600004 : SIZE_MAX;

class RankCounts : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, RankCounts, testing::Values(1, 2, 3, 5, 8), testing::PrintToStringParamName());

TEST_P(RankCounts, AllCollectivesMatchTheReferenceOnThreads) {
  Job{GetParam()}.run([](Comm& comm) { verify_all_collectives(comm, comm.size() > 3 ? 70004 : 600004); });
}

TEST_P(RankCounts, AllCollectivesMatchTheReferenceOnProcesses) {
  Job{GetParam(), RankMode::processes}.run(
      [](Comm& comm) { verify_all_collectives(comm, comm.size() > 3 ? 24580 : kMaxBlockBytes); });
}

TEST_P(RankCounts, AllTypesAndOperatorsMatchTheReferenceBitwise) {
  Job{GetParam()}.run([](Comm& comm) {
    uint64_t seed = 0;
    for (int type_index = RANKFOLD_INT8; type_index <= RANKFOLD_FP64; ++type_index) {
      const auto type = static_cast<rankfold_type>(type_index);
      for (rankfold_op op = RANKFOLD_SUM; op <= reference::kPremulSum; ++op) {
        if (reference::is_float(type) && op >= RANKFOLD_BIT_AND && op <= RANKFOLD_BIT_XOR) continue;
        constexpr std::array kReductionKinds{RandomCollectiveCase::all_reduce, RandomCollectiveCase::reduce,
                                             RandomCollectiveCase::reduce_scatter,
                                             RandomCollectiveCase::reduce_scatter_v};
        ++seed;
        RandomCollectiveCase(kReductionKinds[seed % 4], seed % 5 == 0 ? 3 : 131, type, op, seed, comm)
            .run(nullptr);
      }
    }
  });
}

class HostSettings : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, HostSettings,
                         testing::Values("HOST_ALGO=one_shot", "HOST_ALGO=sliced", "HOST_ALGO=leaders",
                                         "BUFFSIZE=1", "FLOW_CONTROL_WINDOW_SIZE=1",
                                         "OP_EXPANSION_MODE=AI_CPU", "COMM_THREAD_NUM=3"),
                         format_setting_as_test_name);

TEST_P(HostSettings, AllCollectivesMatchTheReference) {
  Job{3, RankMode::threads, {std::string("RANKFOLD_") + GetParam()}}.run([](Comm& comm) {
    verify_all_collectives(comm, RANKFOLD_SANITIZED ? 70004 : 600004);
    RandomCollectiveCase(RandomCollectiveCase::all_reduce, 20011, RANKFOLD_BF16, reference::kPremulSum, 3,
                         comm)
        .run(nullptr);
    verify_all_reduce<HeapVector<uint32_t>>(comm, 1'000'003);
  });
}

TEST(Collectives, LeadersAlgorithmHasOneLeaderPerCache) {
  if (std::thread::hardware_concurrency() < 2) GTEST_SKIP() << "needs two CPUs";
  const ScopedEnv topology("HWLOC_SYNTHETIC",
                           "l3:" + std::to_string(std::thread::hardware_concurrency()) + " pu:1");
  const Job job{6, RankMode::processes, {"RANKFOLD_HOST_ALGO=leaders"}};
  const rankfold_unique_id id = Job{1}.make_unique_id();
  run_ranks(job.size, job.mode, [&](int rank) {
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    for (int cpu = 0, index = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &cpus) && index++ != rank % 2) CPU_CLR(cpu, &cpus);
    }
    ASSERT_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
    const Comm comm = job.create_comm(id, rank);
    verify_all_reduce(comm, 1);
    EXPECT_EQ(get_traffic(comm).inline_bytes, 4 * (rank < 2 ? 1 + 2 : 2))
        << "a follower sends to both leaders; a leader sends to the other leader and its two followers";
    verify_all_collectives(comm, 24580);
  });
}

TEST(Collectives, ProtocolDependsOnSizeAndMemoryKind) {
  Job{2, RankMode::processes}.run([](Comm& comm) {
    const auto expect_traffic = [&](uint64_t inline_bytes, uint64_t staged_bytes, uint64_t direct_bytes) {
      const rankfold_traffic sent = get_traffic(comm);
      EXPECT_EQ(std::tuple(sent.inline_bytes, sent.staged_bytes, sent.direct_bytes),
                std::tuple(inline_bytes, staged_bytes, direct_bytes));
    };
    verify_all_reduce(comm, 2);
    expect_traffic(8, 0, 0);
    verify_all_reduce(comm, 1 << 18);
    expect_traffic(8, 1 << 20, 0);
    verify_all_reduce<HeapVector<uint32_t>>(comm, 1 << 18);
    expect_traffic(8, 1 << 20, 1 << 20);
  });
}

// copy_profiles_test.cc covers all_reduce and all_gather at this size.
TEST(Collectives, BuffersLargerThanTheCacheMatchTheReference) {
  Job{2, RankMode::processes}.run([](Comm& comm) {
    for (const auto kind :
         {RandomCollectiveCase::reduce, RandomCollectiveCase::broadcast, RandomCollectiveCase::all_to_all}) {
      for (uint64_t seed = 2; seed < (RANKFOLD_SANITIZED ? 3 : 4); ++seed)
        RandomCollectiveCase(kind, 2'100'001, RANKFOLD_INT64, RANKFOLD_SUM, seed, comm).run(nullptr);
    }
  });
}

constexpr size_t kHugeCount = (size_t{1} << 31) + 17;
constexpr std::array kProbeIndices{size_t{0}, kHugeCount / 2, kHugeCount - 18, kHugeCount - 17,
                                   kHugeCount - 1};

// Maps kHugeCount zero bytes for the life of the process, without that much physical memory: all regions that
// have no probe alias the same pages, which stay zero under a sum or a broadcast.
void* map_aliased_zero_buffer() {
  constexpr size_t kRegionBytes = 4 << 20;
  constexpr size_t kRegionCount = kHugeCount / kRegionBytes + 1;
  auto* const buffer =
      static_cast<std::byte*>(mmap(nullptr, kRegionCount * kRegionBytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  const int fd = memfd_create("zeros", 0);
  EXPECT_EQ(ftruncate(fd, kRegionBytes), 0);
  for (size_t region = 0; region < kRegionCount; ++region) {
    if (std::ranges::any_of(kProbeIndices, [&](size_t index) { return index / kRegionBytes == region; }))
      continue;
    EXPECT_NE(mmap(buffer + region * kRegionBytes, kRegionBytes, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0),
              MAP_FAILED);
  }
  close(fd);
  return buffer;
}

void verify_huge_count(const Comm& comm, void* memory) {
  const std::span bytes(static_cast<uint8_t*>(memory), kHugeCount);
  for (const size_t index : kProbeIndices) bytes[index] = index % 97 + comm.rank();
  comm.all_reduce(bytes, bytes);
  for (const size_t index : kProbeIndices)
    EXPECT_EQ(std::exchange(bytes[index], index % 89 + comm.rank()), 2 * (index % 97) + 1);
  comm.broadcast(bytes, 1);
  for (const size_t index : kProbeIndices) EXPECT_EQ(bytes[index], index % 89 + 1);
}

TEST(Collectives, CountsMayExceed31BitsOverSharedMemory) {
  if (RANKFOLD_SANITIZED) GTEST_SKIP() << "a sanitizer's shadow memory for 2 GiB buffers is too large";
  Job{2, RankMode::processes}.run([](Comm& comm) {
    if (comm.rank() == 0) return verify_huge_count(comm, map_aliased_zero_buffer());

    verify_huge_count(comm, TestBuffer(kHugeCount, MemoryKind::heap).data);
  });
}

TEST(Collectives, CountsMayExceed31BitsOverTcp) {
  if (RANKFOLD_SANITIZED) GTEST_SKIP() << "a sanitizer's shadow memory for 2 GiB buffers is too large";
  make_multi_host_job({0, 1}, {}, RankMode::processes).run([](Comm& comm) {
    verify_huge_count(comm, map_aliased_zero_buffer());
  });
}

TEST(Numerics, MinAndMaxPropagateNanAndOrderSignedZeros) {
  for (const Job& job : {Job{4}, make_multi_host_job({0, 0, 1, 2})}) {
    job.run([](Comm& comm) {
      for (const rankfold_type type : {RANKFOLD_FP16, RANKFOLD_BF16, RANKFOLD_FP32, RANKFOLD_FP64}) {
        const auto format = reference::FloatFormat::from_type(type);
        const auto expect_result = [&](size_t count, double local_value, rankfold_op op, double expected) {
          const auto make_filled_buffer = [&](double value) {
            const uint64_t bits = format.encode(value);
            reference::Bytes bytes(count * reference::get_type_size(type));
            for (size_t offset = 0; offset < bytes.size(); offset += bytes.size() / count)
              std::memcpy(&bytes[offset], &bits, bytes.size() / count);
            return bytes;
          };
          reference::Bytes values = make_filled_buffer(local_value);
          check(rankfold_all_reduce(values.data(), values.data(), count, type, op, comm.get(), nullptr));
          EXPECT_TRUE(values == make_filled_buffer(expected)) << "type=" << type << " op=" << op;
        };
        for (int round = 0; round < 12; ++round) {
          const size_t count = std::array{1, 17, 4099}[round / 4];
          const bool has_special_value = comm.rank() == round % 4;
          for (const rankfold_op op : {RANKFOLD_MIN, RANKFOLD_MAX})
            expect_result(count, has_special_value ? NAN : comm.rank() + 1.0, op, NAN);
          expect_result(count, has_special_value ? -0.0 : 0.0, RANKFOLD_MIN, -0.0);
          expect_result(count, has_special_value ? 0.0 : -0.0, RANKFOLD_MAX, 0.0);
        }
      }
    });
  }
}

TEST(Collectives, GatherVAndScatterVAcceptArbitraryDisplacements) {
  for (const Job& job : {Job{3}, make_multi_host_job({0, 1, 1})}) {
    job.run([](Comm& comm) {
      const std::array<size_t, 3> counts{5, 0, 30'000};
      const std::array<size_t, 3> displacements{70'000, 3, 10};
      // The local buffer is in a gap between the root's blocks.
      std::vector<uint32_t> memory(70'005);
      uint32_t* const local_buffer = &memory[35'000];
      const auto values = make_sequence(counts[comm.rank()], comm.rank() + 2);
      std::copy(values.begin(), values.end(), local_buffer);
      check(rankfold_gather_v(local_buffer, memory.data(), counts.data(), displacements.data(),
                              RANKFOLD_UINT32, 2, comm.get(), nullptr));
      EXPECT_TRUE(comm.rank() != 2 || (memory[70'004] == 10 && memory[10] == 4 && memory[30'009] == 120'000));
      std::fill_n(local_buffer, values.size(), 0);
      check(rankfold_scatter_v(memory.data(), local_buffer, counts.data(), displacements.data(),
                               RANKFOLD_UINT32, 2, comm.get(), nullptr));
      EXPECT_TRUE(std::equal(values.begin(), values.end(), local_buffer));
    });
  }
}

TEST(Numerics, Bf16SumIsRoundedOnce) { Job{9}.run(verify_bf16_sum_precision); }

TEST(Numerics, SumIsIndependentOfBufferSizeAndOffset) {
  Job{5}.run([](Comm& comm) {
    for (const rankfold_type type : {RANKFOLD_FP32, RANKFOLD_BF16}) {
      std::vector<reference::Bytes> inputs(comm.size());
      for (int rank = 0; rank < comm.size(); ++rank)
        inputs[rank] = reference::make_random_elements(type, 1000, rank);
      const reference::Bytes expected = reference::reduce(inputs, type, RANKFOLD_SUM);
      for (const size_t offset : {0, 4, 64'004, 1'000'012}) {
        HeapVector<std::byte> buffer(2 * offset + expected.size());
        std::copy(inputs[comm.rank()].begin(), inputs[comm.rank()].end(), &buffer[offset]);
        check(rankfold_all_reduce(buffer.data(), buffer.data(),
                                  buffer.size() / reference::get_type_size(type), type, RANKFOLD_SUM,
                                  comm.get(), nullptr));
        EXPECT_TRUE(std::equal(expected.begin(), expected.end(), &buffer[offset])) << "offset=" << offset;
      }
    }
  });
}

TEST(Collectives, OpaqueTypesAndPartiallyOverlappingBuffersWork) {
  Job{3}.run([](Comm& comm) {
    RandomCollectiveCase(RandomCollectiveCase::all_to_all_v, 5, RANKFOLD_OPAQUE128, RANKFOLD_SUM, 1, comm)
        .run(nullptr);
    auto values = make_sequence(30'001, comm.rank() + 1);
    comm.all_reduce(std::span(values).first(30'000), std::span(values).last(30'000));
    EXPECT_TRUE(std::equal(values.begin() + 1, values.end(), make_sequence(30'000, 6).begin()));
  });
}

TEST(Collectives, ResultsStayCorrectAfterCounterWraparoundAndPlanEviction) {
  Job{2}.run([](Comm& comm) {
    for (size_t call = 0; call < 70'000 && !testing::Test::HasFailure(); ++call) {
      verify_all_reduce(comm, call < 5000 ? call : call % 20);
    }
  });
}

TEST(Collectives, BarrierReturnsOnlyAfterAllRanksEnter) {
  std::atomic<int> arrival_count = 0;
  Job{5}.run([&](Comm& comm) {
    for (int round = 1; round <= 10; ++round) {
      if (comm.rank() == round % comm.size()) std::this_thread::sleep_for(2ms);
      ++arrival_count;
      comm.barrier();
      EXPECT_GE(arrival_count, round * comm.size());
    }
  });
}

TEST(Collectives, InvalidArgumentsAreRejectedAndTheCommunicatorStaysUsable) {
  Job{2}.run([](Comm& comm) {
    std::array<float, 4> data{};
    float* const buffer = data.data();
    rankfold_comm* const handle = comm.get();
    const auto is_invalid_argument = [](const char* message) {
      return AllOf(HasSubstr("invalid argument"), HasSubstr(message));
    };
    EXPECT_THAT(
        format_result(rankfold_all_reduce(nullptr, buffer, 1, RANKFOLD_FP32, RANKFOLD_SUM, handle, nullptr)),
        is_invalid_argument("send buffer is NULL"));
    EXPECT_THAT(
        format_result(rankfold_all_reduce(buffer, buffer, 1, RANKFOLD_FP32, RANKFOLD_SUM, nullptr, nullptr)),
        is_invalid_argument("`comm` is NULL"));
    EXPECT_THAT(format_result(rankfold_all_reduce(buffer, buffer, SIZE_MAX / 2, RANKFOLD_FP32, RANKFOLD_SUM,
                                                  handle, nullptr)),
                is_invalid_argument("count exceeds the limit"));
    EXPECT_THAT(format_result(rankfold_all_reduce(buffer, buffer, 1, static_cast<rankfold_type>(99),
                                                  RANKFOLD_SUM, handle, nullptr)),
                is_invalid_argument("99 is not a type"));
    EXPECT_THAT(format_result(rankfold_all_reduce(buffer, buffer, 1, RANKFOLD_FP32, -1, handle, nullptr)),
                is_invalid_argument("not an operator"));
    EXPECT_THAT(format_result(
                    rankfold_all_reduce(buffer, buffer, 1, RANKFOLD_FP32, RANKFOLD_BIT_OR, handle, nullptr)),
                HasSubstr("unsupported"));
    EXPECT_THAT(format_result(rankfold_broadcast(buffer, buffer, 1, RANKFOLD_FP32, 2, handle, nullptr)),
                is_invalid_argument("root=2 is out of range"));
    EXPECT_THAT(format_result(rankfold_send(buffer, 1, RANKFOLD_FP32, comm.rank(), handle, nullptr)),
                is_invalid_argument("in a group"));
    const std::array<size_t, 2> counts{2, 2};
    const std::array<size_t, 2> overlapping{0, 1};
    EXPECT_THAT(format_result(rankfold_all_gather_v(buffer, buffer, counts.data(), overlapping.data(),
                                                    RANKFOLD_FP32, handle, nullptr)),
                is_invalid_argument("overlap"));
    rankfold_op scale_by_half = 0;
    check(rankfold_op_create_premul_sum(&scale_by_half, 0.5, handle));
    EXPECT_THAT(
        format_result(rankfold_all_reduce(buffer, buffer, 1, RANKFOLD_INT32, scale_by_half, handle, nullptr)),
        is_invalid_argument("integer factor"));
    EXPECT_THAT(format_result([&] { comm.all_gather(data, data); }), is_invalid_argument("needs 8"));
    verify_all_reduce(comm, 10);
  });
}

}  // namespace
