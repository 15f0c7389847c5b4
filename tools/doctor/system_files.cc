#include "doctor/system_files.h"

#include <hwloc.h>

#include <algorithm>
#include <fstream>
#include <memory>

namespace rankfold::tools::doctor {
namespace {

auto make_bitmap() {
  return std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)>(hwloc_bitmap_alloc(), hwloc_bitmap_free);
}

}  // namespace

std::string read_first_line(const Path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

std::optional<long long> read_number(const Path& file) {
  long long number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

std::string read_field(const Path& file, std::string_view name) {
  std::ifstream lines(file);
  for (std::string word, rest; std::getline(lines >> word >> std::ws, rest);) {
    if (word == name) return rest;
  }
  return "";
}

std::vector<Path> list_directory(const Path& directory) {
  std::error_code ignored_error;
  std::vector<Path> entries(std::filesystem::directory_iterator(directory, ignored_error), {});
  std::ranges::sort(entries);
  return entries;
}

bool path_exists(const Path& file) {
  std::error_code ignored_error;
  return std::filesystem::exists(file, ignored_error);
}

IndexSet parse_list(const std::string& text) {
  const auto bitmap = make_bitmap();
  hwloc_bitmap_list_sscanf(bitmap.get(), text.c_str());
  IndexSet numbers;
  for (int number = 0; number <= hwloc_bitmap_last(bitmap.get()); ++number) {
    if (hwloc_bitmap_isset(bitmap.get(), number) != 0) numbers.insert(number);
  }
  return numbers;
}

std::string format_list(const IndexSet& numbers) {
  const auto bitmap = make_bitmap();
  for (const int number : numbers) hwloc_bitmap_set(bitmap.get(), number);
  std::string text(hwloc_bitmap_list_snprintf(nullptr, 0, bitmap.get()), '\0');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, bitmap.get());
  return text;
}

bool has_overlap(const IndexSet& a, const IndexSet& b) {
  return std::ranges::any_of(a, [&](int number) { return b.contains(number); });
}

std::string get_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

}  // namespace rankfold::tools::doctor
