#pragma once

#include "results/finding.h"

namespace rankfold::tools::doctor {

using results::Finding;
using results::Findings;
using results::Severity;

// Appends the findings of the check `name` to `findings`.
class Check {
 public:
  Check(Findings& findings, std::string name)
      : findings_(findings), name_(std::move(name)), initial_count_(findings.size()) {}

  void add(Severity severity, std::string summary, std::string evidence, std::string fix = "",
           std::string host = "") {
    findings_.push_back(
        {name_, severity, std::move(summary), std::move(evidence), std::move(fix), std::move(host)});
  }
  void pass_if_no_findings(std::string summary, std::string evidence = "") {
    if (findings_.size() == initial_count_) add(Severity::ok, std::move(summary), std::move(evidence));
  }

 private:
  Findings& findings_;
  std::string name_;
  size_t initial_count_;
};

}  // namespace rankfold::tools::doctor
