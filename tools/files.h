#pragma once

#include <string>

namespace rankfold::tools {

// Reads the file at `path`, or standard input for "-". Exception messages omit `path`; the caller adds it.
std::string read_file(const std::string& path, size_t max_mebibytes);

// Checks the permissions for write_file(`path`) without creating the file.
bool is_writable(const std::string& path);
// Writes `text` to `path`, or to standard output if `path` is empty.
void write_file(const std::string& path, std::string_view text);

}  // namespace rankfold::tools
