#pragma once

#include <nlohmann/json.hpp>

#include "rankfold/diagnosis.h"
#include "rankfold/rankfold.hpp"
#include "text.h"

namespace rankfold::tools {

// Serializes `value`. Invalid UTF-8, which names and paths may contain, is replaced. `indent` = -1 gives one
// line.
inline std::string dump_json(const nlohmann::json& value, int indent = -1) {
  return value.dump(indent, ' ', true, nlohmann::json::error_handler_t::replace);
}

// Invokes `call`, a C API function with a `const char** json` output parameter, and parses the result.
nlohmann::json call_json_api(auto call) {
  const char* text = nullptr;
  check(call(&text));
  return nlohmann::json::parse(text);
}

inline std::string get_string(const nlohmann::json& object, const char* key) { return object.at(key); }

}  // namespace rankfold::tools
