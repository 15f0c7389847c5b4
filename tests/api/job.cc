#include "api/job.h"

#include <malloc.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

bool wait_until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  for (; !condition(); std::this_thread::sleep_for(1ms)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

void OutOfBandBarrier::arrive_and_wait(int rank_count) const {
  const int release_count = (arrival_count_++ / rank_count + 1) * rank_count;
  EXPECT_TRUE(wait_until([&] { return arrival_count_ >= release_count; }))
      << "not all of " << rank_count << " ranks reached the out-of-band barrier";
}

pid_t fork_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (child > 0) return child;
  EXPECT_NO_THROW(body());
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

int wait_for_child(pid_t child) {
  int status = -1;
  EXPECT_EQ(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
  return status;
}

void kill_this_rank() {
  std::fflush(nullptr);
  if (!testing::Test::HasFailure()) raise(SIGKILL);
  _exit(1);
}

void run_ranks(int size, RankMode mode, const std::function<void(int)>& body,
               const std::vector<int>& killed_ranks) {
  // Reuse freed memory. Otherwise glibc maps each large buffer anew, and page faults dominate the run time.
  [[maybe_unused]] static const bool is_malloc_tuned =
      mallopt(M_MMAP_THRESHOLD, 32 << 20) + mallopt(M_TRIM_THRESHOLD, 256 << 20) == 2;
  ASSERT_TRUE(mode == RankMode::processes || killed_ranks.empty());
  const auto run_rank = [&](int rank) {
    SCOPED_TRACE("rank " + std::to_string(rank));
    EXPECT_NO_THROW(body(rank));
  };
  std::vector<std::jthread> threads;
  std::vector<pid_t> children;
  for (int rank = 0; rank < size; ++rank) {
    if (mode == RankMode::threads) {
      threads.emplace_back(run_rank, rank);
    } else {
      children.push_back(fork_child([&] { run_rank(rank); }));
    }
  }
  for (int rank = 0; rank < std::ssize(children); ++rank) {
    EXPECT_EQ(wait_for_child(children[rank]), std::ranges::contains(killed_ranks, rank) ? SIGKILL : 0)
        << "wait status of rank " << rank;
  }
}

Job Job::with_dialect(rankfold_dialect new_dialect) const {
  Job job = *this;
  job.dialect = new_dialect;
  return job;
}

Job Job::with_killed_ranks(std::vector<int> ranks) const {
  Job job = *this;
  job.killed_ranks = std::move(ranks);
  return job;
}

void Job::with_config(const std::vector<std::string>& extra_settings,
                      const std::function<void(const rankfold_config*)>& body) const {
  std::vector<const char*> items;
  for (const auto* list : {&settings, &extra_settings}) {
    for (const std::string& setting : *list) items.push_back(setting.c_str());
  }
  items.insert(items.end(), {"RANKFOLD_EXEC_TIMEOUT=60", "RANKFOLD_CONNECT_TIMEOUT=60", nullptr});
  const rankfold_config config{sizeof config, dialect, nullptr, items.data()};
  body(&config);
}

rankfold_unique_id Job::make_unique_id() const {
  std::vector<std::string> extra_settings;
  if (hosts.empty()) {
    extra_settings = {"RANKFOLD_SINGLE_HOST=1"};
  } else if (mode == RankMode::processes) {
    extra_settings = {"RANKFOLD_COMM_ID=localhost:4000", "RANKFOLD_SECRET=test"};
  }
  rankfold_unique_id id{};
  with_config(extra_settings, [&](const rankfold_config* config) { id = rankfold::unique_id(config); });
  return id;
}

Comm Job::create_comm(const rankfold_unique_id& id, int rank) const {
  Comm comm;
  with_config({"RANKFOLD_HOSTID=" + std::to_string(hosts.empty() ? 0 : hosts.at(rank))},
              [&](const rankfold_config* config) { comm = Comm(id, rank, size, config); });
  return comm;
}

void Job::run(const std::function<void(Comm&)>& body) const {
  const rankfold_unique_id id = make_unique_id();
  const auto run_rank = [&](int rank) {
    Comm comm = create_comm(id, rank);
    body(comm);
  };
  run_ranks(size, mode, run_rank, killed_ranks);
}

Job make_multi_host_job(const std::vector<int>& hosts, std::vector<std::string> settings, RankMode mode) {
  return {static_cast<int>(hosts.size()), mode, std::move(settings), hosts};
}

std::string format_setting_as_test_name(const testing::TestParamInfo<const char*>& test) {
  std::string name = test.param;
  std::ranges::replace_if(name, [](char character) { return character == '=' || character == '-'; }, '_');
  return name;
}

std::string format_result(rankfold_status status) {
  return format_result([&] { check(status); });
}

std::string format_result(const std::function<void()>& body) {
  try {
    body();
    return "ok";
  } catch (const rankfold::Error& error) {
    return std::string(rankfold_status_name(error.status())) + ": " + error.what();
  }
}

std::string capture_stderr(const std::function<void()>& body) {
  testing::internal::CaptureStderr();
  body();
  return testing::internal::GetCapturedStderr();
}

rankfold_traffic get_traffic(const Comm& comm) {
  rankfold_traffic traffic{};
  check(rankfold_comm_traffic(comm.get(), &traffic));
  return traffic;
}

size_t count_threads_named(std::string_view prefix) {
  size_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
    count += read_text_file(task.path() / "comm").starts_with(prefix) ? 1 : 0;
  return count;
}

size_t count_directory_entries(const char* directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

std::string read_text_file(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

void run_shell_command(const std::string& command) { ASSERT_EQ(std::system(command.c_str()), 0) << command; }

template std::vector<uint32_t> make_sequence(size_t, size_t);
template HeapVector<uint32_t> make_sequence(size_t, size_t);
template void verify_all_reduce<std::vector<uint32_t>>(const Comm&, size_t);
template void verify_all_reduce<HeapVector<uint32_t>>(const Comm&, size_t);
