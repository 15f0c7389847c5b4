// A separate executable, because it interposes malloc. Replacing operator new would count nothing:
// librankfold links libstdc++ statically and calls its own copy.
#include <array>

#include "api/job.h"

namespace {

thread_local size_t allocation_count = 0;

TEST(Allocations, SteadyStateCallsDoNotAllocate) {
  Job{3}.run([](Comm& comm) {
    const size_t count_before_stream = allocation_count;
    const rankfold::OwnedStream owned_stream;
    ASSERT_GT(allocation_count, count_before_stream) << "the library's allocations are not counted";
    HeapVector<float> heap_buffer(300'000);
    std::vector<float> malloc_buffer(300'000);
    size_t measured_call_count = 0;
    size_t measured_allocation_count = 0;
    // After 100 ms of waiting a call runs the watchdog, which allocates, so slower calls are not measured.
    const auto measure_call = [&](const auto& call) {
      const size_t count_before = allocation_count;
      const auto start = std::chrono::steady_clock::now();
      call();
      owned_stream.synchronize();
      if (std::chrono::steady_clock::now() - start >= 100ms) return;
      ++measured_call_count;
      measured_allocation_count += allocation_count - count_before;
    };
    const auto run_calls = [&](rankfold_stream* stream, size_t variable_count) {
      for (const size_t count : {2, 1000, 100'000}) {
        const std::array counts{count, variable_count, count};
        measure_call([&] {
          comm.all_reduce(std::span(heap_buffer).first(count), std::span(malloc_buffer).first(count),
                          RANKFOLD_SUM, stream);
        });
        measure_call([&] {
          check(rankfold_all_gather_v(heap_buffer.data(), malloc_buffer.data(), counts.data(), nullptr,
                                      RANKFOLD_FP32, comm.get(), stream));
        });
        measure_call([&] {
          rankfold::grouped([&] {
            comm.send(std::span(malloc_buffer).first(count), (comm.rank() + 1) % 3, stream);
            comm.recv(std::span(heap_buffer).first(count), (comm.rank() + 2) % 3, stream);
          });
        });
      }
    };
    // Warm-up. Delaying each rank in turn leaves work on the others' streams, which starts the progress
    // thread.
    for (int round = 0; round < 6; ++round) {
      if (comm.rank() == round % 3) std::this_thread::sleep_for(20ms);
      for (rankfold_stream* stream : {owned_stream.get(), static_cast<rankfold_stream*>(nullptr)})
        run_calls(stream, 5);
    }
    measured_call_count = measured_allocation_count = 0;
    for (size_t round = 0; round < 20; ++round)
      run_calls(round % 2 == 0 ? owned_stream.get() : nullptr, round);
    EXPECT_GT(measured_call_count, 90) << "of 180 calls";
    EXPECT_EQ(measured_allocation_count, 0);
  });
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): these are glibc's entry points for interposers.
extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* memory, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

[[gnu::visibility("default")]] void* malloc(size_t bytes) noexcept {
  ++allocation_count;
  return __libc_malloc(bytes);
}
[[gnu::visibility("default")]] void* calloc(size_t count, size_t bytes) noexcept {
  ++allocation_count;
  return __libc_calloc(count, bytes);
}
[[gnu::visibility("default")]] void* realloc(void* memory, size_t bytes) noexcept {
  ++allocation_count;
  return __libc_realloc(memory, bytes);
}
[[gnu::visibility("default")]] void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  ++allocation_count;
  return __libc_memalign(alignment, bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier)
