#include "files.h"

#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <format>
#include <fstream>

namespace rankfold::tools {

std::string read_file(const std::string& path, size_t max_mebibytes) {
  std::ifstream file(path == "-" ? "/dev/stdin" : path);
  std::string text;
  for (std::array<char, 1 << 16> chunk{}; file.read(chunk.data(), chunk.size()).gcount() > 0;) {
    text.append(chunk.data(), file.gcount());
    if (text.size() > max_mebibytes << 20)
      throw std::runtime_error(std::format("the file is larger than {} MiB; reduce its size", max_mebibytes));
  }
  if (!file.eof()) throw std::runtime_error(std::strerror(errno));
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    throw std::runtime_error("the file is encoded as UTF-16; save it as UTF-8");
  return text;
}

bool is_writable(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code ignored_error;
  if (fs::exists(path, ignored_error))
    return !fs::is_directory(path, ignored_error) && access(path.c_str(), W_OK) == 0;
  return access((fs::absolute(path, ignored_error).parent_path() / ".").c_str(), W_OK) == 0;
}

void write_file(const std::string& path, std::string_view text) {
  const bool is_written = path.empty() ? std::fwrite(text.data(), 1, text.size(), stdout) == text.size() &&
                                             std::fflush(stdout) == 0
                                       : static_cast<bool>(std::ofstream(path) << text << std::flush);
  if (!is_written) {
    throw std::runtime_error(
        std::format("cannot write {}: {}", path.empty() ? "standard output" : path, std::strerror(errno)));
  }
}

}  // namespace rankfold::tools
