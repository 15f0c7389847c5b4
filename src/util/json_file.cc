#include "util/json_file.h"

#include <filesystem>
#include <format>
#include <fstream>

#include "util/error.h"
#include "util/text.h"

namespace rankfold {
namespace {

constexpr size_t kMaxFileBytes = size_t{64} << 20;
constexpr int kMaxDepth = 32;

}  // namespace

JsonFile::JsonFile(std::string path, std::string_view kind) : path_(std::move(path)), kind_(kind) {
  std::error_code error;
  const size_t bytes = std::filesystem::file_size(path_, error);
  std::ifstream file(path_);
  if (error || !file)
    throw_invalid(std::format("it can't be read ({})", error ? error.message() : "no permission"));
  if (bytes > kMaxFileBytes) throw_invalid("it is larger than 64 MiB");
  // The depth check is a separate pass that keeps no values, because parsing with a callback is quadratic in
  // the length of an array of objects.
  const auto check_depth = [&](int depth, nlohmann::json::parse_event_t event, auto& /*value*/) {
    if (depth > kMaxDepth) throw_invalid("it is nested more than 32 deep");
    return event != decltype(event)::object_end && event != decltype(event)::array_end &&
           event != decltype(event)::value;
  };
  try {
    std::ignore = nlohmann::json::parse(file, check_depth, true, true);
    root_ = nlohmann::json::parse(std::ifstream(path_), nullptr, true, true);
  } catch (const nlohmann::json::exception& reason) {
    throw_invalid(std::format("it must be JSON, saved as UTF-8: {}", reason.what()));
  }
}

const nlohmann::json& JsonFile::get_array(const nlohmann::json& object, const char* key) const {
  if (!object.contains(key) || !object[key].is_array() || object[key].empty()) {
    throw_invalid(std::format("\"{}\" must be a list with at least one item", key));
  }
  return object[key];
}

std::string JsonFile::get_string(const nlohmann::json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) return "";
  return object[key].is_string() ? std::string(trim(object[key].get<std::string>())) : object[key].dump();
}

int JsonFile::get_int(const nlohmann::json& object, const char* key) const {
  const std::optional<int> value = parse_int(get_string(object, key));
  if (!value)
    throw_invalid(std::format("\"{}\" is \"{}\", but must be a whole number", key, get_string(object, key)));
  return *value;
}

void JsonFile::throw_invalid(std::string_view reason) const {
  rankfold::throw_invalid_argument("the {} {} can't be used: {}", kind_, path_, reason);
}

}  // namespace rankfold
