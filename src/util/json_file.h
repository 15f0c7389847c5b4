#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace rankfold {

// A JSON file written by a user. Every error message names its path.
class JsonFile {
 public:
  JsonFile(std::string path, std::string_view kind);

  const nlohmann::json& root() const { return root_; }
  const nlohmann::json& get_array(const nlohmann::json& object, const char* key) const;
  // Both accept a number or a string. get_string() returns "" if `key` is missing.
  static std::string get_string(const nlohmann::json& object, const char* key);
  int get_int(const nlohmann::json& object, const char* key) const;
  [[noreturn]] void throw_invalid(std::string_view reason) const;

 private:
  std::string path_;
  std::string_view kind_;
  nlohmann::json root_;
};

}  // namespace rankfold
