// Each setting has its documented effect. The tests set HCCL's names, which also covers the aliases.
#include <linux/mman.h>

#include <future>

#include "api/job.h"
#include "environment.h"

namespace {

using rankfold::OwnedStream;

Job make_hccl_job(int size, RankMode mode = RankMode::threads) {
  return Job{size, mode}.with_dialect(RANKFOLD_DIALECT_HCCL);
}

// The bytes that rank 0 stages before rank 1 posts its receive.
size_t measure_staged_bytes_in_flight(const Job& job = make_hccl_job(2)) {
  size_t bytes = 0;
  std::promise<void> measured;
  job.run([&](Comm& comm) {
    std::vector<uint32_t> data(1'000'000);
    if (comm.rank() == 1) {
      measured.get_future().wait();
      return comm.recv(data, 0);
    }
    const OwnedStream stream;
    comm.send(data, 1, stream.get());
    bytes = get_traffic(comm).staged_bytes;
    measured.set_value();
  });
  return bytes;
}

TEST(Settings, WindowAndBufferSizeLimitTheBytesInFlight) {
  const ScopedEnv profile("RANKFOLD_COPY_PROFILE", "generic");  // no_erms would use CMA and stage nothing.
  const size_t default_bytes = measure_staged_bytes_in_flight();
  ASSERT_GT(default_bytes, 0);
  {
    const ScopedEnv buffer_size("HCCL_BUFFSIZE", "1");
    EXPECT_LE(measure_staged_bytes_in_flight(), default_bytes / 8);
  }
  const ScopedEnv window_size("HCCL_FLOW_CONTROL_WINDOW_SIZE", "2");
  EXPECT_EQ(measure_staged_bytes_in_flight(), default_bytes / 4);
  EXPECT_EQ(measure_staged_bytes_in_flight(Job{2}), default_bytes)
      << "the native dialect ignores HCCL's name";
  const ScopedEnv flow_control("HCCL_FLOW_CONTROL", "0");
  EXPECT_EQ(measure_staged_bytes_in_flight(), default_bytes);
}

TEST(Settings, ThreadCountStartsWorkerThreadsOnlyForLargeCalls) {
  const ScopedEnv thread_count("HCCL_COMM_THREAD_NUM", "4");
  make_hccl_job(2, RankMode::processes).run([](Comm& comm) {
    verify_all_reduce<HeapVector<uint32_t>>(comm, 1000);
    EXPECT_EQ(count_threads_named("rankfold-worker"), 0);
    verify_all_reduce<HeapVector<uint32_t>>(comm, 3'000'000);
    EXPECT_EQ(count_threads_named("rankfold-worker"), 3);
  });
}

TEST(Settings, ExpansionModeSelectsTheThreadThatRunsAStream) {
  for (const std::string mode : {"AIV", "AI_CPU"}) {
    const ScopedEnv expansion_mode("HCCL_OP_EXPANSION_MODE", mode);
    make_hccl_job(1).run([&](Comm& comm) {
      const OwnedStream stream;
      std::thread::id callback_thread;
      comm.barrier(stream.get());
      check(rankfold_stream_call(
          stream.get(),
          [](rankfold_status, void* id) { *static_cast<std::thread::id*>(id) = std::this_thread::get_id(); },
          &callback_thread));
      stream.synchronize();
      EXPECT_NE(callback_thread, std::thread::id());
      EXPECT_EQ(callback_thread == std::this_thread::get_id(), mode == "AIV");
    });
  }
}

TEST(Settings, ConfigWithWrongSizeFieldIsRejected) {
  const rankfold_config zeroed_config{};
  rankfold_setting setting{};
  EXPECT_THAT(format_result(rankfold_setting_get(0, &zeroed_config, &setting)),
              HasSubstr("RANKFOLD_CONFIG_INIT"));
}

size_t get_huge_shmem_kibibytes() {
  constexpr std::string_view kField = "ShmemPmdMapped:";
  const std::string totals = read_text_file("/proc/self/smaps_rollup");
  return totals.contains(kField) ? std::stoul(totals.substr(totals.find(kField) + kField.size())) : 0;
}

// Whether the kernel backs a memfd with a huge page on request. It does not use the library.
bool has_shmem_huge_pages() {
  constexpr size_t kHugePageBytes = 2 << 20;
  const size_t initial_kibibytes = get_huge_shmem_kibibytes();
  const int fd = memfd_create("probe", 0);
  EXPECT_EQ(ftruncate(fd, kHugePageBytes), 0);
  void* const reservation = mmap(nullptr, 2 * kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* const page =
      static_cast<char*>(reservation) + -reinterpret_cast<uintptr_t>(reservation) % kHugePageBytes;
  EXPECT_EQ(mmap(page, kHugePageBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0), page);
  page[0] = 1;
  madvise(page, kHugePageBytes, MADV_COLLAPSE);
  page[1] = 1;
  const bool is_huge = get_huge_shmem_kibibytes() > initial_kibibytes;
  munmap(reservation, 2 * kHugePageBytes);
  close(fd);
  return is_huge;
}

TEST(Settings, HugePagesBackTheHeapByDefaultAndStagingSlotsOnRequest) {
  if (!has_shmem_huge_pages()) GTEST_SKIP() << "MADV_COLLAPSE gives a memfd no huge page on this kernel";
  const size_t initial_kibibytes = get_huge_shmem_kibibytes();
  {
    const ScopedEnv disabled("RANKFOLD_USE_HUGEPAGE", "0");
    const HeapVector<uint64_t> memory(512 << 10);
    // The kernel may use huge pages for all shared memory without being asked.
    const std::string policy = read_text_file("/sys/kernel/mm/transparent_hugepage/shmem_enabled");
    if (policy.contains("[never]") || policy.contains("[advise]")) {
      EXPECT_EQ(get_huge_shmem_kibibytes(), initial_kibibytes);
    }
  }
  {
    const HeapVector<uint64_t> memory(512 << 10);
    EXPECT_GT(get_huge_shmem_kibibytes(), initial_kibibytes);
  }
  const size_t kibibytes_without_slots = get_huge_shmem_kibibytes();
  const ScopedEnv enabled("HCCL_USE_HUGEPAGE", "1");
  make_hccl_job(2).run([&](Comm& comm) {
    verify_all_reduce(comm, 1000);
    EXPECT_GT(get_huge_shmem_kibibytes(), kibibytes_without_slots);
  });
}

TEST(Settings, CallsAreLoggedOnEntryOrAfterAnError) {
  const auto run_one_call = [] { make_hccl_job(2).run([](Comm& comm) { verify_all_reduce(comm, 77); }); };
  const auto run_one_call_then_mismatch = [] {
    make_hccl_job(2).run([](Comm& comm) {
      verify_all_reduce(comm, 77);
      EXPECT_THAT(format_result([&] { verify_all_reduce(comm, 1 + comm.rank()); }), HasSubstr("mismatch"));
    });
  };
  constexpr const char* kStep = "reduce input, rank 1 -> output";
  EXPECT_EQ(capture_stderr(run_one_call), "");
  EXPECT_THAT(capture_stderr(run_one_call_then_mismatch),
              AllOf(HasSubstr("call 1, all_reduce(count 77, uint32, sum)"), Not(HasSubstr(kStep))));
  {
    const ScopedEnv diagnose("HCCL_DIAGNOSE_ENABLE", "1");
    EXPECT_THAT(capture_stderr(run_one_call_then_mismatch),
                AllOf(HasSubstr("s ago: call 1"), HasSubstr("send 0x"), HasSubstr(kStep)));
  }
  const ScopedEnv entry_log("HCCL_ENTRY_LOG_ENABLE", "1");
  EXPECT_THAT(capture_stderr(run_one_call),
              HasSubstr("rank 1: call 1, all_reduce(count 77, uint32, sum) by one_shot"));
  const ScopedEnv algorithm("RANKFOLD_HOST_ALGO", "Sliced");
  EXPECT_THAT(capture_stderr(run_one_call), HasSubstr("by sliced"));
}

}  // namespace
