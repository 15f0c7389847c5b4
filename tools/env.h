#pragma once

#include <string>
#include <vector>

#include "rankfold/rankfold.h"

namespace rankfold::tools {

// An owning copy of a rankfold_setting.
struct Setting {
  std::string name;
  std::vector<std::string> aliases;
  std::string allowed;
  std::string default_value;
  std::string help;
  std::string value;
  std::string source;
  std::string error_message;
};
std::vector<Setting> read_settings(rankfold_dialect dialect);

// An environment variable with a prefix such as RANKFOLD_ or HCCL_ that matches no setting.
struct UnknownVariable {
  std::string name;
  std::string nearest_name;  // Empty if no setting has a similar name.
};
std::vector<UnknownVariable> find_unknown_variables(const std::vector<Setting>& settings);

enum class EnvFormat { text, json, markdown };

// Prints every setting as a program using `dialect` resolves it. Returns 1 if a value is invalid.
int show_settings(rankfold_dialect dialect, EnvFormat format);

}  // namespace rankfold::tools
