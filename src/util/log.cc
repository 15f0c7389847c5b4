#include "util/log.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdio>
#include <filesystem>
#include <format>
#include <mutex>

#include "util/error.h"
#include "util/text.h"

namespace rankfold {
namespace {

struct Log {
  LogOptions options;
  FILE* stream;
};

// Null until configure_log(). Never freed, because threads may log during exit.
std::atomic<const Log*> configured_log;

std::string get_short_host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return std::string(split(name.data(), '.').front());
}

std::string expand_file_name(std::string_view pattern) {
  std::string path;
  for (size_t index = 0; index < pattern.size(); ++index) {
    const std::string_view token = pattern.substr(index, 2);
    path += token == "%h"   ? get_short_host_name()
            : token == "%p" ? std::to_string(getpid())
                            : std::string(1, token[0]);
    if (token == "%h" || token == "%p" || token == "%%") ++index;
  }
  return path;
}

FILE* open_log_stream(const LogOptions& options) {
  if (options.file.empty()) return options.uses_nccl_format ? stdout : stderr;
  const std::filesystem::path path = expand_file_name(options.file);
  std::error_code reported_by_fopen;
  std::filesystem::create_directories(path.parent_path(), reported_by_fopen);
  FILE* const stream = std::fopen(path.c_str(), "we");
  if (stream == nullptr) {
    throw_invalid_argument("{} names {}, which cannot be written: {}", options.file_setting, path.string(),
                           std::generic_category().message(errno));
  }
  return stream;
}

std::string format_local_time() {
  using namespace std::chrono;
  const auto now = floor<milliseconds>(system_clock::now());
  const time_t epoch_seconds = system_clock::to_time_t(now);
  tm local{};
  localtime_r(&epoch_seconds, &local);
  return std::format("{:%F %T}", now + seconds(local.tm_gmtoff));
}

// A write error is ignored: logging must not fail a call.
void write_log_line(bool is_warning, std::string_view message) {
  const Log* const log = configured_log;
  const std::string line = log != nullptr && log->options.uses_nccl_format
                               ? std::format("{}:{}:{} [0] NCCL {} {}\n", get_short_host_name(), getpid(),
                                             gettid(), is_warning ? "WARN" : "INFO", message)
                               : std::format("[{}] rankfold {} (pid {}): {}\n", format_local_time(),
                                             is_warning ? "warning" : "info", getpid(), message);
  FILE* const stream = log != nullptr ? log->stream : stderr;
  std::fwrite(line.data(), 1, line.size(), stream);
  std::fflush(stream);
}

}  // namespace

void log_info(std::string_view message) { write_log_line(false, message); }
void log_warning(std::string_view message) { write_log_line(true, message); }

void configure_log(const LogOptions& options) {
  static std::mutex mutex;
  if (options.verbosity == Verbosity::none) return;
  const std::lock_guard lock(mutex);
  if (configured_log != nullptr) return;
  configured_log = new Log{options, open_log_stream(options)};
  log_info(options.uses_nccl_format ? "NCCL version 2.28.9+rankfold" RANKFOLD_VERSION
                                    : "version " RANKFOLD_VERSION);
}

bool is_log_topic_enabled(std::string_view topic) {
  const Log* const log = configured_log;
  return log != nullptr && log->options.verbosity == Verbosity::info &&
         NameFilter(log->options.topics).selects([&](std::string_view item) {
           return item == topic || item == "all";
         });
}

void log_detail(std::string_view topic, std::string_view message) {
  if (is_log_topic_enabled(topic)) log_info(message);
}

void log_error(std::string_view message) {
  if (const Log* const log = configured_log; log != nullptr && log->options.verbosity >= Verbosity::warn)
    log_warning(message);
}

}  // namespace rankfold
