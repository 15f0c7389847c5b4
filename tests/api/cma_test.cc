// Cross-memory attach (CMA): a receiver reads a large message outside the heap with process_vm_readv.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>

#include "api/random_collective.h"

namespace {

std::atomic<size_t> cma_call_count = 0;
std::atomic<size_t> cma_read_bytes = 0;

// Skips the tests where the library is right not to use CMA. The probe does not involve the library.
class Cma : public testing::Test {
 protected:
  void SetUp() override {
    if (prctl(PR_GET_SECCOMP) > 0)
      GTEST_SKIP() << "the library does not use CMA under this host's seccomp filter";
    allow_cma_reads();
    const pid_t parent = getpid();
    const int probe_status = wait_for_child(fork_child([&] {
      char byte = 0;
      const iovec range{&byte, 1};
      if (syscall(SYS_process_vm_readv, parent, &range, 1, &range, 1, 0) != 1) _exit(1);
    }));
    if (probe_status != 0) GTEST_SKIP() << "this host's kernel denies process_vm_readv";
  }

  // Yama's ptrace_scope=1 would otherwise deny reads by sibling processes.
  static void allow_cma_reads() { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }
};

void restrict_to_first_cpu() {
  cpu_set_t cpus;
  ASSERT_EQ(sched_getaffinity(0, sizeof cpus, &cpus), 0);
  for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&cpus) > 1; --cpu) CPU_CLR(cpu, &cpus);
  ASSERT_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

void install_filter_that_kills_on_cma() {
  std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

// More than two CMA fragments of 2 MiB, and an odd remainder.
constexpr size_t kLargeCmaCount = 1'300'001;

// Exchanges `count` elements with rank ^ 1 twice, so that a fallback to staging is shown to persist.
// `peer_uses_cma` says how this rank's messages must travel.
void verify_exchange(const Comm& comm, size_t count, bool peer_uses_cma) {
  const int peer = comm.rank() ^ 1;
  for (const size_t factor : {1, 3}) {
    const auto sent = make_sequence(count, factor + comm.rank());
    std::vector<uint32_t> received = make_sequence(count, 0);
    rankfold::grouped([&] {
      comm.send(sent, peer);
      comm.recv(received, peer);
    });
    EXPECT_TRUE(received == make_sequence(count, factor + peer));
  }
  const size_t sent_bytes = 2 * count * sizeof(uint32_t);
  EXPECT_EQ(get_traffic(comm).direct_bytes, peer_uses_cma ? sent_bytes : 0);
  EXPECT_EQ(get_traffic(comm).staged_bytes, peer_uses_cma ? 0 : sent_bytes);
}

// The collectives that use CMA, with blocks of `count` 4-byte elements.
void verify_cma_collectives(const Comm& comm, size_t count) {
  for (const auto kind :
       {RandomCollectiveCase::all_to_all, RandomCollectiveCase::scatter, RandomCollectiveCase::gather}) {
    RandomCollectiveCase(kind, count, RANKFOLD_INT32, RANKFOLD_SUM, 0, comm).run_in(MemoryKind::malloc);
    RandomCollectiveCase(kind, count, RANKFOLD_INT32, RANKFOLD_SUM, 1, comm).run(nullptr);
  }
}

const Job kNoErmsPair{2, RankMode::processes, {"RANKFOLD_COPY_PROFILE=no_erms"}};

TEST_F(Cma, NoErmsProfileReadsLargeMessagesWithProcessVmReadv) {
  kNoErmsPair.run([](Comm& comm) {
    allow_cma_reads();
    verify_exchange(comm, kLargeCmaCount, true);
    EXPECT_GE(cma_read_bytes, 2 * kLargeCmaCount * sizeof(uint32_t));
    verify_cma_collectives(comm, 600'001);
  });
}

TEST_F(Cma, RepMovsbProfileUsesItOnlyWithEightOversubscribedRanks) {
  restrict_to_first_cpu();
  for (const int size : {2, 8}) {
    Job{size, RankMode::processes, {"RANKFOLD_COPY_PROFILE=rep_movsb"}}.run([&](Comm& comm) {
      allow_cma_reads();
      verify_exchange(comm, size == 8 ? 100'001 : kLargeCmaCount, size == 8);
      EXPECT_EQ(cma_read_bytes > 0, size == 8);
      verify_cma_collectives(comm, 30'001);
    });
  }
}

TEST_F(Cma, OnlyTheReceiverUnderASeccompFilterFallsBackToStaging) {
  kNoErmsPair.run([](Comm& comm) {
    allow_cma_reads();
    if (comm.rank() == 1) install_filter_that_kills_on_cma();
    verify_exchange(comm, kLargeCmaCount, comm.rank() == 1);
    EXPECT_EQ(cma_read_bytes > 0, comm.rank() == 0);
    verify_cma_collectives(comm, 600'001);
  });
}

// Both ranks are pid 1, so each reads its own memory, which has a buffer at the same address as the peer's.
TEST_F(Cma, RanksInDifferentPidNamespacesFallBackToStaging) {
  if (RANKFOLD_SANITIZED) GTEST_SKIP() << "a sanitizer's threads prevent unshare(CLONE_NEWPID)";
  const rankfold_unique_id id = kNoErmsPair.make_unique_id();
  run_ranks(2, RankMode::processes, [&](int rank) {
    ASSERT_EQ(unshare(CLONE_NEWPID), 0);
    run_ranks(1, RankMode::processes, [&](int) {
      const Comm comm = kNoErmsPair.create_comm(id, rank);
      verify_exchange(comm, kLargeCmaCount, false);
      EXPECT_EQ(cma_call_count, 1);
      verify_cma_collectives(comm, 600'001);
    });
  });
}

}  // namespace

// Interposes libc's wrapper to count the library's calls.
extern "C" [[gnu::visibility("default")]] ssize_t process_vm_readv(pid_t pid, const iovec* local,
                                                                   unsigned long local_count,
                                                                   const iovec* remote,
                                                                   unsigned long remote_count,
                                                                   unsigned long flags) noexcept {
  const ssize_t bytes = syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
  ++cma_call_count;
  if (bytes > 0) cma_read_bytes += bytes;
  return bytes;
}
