#pragma once

#include "config/settings.h"
#include "util/error.h"
#include "util/json.h"

namespace rankfold {

// See rankfold_host_facts().
Json get_host_info(const rankfold_config* config);

// Loads the settings, with the default in place of each invalid value.
Settings load_settings_leniently(const rankfold_config* config);

// Runs `action`, and returns the message of the Error that it throws, or else "".
std::string capture_error_message(auto action) try {
  action();
  return "";
} catch (const Error& error) {
  return error.what();
}

}  // namespace rankfold
