// The NCCL interface on host memory.
#include <nccl.h>

#include <array>
#include <cstring>
#include <future>

#include "api/job.h"
#include "environment.h"
#include "reference.h"

namespace {

using Uint32Vector = std::vector<uint32_t>;

#define EXPECT_NCCL_SUCCESS(call) EXPECT_EQ(call, ncclSuccess) << ncclGetLastError(nullptr)
#define EXPECT_NCCL_ERROR(call, code, text) \
  EXPECT_EQ(call, code);                    \
  EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr(text))

ncclUniqueId make_nccl_id() {
  ncclUniqueId id{};
  EXPECT_NCCL_SUCCESS(ncclGetUniqueId(&id));
  return id;
}

void run_nccl_job(int size, const std::function<void(ncclComm_t, int)>& body,
                  RankMode mode = RankMode::threads, const std::vector<int>& killed_ranks = {}) {
  const ScopedEnv single_host("RANKFOLD_SINGLE_HOST",
                              "1");  // The unique id then starts no thread before the fork.
  const ncclUniqueId id = make_nccl_id();
  const auto run_rank = [&](int rank) {
    ncclComm_t comm = nullptr;
    ASSERT_EQ(ncclCommInitRank(&comm, size, id, rank), ncclSuccess) << ncclGetLastError(nullptr);
    body(comm, rank);
    EXPECT_NCCL_SUCCESS(ncclCommDestroy(comm));
  };
  run_ranks(size, mode, run_rank, killed_ranks);
}

ncclResult_t run_nccl_sum(Uint32Vector& values, ncclComm_t comm) {
  return ncclAllReduce(values.data(), values.data(), values.size(), ncclUint32, ncclSum, comm, nullptr);
}

void verify_nccl_comm(ncclComm_t comm, int rank, int size) {
  int actual = -1;
  EXPECT_NCCL_SUCCESS(ncclCommUserRank(comm, &actual));
  EXPECT_EQ(actual, rank);
  EXPECT_NCCL_SUCCESS(ncclCommCount(comm, &actual));
  EXPECT_EQ(actual, size);
  Uint32Vector values = make_sequence(1000, rank + 1);
  EXPECT_NCCL_SUCCESS(run_nccl_sum(values, comm));
  EXPECT_EQ(values, make_sequence(1000, size * (size + 1) / 2));
}

ncclResult_t wait_for_async_result(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  EXPECT_TRUE(wait_until(
      [&] { return ncclCommGetAsyncError(comm, &state) != ncclSuccess || state != ncclInProgress; }));
  return state;
}

TEST(Nccl, AllTypesAndOperatorsMatchTheReference) {
  const std::array types{RANKFOLD_INT8,  RANKFOLD_UINT8,  RANKFOLD_INT32,    RANKFOLD_UINT32,
                         RANKFOLD_INT64, RANKFOLD_UINT64, RANKFOLD_FP16,     RANKFOLD_FP32,
                         RANKFOLD_FP64,  RANKFOLD_BF16,   RANKFOLD_FP8_E4M3, RANKFOLD_FP8_E5M2};
  const std::array<rankfold_op, 6> ops{RANKFOLD_SUM, RANKFOLD_PROD, RANKFOLD_MAX,
                                       RANKFOLD_MIN, RANKFOLD_AVG,  reference::kPremulSum};
  const std::vector<double> factors{3, -2, 1};
  run_nccl_job(3, [&](ncclComm_t comm, int rank) {
    for (int type = 0; type < ncclNumTypes; ++type) {
      std::vector<reference::Bytes> inputs(3);
      for (int input_rank = 0; input_rank < 3; ++input_rank)
        inputs[input_rank] = reference::make_random_elements(types[type], 333, input_rank);
      auto factor = static_cast<uint64_t>(static_cast<int64_t>(factors[rank]));
      if (reference::is_float(types[type]))
        factor = reference::FloatFormat::from_type(types[type]).encode(factors[rank]);
      ncclRedOp_t premul_op{};
      EXPECT_NCCL_SUCCESS(
          ncclRedOpCreatePreMulSum(&premul_op, &factor, ncclDataType_t(type), ncclScalarHostImmediate, comm));
      for (int op = 0; op <= ncclNumOps; ++op) {
        reference::Bytes result(inputs[0].size());
        EXPECT_NCCL_SUCCESS(ncclAllReduce(inputs[rank].data(), result.data(), 333, ncclDataType_t(type),
                                          op == ncclNumOps ? premul_op : ncclRedOp_t(op), comm, nullptr));
        EXPECT_TRUE(result == reference::reduce(inputs, types[type], ops[op], factors))
            << "type=" << type << " op=" << op;
      }
      EXPECT_NCCL_SUCCESS(ncclRedOpDestroy(premul_op, comm));
    }
  });
}

