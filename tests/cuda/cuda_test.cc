// Collectives on GPU buffers. CUDA does not support fork after cuInit, so a test that forks ranks makes no
// CUDA call in its own process.
#include <cuda.h>
#include <dlfcn.h>
#include <nccl.h>

#include <array>
#include <bit>

#include "api/random_collective.h"
#include "environment.h"

extern "C" [[gnu::weak]] int emulated_cuda_launches();
extern "C" [[gnu::weak]] int emulated_cuda_foreign_allocations();

namespace {

using rankfold::OwnedStream;

// The emulator's counters are weak symbols, so their absence must not be what identifies NVIDIA's driver: a
// renamed counter would then skip the tests. Only the real driver exports the graphics interop functions.
bool is_emulated() { return dlsym(RTLD_DEFAULT, "cuGraphicsMapResources") == nullptr; }

#define SKIP_UNLESS_EMULATED() \
  if (!is_emulated()) GTEST_SKIP() << "needs the CUDA driver emulator"

template <class T>
TestBuffer copy_to_gpu(const std::vector<T>& values, int device = 0) {
  TestBuffer buffer(values.size() * sizeof(T), MemoryKind::gpu, device);
  buffer.write(values);
  return buffer;
}

rankfold_status run_cuda_sum(const void* source, void* destination, size_t count, const Comm& comm,
                             void* cuda_stream = nullptr) {
  return rankfold_all_reduce(source, destination, count, RANKFOLD_UINT32, RANKFOLD_SUM, comm.get(),
                             OwnedStream::on_cuda(cuda_stream).get());
}

std::vector<uint32_t> make_expected_sum(const Comm& comm, size_t count) {
  return make_sequence(count, comm.size() * (comm.size() + 1) / 2);
}

// Runs and checks an in-place sum on `device`. Returns the bytes that this rank sent through host memory.
uint64_t verify_gpu_all_reduce(const Comm& comm, size_t count, int device = 0) {
  const auto get_sent_bytes = [&] {
    const rankfold_traffic traffic = get_traffic(comm);
    return traffic.inline_bytes + traffic.staged_bytes + traffic.direct_bytes + traffic.tcp_bytes;
  };
  const uint64_t initial_bytes = get_sent_bytes();
  const TestBuffer values = copy_to_gpu(make_sequence(count, comm.rank() + 1), device);
  check(run_cuda_sum(values.data, values.data, count, comm));
  EXPECT_TRUE(values.starts_with(make_expected_sum(comm, count))) << "count=" << count;
  return get_sent_bytes() - initial_bytes;
}

class CudaStream {
 public:
  CudaStream() {
    CUcontext context = nullptr;
    EXPECT_GT(rankfold_cuda_device_count(), 0);
    EXPECT_EQ(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
    EXPECT_EQ(cuCtxPushCurrent(context), CUDA_SUCCESS);
    EXPECT_EQ(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream() { cuStreamDestroy(stream_); }

  CUstream get() const { return stream_; }
  void start_copy(void* destination, const void* source, size_t bytes) const {
    EXPECT_EQ(cuMemcpyAsync(std::bit_cast<CUdeviceptr>(destination), std::bit_cast<CUdeviceptr>(source),
                            bytes, stream_),
              CUDA_SUCCESS);
  }

 private:
  CUstream stream_ = nullptr;
};

constexpr size_t kCount = 100003;
constexpr size_t kMultiSliceCount = 2500001;

struct Placement {
  const char* name;
  Job job;
};
using Cuda = testing::TestWithParam<Placement>;
using CudaMultiRank = Cuda;

// The first has a single rank.
const std::array kPlacements{Placement{"single_rank", {1}}, Placement{"threads", {3}},
                             Placement{"processes", {3, RankMode::processes}},
                             Placement{"staged", {3, RankMode::threads, {"RANKFOLD_P2P_DISABLE=1"}}},
                             Placement{"hosts", make_multi_host_job({0, 1, 0})}};

std::string get_placement_name(const testing::TestParamInfo<Placement>& test) { return test.param.name; }

INSTANTIATE_TEST_SUITE_P(, Cuda, testing::ValuesIn(kPlacements), get_placement_name);
INSTANTIATE_TEST_SUITE_P(, CudaMultiRank, testing::ValuesIn(kPlacements.begin() + 1, kPlacements.end()),
                         get_placement_name);

TEST_P(Cuda, AllCollectivesMatchTheReference) {
  GetParam().job.run([](Comm& comm) {
    verify_all_collectives(comm, 70004, true);
    const OwnedStream stream = OwnedStream::on_cuda(nullptr);
    for (int kind = 0; kind < RandomCollectiveCase::kKindCount; ++kind)
      RandomCollectiveCase(static_cast<RandomCollectiveCase::Kind>(kind), 270001, RANKFOLD_INT32,
                           RANKFOLD_SUM, 3 * kind, comm)
          .run(stream.get(), true);
    verify_gpu_all_reduce(comm, kMultiSliceCount);
  });
}

TEST_P(Cuda, GroupedSendAndRecvDoNotDeadlock) {
  GetParam().job.run([](Comm& comm) {
    const OwnedStream stream = OwnedStream::on_cuda(nullptr);
    const int previous_rank = (comm.rank() + comm.size() - 1) % comm.size();
    for (const size_t count : {size_t{5}, kMultiSliceCount}) {
      const TestBuffer source = copy_to_gpu(make_sequence(count, comm.rank() + 1));
      const TestBuffer destination = copy_to_gpu(make_sequence(count, 0));
      rankfold::grouped([&] {
        check(
            rankfold_recv(destination.data, count, RANKFOLD_UINT32, previous_rank, comm.get(), stream.get()));
        check(rankfold_send(source.data, count, RANKFOLD_UINT32, (comm.rank() + 1) % comm.size(), comm.get(),
                            stream.get()));
      });
      EXPECT_TRUE(destination.starts_with(make_sequence(count, previous_rank + 1)));
    }
  });
}

TEST_P(Cuda, CallsAreOrderedWithOtherWorkOnTheirStream) {
  GetParam().job.run([](Comm& comm) {
    const CudaStream stream;
    const TestBuffer source = copy_to_gpu(make_sequence(kCount, comm.rank() + 1));
    const TestBuffer values = copy_to_gpu(make_sequence(kCount, 0));
    stream.start_copy(values.data, source.data, kCount * 4);
    check(run_cuda_sum(values.data, values.data, kCount, comm, stream.get()));
    stream.start_copy(source.data, values.data, kCount * 4);
    EXPECT_EQ(cuStreamSynchronize(stream.get()), CUDA_SUCCESS);
    EXPECT_TRUE(source.starts_with(make_expected_sum(comm, kCount)));
  });
}

TEST_P(CudaMultiRank, CountMismatchIsReported) {
  GetParam().job.run([](Comm& comm) {
    const TestBuffer values = copy_to_gpu(make_sequence(kMultiSliceCount, 1));
    EXPECT_THAT(format_result(run_cuda_sum(values.data, values.data,
                                           kMultiSliceCount - (comm.rank() == 1 ? 1 : 0), comm)),
                AllOf(HasSubstr("rank 1"), HasSubstr("2500000"), HasSubstr("2500001")));
  });
}

TEST(CudaKernels, AllTypesAndOperatorsMatchTheReferenceBitwise) {
  Job{3}.run([](Comm& comm) {
    const OwnedStream stream = OwnedStream::on_cuda(nullptr);
    uint64_t seed = 0;
    for (int type = RANKFOLD_INT8; type <= RANKFOLD_FP64; ++type) {
      for (rankfold_op op = RANKFOLD_SUM; op <= reference::kPremulSum; ++op) {
        if (type >= RANKFOLD_FP8_E4M3 && op >= RANKFOLD_BIT_AND && op <= RANKFOLD_BIT_XOR) continue;
        for (const size_t count : {1, 1031, 4099})
          RandomCollectiveCase(RandomCollectiveCase::all_reduce, count, static_cast<rankfold_type>(type), op,
                               seed += 3, comm)
              .run(stream.get(), true);
      }
    }
  });
}

TEST(CudaIpc, EightRanksOnOneGpuStageNoDataThroughTheHost) {
  Job{8, RankMode::processes}.run([](Comm& comm) {
    EXPECT_LT(verify_gpu_all_reduce(comm, kCount), kCount / 10);
    if (!is_emulated()) return;
    EXPECT_EQ(emulated_cuda_launches(), comm.rank() == 0 ? 1 : 0);
  });
}

TEST(CudaIpc, EachGpuLaunchesOneReduction) {
  SKIP_UNLESS_EMULATED();
  Job{4, RankMode::processes}.run([](Comm& comm) {
    EXPECT_LT(verify_gpu_all_reduce(comm, kCount, comm.rank() % 2), kCount / 10);
    EXPECT_EQ(emulated_cuda_launches(), comm.rank() < 2 ? 1 : 0);
  });
  Job{3}.run(
      [](Comm& comm) { EXPECT_LT(verify_gpu_all_reduce(comm, kCount, comm.rank() % 2), kCount / 10); });
}

TEST(CudaIpc, FreedBuffersAreNeitherReusedNorKeptMapped) {
  Job{2, RankMode::processes}.run([](Comm& comm) {
    for (size_t round = 0; round < 20; ++round) verify_gpu_all_reduce(comm, kCount + round);
    if (!is_emulated()) return;
    EXPECT_LE(emulated_cuda_foreign_allocations(), 1);
  });
}

TEST(CudaIpc, PoolMemoryIsStagedThroughTheHost) {
  Job{2, RankMode::processes}.run([](Comm& comm) {
    const CudaStream stream;
    const TestBuffer values = copy_to_gpu(make_sequence(kCount, comm.rank() + 1));
    CUdeviceptr pooled = 0;
    ASSERT_EQ(cuMemAllocAsync(&pooled, kCount * 4, stream.get()), CUDA_SUCCESS);
    stream.start_copy(std::bit_cast<void*>(pooled), values.data, kCount * 4);
    check(run_cuda_sum(comm.rank() == 1 ? std::bit_cast<void*>(pooled) : values.data, values.data, kCount,
                       comm, stream.get()));
    EXPECT_TRUE(values.starts_with(make_expected_sum(comm, kCount)));
  });
}

TEST(CudaIpc, DriverErrorsFallBackToHostStaging) {
  SKIP_UNLESS_EMULATED();
  for (const char* function_name : {"cuIpcGetMemHandle", "cuIpcOpenMemHandle", "cuModuleLoadData"}) {
    const ScopedEnv failing_function("EMULATED_CUDA_FAILING_FUNCTION", function_name);
    Job{2, RankMode::processes}.run(
        [](Comm& comm) { EXPECT_GE(verify_gpu_all_reduce(comm, kCount), kCount); });
  }
  const ScopedEnv failing_function("EMULATED_CUDA_FAILING_FUNCTION", "cuCtxEnablePeerAccess");
  Job{2}.run([](Comm& comm) { EXPECT_GE(verify_gpu_all_reduce(comm, kCount, comm.rank()), kCount); });
}

TEST(CudaFailure, DeadPeerIsNamedAndTheStreamIsUnblocked) {
  const OutOfBandBarrier ready;
  Job{3, RankMode::processes}.with_killed_ranks({2}).run([&](Comm& comm) {
    const CudaStream stream;
    const TestBuffer values = copy_to_gpu(make_sequence(kCount, 1));
    check(run_cuda_sum(values.data, values.data, kCount, comm, stream.get()));
    ready.arrive_and_wait(comm.size());
    if (comm.rank() == 2) {
      std::this_thread::sleep_for(200ms);
      kill_this_rank();
    }
    EXPECT_THAT(format_result(run_cuda_sum(values.data, values.data, kCount, comm, stream.get())),
                HasSubstr("rank 2"));
    EXPECT_EQ(cuStreamSynchronize(stream.get()), CUDA_SUCCESS);
  });
}

TEST(CudaFailure, KernelLaunchErrorReachesAllRanks) {
  SKIP_UNLESS_EMULATED();
  const ScopedEnv failing_function("EMULATED_CUDA_FAILING_FUNCTION", "cuLaunchKernel");
  Job{2, RankMode::processes}.run([](Comm& comm) {
    const TestBuffer values = copy_to_gpu(make_sequence(kCount, 1));
    EXPECT_THAT(format_result(run_cuda_sum(values.data, values.data, kCount, comm)),
                AllOf(HasSubstr("rank 0"), HasSubstr("cannot launch a kernel")));
  });
}

TEST(CudaFailure, InvalidCallsAreRejectedAndTheCommunicatorStaysUsable) {
  Job{1}.run([](Comm& comm) {
    const CudaStream stream;
    const TestBuffer values = copy_to_gpu(make_sequence(kCount, 1));
    EXPECT_THAT(format_result(run_cuda_sum(values.data, values.data, 100 * kCount, comm)),
                HasSubstr("allocation ends after"));
    EXPECT_THAT(format_result(run_cuda_sum(values.data + 1, values.data + 1, 1, comm)),
                HasSubstr("not aligned"));
    EXPECT_THAT(format_result(rankfold_cuda_free(&comm)), HasSubstr("not GPU memory"));
    CUgraph graph = nullptr;
    ASSERT_EQ(cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED), CUDA_SUCCESS);
    EXPECT_THAT(format_result(run_cuda_sum(values.data, values.data, 1, comm, stream.get())),
                HasSubstr("can't capture"));
    ASSERT_EQ(cuStreamEndCapture(stream.get(), &graph), CUDA_SUCCESS);
    verify_gpu_all_reduce(comm, kCount);
  });
}

TEST(CudaGroups, AbortDiscardsCallsOnGpuBuffers) {
  Job{2}.run([](Comm& comm) {
    const OwnedStream stream = OwnedStream::on_cuda(nullptr);
    const TestBuffer values = copy_to_gpu(make_sequence(kCount, 1));
    check(rankfold_group_start());
    check(rankfold_all_reduce(values.data, values.data, kCount, RANKFOLD_UINT32, RANKFOLD_SUM, comm.get(),
                              stream.get()));
    check(rankfold_group_abort());
    EXPECT_EQ(rankfold_group_end(), RANKFOLD_ABORTED);
    rankfold::grouped([] {});
    EXPECT_TRUE(values.starts_with(make_sequence(kCount, 1)));
    verify_gpu_all_reduce(comm, kCount);
  });
}

TEST(CudaGroups, GpuAndHostCallsShareOneCommunicator) {
  Job{2}.run([](Comm& comm) {
    const OwnedStream stream = OwnedStream::on_cuda(nullptr);
    const TestBuffer large_values = copy_to_gpu(make_sequence(kMultiSliceCount, comm.rank() + 1));
    const TestBuffer small_values = copy_to_gpu(make_sequence(5, comm.rank() + 1));
    std::vector<uint32_t> host_values = make_sequence(7, comm.rank() + 1);
    rankfold::grouped([&] {
      check(rankfold_all_reduce(large_values.data, large_values.data, kMultiSliceCount, RANKFOLD_UINT32,
                                RANKFOLD_SUM, comm.get(), stream.get()));
      comm.all_reduce(host_values, host_values);
      check(rankfold_all_reduce(small_values.data, small_values.data, 5, RANKFOLD_UINT32, RANKFOLD_SUM,
                                comm.get(), stream.get()));
    });
    EXPECT_TRUE(large_values.starts_with(make_expected_sum(comm, kMultiSliceCount)));
    EXPECT_TRUE(small_values.starts_with(make_expected_sum(comm, 5)));
    EXPECT_EQ(host_values, make_expected_sum(comm, 7));
  });
}

TEST(CudaNccl, OneThreadRunsThreeRanksWithDeviceResidentPremulFactors) {
  const CudaStream stream;
  std::array<ncclComm_t, 3> comms{};
  const std::array<int, 3> devices{};
  ASSERT_EQ(ncclCommInitAll(comms.data(), 3, devices.data()), ncclSuccess);
  const TestBuffer factors = copy_to_gpu<uint32_t>({0, 0, 0});
  const TestBuffer final_factors = copy_to_gpu<uint32_t>({1, 10, 100});
  const std::array inputs{copy_to_gpu(make_sequence(kCount, 1)), copy_to_gpu(make_sequence(kCount, 2)),
                          copy_to_gpu(make_sequence(kCount, 3))};
  std::array<void*, 3> outputs{};
  ASSERT_EQ(ncclGroupStart(), ncclSuccess);
  for (int rank = 0; rank < 3; ++rank) {
    ncclRedOp_t op{};
    ASSERT_EQ(ncclMemAlloc(&outputs[rank], kCount * 4), ncclSuccess);
    ASSERT_EQ(
        ncclRedOpCreatePreMulSum(&op, factors.data + 4 * rank, ncclUint32, ncclScalarDevice, comms[rank]),
        ncclSuccess);
    ASSERT_EQ(
        ncclAllReduce(inputs[rank].data, outputs[rank], kCount, ncclUint32, op, comms[rank], stream.get()),
        ncclSuccess);
    ASSERT_EQ(ncclRedOpDestroy(op, comms[rank]), ncclSuccess);
  }
  stream.start_copy(factors.data, final_factors.data, 12);
  ASSERT_EQ(ncclGroupEnd(), ncclSuccess);
  for (int rank = 0; rank < 3; ++rank) {
    check(rankfold_cuda_copy(inputs[rank].data, outputs[rank], kCount * 4, stream.get()));
    EXPECT_TRUE(inputs[rank].starts_with(make_sequence(kCount, 321)));
    EXPECT_EQ(ncclMemFree(outputs[rank]), ncclSuccess);
    EXPECT_EQ(ncclCommDestroy(comms[rank]), ncclSuccess);
  }
}

}  // namespace
