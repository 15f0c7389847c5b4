// Readers for /proc and /sys. A missing file yields an empty result.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace rankfold::tools::doctor {

using Path = std::filesystem::path;
using IndexSet = std::set<int>;

std::string read_first_line(const Path& file);
std::optional<long long> read_number(const Path& file);
// Returns the remainder of the line of `file` whose first word is `name`.
std::string read_field(const Path& file, std::string_view name);
std::vector<Path> list_directory(const Path& directory);
bool path_exists(const Path& file);

// These use the kernel's list format, such as "0-3,8".
IndexSet parse_list(const std::string& text);
std::string format_list(const IndexSet& numbers);
bool has_overlap(const IndexSet& a, const IndexSet& b);

std::string get_variable(const std::string& name);

}  // namespace rankfold::tools::doctor
