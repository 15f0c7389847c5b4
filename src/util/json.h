#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace rankfold {

using Json = nlohmann::json;

// Serializes `value` on one line. Invalid UTF-8, as in names and paths, is replaced.
inline std::string to_json_string(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace rankfold
