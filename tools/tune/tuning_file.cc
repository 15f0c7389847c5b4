#include "tune/tuning_file.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "files.h"
#include "rankfold/rankfold.h"
#include "results/json.h"

namespace rankfold::tools::tune {
namespace {

namespace fs = std::filesystem;
using results::Json;

constexpr int kFormatVersion = 1;

bool has_content(const std::string& path) {
  std::error_code ignored_error;
  return fs::exists(path, ignored_error) &&
         !(fs::is_regular_file(path, ignored_error) && fs::is_empty(path, ignored_error));
}

// Returns the error that the library reports when loading `path`, or "".
std::string get_load_error(const std::string& path) {
  const std::string setting = "RANKFOLD_TUNING_FILE=" + path;
  const std::array<const char*, 2> settings{setting.c_str(), nullptr};
  rankfold_config config = RANKFOLD_CONFIG_INIT;
  config.settings = settings.data();
  const rankfold_question query{"barrier", 0, RANKFOLD_UINT8, RANKFOLD_SUM, 0, 0};
  const rankfold_cluster cluster{1, 1, 0, 1};
  const char* explanation = nullptr;
  return rankfold_explain(&explanation, &query, &cluster, &config) == RANKFOLD_OK ? ""
                                                                                  : rankfold_last_error();
}

Json make_key(const results::Run& job, const Measurement& measurement) {
  return {{"hosts", *job.hosts}, {"ranks", *job.ranks}, {"collective", measurement.collective}};
}

// Each selection extends to the geometric mean of its size and the next measured size.
void add_choices(Json& choices, const results::Run& job, std::span<const Measurement> measurements) {
  for (size_t index = 0, start = 0; index < measurements.size(); ++index) {
    const Measurement& measurement = measurements[index];
    if (start == 0) start = measurement.bytes;
    const bool has_next =
        index + 1 < measurements.size() && measurements[index + 1].collective == measurement.collective;
    if (has_next && measurements[index + 1].selected == measurement.selected) continue;
    const auto next = static_cast<double>(measurements[index + (has_next ? 1 : 0)].bytes);
    const size_t end = std::max(
        measurement.bytes, static_cast<size_t>(std::sqrt(next * static_cast<double>(measurement.bytes))));
    Json choice = make_key(job, measurement);
    choice.update({{"min_bytes", start}, {"max_bytes", end}, {"algorithm", measurement.selected}});
    choices.push_back(choice);
    start = has_next ? end + 1 : 0;
  }
}

}  // namespace

std::string get_tuning_file_error(const std::string& path) {
  if (!is_writable(path)) return "cannot write " + path;
  const std::string load_error = has_content(path) ? get_load_error(path) : "";
  return load_error.empty() ? "" : load_error + ". Remove it, or choose another name";
}

std::string update_tuning_file(const std::string& path, const results::Run& job,
                               std::span<const Measurement> measurements) {
  const Json old = has_content(path) ? Json::parse(std::ifstream(path), nullptr, true, true) : Json::object();
  const auto is_replaced = [&](const Json& item) {
    return !item.is_object() || std::ranges::any_of(measurements, [&](const Measurement& measurement) {
      Json updated = item;
      updated.update(make_key(job, measurement));
      return updated == item;
    });
  };
  Json document{{"format", "rankfold-tuning"}, {"version", kFormatVersion}, {"rankfold", rankfold_version()}};
  for (const char* list : {"choices", "measurements"}) {
    document[list] = Json::array();
    for (const Json& item : old.value(list, Json::array())) {
      if (!is_replaced(item)) document[list].push_back(item);
    }
    if (list == std::string_view("choices")) add_choices(document[list], job, measurements);
  }
  for (const Measurement& measurement : measurements) {
    Json entry = make_key(job, measurement);
    entry.update({{"transport", *job.transport},
                  {"bytes", measurement.bytes},
                  {"automatic", measurement.automatic},
                  {"median_us", measurement.median_us}});
    document["measurements"].push_back(entry);
  }

  // Validate a temporary file and rename it, so that a concurrently starting job never reads an invalid file.
  std::string text = results::format_document(document);
  const std::string target = fs::weakly_canonical(path);
  const std::string temporary_path = target + ".new";
  write_file(temporary_path, text);
  if (const std::string load_error = get_load_error(temporary_path); !load_error.empty())
    throw std::runtime_error(load_error);
  fs::rename(temporary_path, target);
  return text;
}

}  // namespace rankfold::tools::tune
