// Flag limits and CLI11 validators shared by the subcommands.
#pragma once

#include <CLI/CLI.hpp>
#include <cmath>
#include <format>
#include <map>
#include <optional>

#include "files.h"
#include "rankfold/rankfold.h"
#include "results/test_info.h"

namespace rankfold {

inline constexpr size_t kMaxSizeBytes = size_t{1} << 46;
inline constexpr int kMaxIterations = 100'000'000;
inline constexpr int kMaxRanksPerHost = 1024;

inline const std::map<std::string, rankfold_type> kTypes{
    {"int8", RANKFOLD_INT8},        {"int16", RANKFOLD_INT16},      {"int32", RANKFOLD_INT32},
    {"int64", RANKFOLD_INT64},      {"uint8", RANKFOLD_UINT8},      {"uint16", RANKFOLD_UINT16},
    {"uint32", RANKFOLD_UINT32},    {"uint64", RANKFOLD_UINT64},    {"fp16", RANKFOLD_FP16},
    {"bfp16", RANKFOLD_BF16},       {"bf16", RANKFOLD_BF16},        {"fp32", RANKFOLD_FP32},
    {"fp64", RANKFOLD_FP64},        {"fp8e4m3", RANKFOLD_FP8_E4M3}, {"fp8e5m2", RANKFOLD_FP8_E5M2},
    {"int128", RANKFOLD_OPAQUE128}, {"hif8", RANKFOLD_OPAQUE8},     {"fp8e8m0", RANKFOLD_OPAQUE8}};

inline const std::map<std::string, rankfold_op> kOps{
    {"sum", RANKFOLD_SUM}, {"prod", RANKFOLD_PROD}, {"max", RANKFOLD_MAX}, {"min", RANKFOLD_MIN}};

// Returns the multiplier for `suffix`, which is "", "k", "m" or "g".
inline std::optional<size_t> parse_size_suffix(std::string_view suffix) {
  const size_t power = suffix.empty() ? 0 : std::string_view(" kmg").find(suffix);
  return suffix.size() <= 1 && power <= 3 ? std::optional(size_t{1} << (10 * power)) : std::nullopt;
}

// Converts a size such as "8K" to "8192", and rejects sizes below `min_value`.
inline CLI::Validator make_size_validator(size_t min_value) {
  const auto convert = [min_value](std::string& text) -> std::string {
    char* end = nullptr;
    const size_t number = std::strtoull(text.c_str(), &end, 0);
    const std::optional<size_t> unit = parse_size_suffix(CLI::detail::to_lower(end));
    if (end == text.c_str() || !unit || text.contains('-') || number < min_value ||
        number > kMaxSizeBytes / *unit) {
      return std::format("\"{}\" is not a size; use an integer from {} to 65536G, such as 4096, 8K or 64M",
                         text, min_value);
    }
    text = std::to_string(number * *unit);
    return "";
  };
  return {convert, "[K|M|G]"};
}

// Returns an error message if `min_bytes` > `max_bytes`, otherwise "".
inline std::string get_size_range_error(size_t min_bytes, size_t max_bytes) {
  if (min_bytes <= max_bytes) return "";
  return std::format("{} is above --maxbytes, {}; lower -b or raise -e", min_bytes, max_bytes);
}

// Multiplies a number by the factor of its suffix in `units`. A suffix is required unless `units` contains
// "".
inline CLI::Validator make_unit_validator(const std::map<std::string, double>& units,
                                          const std::string& example) {
  const auto convert = [=](std::string& text) -> std::string {
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    const auto unit = units.find(CLI::detail::trim_copy(end));
    if (end == text.c_str() || unit == units.end() || !std::isfinite(number))
      return std::format("\"{}\" needs a number and a unit, such as {}", text, example);
    text = std::format("{}", number * unit->second);
    return "";
  };
  return {convert, example};
}

// Converts a rate to bytes per second. The suffix is case-sensitive: "b" is bits and "B" is bytes.
inline CLI::Validator make_data_rate_validator() {
  std::map<std::string, double> units;
  for (const auto& [prefix, factor] : std::map<std::string, double>{{"M", 1e6}, {"G", 1e9}, {"T", 1e12}}) {
    for (const char* bits : {"bit", "bit/s", "bps", "b/s"})
      units[prefix + bits] = units[CLI::detail::to_lower(prefix) + bits] = factor / 8;
    units.erase(CLI::detail::to_lower(prefix) + "b/s");  // Ambiguous between bits and bytes.
    units[prefix + "B/s"] = factor;
  }
  return make_unit_validator(units, "200Mbit, 10Gbit or 3GB/s");
}

inline CLI::Validator make_percentage_validator() {
  return make_unit_validator({{"", 0.01}, {"%", 0.01}}, "10 or 10%");
}

inline CLI::Validator make_positive_validator() {
  return {[](std::string& text) {
            return std::strtod(text.c_str(), nullptr) > 0 ? "" : "the value must be greater than 0";
          },
          ""};
}

inline CLI::Validator make_writable_file_validator() {
  return {[](std::string& path) {
            return !path.empty() && tools::is_writable(path) ? "" : "cannot write " + path;
          },
          ""};
}

inline CLI::Validator make_test_name_validator() {
  std::vector<std::string> names;
  for (const results::TestInfo& test : results::get_tests()) names.emplace_back(test.name);
  return CLI::IsMember(names, CLI::ignore_case, CLI::ignore_underscore);
}

// Adds --json [FILE]. Without FILE, `target` is set to "", which means standard output.
inline void add_json_flag(CLI::App& app, std::optional<std::string>& target) {
  const auto store_target = [&target](const CLI::results_t& values) {
    target = values.empty() || values.back() == "-" ? "" : values.back();
    if (!target->empty() && !tools::is_writable(*target))
      throw CLI::ValidationError("--json", "cannot write " + *target);
    return true;
  };
  app.add_option("--json", store_target,
                 "Write JSON results to FILE, or without FILE to standard output instead of the table")
      ->expected(0, 1)
      ->type_name("[FILE]");
}

}  // namespace rankfold
