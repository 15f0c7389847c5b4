#include "env.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <format>
#include <nlohmann/json.hpp>
#include <numeric>
#include <print>
#include <sstream>

#include "rankfold/rankfold.hpp"
#include "results/json.h"
#include "text.h"

namespace rankfold::tools {
namespace {

size_t get_edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char character : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substitution_cost = diagonal + (std::toupper(character) == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({substitution_cost, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

void print_text(const std::vector<Setting>& settings) {
  for (const Setting& row : settings) {
    std::print("{}={}  ({})\n    {}\n    Allowed: {}.", row.name, row.value, row.source, row.help,
               row.allowed);
    std::print("{}\n", row.aliases.empty() ? "" : std::format(" Also: {:n:}.", row.aliases));
  }
  for (const UnknownVariable& variable : find_unknown_variables(settings)) {
    std::print("warning: {} is ignored{}\n", variable.name,
               variable.nearest_name.empty() ? "" : std::format("; did you mean {}?", variable.nearest_name));
  }
  for (const Setting& row : settings) {
    if (!row.error_message.empty()) std::print("error: {}\n", row.error_message);
  }
}

void print_markdown(const std::vector<Setting>& settings) {
  std::print("| Name | Aliases | Allowed | Default | Effect |\n|---|---|---|---|---|\n");
  for (const Setting& row : settings) {
    std::print("| `{}` | {:n:} | {} | {} | {} |\n", row.name, row.aliases, row.allowed, row.default_value,
               row.help);
  }
}

void print_json(const std::vector<Setting>& settings) {
  using results::Json;
  Json document{
      {"format", "rankfold-env"}, {"version", 1}, {"settings", Json::array()}, {"unknown", Json::array()}};
  for (const Setting& row : settings) {
    document["settings"].push_back({{"name", row.name},
                                    {"aliases", row.aliases},
                                    {"allowed", row.allowed},
                                    {"default", row.default_value},
                                    {"help", row.help},
                                    {"value", row.value},
                                    {"source", row.source},
                                    {"problem", row.error_message}});
  }
  for (const UnknownVariable& variable : find_unknown_variables(settings))
    document["unknown"].push_back({{"name", variable.name}, {"nearest", variable.nearest_name}});
  std::print("{}", results::format_document(document));
}

}  // namespace

std::vector<Setting> read_settings(rankfold_dialect dialect) {
  const rankfold_config config{sizeof config, dialect, nullptr, nullptr};
  std::vector<Setting> settings;
  for (size_t index = 0; index < rankfold_setting_count(); ++index) {
    rankfold_setting row;
    check(rankfold_setting_get(index, &config, &row));
    std::istringstream alias_stream(row.aliases);
    const std::vector<std::string> aliases{std::istream_iterator<std::string>(alias_stream), {}};
    settings.push_back(
        {row.name, aliases, row.allowed, row.default_value, row.help, row.value, row.source, row.problem});
  }
  return settings;
}

std::vector<UnknownVariable> find_unknown_variables(const std::vector<Setting>& settings) {
  // Not typos: build systems, container images and nccl-tests read kExternalPrefixes, and
  // kSimilarNcclVariable is a real NCCL variable within the edit distance of a setting.
  constexpr std::array kExternalPrefixes{"NCCL_HOME", "NCCL_ROOT", "NCCL_VERSION", "NCCL_TESTS_"};
  constexpr std::string_view kSimilarNcclVariable = "NCCL_PXN_DISABLE";
  std::vector<std::string> known_names;
  for (const Setting& row : settings) {
    known_names.push_back(row.name);
    known_names.insert(known_names.end(), row.aliases.begin(), row.aliases.end());
  }
  std::vector<UnknownVariable> unknown;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, strcspn(*entry, "="));
    const auto has_prefix = [&](std::string_view prefix) {
      return strncasecmp(*entry, prefix.data(), prefix.size()) == 0;
    };
    if (!(has_prefix("RANKFOLD_") || has_prefix("HCCL_") || has_prefix("LCCL_") || has_prefix("NCCL_")) ||
        std::ranges::contains(known_names, name) || std::ranges::any_of(kExternalPrefixes, has_prefix)) {
      continue;
    }
    const std::string& nearest_name =
        *std::ranges::min_element(known_names, [&](const auto& a, const auto& b) {
          return get_edit_distance(name, a) < get_edit_distance(name, b);
        });
    const size_t max_edit_distance = std::clamp<size_t>((name.size() - name.find('_')) / 4, 2, 4);
    const bool is_typo =
        get_edit_distance(name, nearest_name) <= max_edit_distance && name != kSimilarNcclVariable;
    unknown.push_back({name, is_typo ? nearest_name : ""});
  }
  return unknown;
}

int show_settings(rankfold_dialect dialect, EnvFormat format) {
  const std::vector<Setting> settings = read_settings(dialect);
  (format == EnvFormat::markdown ? print_markdown
   : format == EnvFormat::json   ? print_json
                                 : print_text)(settings);
  return std::ranges::any_of(settings, [](const Setting& row) { return !row.error_message.empty(); }) ? 1 : 0;
}

}  // namespace rankfold::tools
