// Text formatting for terminals and shells.
#pragma once

#include <format>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace rankfold::tools {

// The items of `range`, formatted with "{}" and separated by `separator`.
std::string join(const auto& range, std::string_view separator) {
  std::string text;
  std::string_view prefix;
  for (const auto& item : range) text += std::format("{}{}", std::exchange(prefix, separator), item);
  return text;
}

// Quotes `text` as a single POSIX shell word.
std::string quote_shell_word(std::string_view text);
// Appends a shell comment that names `host` to `command`.
std::string annotate_with_host(std::string_view host, std::string_view command);

// Prints `text` in one write. Control characters other than newline become '?', because `text` contains names
// from users and other processes.
void print_sanitized(std::string text);

bool equals_ignoring_case(std::string_view a, std::string_view b);

std::string get_host_name();

// "1 rank", "2 ranks"
std::string format_count(size_t count, std::string_view noun);

// "12.5 us", "3.20 s"
std::string format_duration(double seconds);

// "rank 3" or "ranks 0, 2, 5". More than 8 ranks are abbreviated: "... and 12 more".
std::string format_ranks(std::span<const int> ranks);

}  // namespace rankfold::tools
