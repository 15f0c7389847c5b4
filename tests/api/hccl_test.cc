// The HCCL and acl interfaces, called as HCCL Test and other clients call them.
#include <acl/acl_prof.h>
#include <hccl/hccl.h>

#include <array>
#include <cstring>

#include "api/job.h"
#include "environment.h"
#include "reference.h"

#define ASSERT_SUCCESS(call) ASSERT_EQ(static_cast<int>(call), 0) << #call

namespace {

static_assert(sizeof(HcclRootInfo) == 4108 && sizeof(HcclSendRecvItem) == 32);
static_assert(offsetof(HcclCommConfig, hcclCommName) == 32 &&
              offsetof(HcclCommConfig, hcclOpExpansionMode) == 288);
static_assert(offsetof(HcclCommConfig, hcclWorldRankID) == 300 &&
              offsetof(HcclCommConfig, hcclSymWinMaxMemSizePerRank) == 2232);

constexpr uint32_t kRankCount = 3;
constexpr HcclDataType kU32 = HCCL_DATA_TYPE_UINT32;
using Values = std::vector<uint32_t>;

struct HcclRank {
  uint32_t id;
  HcclComm comm = nullptr;
  aclrtStream stream = nullptr;
};

// Initializes in the order of HCCL Test, which calls aclrtGetSocName and aclrtGetDeviceCount before aclInit.
void run_hccl_job(const std::function<void(HcclRank&)>& body, const std::vector<int>& killed_ranks = {}) {
  // A single-host id starts no thread, which sanitizers require before a fork.
  const ScopedEnv single_host("RANKFOLD_SINGLE_HOST", RANKFOLD_SANITIZED ? "1" : "0");
  HcclRootInfo root_info;
  ASSERT_SUCCESS(HcclGetRootInfo(&root_info));
  EXPECT_LT(strnlen(root_info.internal, sizeof root_info.internal), 20);
  const auto run_rank = [&](int id) {
    HcclRank rank{static_cast<uint32_t>(id)};
    uint32_t device_count = 0;
    EXPECT_THAT(aclrtGetSocName(), Not(HasSubstr("Ascend")));
    ASSERT_SUCCESS(aclrtGetDeviceCount(&device_count));
    EXPECT_GE(device_count, 8);
    ASSERT_SUCCESS(aclInit(nullptr));
    EXPECT_EQ(aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE);
    ASSERT_SUCCESS(aclrtSetDevice(id));
    ASSERT_SUCCESS(aclrtCreateStream(&rank.stream));
    ASSERT_SUCCESS(aclrtSetStreamFailureMode(rank.stream, 1));
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    std::strcpy(config.hcclCommName, "world");
    ASSERT_SUCCESS(HcclCommInitRootInfoConfig(kRankCount, &root_info, id, &config, &rank.comm));
    body(rank);
    ASSERT_SUCCESS(HcclCommDestroy(rank.comm));
    ASSERT_SUCCESS(aclrtDestroyStream(rank.stream));
    ASSERT_SUCCESS(aclrtResetDevice(id));
    ASSERT_SUCCESS(aclFinalize());
  };
  run_ranks(kRankCount, RankMode::processes, run_rank, killed_ranks);
}

uint64_t get_direct_bytes(const HcclRank& rank) {
  rankfold_traffic traffic{};
  check(rankfold_comm_traffic(static_cast<rankfold_comm*>(rank.comm), &traffic));
  return traffic.direct_bytes;
}

void verify_zero_copy_all_reduce(HcclRank& rank, void* memory, size_t count) {
  Values values = make_sequence(count, rank.id + 1);
  const size_t bytes = count * sizeof(uint32_t);
  const uint64_t initial_bytes = get_direct_bytes(rank);
  ASSERT_SUCCESS(
      aclrtMemcpyAsync(memory, bytes, values.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE, rank.stream));
  ASSERT_SUCCESS(HcclAllReduce(memory, memory, count, kU32, HCCL_REDUCE_SUM, rank.comm, rank.stream));
  ASSERT_SUCCESS(aclrtSynchronizeStream(rank.stream));
  ASSERT_SUCCESS(aclrtMemcpy(values.data(), bytes, memory, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
  EXPECT_TRUE(values == make_sequence(count, 6));
  EXPECT_GT(get_direct_bytes(rank) - initial_bytes, bytes);
}

TEST(Hccl, AllTypesAndOperatorsMatchTheReference) {
  run_hccl_job([](HcclRank& rank) {
    const std::vector<std::pair<HcclDataType, rankfold_type>> types{
        {HCCL_DATA_TYPE_INT8, RANKFOLD_INT8},        {HCCL_DATA_TYPE_INT16, RANKFOLD_INT16},
        {HCCL_DATA_TYPE_INT32, RANKFOLD_INT32},      {HCCL_DATA_TYPE_INT64, RANKFOLD_INT64},
        {HCCL_DATA_TYPE_UINT8, RANKFOLD_UINT8},      {HCCL_DATA_TYPE_UINT16, RANKFOLD_UINT16},
        {HCCL_DATA_TYPE_UINT32, RANKFOLD_UINT32},    {HCCL_DATA_TYPE_UINT64, RANKFOLD_UINT64},
        {HCCL_DATA_TYPE_FP16, RANKFOLD_FP16},        {HCCL_DATA_TYPE_BFP16, RANKFOLD_BF16},
        {HCCL_DATA_TYPE_FP32, RANKFOLD_FP32},        {HCCL_DATA_TYPE_FP64, RANKFOLD_FP64},
        {HCCL_DATA_TYPE_FP8E4M3, RANKFOLD_FP8_E4M3}, {HCCL_DATA_TYPE_FP8E5M2, RANKFOLD_FP8_E5M2}};
    const std::vector<std::pair<HcclReduceOp, rankfold_op>> ops{{HCCL_REDUCE_SUM, RANKFOLD_SUM},
                                                                {HCCL_REDUCE_PROD, RANKFOLD_PROD},
                                                                {HCCL_REDUCE_MAX, RANKFOLD_MAX},
                                                                {HCCL_REDUCE_MIN, RANKFOLD_MIN}};
    for (const auto& [hccl_type, type] : types) {
      for (const auto& [hccl_op, op] : ops) {
        std::vector<reference::Bytes> inputs(kRankCount);
        for (uint32_t input_rank = 0; input_rank < kRankCount; ++input_rank)
          inputs[input_rank] = reference::make_random_elements(type, 50, input_rank);
        reference::Bytes result(inputs[0].size());
        ASSERT_SUCCESS(HcclAllReduce(inputs[rank.id].data(), result.data(), 50, hccl_type, hccl_op, rank.comm,
                                     rank.stream));
        ASSERT_SUCCESS(aclrtSynchronizeStream(rank.stream));
        EXPECT_EQ(result, reference::reduce(inputs, type, op)) << hccl_type << " " << hccl_op;
      }
    }
  });
}

TEST(Hccl, AllCollectivesGiveTheExpectedOutput) {
  run_hccl_job([](HcclRank& rank) {
    const uint32_t rank_id = rank.id;
    Values input{10 * rank_id,     10 * rank_id + 1, 10 * rank_id + 2,
                 10 * rank_id + 3, 10 * rank_id + 4, 10 * rank_id + 5};
    Values output(6);
    const auto expect_output = [&](HcclResult result, const Values& expected) {
      ASSERT_SUCCESS(result);
      ASSERT_SUCCESS(aclrtSynchronizeStream(rank.stream));
      EXPECT_EQ(Values(output.begin(), output.begin() + static_cast<int>(expected.size())), expected);
    };
    expect_output(
        HcclReduce(input.data(), output.data(), 2, kU32, HCCL_REDUCE_SUM, 1, rank.comm, rank.stream),
        rank_id == 1 ? Values{30, 33} : Values{0, 0});
    expect_output(HcclBroadcast(output.data(), 2, kU32, 1, rank.comm, rank.stream), {30, 33});
    expect_output(HcclAllGather(input.data(), output.data(), 2, kU32, rank.comm, rank.stream),
                  {0, 1, 10, 11, 20, 21});
    expect_output(
        HcclReduceScatter(input.data(), output.data(), 2, kU32, HCCL_REDUCE_MAX, rank.comm, rank.stream),
        {20 + 2 * rank_id, 21 + 2 * rank_id});
    expect_output(HcclScatter(input.data(), output.data(), 1, kU32, 2, rank.comm, rank.stream),
                  {20 + rank_id});
    expect_output(HcclAlltoAll(input.data(), 1, kU32, output.data(), 1, kU32, rank.comm, rank.stream),
                  {rank_id, 10 + rank_id, 20 + rank_id});
    expect_output(HcclBarrier(rank.comm, rank.stream), {});

    const std::array<uint64_t, 3> counts{1, 2, 3};
    const std::array<uint64_t, 3> displacements{5, 3, 0};
    expect_output(HcclAllGatherV(input.data(), rank_id + 1, output.data(), counts.data(),
                                 displacements.data(), kU32, rank.comm, rank.stream),
                  {20, 21, 22, 10, 11, 0});
    expect_output(HcclReduceScatterV(input.data(), counts.data(), displacements.data(), output.data(),
                                     rank_id + 1, kU32, HCCL_REDUCE_MIN, rank.comm, rank.stream),
                  std::array{Values{5}, Values{3, 4}, Values{0, 1, 2}}[rank_id]);
    const std::array<uint64_t, 3> ones{1, 1, 1};
    const std::array<uint64_t, 3> reversed_displacements{2, 1, 0};
    const auto first_value = static_cast<uint32_t>(displacements[rank_id]);
    expect_output(HcclAlltoAllV(input.data(), ones.data(), displacements.data(), kU32, output.data(),
                                ones.data(), reversed_displacements.data(), kU32, rank.comm, rank.stream),
                  {20 + first_value, 10 + first_value, first_value});
    const std::array<uint64_t, 9> matrix{0, 1, 2, 3, 0, 1, 1, 1, 1};
    expect_output(
        HcclAlltoAllVC(input.data(), matrix.data(), kU32, output.data(), kU32, rank.comm, rank.stream),
        std::array{Values{10, 11, 12, 20}, Values{0, 21}, Values{1, 2, 13, 22}}[rank_id]);

    const uint32_t next = (rank_id + 1) % kRankCount;
    const uint32_t previous = (rank_id + 2) % kRankCount;
    std::array<HcclSendRecvItem, 2> items{{{HCCL_RECV, output.data(), 1, HCCL_DATA_TYPE_INT128, previous},
                                           {HCCL_SEND, input.data(), 1, HCCL_DATA_TYPE_INT128, next}}};
    expect_output(HcclBatchSendRecv(items.data(), 2, rank.comm, rank.stream),
                  {10 * previous, 10 * previous + 1, 10 * previous + 2, 10 * previous + 3});
    ASSERT_SUCCESS(HcclGroupStart());
    ASSERT_SUCCESS(HcclRecv(output.data(), 1, kU32, next, rank.comm, rank.stream));
    ASSERT_SUCCESS(HcclSend(input.data(), 1, kU32, previous, rank.comm, rank.stream));
    expect_output(HcclGroupEnd(), {10 * next});
  });
}

TEST(Hccl, SymmetricMemoryIsZeroCopy) {  // HCCL Test's -m 1.
  run_hccl_job([](HcclRank& rank) {
    void* memory = nullptr;
    HcclCommSymWindow window = nullptr;
    ASSERT_SUCCESS(aclrtMalloc(&memory, 4'000'000, ACL_MEM_MALLOC_HUGE_ONLY));
    ASSERT_SUCCESS(HcclCommSymWinRegister(rank.comm, memory, 4'000'000, &window, 1));
    verify_zero_copy_all_reduce(rank, memory, 1'000'000);
    ASSERT_SUCCESS(HcclCommSymWinDeregister(window));
    ASSERT_SUCCESS(aclrtFree(memory));
  });
}

TEST(Hccl, BufferSpanningPhysicalHandlesIsZeroCopy) {  // HCCL Test's -z 1.
  run_hccl_job([](HcclRank& rank) {
    aclrtPhysicalMemProp prop{ACL_MEM_HANDLE_TYPE_NONE,
                              ACL_MEM_ALLOCATION_TYPE_PINNED,
                              ACL_HBM_MEM_HUGE,
                              {rank.id, ACL_MEM_LOCATION_TYPE_DEVICE},
                              0};
    size_t granularity = 0;
    size_t available = 0;
    size_t total = 0;
    void* base = nullptr;
    ASSERT_SUCCESS(
        aclrtMemGetAllocationGranularity(&prop, ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED, &granularity));
    ASSERT_SUCCESS(aclrtGetMemInfo(ACL_HBM_MEM_HUGE, &available, &total));
    EXPECT_TRUE(available > 0 && available <= total);
    ASSERT_SUCCESS(aclrtReserveMemAddress(&base, total, 0, nullptr, 1));
    ASSERT_SUCCESS(HcclCommSetMemoryRange(rank.comm, base, total, 0, 0));
    const auto get_region_address = [&](size_t index) {
      return static_cast<char*>(base) + index * granularity;
    };
    for (size_t index = 0; index < 4; ++index) {
      aclrtDrvMemHandle handle = nullptr;
      ASSERT_SUCCESS(aclrtMallocPhysical(&handle, granularity, &prop, 0));
      ASSERT_SUCCESS(aclrtMapMem(get_region_address(index), granularity, 0, handle, 0));
      EXPECT_EQ(aclrtMapMem(get_region_address(index), granularity, 0, handle, 0), ACL_ERROR_INVALID_PARAM);
      ASSERT_SUCCESS(
          HcclCommActivateCommMemory(rank.comm, get_region_address(index), granularity, 0, handle, 0));
      ASSERT_SUCCESS(aclrtFreePhysical(handle));  // The mapping holds a reference.
    }
    verify_zero_copy_all_reduce(rank, get_region_address(0) + 4096, granularity - 1024);
    EXPECT_EQ(aclrtReleaseMemAddress(base), ACL_ERROR_INVALID_PARAM);
    for (size_t index = 0; index < 4; ++index) {
      ASSERT_SUCCESS(HcclCommDeactivateCommMemory(rank.comm, get_region_address(index)));
      ASSERT_SUCCESS(aclrtUnmapMem(get_region_address(index)));
    }
    ASSERT_SUCCESS(HcclCommUnsetMemoryRange(rank.comm, base));
    ASSERT_SUCCESS(aclrtReleaseMemAddress(base));
  });
}

TEST(Hccl, QueuedCallsWaitForAnEvent) {  // HCCL Test's -t 1.
  run_hccl_job([](HcclRank& rank) {
    aclrtStream signaling_stream = nullptr;
    std::array<aclrtEvent, 3> events{};
    auto& [release_event, start, end] = events;
    ASSERT_SUCCESS(aclrtCreateStream(&signaling_stream));
    ASSERT_SUCCESS(aclrtCreateEventWithFlag(&release_event, ACL_EVENT_SYNC));
    ASSERT_SUCCESS(aclrtCreateEvent(&start));
    ASSERT_SUCCESS(aclrtCreateEvent(&end));
    for (const size_t count : {2, 20'000}) {
      Values input = make_sequence(count, rank.id + 1);
      Values output(count);
      ASSERT_SUCCESS(aclrtStreamWaitEvent(rank.stream, release_event));
      ASSERT_SUCCESS(aclrtResetEvent(release_event, rank.stream));
      ASSERT_SUCCESS(aclrtRecordEvent(start, rank.stream));
      for (int call = 0; call < 200; ++call)
        ASSERT_SUCCESS(
            HcclAllReduce(input.data(), output.data(), count, kU32, HCCL_REDUCE_SUM, rank.comm, rank.stream));
      ASSERT_SUCCESS(aclrtRecordEvent(end, rank.stream));
      EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(rank.stream, 20), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
      EXPECT_EQ(HcclCommDestroy(rank.comm), HCCL_E_AGAIN);
      aclrtEventRecordedStatus status = ACL_EVENT_RECORDED_STATUS_COMPLETE;
      ASSERT_SUCCESS(aclrtQueryEventStatus(start, &status));
      EXPECT_EQ(status, ACL_EVENT_RECORDED_STATUS_NOT_READY);
      ASSERT_SUCCESS(aclrtRecordEvent(release_event, signaling_stream));
      ASSERT_SUCCESS(aclrtSynchronizeEvent(end));
      ASSERT_SUCCESS(aclrtSynchronizeDevice());
      float milliseconds = 0;
      ASSERT_SUCCESS(aclrtEventElapsedTime(&milliseconds, start, end));
      EXPECT_GT(milliseconds, 0);
      EXPECT_TRUE(output == make_sequence(count, 6));
    }
    for (aclrtEvent event : events) ASSERT_SUCCESS(aclrtDestroyEvent(event));
    ASSERT_SUCCESS(aclrtDestroyStream(signaling_stream));
  });
}

TEST(Hccl, SubCommunicatorAcceptsAnOlderShorterConfig) {
  run_hccl_job([](HcclRank& rank) {
    std::array<char, COMM_NAME_MAX_LENGTH> name{};
    ASSERT_SUCCESS(HcclGetCommName(rank.comm, name.data()));
    EXPECT_STREQ(name.data(), "world");
    if (rank.id == 1) return;
    HcclCommConfig config;
    std::memset(&config, 0x55, sizeof config);
    const size_t size = 32;
    std::memcpy(config.reserved, &size, sizeof size);
    config.hcclBufferSize = 200;
    config.hcclDeterministic = 0xffffffff;
    std::array<uint32_t, 2> members{2, 0};
    HcclComm pair = nullptr;
    ASSERT_SUCCESS(
        HcclCreateSubCommConfig(&rank.comm, 2, members.data(), 9, rank.id == 2 ? 0 : 1, &config, &pair));
    uint32_t id = 9;
    uint32_t count = 0;
    ASSERT_SUCCESS(HcclGetRankId(pair, &id));
    ASSERT_SUCCESS(HcclGetRankSize(pair, &count));
    EXPECT_EQ(std::pair(members.at(id), count), std::pair(rank.id, 2U));
    Values gathered(2);
    ASSERT_SUCCESS(HcclAllGather(&rank.id, gathered.data(), 1, kU32, pair, nullptr));
    ASSERT_SUCCESS(aclrtSynchronizeStream(nullptr));
    EXPECT_EQ(gathered, (Values{2, 0}));
    ASSERT_SUCCESS(HcclCommDestroy(pair));
  });
}

TEST(Hccl, InitAllSupportsOneThreadPerDevice) {
  std::array<int32_t, 4> devices{3, 1, 0, 2};
  std::array<HcclComm, 4> comms{};
  ASSERT_SUCCESS(HcclCommInitAll(4, devices.data(), comms.data()));
  run_ranks(4, RankMode::threads, [&](int rank) {
    aclrtContext context = nullptr;
    aclrtContext current = nullptr;
    int32_t device = -1;
    EXPECT_EQ(aclrtGetDevice(&device), ACL_ERROR_RT_CONTEXT_NULL);
    ASSERT_SUCCESS(aclrtCreateContext(&context, devices[rank]));
    ASSERT_SUCCESS(aclrtSetDevice(7));
    ASSERT_SUCCESS(aclrtSetCurrentContext(context));
    ASSERT_SUCCESS(aclrtGetCurrentContext(&current));
    ASSERT_SUCCESS(aclrtGetDevice(&device));
    EXPECT_EQ(std::pair(current, device), std::pair(context, devices[rank]));
    std::array<uint8_t, 100> bytes{};
    ASSERT_SUCCESS(aclrtMemset(bytes.data(), 100, 1, 100));
    ASSERT_SUCCESS(aclrtMemsetAsync(bytes.data(), 100, rank, 50, nullptr));
    ASSERT_SUCCESS(HcclAllReduce(bytes.data(), bytes.data(), 100, HCCL_DATA_TYPE_UINT8, HCCL_REDUCE_SUM,
                                 comms[rank], nullptr));
    ASSERT_SUCCESS(aclrtSynchronizeDevice());
    EXPECT_EQ(std::pair(+bytes[49], +bytes[50]), std::pair(6, 4));
    ASSERT_SUCCESS(HcclCommDestroy(comms[rank]));
    ASSERT_SUCCESS(aclrtDestroyContext(context));
  });
}

TEST(Hccl, ErrorsHaveHcclCodesAndMessages) {
  const OutOfBandBarrier ready;
  run_hccl_job([&](HcclRank& rank) {
    Values data(4);
    EXPECT_EQ(HcclAllReduce(data.data(), data.data(), 1, kU32, HCCL_REDUCE_SUM, nullptr, rank.stream),
              HCCL_E_PTR);
    EXPECT_EQ(HcclAllReduce(data.data(), data.data(), 1, static_cast<HcclDataType>(13), HCCL_REDUCE_SUM,
                            rank.comm, rank.stream),
              HCCL_E_PARA);
    EXPECT_EQ(HcclAllReduce(data.data(), data.data(), 1, HCCL_DATA_TYPE_HIF8, HCCL_REDUCE_SUM, rank.comm,
                            rank.stream),
              HCCL_E_NOT_SUPPORT);
    EXPECT_EQ(aclrtMemcpy(data.data(), 4, data.data(), 8, ACL_MEMCPY_HOST_TO_HOST), ACL_ERROR_INVALID_PARAM);
    EXPECT_EQ(aclrtSetDevice(5000), ACL_ERROR_RT_INVALID_DEVICEID);
    EXPECT_EQ(aclprofInit("", 0), ACL_ERROR_INVALID_PARAM);
    EXPECT_STREQ(HcclGetErrorString(HCCL_E_TIMEOUT), "timed out");
    ASSERT_SUCCESS(HcclCommResume(rank.comm));
    ASSERT_SUCCESS(HcclBarrier(rank.comm, rank.stream));
    ASSERT_SUCCESS(aclrtSynchronizeStream(rank.stream));
    ready.arrive_and_wait(kRankCount);

    ASSERT_SUCCESS(
        HcclAllReduce(data.data(), data.data(), 1 + rank.id, kU32, HCCL_REDUCE_SUM, rank.comm, rank.stream));
    ASSERT_SUCCESS(aclrtMemsetAsync(&data[3], 4, 1, 4, rank.stream));
    EXPECT_NE(aclrtSynchronizeStream(rank.stream), ACL_SUCCESS);
    EXPECT_THAT(aclGetRecentErrMsg(), HasSubstr("world: the ranks differ in call 2"));
    EXPECT_EQ(data[3], 0) << "a failed stream must skip later work";
    HcclResult error = HCCL_SUCCESS;
    ASSERT_SUCCESS(HcclGetCommAsyncError(rank.comm, &error));
    EXPECT_EQ(error, HCCL_E_PARA);
  });
}

TEST(Hccl, ErrorNamesTheDeadRank) {
  for (const char* over_tcp : {"0", "1"}) {
    if (RANKFOLD_SANITIZED && over_tcp[0] == '1')
      continue;  // The unique id would start a thread before the fork.
    const ScopedEnv transport("HCCL_INTRA_ROCE_ENABLE", over_tcp);
    const OutOfBandBarrier ready;
    const auto body = [&](HcclRank& rank) {
      ASSERT_SUCCESS(HcclBarrier(rank.comm, rank.stream));
      ASSERT_SUCCESS(aclrtSynchronizeStream(rank.stream));
      ready.arrive_and_wait(kRankCount);
      if (rank.id == 1) kill_this_rank();
      ASSERT_SUCCESS(HcclBarrier(rank.comm, rank.stream));
      EXPECT_NE(aclrtSynchronizeStream(rank.stream), ACL_SUCCESS);
      EXPECT_THAT(aclGetRecentErrMsg(), AllOf(HasSubstr("world: rank 1 (host"), HasSubstr("died")));
      HcclResult error = HCCL_SUCCESS;
      ASSERT_SUCCESS(HcclGetCommAsyncError(rank.comm, &error));
      EXPECT_EQ(error, HCCL_E_REMOTE);
    };
    run_hccl_job(body, {1});
  }
}

TEST(Hccl, AclInitValidatesHcclVariables) {
  const ScopedEnv unsupported_variable("HCCL_OP_RETRY_ENABLE", "L0:0, L1:0, L2:0");
  const ScopedEnv device_count("RANKFOLD_DEVICE_COUNT", "3");
  uint32_t count = 0;
  ASSERT_SUCCESS(aclrtGetDeviceCount(&count));
  EXPECT_EQ(count, 3);
  const ScopedEnv invalid_variable("HCCL_BUFFSIZE", "0");
  EXPECT_EQ(aclInit(nullptr), ACL_ERROR_INVALID_PARAM);
  EXPECT_THAT(aclGetRecentErrMsg(), HasSubstr("HCCL_BUFFSIZE"));
}

}  // namespace
