#pragma once

#include <string>
#include <string_view>

namespace rankfold {

// The values of RANKFOLD_DEBUG.
enum class Verbosity { none, version, warn, info };

struct LogOptions {
  Verbosity verbosity = Verbosity::none;
  std::string topics{};  // A NameList, as in RANKFOLD_DEBUG_SUBSYS.
  std::string file{};    // "%h" expands to the host name and "%p" to the pid. Empty: a standard stream.
  std::string_view file_setting{};  // The variable that set `file`, for error messages.
  bool uses_nccl_format = false;    // NCCL's line prefix, and standard output instead of standard error.
};

// Applies `options` to the whole process. Only the first call with a verbosity other than none has an effect.
void configure_log(const LogOptions& options);

// Both write one line at any verbosity.
void log_info(std::string_view message);
void log_warning(std::string_view message);

// `topic` is a lower-case value of RANKFOLD_DEBUG_SUBSYS, such as "init".
bool is_log_topic_enabled(std::string_view topic);
void log_detail(std::string_view topic, std::string_view message);

// Logs an error that is about to be returned to the program, if the verbosity is warn or higher.
void log_error(std::string_view message);

}  // namespace rankfold