TEST(Nccl, AllCollectivesGiveTheExpectedOutput) {
  run_nccl_job(2, [](ncclComm_t comm, int rank) {
    const Uint32Vector input = rank == 0 ? Uint32Vector{1, 2, 3, 4} : Uint32Vector{10, 20, 30, 40};
    const auto expect_output = [&](const Uint32Vector& expected_on_rank_0,
                                   const Uint32Vector& expected_on_rank_1, const auto& call) {
      Uint32Vector result(4);
      EXPECT_NCCL_SUCCESS(call(result.data()));
      EXPECT_EQ(result, rank == 0 ? expected_on_rank_0 : expected_on_rank_1);
    };
    const void* const send = input.data();
    expect_output({0, 0, 0, 0}, {11, 22, 33, 44}, [&](void* recv) {
      return ncclReduce(send, rank == 1 ? recv : nullptr, 4, ncclUint32, ncclSum, 1, comm, nullptr);
    });
    expect_output({10, 20, 30, 0}, {10, 20, 30, 0}, [&](void* recv) {
      return ncclBroadcast(rank == 1 ? send : nullptr, recv, 3, ncclUint32, 1, comm, nullptr);
    });
    expect_output({1, 2, 10, 20}, {1, 2, 10, 20},
                  [&](void* recv) { return ncclAllGather(send, recv, 2, ncclUint32, comm, nullptr); });
    expect_output({11, 22, 0, 0}, {33, 44, 0, 0}, [&](void* recv) {
      return ncclReduceScatter(send, recv, 2, ncclUint32, ncclSum, comm, nullptr);
    });
    expect_output({1, 2, 10, 20}, {3, 4, 30, 40},
                  [&](void* recv) { return ncclAlltoAll(send, recv, 2, ncclUint32, comm, nullptr); });
    expect_output({0, 0, 0, 0}, {1, 2, 10, 20},
                  [&](void* recv) { return ncclGather(send, recv, 2, ncclUint32, 1, comm, nullptr); });
    expect_output({10, 20, 0, 0}, {30, 40, 0, 0},
                  [&](void* recv) { return ncclScatter(send, recv, 2, ncclUint32, 1, comm, nullptr); });
    Uint32Vector in_place_buffer = input;
    EXPECT_NCCL_SUCCESS(ncclBcast(in_place_buffer.data(), 4, ncclUint32, 0, comm, nullptr));
    EXPECT_EQ(in_place_buffer, (Uint32Vector{1, 2, 3, 4}));
    EXPECT_NCCL_SUCCESS(ncclAllReduce(nullptr, nullptr, 0, ncclFloat, ncclSum, comm, nullptr));
  });
}

TEST(Nccl, OneThreadRunsSeveralRanksInNestedGroups) {
  constexpr int kLocalRankCount = 3;
  constexpr size_t kCount = 700001;
  const ncclUniqueId id = make_nccl_id();
  std::array<ncclComm_t, kLocalRankCount> comms{};
  EXPECT_NCCL_SUCCESS(ncclGroupStart());
  for (int rank = 0; rank < kLocalRankCount; ++rank)
    EXPECT_NCCL_SUCCESS(ncclCommInitRank(&comms[rank], kLocalRankCount, id, rank));
  EXPECT_NCCL_SUCCESS(ncclGroupEnd());

  std::array<Uint32Vector, kLocalRankCount> sums{make_sequence(kCount, 1), make_sequence(kCount, 2),
                                                 make_sequence(kCount, 3)};
  const std::array<Uint32Vector, kLocalRankCount> sent = sums;
  std::array<Uint32Vector, kLocalRankCount> received = sums;
  EXPECT_NCCL_SUCCESS(ncclGroupStart());
  for (int rank = 0; rank < kLocalRankCount; ++rank) {
    EXPECT_NCCL_SUCCESS(ncclGroupStart());
    EXPECT_NCCL_SUCCESS(run_nccl_sum(sums[rank], comms[rank]));
    EXPECT_NCCL_SUCCESS(
        ncclSend(sent[rank].data(), kCount, ncclUint32, kLocalRankCount - 1 - rank, comms[rank], nullptr));
    EXPECT_NCCL_SUCCESS(ncclRecv(received[rank].data(), kCount, ncclUint32, kLocalRankCount - 1 - rank,
                                 comms[rank], nullptr));
    EXPECT_NCCL_SUCCESS(ncclGroupEnd());
  }
  EXPECT_TRUE(sums == sent) << "only the outermost ncclGroupEnd may launch calls";
  EXPECT_NCCL_SUCCESS(ncclGroupEnd());
  for (int rank = 0; rank < kLocalRankCount; ++rank) {
    EXPECT_TRUE(sums[rank] == make_sequence(kCount, 6));
    EXPECT_TRUE(received[rank] == sent[kLocalRankCount - 1 - rank]);
    EXPECT_NCCL_SUCCESS(ncclCommFinalize(comms[rank]));
    EXPECT_NCCL_SUCCESS(ncclCommDestroy(comms[rank]));
  }
}

