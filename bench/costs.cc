// Measures startup time, split time, resident memory, CPU use while waiting, and the throughput of the
// half-precision types relative to fp32.
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <print>
#include <thread>
#include <vector>

#include "bench/local_ranks.h"

namespace {

using namespace rankfold;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kMiB = size_t{1} << 20;

double get_seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double get_median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double all_reduce_max(const Comm& comm, double value) {
  std::array values{value};
  comm.all_reduce(values, values, RANKFOLD_MAX);
  return values[0];
}

double get_resident_mebibytes() {
  std::ifstream smaps("/proc/self/smaps_rollup");
  std::string word;
  while (smaps >> word && word != "Rss:") continue;
  double kibibytes = 0;
  smaps >> kibibytes;
  return kibibytes / 1024;
}

// Uses malloc buffers, so that every shared-memory connection touches all of its staging slots.
void measure_memory(const Comm& comm) {
  std::vector<float> in(4 * kMiB, 1);
  std::vector<float> out(in.size());
  const OwnedStream stream;
  for (size_t count = comm.size(); count <= in.size(); count *= 2) {
    const auto send = std::span(in).first(count);
    const auto recv = std::span(out).first(count);
    for (int root = 0; root < comm.size(); ++root) {
      comm.all_reduce(send, recv, RANKFOLD_SUM, stream.get());
      comm.all_to_all(send, recv, stream.get());
      comm.broadcast(recv, root, stream.get());
      grouped([&] {
        comm.send(send, (comm.rank() + root) % comm.size(), stream.get());
        comm.recv(recv, (comm.rank() + comm.size() - root) % comm.size(), stream.get());
      });
      stream.synchronize();
    }
  }
  const double overhead_mebibytes = all_reduce_max(
      comm, get_resident_mebibytes() - 2.0 * sizeof(float) * static_cast<double>(in.size()) / kMiB);
  if (comm.rank() == 0)
    std::println("resident memory per rank, excluding its buffers, 8 ranks: {:.1f} MiB", overhead_mebibytes);
}

void measure_idle_cpu(const Comm& comm) {
  const OwnedStream stream;
  const auto get_cpu_seconds = [] { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; };
  const double cpu_before = get_cpu_seconds();
  const Clock::time_point start = Clock::now();
  if (comm.rank() == 0) std::this_thread::sleep_for(10s);
  comm.barrier(stream.get());
  stream.synchronize();
  const double cpu_fraction =
      all_reduce_max(comm, (get_cpu_seconds() - cpu_before) / get_seconds_since(start));
  if (comm.rank() == 0) std::println("CPU time while waiting 10 s: {:.2f}% of a core", 100 * cpu_fraction);
}

void compare_types(const Comm& comm) {
  constexpr std::array kTypes{RANKFOLD_FP32, RANKFOLD_BF16, RANKFOLD_FP16};
  std::vector<uint16_t, HeapAllocator<uint16_t>> in(32 * kMiB);
  auto out = in;
  for (const size_t bytes : {64UL, 1024UL, 8192UL, 65536UL, kMiB, 8 * kMiB, 64 * kMiB}) {
    std::array<std::vector<double>, kTypes.size()> times;
    for (size_t iteration = 0; iteration < std::clamp<size_t>(300 * kMiB / bytes, 45, 9000); ++iteration) {
      const rankfold_type type = kTypes[iteration % kTypes.size()];
      std::fill_n(in.begin(), bytes / 2, 0x3c00 + iteration % 512);
      comm.barrier();
      const Clock::time_point start = Clock::now();
      check(rankfold_all_reduce(in.data(), out.data(), bytes / rankfold_type_size(type), type, RANKFOLD_SUM,
                                comm.get(), nullptr));
      times[iteration % kTypes.size()].push_back(all_reduce_max(comm, get_seconds_since(start)));
    }
    if (comm.rank() == 0) {
      std::println("bytes per second against fp32 at {} B: bf16 {:.0f}%, fp16 {:.0f}%", bytes,
                   100 * get_median(times[0]) / get_median(times[1]),
                   100 * get_median(times[0]) / get_median(times[2]));
    }
  }
}

// The children stay alive, so that no split reuses the shared memory of an earlier one.
void measure_splits(const Comm& comm) {
  std::vector<Comm> children;
  std::vector<double> times(100);
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    children.emplace_back(comm.split(0, -comm.rank())).barrier();
    time = all_reduce_max(comm, get_seconds_since(start));
  }
  if (comm.rank() == 0)
    std::println("a split in new memory and its first barrier, {} ranks: {:.0f} us", comm.size(),
                 1e6 * get_median(times));
}

// Runs `body` in `rank_count` child processes, which exit when it returns.
void run_on_ranks(int rank_count, const std::function<void(const Comm&)>& body) {
  std::fflush(stdout);
  const rankfold_config config = RANKFOLD_CONFIG_INIT;
  const int status = bench::run_local_ranks(rank_count, config, [&](const Comm& comm) -> int {
    body(comm);
    std::exit(EXIT_SUCCESS);
  });
  if (status != EXIT_SUCCESS) std::exit(status);
}

}  // namespace

int main() try {
  const Clock::time_point start = Clock::now();
  run_on_ranks(8, [&](const Comm& comm) {
    const double seconds = all_reduce_max(comm, get_seconds_since(start));
    if (comm.rank() == 0)
      std::println("process start and initialization of 8 ranks: {:.1f} ms", 1000 * seconds);
    measure_memory(comm);
  });
  for (const int rank_count : {2, 16}) run_on_ranks(rank_count, measure_splits);
  run_on_ranks(2, compare_types);
  run_on_ranks(2, measure_idle_cpu);
} catch (const std::exception& error) {
  std::fprintf(stderr, "costs: %s\n", error.what());
  return EXIT_FAILURE;
}
