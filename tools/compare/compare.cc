#include "compare/compare.h"

#include <algorithm>
#include <format>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "results/input.h"
#include "results/json.h"
#include "results/test_info.h"
#include "text.h"

namespace rankfold::tools::compare {
namespace {

using namespace results;

constexpr int kFormatVersion = 1;
constexpr size_t kMaxRowsPerSize = 2000;  // Matching is quadratic in this count.

struct Entry {
  Entry(const Run& source_run, const Row& source_row)
      : run(&source_run), row(&source_row), variant(run->get_variant(*row)) {
    const TestInfo* test = find_test(run->test.value_or(""));
    if (test != nullptr && !test->is_rooted) variant.root.reset();
    if (test != nullptr && !test->is_reduction()) variant.op.reset();
  }
  std::string series() const {
    const std::string details = format_variant(variant);
    return run->test.value_or("unnamed test") + (details.empty() ? "" : " ") + details;
  }

  const Run* run;
  const Row* row;
  Variant variant;
};

struct Change {
  std::string series;
  size_t bytes;
  std::optional<double> before_us, after_us;
  std::string verdict;
  std::string remark{};

  double get_relative_change() const { return *after_us / *before_us - 1; }
  bool is_measured() const { return before_us > 0 && after_us; }
};

// An absent value matches any value, since text input may omit fields.
bool may_be_equal(const auto& a, const auto& b) { return !a || !b || a == b; }

bool is_same_series(const Entry& a, const Entry& b) {
  const Variant& first = a.variant;
  const Variant& second = b.variant;
  return may_be_equal(a.run->test, b.run->test) && may_be_equal(first.datatype, second.datatype) &&
         may_be_equal(first.op, second.op) && may_be_equal(first.root, second.root) &&
         may_be_equal(first.in_place, second.in_place);
}

// If both results have percentiles, requires the difference to exceed their spread.
bool is_clearly_slower(const Times& slow, const Times& fast) {
  return !slow.p50 || !fast.p50 || !slow.min || !fast.p90 || slow.p50 > fast.p90 || slow.min > fast.p50;
}

Change compare_entries(const Entry& before, const Entry& after, double threshold) {
  const Times& old_times = before.row->time_us;
  const Times& new_times = after.row->time_us;
  const bool has_medians = old_times.p50 && new_times.p50;
  Change change{after.series(), after.row->bytes, has_medians ? old_times.p50 : old_times.mean,
                has_medians ? new_times.p50 : new_times.mean, "same"};
  if (after.row->has_failed()) {
    change.verdict = "wrong";
  } else if (after.row->bytes > 0 && *change.after_us > *change.before_us * (1 + threshold)) {
    change.verdict = is_clearly_slower(new_times, old_times) ? "regression" : "noise";
  } else if (after.row->bytes > 0 && *change.before_us > *change.after_us * (1 + threshold)) {
    change.verdict = is_clearly_slower(old_times, new_times) ? "improvement" : "noise";
  }
  if (!may_be_equal(before.row->algorithm, after.row->algorithm))
    change.remark = std::format("{} became {}", *before.row->algorithm, *after.row->algorithm);
  return change;
}

class Comparison {
 public:
  Comparison(const std::vector<Run>& before, const std::vector<Run>& after, double threshold) {
    // Repeated rows are matched in input order.
    std::multimap<size_t, Entry> unmatched;
    std::map<size_t, size_t> row_counts_by_size;
    for (const Run& run : before) {
      for (const Row& row : run.rows) {
        unmatched.emplace(row.bytes, Entry(run, row));
        if (++row_counts_by_size[row.bytes] <= kMaxRowsPerSize) continue;
        throw std::runtime_error(std::format("the earlier file has more than {} results of {}; split it",
                                             kMaxRowsPerSize, format_size(row.bytes)));
      }
    }
    for (const Run& run : after) {
      for (const Row& row : run.rows) {
        const Entry entry(run, row);
        const auto [first, last] = unmatched.equal_range(row.bytes);
        const auto match =
            std::find_if(first, last, [&](const auto& old) { return is_same_series(old.second, entry); });
        if (match == last) {
          changes.push_back(
              {entry.series(), row.bytes, {}, row.time_us.mean, row.has_failed() ? "wrong" : "new"});
          continue;
        }
        changes.push_back(compare_entries(match->second, entry, threshold));
        record_differences(*match->second.run, run);
        unmatched.erase(match);
      }
      for (const Finding& finding : run.findings) {
        if (finding.severity == Severity::fault) faults.push_back(finding.summary);
        if (finding.check == "input")
          warnings.insert(std::format("{} ({})", finding.summary, finding.evidence));
      }
    }
    for (const auto& [bytes, entry] : unmatched)
      changes.push_back({entry.series(), bytes, entry.row->time_us.mean, {}, "missing"});
    if (!unmatched.empty())
      warnings.insert(std::format("{} result(s) are missing from the later file", unmatched.size()));
  }

