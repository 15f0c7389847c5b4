#include "results/json.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>
#include <span>

#include "text.h"

namespace rankfold::results {
namespace {

constexpr int kBenchVersion = 2;
constexpr int kMaxNestingDepth = 32;
constexpr size_t kMaxValues = 3'000'000;

// for_each_field() lists a record's keys once for serialization and deserialization. kOptionalKey marks a key
// that may be absent although its field is not a std::optional.
constexpr bool kOptionalKey = true;

void for_each_field(Times& times, auto visit) {
  visit("mean", times.mean);
  visit("min", times.min);
  visit("p50", times.p50);
  visit("p90", times.p90);
  visit("p99", times.p99);
  visit("max", times.max);
}

void for_each_field(Variant& variant, auto visit) {
  visit("datatype", variant.datatype);
  visit("op", variant.op);
  visit("root", variant.root);
  visit("in_place", variant.in_place);
}

void for_each_field(Row& row, auto visit) {
  visit("bytes", row.bytes);
  visit("count", row.count);
  for_each_field(row.variant, visit);
  visit("time_us", row.time_us);
  visit("alg_bandwidth_gb_per_s", row.gb_per_s);
  visit("bus_bandwidth_gb_per_s", row.bus_gb_per_s);
  visit("check", row.check);
  visit("algorithm", row.algorithm);
  visit("slowest_rank", row.slowest_rank);
  visit("sent_bytes", row.sent_bytes);
  visit("limit_us", row.limit_us);
  visit("share_of_limit", row.share_of_limit);
}

void for_each_field(Link& link, auto visit) {
  visit("latency_us", link.latency_us);
  visit("gb_per_s", link.gb_per_s);
}

void for_each_field(Pair& pair, auto visit) {
  visit("from", pair.from);
  visit("to", pair.to);
  visit("latency_us", pair.latency_us);
  visit("gb_per_s", pair.gb_per_s);
}

void for_each_field(RankInfo& member, auto visit) {
  visit("rank", member.rank);
  visit("host", member.host, kOptionalKey);
}

void for_each_field(Finding& finding, auto visit) {
  visit("check", finding.check);
  visit("severity", finding.severity);
  visit("host", finding.host, kOptionalKey);
  visit("summary", finding.summary);
  visit("evidence", finding.evidence, kOptionalKey);
  visit("fix", finding.fix, kOptionalKey);
}

void for_each_field(Outlier& outlier, auto visit) {
  visit("round", outlier.round);
  visit("bytes", outlier.bytes);
  visit("time_us", outlier.time_us);
  visit("median_us", outlier.median_us);
}

void for_each_field(SoakTotals& soak, auto visit) {
  visit("rounds", soak.rounds);
  visit("seconds", soak.seconds);
  visit("calls", soak.calls);
  visit("failures", soak.failures);
  visit("outliers", soak.outliers);
  visit("worst_outliers", soak.worst_outliers);
  visit("memory_growth_bytes", soak.memory_growth_bytes);
  visit("late_growth_bytes", soak.late_growth_bytes);
  visit("growing_rank", soak.growing_rank);
}

void for_each_field(Run& run, auto visit) {
  visit("name", run.name);
  visit("program", run.program);
  visit("rankfold", run.rankfold);
  visit("test", run.test);
  visit("ranks", run.ranks);
  visit("hosts", run.hosts);
  visit("transport", run.transport);
  for_each_field(run.variant, visit);
  visit("memory", run.memory);
  visit("queued", run.queued);
  visit("iterations", run.iterations);
  visit("warmups", run.warmups);
  visit("link", run.link);
  visit("limit", run.limit);
  visit("members", run.members, kOptionalKey);
  visit("pairs", run.pairs, kOptionalKey);
  visit("results", run.rows);
  visit("soak", run.soak);
  visit("findings", run.findings, kOptionalKey);
}

struct DoctorRun : Run {};

void for_each_field(DoctorRun& run, auto visit) {
  visit("ranks", run.members, kOptionalKey);
  visit("pairs", run.pairs, kOptionalKey);
  visit("findings", run.findings);
}

template <class T>
constexpr bool kIsOptional = requires(T value) { value.has_value(); };
template <class T>
constexpr bool kIsScalar = std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;
template <class T>
constexpr bool kIsList = !kIsScalar<T> && requires(T value) { value.emplace_back(); };

template <class T>
Json serialize(T& value) {
  if constexpr (kIsOptional<T>) {
    return value ? serialize(*value) : Json();
  } else if constexpr (kIsScalar<T>) {
    return value;
  } else if constexpr (std::is_enum_v<T>) {
    return get_severity_name(value);
  } else if constexpr (kIsList<T>) {
    Json list = Json::array();
    for (auto& item : value) list.push_back(serialize(item));
    return list;
  } else {
    Json object = Json::object();
    for_each_field(value, [&](const char* key, auto& field, bool /*may_be_absent*/ = false) {
      if (Json json = serialize(field); !json.is_null()) object[key] = std::move(json);
    });
    return object;
  }
}

// Input is parsed into sorted objects, since key lookup in ordered_json is linear.
using ParsedJson = nlohmann::json;

void require(bool condition, const std::string& path, std::string_view expected) {
  if (!condition) throw std::runtime_error(std::format("{} must be {}", path, expected));
}

// Returns the index of `name` in `names`, ignoring case. An unknown name is an error, since it may denote a
// failure.
size_t find_enum_index(std::span<const std::string_view> names, const std::string& name,
                       const std::string& path) {
  const auto match = std::ranges::find_if(
      names, [&](std::string_view candidate) { return tools::equals_ignoring_case(candidate, name); });
  require(match != names.end(), path, std::format("one of {:n:}", names));
  return match - names.begin();
}

template <class T>
void deserialize(const ParsedJson& json, T& value, const std::string& path) {
  if constexpr (kIsOptional<T>) {
    if (!json.is_null()) deserialize(json, value.emplace(), path);
  } else if constexpr (kIsScalar<T>) {
    if constexpr (std::is_same_v<T, std::string>) {
      require(json.is_string(), path, "a string");
    } else if constexpr (std::is_same_v<T, bool>) {
      require(json.is_boolean(), path, "true or false");
    } else if constexpr (std::is_floating_point_v<T>) {
      require(json.is_number() && json >= 0, path, "a number, 0 or more");
    } else {
      const double number = json.is_number() ? json.get<double>() : 0.5;
      require(number == std::trunc(number) && number >= static_cast<double>(std::numeric_limits<T>::min()) &&
                  number < static_cast<double>(std::numeric_limits<T>::max()),
              path, "an integer");
    }
    json.get_to(value);
  } else if constexpr (std::is_enum_v<T>) {
    require(json.is_string(), path, "a string");
    value = static_cast<T>(find_enum_index(kSeverityNames, json.get<std::string>(), path));
  } else if constexpr (kIsList<T>) {
    require(json.is_array(), path, "an array");
    require(json.size() <= kMaxRows, path, std::format("an array of at most {} items", kMaxRows));
    for (size_t index = 0; index < json.size(); ++index)
      deserialize(json[index], value.emplace_back(), std::format("{}[{}]", path, index));
  } else {
    require(json.is_object(), path, "an object");
    const ParsedJson null_value;
    for_each_field(value, [&](const char* key, auto& field, bool is_optional_key = false) {
      const ParsedJson& item = json.contains(key) ? json[key] : null_value;
      if (!is_optional_key || !item.is_null())
        deserialize(item, field, path.empty() ? key : path + "." + key);
    });
  }
}

template <class Record>
Run read_run(const ParsedJson& document) {
  Record run;
  deserialize(document, run, "");
  constexpr std::array<std::string_view, 3> kChecks{"success", "failed", "off"};
  for (Row& row : run.rows) row.check = kChecks[find_enum_index(kChecks, row.check, "results[].check")];
  require(run.ranks.value_or(1) > 0 && run.hosts.value_or(1) > 0, "ranks and hosts", "1 or more");
  return run;
}

bool has_format(const ParsedJson& document, const char* format, int max_version) {
  if (!document.contains("format") || document["format"] != format) return false;
  int version = 0;
  require(document.contains("version"), "version", "an integer");
  deserialize(document["version"], version, "version");
  if (version < 1 || version > max_version) {
    throw std::runtime_error(std::format(
        "the file is {} version {}, but this Rankfold reads up to version {}; use the release that wrote it",
        format, version, max_version));
  }
  return true;
}

// The first pass only checks limits and discards all values. Keeping values while a callback is set makes the
// parser quadratic in the length of an array of objects.
ParsedJson parse_json(std::string_view text) try {
  using Event = ParsedJson::parse_event_t;
  size_t value_count = 0;
  const auto check_size = [&](int depth, Event event, auto& /*value*/) {
    if (depth > kMaxNestingDepth) throw std::runtime_error("the JSON is nested more than 32 deep");
    const bool is_start = event == Event::object_start || event == Event::array_start;
    if ((is_start || event == Event::value) && ++value_count > kMaxValues)
      throw std::runtime_error(std::format("the file has more than {} values; split it", kMaxValues));
    return is_start || event == Event::key;
  };
  std::ignore = ParsedJson::parse(text, check_size, true, true);
  return ParsedJson::parse(text, nullptr, true, true);
} catch (const ParsedJson::exception& error) {
  throw std::runtime_error(std::format("the file must be complete JSON in UTF-8: {}", error.what()));
}

}  // namespace

Json to_document(const Run& run) {
  Json document{{"format", "rankfold-bench"}, {"version", kBenchVersion}};
  Run copy = run;
  document.update(serialize(copy));
  return document;
}

std::vector<Run> parse_json_runs(std::string_view text) {
  const ParsedJson document = parse_json(text);
  if (has_format(document, "rankfold-bench", kBenchVersion)) return {read_run<Run>(document)};
  if (has_format(document, "rankfold-doctor", 1)) {
    Run run = read_run<DoctorRun>(document);
    run.program = "rankfold doctor";
    return {run};
  }
  require(has_format(document, "rankfold-report", 1), "its \"format\"",
          "rankfold-bench, rankfold-doctor or rankfold-report; for nccl-tests, give its text output");
  require(document.contains("runs") && document["runs"].is_array(), "runs", "an array");
  std::vector<Run> runs;
  for (const ParsedJson& run : document["runs"]) runs.push_back(read_run<Run>(run));
  return runs;
}

std::string format_document(const Json& document) {
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string format_json(const Run& run) { return format_document(to_document(run)); }

}  // namespace rankfold::results
