#include "config/nccl_conf.h"

#include <format>
#include <fstream>

#include "config/settings.h"
#include "util/error.h"
#include "util/text.h"

namespace rankfold {
namespace {

constexpr size_t kMaxFileBytes = 1 << 20;

std::string read_text(std::ifstream& file, const std::string& path) {
  std::string text;
  for (std::array<char, 4096> part; file.read(part.data(), part.size()).gcount() > 0;) {
    text.append(part.data(), file.gcount());
    if (text.size() > kMaxFileBytes)
      throw_invalid_argument("{} exceeds the limit of 1 MiB for an NCCL config file", path);
  }
  if (text.find('\0') != std::string::npos)
    throw_invalid_argument("{} is not plain text; save it as UTF-8", path);
  std::replace(text.begin(), text.end(), '\r', '\n');
  return text;
}

// Accepts a byte order mark, "export", quotes and trailing comments, which users copy from shell scripts.
std::optional<std::string> find_assignment(std::ifstream file, const std::string& path,
                                           std::string_view name) {
  const std::string text = read_text(file, path);
  for (std::string_view line : split(text, '\n')) {
    for (const std::string_view prefix : {"\xef\xbb\xbf", "export "}) {
      line = trim(line);
      if (line.starts_with(prefix)) line.remove_prefix(prefix.size());
    }
    const size_t equals = line.find('=');
    if (equals == std::string_view::npos || to_lower(trim(line.substr(0, equals))) != to_lower(name))
      continue;
    std::string_view value = trim(line.substr(equals + 1, line.find(" #", equals) - equals - 1));
    if (value.size() >= 2 && value.front() == value.back() && (value[0] == '"' || value[0] == '\''))
      value = value.substr(1, value.size() - 2);
    return std::string(value);
  }
  return std::nullopt;
}

}  // namespace

std::string get_nccl_variable(std::string_view name) {
  if (const std::string_view value = get_env(name); !value.empty()) return std::string(value);
  const char* const path_variable =
      get_env("RANKFOLD_CONF_FILE").empty() ? "NCCL_CONF_FILE" : "RANKFOLD_CONF_FILE";
  const std::string configured_path(get_env(path_variable));
  for (const std::string& path :
       {configured_path.empty() ? std::format("{}/.nccl.conf", get_env("HOME")) : configured_path,
        std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    if (!file && path == configured_path)
      throw_invalid_argument("{} names {}, which can't be read; correct or unset it", path_variable,
                             configured_path);
    if (const std::optional<std::string> value = find_assignment(std::move(file), path, name)) return *value;
  }
  return "";
}

}  // namespace rankfold
