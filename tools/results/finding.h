// The result of one check by `rankfold doctor` or `rankfold bench`.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

namespace rankfold::results {

// A fault prevents a job from running or severely degrades it. A warning may reduce performance.
enum class Severity { ok, note, warning, fault };
inline constexpr std::array<std::string_view, 4> kSeverityNames{"ok", "note", "warning", "fault"};

inline std::string_view get_severity_name(Severity severity) {
  return kSeverityNames[std::to_underlying(severity)];
}

struct Finding {
  std::string check;
  Severity severity = Severity::ok;
  std::string summary;
  std::string evidence{};
  std::string fix{};   // A shell command or instruction; may be empty.
  std::string host{};  // Empty if the finding is not specific to one host.
};
using Findings = std::vector<Finding>;

inline size_t count_findings(const Findings& findings, Severity severity) {
  return std::ranges::count_if(findings,
                               [&](const Finding& finding) { return finding.severity == severity; });
}

}  // namespace rankfold::results
