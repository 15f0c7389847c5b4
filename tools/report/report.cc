#include "report/report.h"

#include <algorithm>
#include <filesystem>
#include <format>
#include <map>
#include <nlohmann/json.hpp>

#include "files.h"
#include "rankfold/rankfold.h"
#include "report_page.h"
#include "results/evaluation.h"
#include "results/input.h"
#include "results/json.h"
#include "results/test_info.h"
#include "text.h"

namespace rankfold::tools::report {
namespace {

using namespace results;

constexpr int kFormatVersion = 1;
constexpr size_t kMaxRuns = 200;
constexpr std::string_view kDataPlaceholder = "REPORT_DATA";

// Returns the bytes on a link per payload byte. Rankfold ranks share their host's link. In vendor output each
// device has a dedicated link, so the factor is bus bandwidth / algorithm bandwidth.
std::optional<double> infer_link_factor(const Run& run) {
  const auto largest =
      std::ranges::max_element(run.rows, [](const Row& a, const Row& b) { return a.gb_per_s < b.gb_per_s; });
  if (!run.rankfold && largest->bus_gb_per_s && largest->gb_per_s >= 1 && run.test != "hypercube")
    return *largest->bus_gb_per_s / largest->gb_per_s;
  if (const TestInfo* test = find_test(run.test.value_or("")); test != nullptr && run.ranks)
    return test->get_link_factor(*run.ranks, run.rankfold ? run.hosts.value_or(1) : 1);
  if (largest->bus_gb_per_s && largest->gb_per_s > 0) return *largest->bus_gb_per_s / largest->gb_per_s;
  return std::nullopt;
}

void apply_limit(Run& run, const Link& limit) {
  const std::optional<double> factor = infer_link_factor(run);
  if (!factor) {
    throw std::runtime_error(
        std::format("--link-rate: {} does not say {}, so the traffic on a link is unknown; add {}", *run.name,
                    run.test ? "how many ranks ran" : "which test it is",
                    run.test    ? "--ranks N"
                    : run.ranks ? "--test NAME"
                                : "--test NAME and --ranks N"));
  }
  run.limit = limit;
  for (Row& row : run.rows) {
    row.limit_us = row.share_of_limit = std::nullopt;
    row.set_limit(get_time_at_limit(limit, static_cast<double>(row.bytes) * *factor));
  }
  std::erase_if(run.findings,
                [](const Finding& old) { return old.check == "share" && old.severity != Severity::fault; });
  evaluate_share_of_limit(run, 0);
}

void complete_run(Run& run, const Options& options) {
  if (run.rows.empty()) return;
  if (!run.test) run.test = options.test;
  if (!run.ranks) run.ranks = options.ranks;
  std::erase_if(run.findings,
                [](const Finding& old) { return old.check == "results" || old.check == "ranks"; });
  evaluate_results(run);
  if (options.link_bytes_per_second) {
    apply_limit(run, {0, *options.link_bytes_per_second / 1e9});
  } else if (!run.limit && run.link && run.link->gb_per_s > 0 && infer_link_factor(run)) {
    apply_limit(run, *run.link);
  }
}

std::vector<Run> read_all_runs(const Options& options) {
  std::vector<Run> runs;
  std::vector<std::string> directories;
  std::map<std::string, int> name_counts;
  for (const std::string& path : options.files) {
    for (Run& run : read_runs(path)) {
      if (runs.size() == kMaxRuns)
        throw std::runtime_error(
            std::format("{} brings the page above {} runs; make several pages", path, kMaxRuns));
      ++name_counts[*run.name];
      const std::filesystem::path full_path(path);
      directories.push_back(full_path.parent_path().filename() / full_path.filename());
      runs.push_back(std::move(run));
    }
  }
  for (size_t index = 0; index < runs.size(); ++index) {
    if (name_counts[*runs[index].name] > 1)
      runs[index].name = std::format("{} ({})", *runs[index].name, directories[index]);
    complete_run(runs[index], options);
  }
  return runs;
}

// Escapes every "<" so that the data cannot close its <script> element.
std::string render_page(const Json& document) {
  const size_t offset = kReportPage.find(kDataPlaceholder);
  std::string page(kReportPage.substr(0, offset));
  for (const char character : document.dump(-1, ' ', false, Json::error_handler_t::replace))
    page += character == '<' ? "\\u003c" : std::string_view(&character, 1);
  return page.append(kReportPage.substr(offset + kDataPlaceholder.size()));
}

}  // namespace

bool run(const Options& options) {
  const std::string page = options.output.value_or(options.json ? "" : "report.html");
  for (const std::string& path : options.files) {
    if (std::error_code ignored_error; std::filesystem::equivalent(path, page, ignored_error))
      throw std::runtime_error(std::format("--output: {} is also an input; choose another name", page));
  }
  const std::vector<Run> runs = read_all_runs(options);
  Json document{{"format", "rankfold-report"},
                {"version", kFormatVersion},
                {"rankfold", rankfold_version()},
                {"title", options.title}};
  for (const Run& run : runs) document["runs"].push_back(to_document(run));
  if (!page.empty()) write_file(page, render_page(document));

  std::string summary;
  for (const Run& run : runs) {
    for (const Finding& finding : run.findings) {
      if (finding.severity != Severity::ok || finding.check == "share")
        summary += std::format("{}: {}", *run.name, format_finding(finding));
    }
  }
  print_sanitized(options.json ? format_document(document)
                               : std::format("{}wrote {}, with {} run(s)\n", summary, page, runs.size()));
  return std::ranges::none_of(runs, [](const Run& run) { return run.has_fault(); });
}

}  // namespace rankfold::tools::report
