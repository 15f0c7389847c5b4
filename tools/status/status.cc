#include "status/status.h"

#include <unistd.h>

#include <format>
#include <print>
#include <thread>

#include "status/jobs.h"
#include "text.h"

namespace rankfold::tools::status {
namespace {

using Json = nlohmann::json;

std::string format_rate(double bytes_per_second) {
  constexpr std::array kUnits{"B/s", "kB/s", "MB/s", "GB/s", "TB/s"};
  size_t unit = 0;
  for (; bytes_per_second >= 1000 && unit + 1 < kUnits.size(); ++unit) bytes_per_second /= 1000;
  return std::format("{:.1f} {}", bytes_per_second, kUnits[unit]);
}

std::string format_blocking_rank(const Json& blocking_rank) {
  const std::string state = blocking_rank.at("state");
  return std::format(
      "  The others wait for rank {} (host {}, pid {}){}\n", blocking_rank.at("rank").get<int>(),
      get_string(blocking_rank, "host"), blocking_rank.at("pid").get<int>(),
      state == "stopped" || state == "dead"   ? ", which is " + state
      : state == "waiting"                    ? ", which waits too"
      : blocking_rank.at("is_absent") == true ? ", which has not made the call or is unresponsive"
                                              : "");
}

std::string format_communicator(const Json& communicator) {
  constexpr std::string_view kRow = "  {:>5} {:>8}  {:<16} {:>9} {:>11}  {}\n";
  std::string text =
      std::format("{}: {}, {} of {} here, {}\n", get_string(communicator, "name"),
                  get_string(communicator, "state"), communicator.at("ranks").size(),
                  format_count(communicator.at("size"), "rank"), format_rate(communicator.at("bytes_per_s")));
  text += std::format(kRow, "rank", "pid", "state", "calls/s", "input", "current or last call");
  for (const Json& rank : communicator.at("ranks")) {
    std::string state = rank.at("state");
    if (state == "waiting") state += std::format(" {:.1f} s", rank.at("waited_s").get<double>());
    text += std::format(kRow, rank.at("rank").get<int>(), rank.at("pid").get<int>(), state,
                        std::llround(rank.at("calls_per_s").get<double>()),
                        format_rate(rank.at("bytes_per_s")), get_string(rank, "call"));
  }
  for (const Json& blocking_rank : communicator.at("waits_for")) text += format_blocking_rank(blocking_rank);
  if (const std::string failure = communicator.at("failure"); !failure.empty())
    text += std::format("  It has failed: {}\n", failure);
  return text;
}

std::string format_report(const Json& report) {
  std::string text = std::format("You have {} on {}.\n", format_count(report.at("jobs").size(), "job"),
                                 get_string(report, "host"));
  for (const Json& job : report.at("jobs")) {
    text += std::format("\nJob {}, pid {}\n", get_string(job, "program"), job.at("pids").at(0).get<int>());
    for (const Json& communicator : job.at("communicators")) text += format_communicator(communicator);
  }
  if (const std::vector<int> pids = report.at("unreadable_pids"); !pids.empty()) {
    text += std::format("\nOn another version of Rankfold: pid {:n:}\n", pids);
  }
  return text;
}

bool has_fault(const Json& report) {
  for (const Json& job : report.at("jobs")) {
    for (const Json& communicator : job.at("communicators")) {
      if (communicator.at("state") == "failed" || communicator.at("state") == "stuck") return true;
    }
  }
  return false;
}

}  // namespace

int run(const Options& options) {
  Json before = call_json_api(rankfold_running_communicators);
  for (size_t refresh_count = 1;; ++refresh_count) {
    if (options.watch || !before.at("communicators").empty())
      std::this_thread::sleep_for(std::chrono::duration<double>(options.interval_seconds));
    Json now = call_json_api(rankfold_running_communicators);
    Json report = describe_jobs(before, now, options);
    report["host"] = get_host_name();
    if (options.watch && !options.json)
      std::print("{}", isatty(STDOUT_FILENO) != 0 ? "\033[H\033[J" : refresh_count > 1 ? "\n" : "");
    print_sanitized(options.json ? dump_json(report, options.watch ? -1 : 2) + "\n" : format_report(report));
    if (!options.watch || refresh_count == options.count)
      return has_fault(report) ? EXIT_FAILURE : EXIT_SUCCESS;
    before = std::move(now);
  }
}

}  // namespace rankfold::tools::status
