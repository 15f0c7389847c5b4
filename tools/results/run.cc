#include "results/run.h"

#include <algorithm>
#include <array>
#include <format>
#include <numeric>

#include "text.h"

namespace rankfold::results {

Times Times::from_samples(std::vector<double> samples) {
  std::ranges::sort(samples);
  const auto percentile = [&](size_t percent) { return samples[(samples.size() * percent + 99) / 100 - 1]; };
  return {std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size()),
          samples.front(),
          percentile(50),
          percentile(90),
          percentile(99),
          samples.back()};
}

void Row::set_time(const Times& times, size_t payload_bytes) {
  time_us = times;
  gb_per_s = times.mean > 0 ? static_cast<double>(payload_bytes) / times.mean / 1e3 : 0;
}

void Row::set_limit(double microseconds) {
  if (!(microseconds > 0 && time_us.mean > 0)) return;
  limit_us = microseconds;
  share_of_limit = microseconds / time_us.mean;
}

bool Run::has_fault() const {
  return std::ranges::any_of(rows, [](const Row& row) { return row.has_failed(); }) ||
         count_findings(findings, Severity::fault) > 0;
}

Variant Run::get_variant(const Row& row) const {
  const auto get_row_or_run_value = [&](auto field) {
    return row.variant.*field ? row.variant.*field : variant.*field;
  };
  return {get_row_or_run_value(&Variant::datatype), get_row_or_run_value(&Variant::op),
          get_row_or_run_value(&Variant::root), get_row_or_run_value(&Variant::in_place)};
}

std::string Run::format_rank(int rank) const {
  for (const RankInfo& member : members) {
    if (member.rank == rank) return std::format("rank {} (host {})", rank, member.host);
  }
  return std::format("rank {}", rank);
}

std::string format_variant(const Variant& variant) {
  std::vector<std::string> parts;
  if (variant.datatype) parts.push_back(*variant.datatype);
  if (variant.op) parts.push_back(*variant.op);
  if (variant.root) parts.push_back(std::format("root {}", *variant.root));
  if (variant.in_place) parts.emplace_back(*variant.in_place ? "in place" : "out of place");
  return tools::join(parts, " ");
}

std::string format_size(size_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  auto number = static_cast<double>(bytes);
  size_t unit = 0;
  for (; number >= 1024 && unit + 1 < kUnits.size(); ++unit) number /= 1024;
  return std::format("{:.4g} {}", number, kUnits[unit]);
}

std::string format_finding(const Finding& finding) {
  std::string text = std::format("{}: {}\n", get_severity_name(finding.severity), finding.summary);
  if (!finding.evidence.empty()) text += std::format("  evidence: {}\n", finding.evidence);
  if (!finding.fix.empty()) text += std::format("  fix: {}\n", finding.fix);
  return text;
}

}  // namespace rankfold::results
