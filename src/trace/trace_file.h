#pragma once

#include <filesystem>
#include <string_view>

#include "memory/mapping.h"

namespace rankfold {

// Appends lines through a memory mapping, so they cost no system call and survive SIGKILL. The file of a
// killed process ends in NUL bytes.
class TraceFile {
 public:
  // Replaces an existing file at `path`.
  explicit TraceFile(std::filesystem::path path);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile();

  const std::filesystem::path& path() const { return path_; }
  // When the file or its disk is full, writes ["full"] and drops all later lines.
  void append(std::string_view line);

 private:
  bool reserve_bytes(size_t bytes);
  void write(std::string_view line);

  std::filesystem::path path_;
  UniqueFd file_;
  Mapping mapping_;
  size_t used_bytes_ = 0;
  size_t allocated_bytes_ = 0;
  bool is_full_ = false;
};

}  // namespace rankfold