TEST(Nccl, InitAllKeepsDeviceIndices) {
  std::array<ncclComm_t, 2> comms{};
  const std::array devices{5, 3};
  ASSERT_EQ(ncclCommInitAll(comms.data(), 2, devices.data()), ncclSuccess);
  run_ranks(2, RankMode::threads, [&](int rank) {
    int device = -1;
    EXPECT_NCCL_SUCCESS(ncclCommCuDevice(comms[rank], &device));
    EXPECT_EQ(device, devices[rank]);
    verify_nccl_comm(comms[rank], rank, 2);
    EXPECT_NCCL_SUCCESS(ncclCommDestroy(comms[rank]));
  });
}

TEST(Nccl, NonBlockingInitReturnsInProgressAndCanBeAborted) {
  ncclUniqueId id = make_nccl_id();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  std::array<ncclComm_t, 2> comms{};
  EXPECT_EQ(ncclCommInitRankConfig(comms.data(), 2, id, 0, &config), ncclInProgress);
  int count = 0;
  EXPECT_NCCL_ERROR(ncclCommCount(comms[0], &count), ncclInvalidArgument, "not ready");
  EXPECT_EQ(ncclCommInitRankScalable(&comms[1], 2, 1, 1, &id, &config), ncclInProgress);
  run_ranks(2, RankMode::threads, [&](int rank) {
    EXPECT_NCCL_SUCCESS(wait_for_async_result(comms[rank]));
    verify_nccl_comm(comms[rank], rank, 2);
    EXPECT_NCCL_SUCCESS(ncclCommDestroy(comms[rank]));
  });

  const ScopedEnv timeout("RANKFOLD_CONNECT_TIMEOUT", "1");
  EXPECT_EQ(ncclCommInitRankConfig(comms.data(), 2, make_nccl_id(), 0, &config), ncclInProgress);
  EXPECT_EQ(ncclCommInitRankConfig(&comms[1], 2, make_nccl_id(), 0, &config), ncclInProgress);
  EXPECT_NCCL_SUCCESS(ncclCommAbort(comms[0]));
  EXPECT_NCCL_ERROR(wait_for_async_result(comms[1]), ncclRemoteError, "rank 1");
  EXPECT_NCCL_SUCCESS(ncclCommAbort(comms[1]));
  // The first communicator's initialization thread reads the environment, so let it finish before unsetenv.
  std::this_thread::sleep_for(500ms);
}

TEST(Nccl, SplitOrdersByKeyAndOmitsNoColorRanks) {
  run_nccl_job(4, [](ncclComm_t comm, int rank) {
    ncclComm_t child = nullptr;
    EXPECT_NCCL_SUCCESS(ncclCommSplit(comm, rank == 1 ? NCCL_SPLIT_NOCOLOR : 7, -rank, &child, nullptr));
    EXPECT_EQ(child == nullptr, rank == 1);
    if (child != nullptr) verify_nccl_comm(child, std::array{2, 0, 1, 0}[rank], 3);
    EXPECT_NCCL_SUCCESS(ncclCommDestroy(child));
  });
}

