#include "text.h"

#include <sys/utsname.h>

#include <algorithm>
#include <format>

#include "files.h"

namespace rankfold::tools {

std::string quote_shell_word(std::string_view text) {
  const auto is_safe = [](unsigned char character) {
    return std::isalnum(character) != 0 || std::string_view("_-+./:,=@%").contains(character);
  };
  if (!text.empty() && std::ranges::all_of(text, is_safe)) return std::string(text);
  std::string quoted = "'";
  for (const char character : text)
    quoted += character == '\'' ? std::string("'\\''") : std::string(1, character);
  return quoted + "'";
}

std::string annotate_with_host(std::string_view host, std::string_view command) {
  return std::format("{}  # on {}", command, host.substr(0, host.find('\n')));
}

void print_sanitized(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char character) { return character != '\n' && std::iscntrl(character) != 0; }, '?');
  write_file("", text);
}

bool equals_ignoring_case(std::string_view a, std::string_view b) {
  const auto to_lower = [](unsigned char character) { return std::tolower(character); };
  return std::ranges::equal(a, b, {}, to_lower, to_lower);
}

std::string get_host_name() {
  utsname system_name{};
  uname(&system_name);
  return system_name.nodename;
}

std::string format_count(size_t count, std::string_view noun) {
  return std::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_duration(double seconds) {
  if (seconds >= 1) return std::format("{:.2f} s", seconds);
  return seconds >= 1e-3 ? std::format("{:.1f} ms", seconds * 1e3) : std::format("{:.1f} us", seconds * 1e6);
}

std::string format_ranks(std::span<const int> ranks) {
  const size_t shown_count = std::min<size_t>(ranks.size(), 8);
  return std::format(
      "rank{} {:n:}{}", ranks.size() == 1 ? "" : "s", ranks.first(shown_count),
      shown_count < ranks.size() ? std::format(" and {} more", ranks.size() - shown_count) : "");
}

}  // namespace rankfold::tools
