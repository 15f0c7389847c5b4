#include "selection/tuning_table.h"

#include <algorithm>
#include <format>
#include <tuple>

#include "selection/registry.h"
#include "util/error.h"
#include "util/text.h"

namespace rankfold {
namespace {

auto get_rule_key(const TuningTable::Rule& rule) {
  return std::tuple(rule.hosts, rule.ranks, rule.collective);
}

std::string format_rule(const TuningTable::Rule& rule) {
  return std::format("{} of {} to {} bytes, for {} ranks on {} host(s)", get_info(rule.collective).name,
                     rule.min_bytes, rule.max_bytes, rule.ranks, rule.hosts);
}

}  // namespace

TuningTable::TuningTable(std::vector<Rule> rules) : rules_(std::move(rules)) {
  std::sort(rules_.begin(), rules_.end(), [](const Rule& a, const Rule& b) {
    return std::pair(get_rule_key(a), a.min_bytes) < std::pair(get_rule_key(b), b.min_bytes);
  });
  const Rule* previous = nullptr;
  for (const Rule& rule : rules_) {
    const std::vector<std::string_view> names = get_algorithm_names(rule.collective, rule.hosts);
    if (!std::ranges::contains(names, rule.algorithm)) {
      throw_invalid_argument("\"{}\" can't run {}; use {}", rule.algorithm, format_rule(rule),
                             join(names, ", "));
    }
    if (rule.min_bytes > rule.max_bytes)
      throw_invalid_argument("the choice for {} has min_bytes > max_bytes", format_rule(rule));
    if (previous != nullptr && get_rule_key(*previous) == get_rule_key(rule) &&
        previous->max_bytes >= rule.min_bytes) {
      throw_invalid_argument("the choice for {} overlaps the one that ends at {}", format_rule(rule),
                             previous->max_bytes);
    }
    previous = &rule;
  }
}

std::string_view TuningTable::find(int hosts, int ranks, Collective collective, size_t bytes) const {
  for (const Rule& rule : rules_) {
    if (get_rule_key(rule) == std::tuple(hosts, ranks, collective) && rule.min_bytes <= bytes &&
        bytes <= rule.max_bytes) {
      return rule.algorithm;
    }
  }
  return "";
}

std::string TuningTable::to_canonical_string() const {
  std::string text;
  for (const Rule& rule : rules_) text += std::format("{}: {}\n", format_rule(rule), rule.algorithm);
  return text;
}

}  // namespace rankfold