  size_t count(std::string_view verdict) const {
    return std::ranges::count_if(changes, [&](const Change& change) { return change.verdict == verdict; });
  }

  std::vector<Change> changes;
  std::set<std::string> warnings;
  std::vector<std::string> faults;

 private:
  void record_differences(const Run& before, const Run& after) {
    const auto record_difference = [&](const char* field_name, auto field) {
      if (!may_be_equal(before.*field, after.*field))
        warnings.insert(
            std::format("the runs differ in {}: {}, then {}", field_name, *(before.*field), *(after.*field)));
    };
    record_difference("ranks", &Run::ranks);
    record_difference("hosts", &Run::hosts);
    record_difference("transport", &Run::transport);
    record_difference("memory", &Run::memory);
    record_difference("whether calls are queued", &Run::queued);
  }
};

Json to_json(const Comparison& comparison, const Options& options) {
  Json document{{"format", "rankfold-compare"},   {"version", kFormatVersion},
                {"threshold", options.threshold}, {"regressions", comparison.count("regression")},
                {"faults", comparison.faults},    {"warnings", comparison.warnings}};
  for (const Change& change : comparison.changes) {
    Json row{{"series", change.series}, {"bytes", change.bytes}, {"verdict", change.verdict}};
    if (change.before_us) row["before_us"] = *change.before_us;
    if (change.after_us) row["after_us"] = *change.after_us;
    if (change.is_measured()) row["change"] = change.get_relative_change();
    if (!change.remark.empty()) row["remark"] = change.remark;
    document["results"].push_back(row);
  }
  return document;
}

std::string format_table(const Comparison& comparison, const Options& options) {
  std::vector<Change> changes = comparison.changes;
  std::ranges::stable_sort(changes, [](const Change& a, const Change& b) {
    return std::tie(a.series, a.bytes) < std::tie(b.series, b.bytes);
  });
  const auto time = [](std::optional<double> value) { return value ? std::format("{:.2f}", *value) : "-"; };
  std::string text;
  for (const Change& change : changes) {
    if (&change == changes.data() || change.series != (&change - 1)->series) {
      text += std::format("{}\n{:>12} {:>14} {:>14} {:>8}  verdict\n", change.series, "size", "before (us)",
                          "after (us)", "change");
    }
    text +=
        std::format("{:>12} {:>14} {:>14} {:>8}  {}{}{}\n", format_size(change.bytes), time(change.before_us),
                    time(change.after_us),
                    change.is_measured() ? std::format("{:+.1f}%", change.get_relative_change() * 100) : "-",
                    change.verdict, change.remark.empty() ? "" : "; ", change.remark);
  }
  for (const std::string& warning : comparison.warnings) text += std::format("warning: {}\n", warning);
  for (const std::string& fault : comparison.faults) text += std::format("fault: {}\n", fault);
  return text + std::format("{} regression(s) and {} improvement(s) of over {:g}%, and {} wrong result(s)\n",
                            comparison.count("regression"), comparison.count("improvement"),
                            options.threshold * 100, comparison.count("wrong"));
}

std::string describe_contents(const Run& run) {
  if (run.rows.empty()) return "no table";
  return std::format("{} from {} to {}", Entry(run, run.rows[0]).series(),
                     format_size(run.rows.front().bytes), format_size(run.rows.back().bytes));
}

}  // namespace

bool run(const Options& options) {
  const std::vector<Run> before = read_runs(options.before);
  const std::vector<Run> after = read_runs(options.after);
  const Comparison comparison(before, after, options.threshold);
  if (comparison.faults.empty() &&
      std::ranges::none_of(comparison.changes, [](const Change& change) { return change.is_measured(); })) {
    throw std::runtime_error(std::format(
        "there is nothing to compare: {} has {}, but {} has {}; run both with the same flags", options.before,
        describe_contents(before[0]), options.after, describe_contents(after[0])));
  }
  print_sanitized(options.json ? format_document(to_json(comparison, options))
                               : format_table(comparison, options));
  return comparison.count("regression") + comparison.count("wrong") == 0 && comparison.faults.empty();
}

}  // namespace rankfold::tools::compare