TEST(Nccl, SurvivorsNameTheDeadRankAndShrink) {
  const OutOfBandBarrier ready;
  run_nccl_job(
      3,
      [&](ncclComm_t comm, int rank) {
        verify_nccl_comm(comm, rank, 3);
        ready.arrive_and_wait(3);
        if (rank == 1) {
          std::this_thread::sleep_for(200ms);
          kill_this_rank();
        }
        Uint32Vector values(10);
        EXPECT_NCCL_ERROR(run_nccl_sum(values, comm), ncclRemoteError, "rank 1");
        EXPECT_EQ(wait_for_async_result(comm), ncclRemoteError);
        int dead_rank = 1;
        ncclComm_t survivors = nullptr;
        EXPECT_NCCL_SUCCESS(ncclCommShrink(comm, &dead_rank, 1, &survivors, nullptr, NCCL_SHRINK_ABORT));
        verify_nccl_comm(survivors, rank / 2, 2);
        EXPECT_NCCL_SUCCESS(ncclCommDestroy(survivors));
      },
      RankMode::processes, {1});
}

TEST(Nccl, AbortFromAnotherThreadFailsABlockedCall) {
  std::array<ncclComm_t, 2> comms{};
  ASSERT_EQ(ncclCommInitAll(comms.data(), 2, nullptr), ncclSuccess);
  Uint32Vector values(10);
  auto blocked_call = std::async(std::launch::async, [&] { return run_nccl_sum(values, comms[0]); });
  EXPECT_EQ(blocked_call.wait_for(300ms), std::future_status::timeout);
  EXPECT_NCCL_SUCCESS(ncclCommAbort(comms[0]));
  EXPECT_NE(blocked_call.get(), ncclSuccess);
  EXPECT_NCCL_ERROR(run_nccl_sum(values, comms[0]), ncclInvalidArgument, "destroyed or aborted");
  EXPECT_NCCL_ERROR(run_nccl_sum(values, comms[1]), ncclRemoteError, "rank 0");
  EXPECT_NCCL_SUCCESS(ncclCommAbort(comms[1]));
}

TEST(Nccl, AbortFailsTheOpenGroupThatUsesTheCommunicator) {
  for (const bool is_split : {false, true}) {
    ncclComm_t comm = nullptr;
    ncclComm_t child = nullptr;
    ASSERT_EQ(ncclCommInitAll(&comm, 1, nullptr), ncclSuccess);
    Uint32Vector values(10);
    EXPECT_NCCL_SUCCESS(ncclGroupStart());
    EXPECT_NCCL_SUCCESS((is_split ? ncclCommSplit(comm, 0, 0, &child, nullptr) : run_nccl_sum(values, comm)));
    EXPECT_NCCL_SUCCESS(ncclCommAbort(comm));
    EXPECT_NCCL_ERROR(ncclGroupEnd(), ncclInvalidUsage, "open group");
  }
}

