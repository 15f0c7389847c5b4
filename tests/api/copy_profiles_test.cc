// RANKFOLD_COPY_PROFILE forces each processor's copy instructions and protocol thresholds on this machine.
#include <array>

#include "api/random_collective.h"

namespace {

class CopyProfiles : public testing::TestWithParam<const char*> {
 protected:
  static Job make_job(int size) {
    return {size, RankMode::processes, {std::string("RANKFOLD_COPY_PROFILE=") + GetParam()}};
  }
};
INSTANTIATE_TEST_SUITE_P(, CopyProfiles, testing::Values("auto", "rep_movsb", "vector", "no_erms", "generic"),
                         [](const auto& test) { return std::string(test.param); });

void verify_in_heap_and_malloc_memory(const Comm& comm, RandomCollectiveCase::Kind kind, size_t block_bytes) {
  const RandomCollectiveCase collective(kind, block_bytes / 4, RANKFOLD_INT32, RANKFOLD_SUM,
                                        block_bytes / 4 + kind, comm);
  collective.run_in(MemoryKind::heap);
  collective.run_in(MemoryKind::malloc);
}

// The thresholds are those of inline data, slot swapping, the eager protocol, zero-copy reads, fragment sizes
// and zero-copy writes. Two ranks exchange slots; three use one slot for several readers.
TEST_P(CopyProfiles, CollectivesMatchTheReferenceAroundEachThreshold) {
  for (const int size : {2, 3}) {
    make_job(size).run([&](Comm& comm) {
      for (const size_t threshold :
           {48, 2 << 10, 4 << 10, 8 << 10, 12 << 10, 24 << 10, 64 << 10, 256 << 10, 512 << 10}) {
        if (size == 3 && threshold > 64 << 10) break;
        for (int kind = 0; kind < RandomCollectiveCase::kKindCount; ++kind) {
          for (const size_t block_bytes : {threshold, threshold + 4})
            verify_in_heap_and_malloc_memory(comm, static_cast<RandomCollectiveCase::Kind>(kind),
                                             block_bytes);
        }
      }
    });
  }
}

// Above 2 MiB two ranks may use CMA. Once the buffers of all ranks reach 32 MiB, stores are non-temporal.
TEST_P(CopyProfiles, CollectivesMatchTheReferenceAboveTheCmaAndCacheThresholds) {
  make_job(2).run([](Comm& comm) {
    for (const auto kind : {RandomCollectiveCase::all_to_all, RandomCollectiveCase::scatter})
      verify_in_heap_and_malloc_memory(comm, kind, (2 << 20) + 4);
    verify_in_heap_and_malloc_memory(comm, RandomCollectiveCase::all_reduce, (16 << 20) + 4);
    verify_in_heap_and_malloc_memory(comm, RandomCollectiveCase::all_gather, (8 << 20) + 4);
  });
}

// The profile is a per-rank setting, so the two ends of a channel may choose different protocols.
TEST(MixedCopyProfiles, CollectivesMatchTheReference) {
  static constexpr std::array kProfiles{"no_erms", "rep_movsb", "vector", "generic"};
  for (const int size : {2, 4}) {
    const rankfold_unique_id id = Job{size}.make_unique_id();
    run_ranks(size, RankMode::processes, [&](int rank) {
      const Job job{size, RankMode::processes, {std::string("RANKFOLD_COPY_PROFILE=") + kProfiles[rank]}};
      const Comm comm = job.create_comm(id, rank);
      for (int kind = 0; kind < RandomCollectiveCase::kKindCount; ++kind) {
        for (const size_t block_bytes : {16 << 10, 40 << 10, (size == 2 ? 2100 : 600) << 10})
          verify_in_heap_and_malloc_memory(comm, static_cast<RandomCollectiveCase::Kind>(kind), block_bytes);
      }
    });
  }
}

}  // namespace
