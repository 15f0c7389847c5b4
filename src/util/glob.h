#pragma once

#include <glob.h>

#include <filesystem>
#include <vector>

namespace rankfold {

// The sorted paths that match the shell `pattern`.
inline std::vector<std::filesystem::path> expand_glob(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::filesystem::path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

}  // namespace rankfold
