#include "trace/trace.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <format>
#include <fstream>
#include <print>
#include <thread>

#include "launcher_rank.h"
#include "trace/perfetto.h"
#include "trace/summary.h"

namespace rankfold::tools::trace {
namespace {

using namespace std::chrono_literals;
using std::filesystem::path;

constexpr int kExitCannotRun = 127;
constexpr auto kOtherRanksTimeout = 30s;

// Runs `options.command` and returns its exit status, or -1 if it cannot be started. Termination signals are
// forwarded to it, so that the trace of a hung job is still merged.
int run_command(const Options& options) {
  sigset_t awaited;
  sigset_t before;
  sigemptyset(&awaited);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT}) sigaddset(&awaited, signal);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &awaited, &before);

  std::vector<char*> arguments;
  arguments.reserve(options.command.size() + 1);
  for (const std::string& argument : options.command)
    arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &before);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (options.json) posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) {
    std::print(stderr, "error: cannot run {}: {}\n", quote_shell_word(arguments[0]), std::strerror(error));
    return -1;
  }

  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal_info{};
    const int signal = sigwaitinfo(&awaited, &signal_info);
    // Terminal signals (SI_KERNEL) are already delivered to the whole process group.
    if (signal > 0 && signal != SIGCHLD && signal_info.si_code != SI_KERNEL) kill(child, signal);
  }
  // Discard pending signals and ignore SIGTERM, which launchers repeat. Only a new SIGINT interrupts the
  // merge.
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, SIG_IGN);
  std::signal(SIGINT, SIG_DFL);
  sigprocmask(SIG_SETMASK, &before, nullptr);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void check_output(const std::ofstream& file, const Options& options) {
  if (!file) {
    throw std::runtime_error(
        std::format("cannot write {}: {}; choose another --output", options.output, std::strerror(errno)));
  }
}

int merge_traces(const std::vector<path>& files, const Options& options) {
  std::vector<RankTrace> traces = read_traces(files);
  const std::vector<MatchedCall> calls = match_calls(traces);
  const std::vector<AlignedClock> clocks = align_clocks(traces, calls);
  attribute_waits(calls);
  if (!traces.empty()) {
    std::ofstream file(options.output);
    check_output(file, options);
    write_for_perfetto(traces, file);
    file.close();
    check_output(file, options);
  }
  nlohmann::json summary = summarize(traces, calls, clocks);
  summary["file"] = traces.empty() ? "" : options.output;
  print_sanitized(options.json ? dump_json(summary, 2) + "\n" : format_summary(summary));
  return summary.at("faults").empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

// Under a launcher each rank uses a separate subdirectory, so that open() cannot delete another rank's new
// files.
class TraceDirectory {
 public:
  TraceDirectory(const Options& options, int rank, int size)
      : directory_(std::filesystem::absolute(options.output).replace_extension(".ranks")) {
    if (size > 1) directory_ /= std::format("rank{}", rank);
  }

  void open() const {
    std::error_code error;
    std::filesystem::create_directories(directory_, error);
    if (error)
      throw std::runtime_error(
          std::format("cannot create {}: {}; choose another --output", directory_.string(), error.message()));
    for (const path& file : find_trace_files(directory_)) std::filesystem::remove(file);
    std::ofstream(get_marker_path()).close();
    setenv("RANKFOLD_TRACE_DIR", directory_.c_str(), 1);
  }
  void close() const { std::filesystem::remove(get_marker_path()); }

  std::vector<path> wait_for_files(std::chrono::steady_clock::time_point deadline) const {
    while (std::filesystem::exists(get_marker_path()) && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(10ms);
    return std::filesystem::exists(directory_) ? find_trace_files(directory_) : std::vector<path>();
  }

 private:
  path get_marker_path() const { return directory_ / "running"; }

  path directory_;
};

}  // namespace

int run(const Options& options) {
  if (!options.input_directory.empty())
    return is_nonzero_launcher_rank() ? EXIT_SUCCESS
                                      : merge_traces(find_trace_files(options.input_directory), options);

  int rank = 0;
  int size = 1;
  check(rankfold_launcher_place(&rank, &size));
  const TraceDirectory rank_directory(options, rank, size);
  rank_directory.open();
  const int status = run_command(options);
  rank_directory.close();
  if (status < 0) return kExitCannotRun;
  if (rank != 0) return status;
  const auto deadline = std::chrono::steady_clock::now() + (status == 0 ? kOtherRanksTimeout : 500ms);
  std::vector<path> files;
  for (int other = 0; other < size; ++other) {
    for (path& file : TraceDirectory(options, other, size).wait_for_files(deadline))
      files.push_back(std::move(file));
  }
  const int merge_status = merge_traces(files, options);
  return status != 0 ? status : merge_status;
}

}  // namespace rankfold::tools::trace
