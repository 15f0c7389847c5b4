#include "bench/perf_table.h"

#include <chrono>
#include <format>

#include "bench/job.h"

namespace rankfold::bench {
namespace {

std::chrono::local_seconds get_local_time() {
  const std::time_t now = std::time(nullptr);
  return std::chrono::local_seconds(std::chrono::seconds(now + std::localtime(&now)->tm_gmtoff));
}

// The NCCL release whose API Rankfold implements.
constexpr int kNcclVersion = 22809;

// Formats `value` in `width` columns with up to two decimals, or in scientific notation if it does not fit.
std::string format_to_width(double value, size_t width) {
  for (const int decimals : {2, 1, 0}) {
    std::string text = std::format("{:>{}.{}f}", value, width, decimals);
    if (text.size() == width) return text;
  }
  return std::format("{:>{}.{}e}", value, width, width >= 7 ? 1 : 0);
}

std::string get_op_column(const PerfOptions& options, const results::Variant& variant) {
  if (options.test->test == results::Test::hypercube) return "";
  return options.test->test == results::Test::sendrecv ? "sum" : variant.op.value_or("none");
}

}  // namespace

std::string format_perf_header(const PerfOptions& options, const results::Run& run,
                               std::span<const PerfRank> ranks) {
  const bool has_step_factor = options.step_factor > 1;
  std::string text = std::format(
      "# nccl-tests version rankfold-{0} nccl-headers={1} nccl-library={1}\n# Collective test starting: "
      "{2}\n",
      rankfold_version(), kNcclVersion, options.program());
  text += std::format(
      "# nThread {} nGpus {} minBytes {} maxBytes {} step: {}({}) warmup iters: {} iters: {} agg iters: {} "
      "validation: {} graph: {} unalign: {}\n",
      options.threads, options.devices_per_thread, options.min_bytes, options.max_bytes,
      has_step_factor ? options.step_factor : options.step_bytes, has_step_factor ? "factor" : "bytes",
      options.warmups, options.iterations, options.calls_per_group, options.checks, options.graph_launches,
      options.misalignment);
  text += std::format("# Rankfold: {}; buffers in {}\n#\n# Using devices\n", format_job(run),
                      ranks[0].device_name.data());
  for (size_t index = 0; index < ranks.size(); ++index) {
    const PerfRank& rank = ranks[index];
    text += std::format("#  Rank {:2} Group {:2} Pid {:6} on {:>10} device {:2} [{}] {}\n", index, rank.group,
                        rank.pid, run.members[index].host, rank.device, rank.pci_address.data(),
                        rank.device_name.data());
  }
  text += std::format("#\n#{:>74}{:>31}\n", "out-of-place", "in-place");
  const std::string columns =
      std::format("  {:>7}  {:>6}  {:>6}  {:>6}", options.shows_cpu_time == 1 ? "cputime" : "time", "algbw",
                  "busbw", "#wrong");
  text += std::format("#{:>11}  {:>12}  {:>8}  {:>6}  {:>6}{}{}{}\n", "size", "count", "type", "redop",
                      "root", columns, columns, options.shows_timestamps == 1 ? "            timestamp" : "");
  return text + std::format("#{0:>11}  {1:>12}{2:>35}  {3}  {3}{2:>17}  {3}  {3}\n", "(B)", "(elements)",
                            "(us)", "(GB/s)");
}

std::string format_perf_row(const PerfOptions& options, std::span<const PerfCell, 2> cells) {
  const results::Row& first = cells[0].row;
  std::string text =
      std::format("{:12}  {:12}  {:>8}  {:>6}  {:6}", first.bytes, *first.count, *first.variant.datatype,
                  get_op_column(options, first.variant), first.variant.root.value_or(-1));
  for (const PerfCell& cell : cells) {
    text += std::format(
        "  {}  {}  {}  {:>6}",
        format_to_width(options.shows_cpu_time == 1 ? cell.cpu_microseconds : cell.row.time_us.mean, 7),
        format_to_width(cell.row.gb_per_s, 6), format_to_width(*cell.row.bus_gb_per_s, 6),
        cell.wrong_count ? std::format("{:g}", static_cast<double>(*cell.wrong_count)) : "N/A");
  }
  if (options.shows_timestamps == 1) text += std::format("  {:%F %T}", get_local_time());
  text += "\n";
  for (const PerfCell& cell : cells) {
    const results::Times& times = cell.row.time_us;
    if (!times.p50) continue;
    text += std::format("#   per iteration, {} (us): min {:.2f} p50 {:.2f} p99 {:.2f} max {:.2f}\n",
                        &cell == cells.data() ? "out-of-place" : "in-place", *times.min, *times.p50,
                        *times.p99, *times.max);
  }
  return text;
}

std::string format_perf_footer(const PerfOptions& options, size_t failed_cell_count,
                               double mean_bus_bandwidth, bool is_too_slow, long peak_kibibytes) {
  std::string text =
      std::format("# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g}{}\n", failed_cell_count,
                  failed_cell_count == 0 ? "OK" : "FAILED", mean_bus_bandwidth,
                  !options.min_bus_bandwidth ? ""
                  : is_too_slow              ? " FAILED"
                                             : " OK");
  if (options.shows_memory == 1)
    text += std::format("# Peak host memory     : {} MiB\n", peak_kibibytes / 1024);
  return text + std::format("#\n# Collective test concluded: {}\n", options.program());
}

}  // namespace rankfold::bench
