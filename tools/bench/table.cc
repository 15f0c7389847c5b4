#include "bench/table.h"

#include <unistd.h>

#include <format>
#include <print>
#include <utility>

#include "files.h"
#include "results/json.h"

namespace rankfold::bench {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kClearLine = "\r\x1b[K";
const bool kIsTerminal = isatty(STDERR_FILENO) == 1;

bool has_interval_elapsed(Clock::time_point& last, Clock::duration interval) {
  if (Clock::now() < last + interval) return false;
  last = Clock::now();
  return true;
}

std::string format_limit(const Options& options, const results::Run& run) {
  if (options.skips_limit || run.ranks == 1) return "";
  if (!run.limit)
    return "the limit at each size is the time in which all ranks can copy the data once and complete a "
           "barrier\n";
  return std::format(
      "the limit is {:.4g} GB/s ({:.4g} Gbit/s) per host and direction, with a latency of {:.1f} us\n",
      run.limit->gb_per_s, run.limit->gb_per_s * 8, run.limit->latency_us);
}

}  // namespace

std::string format_hccl_row(const results::Row& row) {
  return std::format("{:<17} | {:<14.2f} | {:<20.5f} | {}", row.bytes, row.time_us.mean, row.gb_per_s,
                     row.check == "off" ? "NULL" : row.check);
}

void Table::clear_progress() {
  if (std::exchange(shows_progress_, false)) std::print(stderr, "{}", kClearLine);
}

void Table::print(const std::string& text) {
  clear_progress();
  if (options_.json != "") tools::write_file("", text);
}

void Table::start(const results::Run& run) {
  if (options_.is_extended) {
    print(std::format("rankfold bench {} of {}: {}; a call's time is that of its slowest rank\n{}", *run.test,
                      options_.type_name, format_job(run), format_limit(options_, run)));
  }
  print(std::format(
      "the minbytes is {}, maxbytes is {}, iters is {}, warmup_iters is {}\n"
      "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:{}\n",
      sizes_.first(), sizes_.last(), options_.iterations, options_.warmups,
      options_.is_extended ? " | of_limit: | sent(Bytes): | algorithm: | transport: | slowest_rank:" : ""));
}

void Table::show_progress(size_t bytes, int call) {
  if (!kIsTerminal || !has_interval_elapsed(last_progress_, 250ms)) return;
  shows_progress_ = true;
  std::print(stderr, "{}size {} of up to {}: call {} of {}", kClearLine, bytes, sizes_.last(), call,
             options_.warmups + options_.iterations);
}

// Prints a persistent line, so that the log of an interrupted soak shows its progress.
void Table::show_progress(const results::SoakTotals& soak) {
  if (!has_interval_elapsed(last_soak_line_, 30s)) return;
  clear_progress();
  std::print(stderr,
             "after {:.0f} s: {} round(s), {} wrong result(s), {} outlier(s), {} KiB of memory growth\n",
             soak.seconds, soak.rounds, soak.failures, soak.outliers, soak.memory_growth_bytes / 1024);
}

void Table::add(const results::Run& run, const results::Row& row) {
  if (!options_.is_extended) return print(format_hccl_row(row) + "\n");
  print(std::format("{:<73} | {:<9} | {:<12} | {:<10} | {:<10} | {}\n", format_hccl_row(row),
                    row.share_of_limit ? std::format("{:.0f}%", *row.share_of_limit * 100) : "-",
                    row.sent_bytes ? std::to_string(*row.sent_bytes) : "-", *row.algorithm, *run.transport,
                    *row.slowest_rank));
}

void Table::finish(const results::Run& run) {
  for (const results::Finding& finding : run.findings) {
    if (options_.is_extended) print(format_finding(finding));
  }
  if (options_.json) tools::write_file(*options_.json, results::format_json(run));
}

}  // namespace rankfold::bench
