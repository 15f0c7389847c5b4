// Runs a test body on several ranks, as threads or processes, on one host or on simulated hosts.
#pragma once

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "rankfold/rankfold.hpp"

using namespace std::chrono_literals;
using rankfold::check;
using rankfold::Comm;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

template <class T>
using HeapVector = std::vector<T, rankfold::HeapAllocator<T>>;

// ---- Processes and synchronization ----

// Polls `condition`. Returns false if it is still false after 60 s.
[[nodiscard]] bool wait_until(const std::function<bool()>& condition);

// Allocates a value-initialized T that forked children share with this process. It is never freed.
template <class T>
T& make_process_shared() {
  return *new (mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) T{};
}

// A reusable barrier that does not use the library. A fault also fails earlier calls that a slow rank has not
// finished, so all ranks pass this barrier before a test injects one.
class OutOfBandBarrier {
 public:
  void arrive_and_wait(int rank_count) const;

 private:
  std::atomic<int>& arrival_count_ = make_process_shared<std::atomic<int>>();
};

// Runs `body` in a child process, which exits with status 1 if an expectation failed or `body` threw.
pid_t fork_child(const std::function<void()>& body);

// Blocks until `child` terminates, and returns its wait status.
int wait_for_child(pid_t child);

// Terminates this rank's process with SIGKILL. If an expectation has failed it exits with status 1 instead,
// so that the failure reaches the parent.
[[noreturn]] void kill_this_rank();

// ThreadSanitizer detects races only between threads, so `threads` is the default.
enum class RankMode { threads, processes };

// Runs body(rank) for each rank in [0, size). The processes of `killed_ranks` must terminate with SIGKILL,
// and all others must exit with status 0.
void run_ranks(int size, RankMode mode, const std::function<void(int)>& body,
               const std::vector<int>& killed_ranks = {});

// ---- Jobs ----

struct Job {
  int size;
  RankMode mode = RankMode::threads;
  std::vector<std::string> settings{};  // "RANKFOLD_NAME=value" items.
  std::vector<int> hosts{};             // A host id per rank. Simulated hosts communicate over loopback.
  rankfold_dialect dialect = RANKFOLD_DIALECT_NATIVE;
  std::vector<int> killed_ranks{};  // See run_ranks.

  Job with_dialect(rankfold_dialect new_dialect) const;
  Job with_killed_ranks(std::vector<int> ranks) const;

  // Calls `body` with a config of `settings`, then `extra_settings`, then 60 s timeouts. The first value
  // wins.
  void with_config(const std::vector<std::string>& extra_settings,
                   const std::function<void(const rankfold_config*)>& body) const;

  // For RankMode::processes the id starts no thread: sanitizers do not support fork in a threaded process.
  rankfold_unique_id make_unique_id() const;
  Comm create_comm(const rankfold_unique_id& id, int rank) const;
  void run(const std::function<void(Comm&)>& body) const;
};

Job make_multi_host_job(const std::vector<int>& hosts, std::vector<std::string> settings = {},
                        RankMode mode = RankMode::threads);

// Names a parameterized test by its setting: "ALGO=h-d_r" gives "ALGO_h_d_r".
std::string format_setting_as_test_name(const testing::TestParamInfo<const char*>& test);

// ---- Results and process state ----

// "ok", or "<status name>: <error message>".
std::string format_result(rankfold_status status);
// The same for the rankfold::Error that `body` throws, if any.
std::string format_result(const std::function<void()>& body);

std::string capture_stderr(const std::function<void()>& body);
rankfold_traffic get_traffic(const Comm& comm);
size_t count_threads_named(std::string_view prefix);
size_t count_directory_entries(const char* directory);
std::string read_text_file(const std::string& path);
// Fails the test unless `command` exits with status 0.
void run_shell_command(const std::string& command);

// ---- Test data ----

// Element i is factor * (i + 1) modulo 2^32.
template <class Vector = std::vector<uint32_t>>
Vector make_sequence(size_t count, size_t factor) {
  Vector values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<uint32_t>(factor * (i + 1));
  return values;
}

// Runs an in-place sum of `count` elements, and checks the result.
template <class Vector = std::vector<uint32_t>>
void verify_all_reduce(const Comm& comm, size_t count) {
  auto values = make_sequence<Vector>(count, comm.rank() + 1);
  comm.all_reduce(values, values);
  EXPECT_TRUE(values == make_sequence<Vector>(count, comm.size() * (comm.size() + 1) / 2))
      << "count=" << count;
}

// job.cc instantiates these with optimization, which the test bodies are compiled without.
extern template std::vector<uint32_t> make_sequence(size_t, size_t);
extern template HeapVector<uint32_t> make_sequence(size_t, size_t);
extern template void verify_all_reduce<std::vector<uint32_t>>(const Comm&, size_t);
extern template void verify_all_reduce<HeapVector<uint32_t>>(const Comm&, size_t);
