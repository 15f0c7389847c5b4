#include "doctor/output.h"

#include <algorithm>
#include <format>

#include "text.h"

namespace rankfold::tools::doctor {
namespace {

constexpr size_t kMaxShownPairs = 12;

Json list_pairs(const Diagnosis& diagnosis) {
  Json pairs = Json::array();
  for (const auto& [direction, result] : diagnosis.probes) {
    if (!is_measured(result)) continue;
    Json& pair = pairs.emplace_back();
    for (const char* key : {"from", "to", "latency_us", "gb_per_s", "interface", "address"})
      pair[key] = result.at(key);
  }
  return pairs;
}

// Sorts by descending severity and merges identical findings of different hosts.
std::string format_findings(Findings findings, bool is_verbose) {
  std::ranges::stable_sort(findings,
                           [](const Finding& a, const Finding& b) { return a.severity > b.severity; });
  std::vector<std::pair<Finding, std::vector<std::string>>> groups;
  std::map<std::string, size_t> group_indices;
  for (const Finding& finding : findings) {
    if (finding.severity == Severity::ok && !is_verbose && finding.check != "address") continue;
    const auto [entry, is_new] =
        group_indices.try_emplace(finding.summary + finding.evidence + finding.fix, groups.size());
    if (is_new) groups.push_back({finding, {}});
    if (!finding.host.empty()) groups[entry->second].second.push_back(finding.host);
  }
  std::string text;
  for (const auto& [finding, hosts] : groups) {
    text += std::format("{:<8} {}{}: {}\n", get_severity_name(finding.severity), finding.check,
                        hosts.empty() ? "" : std::format(" on {:n:}", hosts), finding.summary);
    if (!finding.evidence.empty()) text += std::format("         evidence: {}\n", finding.evidence);
    if (!finding.fix.empty()) text += std::format("         fix: {}\n", finding.fix);
  }
  return text;
}

std::string format_pairs(const Diagnosis& diagnosis, bool is_verbose) {
  constexpr std::string_view kRow = "{:<16} {:<16} {:>11} {:>8}  {}\n";
  std::vector<Json> pairs = list_pairs(diagnosis);
  if (pairs.empty()) return "";
  std::string text = "\n";
  if (pairs.size() > kMaxShownPairs && !is_verbose) {
    std::ranges::sort(pairs,
                      [](const Json& a, const Json& b) { return a.at("gb_per_s") < b.at("gb_per_s"); });
    text += std::format("The slowest of {} links:\n", pairs.size());
    pairs.resize(kMaxShownPairs);
  }
  text += std::format(kRow, "from", "to", "latency", "GB/s", "route");
  for (const Json& pair : pairs) {
    text += std::format(kRow, diagnosis.hosts.at(pair.at("from")), diagnosis.hosts.at(pair.at("to")),
                        format_duration(pair.at("latency_us").get<double>() / 1e6),
                        std::format("{:.3g}", pair.at("gb_per_s").get<double>()),
                        std::format("{} to {}", get_string(pair, "interface"), get_string(pair, "address")));
  }
  return text;
}

}  // namespace

void print_diagnosis(const Diagnosis& diagnosis, const Options& options) {
  const Findings& findings = diagnosis.findings;
  if (!options.json) {
    return print_sanitized(std::format(
        "{}{}\n{} checked: {}, {}, {} and {} passed.\n", format_findings(findings, options.verbose),
        format_pairs(diagnosis, options.verbose), format_count(diagnosis.hosts.size(), "rank"),
        format_count(count_findings(findings, Severity::fault), "fault"),
        format_count(count_findings(findings, Severity::warning), "warning"),
        format_count(count_findings(findings, Severity::note), "note"),
        format_count(count_findings(findings, Severity::ok), "check")));
  }
  Json ranks = Json::array();
  for (const auto& [rank, host] : diagnosis.hosts) ranks.push_back({{"rank", rank}, {"host", host}});
  const Json document{{"format", "rankfold-doctor"},
                      {"version", 1},
                      {"ranks", ranks},
                      {"findings", findings},
                      {"pairs", list_pairs(diagnosis)}};
  print_sanitized(dump_json(document, 2) + "\n");
}

}  // namespace rankfold::tools::doctor