TEST(Nccl, RevokedCommunicatorRejectsCollectivesButCanSplit) {
  run_nccl_job(2, [](ncclComm_t comm, int rank) {
    Uint32Vector values(10);
    EXPECT_NCCL_SUCCESS(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    EXPECT_NCCL_ERROR(run_nccl_sum(values, comm), ncclInvalidUsage, "revoked");
    ncclComm_t child = nullptr;
    EXPECT_NCCL_SUCCESS(ncclCommSplit(comm, 0, rank, &child, nullptr));
    verify_nccl_comm(child, rank, 2);
    EXPECT_NCCL_SUCCESS(ncclCommDestroy(child));
  });
}

TEST(Nccl, AllReduceWorksOnAllocatedAndRegisteredBuffers) {
  if (rankfold_cuda_device_count() > 0) GTEST_SKIP() << "ncclMemAlloc returns GPU memory on this host";
  run_nccl_job(2, [](ncclComm_t comm, int rank) {
    void* memory = nullptr;
    void* handle = nullptr;
    ncclWindow_t window = nullptr;
    ASSERT_EQ(ncclMemAlloc(&memory, 400000), ncclSuccess);
    EXPECT_NCCL_SUCCESS(ncclCommRegister(comm, memory, 400000, &handle));
    EXPECT_NCCL_SUCCESS(ncclCommWindowRegister(comm, memory, 400000, &window, NCCL_WIN_COLL_SYMMETRIC));
    EXPECT_NCCL_SUCCESS(ncclAllReduce(make_sequence(100000, rank + 1).data(), memory, 100000, ncclUint32,
                                      ncclSum, comm, nullptr));
    EXPECT_EQ(std::memcmp(memory, make_sequence(100000, 3).data(), 400000), 0);
    EXPECT_NCCL_SUCCESS(ncclCommWindowDeregister(comm, window));
    EXPECT_NCCL_SUCCESS(ncclCommDeregister(comm, handle));
    EXPECT_NCCL_SUCCESS(ncclMemFree(memory));
  });
}

TEST(Nccl, SimulatedGroupEstimatesTimeAndSendsNothing) {
  run_nccl_job(2, [](ncclComm_t comm, int rank) {
    Uint32Vector values = make_sequence(100000, rank + 1);
    ncclSimInfo_t simulation = NCCL_SIM_INFO_INITIALIZER;
    EXPECT_NCCL_SUCCESS(ncclGroupStart());
    EXPECT_NCCL_SUCCESS(run_nccl_sum(values, comm));
    EXPECT_NCCL_SUCCESS(ncclGroupSimulateEnd(&simulation));
    EXPECT_GT(simulation.estimatedTime, 0);
    EXPECT_TRUE(values == make_sequence(100000, rank + 1));
    verify_nccl_comm(comm, rank, 2);
  });
}

TEST(Nccl, InvalidCallsReturnNcclCodesAndTheCommunicatorStaysUsable) {
  run_nccl_job(1, [](ncclComm_t comm, int /*rank*/) {
    Uint32Vector values{1, 2};
    void* const data = values.data();
    ncclComm_t new_comm = nullptr;
    ncclConfig_t zeroed_config{};
    ncclRedOp_t premul_op{};
    EXPECT_NCCL_ERROR(ncclGroupEnd(), ncclInvalidUsage, "no ncclGroupStart");
    EXPECT_NCCL_ERROR(run_nccl_sum(values, nullptr), ncclInvalidArgument, "`comm` is NULL");
    EXPECT_NCCL_ERROR(ncclBcast(data, 2, ncclUint32, 1, comm, nullptr), ncclInvalidArgument,
                      "root=1 is out of range");
    EXPECT_NCCL_ERROR(ncclBcast(data, 2, ncclNumTypes, 0, comm, nullptr), ncclInvalidArgument, "not a type");
    EXPECT_NCCL_ERROR(ncclBcast(nullptr, 2, ncclUint32, 0, comm, nullptr), ncclInvalidArgument, "NULL");
    EXPECT_NCCL_ERROR(ncclSend(data, 2, ncclUint32, 0, comm, nullptr), ncclInvalidUsage, "same group");
    EXPECT_NCCL_ERROR(ncclCommInitRank(&new_comm, 2, make_nccl_id(), 2), ncclInvalidArgument,
                      "rank=2 is out of range");
    EXPECT_NCCL_ERROR(ncclCommInitRankConfig(&new_comm, 1, make_nccl_id(), 0, &zeroed_config),
                      ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER");
    EXPECT_NCCL_SUCCESS(
        ncclRedOpCreatePreMulSum(&premul_op, data, ncclUint32, ncclScalarHostImmediate, comm));
    EXPECT_NCCL_ERROR(ncclAllReduce(data, data, 2, ncclFloat, premul_op, comm, nullptr), ncclInvalidArgument,
                      "another type");
    EXPECT_NCCL_SUCCESS(ncclRedOpDestroy(premul_op, comm));
    EXPECT_NCCL_ERROR(ncclRedOpDestroy(premul_op, comm), ncclInvalidArgument, "not created");
    EXPECT_NCCL_SUCCESS(ncclGroupStart());
    EXPECT_NCCL_SUCCESS(ncclAllGather(data, &values[1], 1, ncclUint32, comm, nullptr));
    EXPECT_EQ(ncclBcast(data, 2, ncclUint32, 1, comm, nullptr), ncclInvalidArgument);
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
    EXPECT_EQ(values, (Uint32Vector{1, 2}));
    EXPECT_NCCL_SUCCESS(ncclGroupStart());
    EXPECT_NCCL_ERROR(ncclCommInitRankScalable(&new_comm, 1, 0, 0, nullptr, nullptr), ncclInvalidArgument,
                      "unique id");
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
    verify_nccl_comm(comm, 0, 1);
  });
}

TEST(Nccl, MismatchIsDetectedWithChecksDisabled) {
  const ScopedEnv checks_disabled("NCCL_CHECKS_DISABLE", "1");
  run_nccl_job(
      2,
      [](ncclComm_t comm, int rank) {
        Uint32Vector values(10 + rank);
        EXPECT_NCCL_ERROR(run_nccl_sum(values, comm), ncclInvalidUsage, "differ");
      },
      RankMode::processes);
}

}  // namespace
