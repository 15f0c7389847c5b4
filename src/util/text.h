#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstring>
#include <format>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rankfold {

// A trivially copyable string, for shared memory and sockets. Text beyond `kCapacity` is truncated.
template <size_t kCapacity>
class FixedString {
 public:
  FixedString() = default;
  explicit FixedString(std::string_view text) { text.copy(characters_.data(), kCapacity); }
  std::string_view view() const { return {characters_.data(), strnlen(characters_.data(), kCapacity)}; }

 private:
  std::array<char, kCapacity> characters_{};
};

inline std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

// The items of `range`, formatted with "{}" and separated by `separator`.
std::string join(const auto& range, std::string_view separator) {
  std::string text;
  std::string_view prefix;
  for (const auto& item : range) text += std::format("{}{}", std::exchange(prefix, separator), item);
  return text;
}

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view kWhitespace = " \t\r\n";
  const size_t first = text.find_first_not_of(kWhitespace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kWhitespace) - first + 1);
}

// Splits a list that a user typed. Items are trimmed, empty ones are dropped, and a full-width comma counts
// as a comma.
inline std::vector<std::string_view> split_list(std::string_view text, char separator) {
  constexpr std::string_view kFullWidthComma = "\xef\xbc\x8c";
  std::vector<std::string_view> items;
  for (std::string_view part : split(text, separator)) {
    for (size_t index = 0;
         separator == ',' && (index = part.find(kFullWidthComma)) != std::string_view::npos;) {
      items.push_back(trim(part.substr(0, index)));
      part.remove_prefix(index + kFullWidthComma.size());
    }
    items.push_back(trim(part));
  }
  std::erase(items, "");
  return items;
}

inline std::optional<int> parse_int(std::string_view text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

inline std::string to_lower(std::string_view text) {
  std::string lowered(text);
  for (char& character : lowered)
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return lowered;
}

// A filter in the syntax of NCCL_SOCKET_IFNAME: "eth,enp" are prefixes, "=eth0" is an exact name, and a
// leading "^" negates the list. Matching ignores case.
class NameFilter {
 public:
  explicit NameFilter(std::string_view text) : excludes_(text.starts_with('^')) {
    text = trim(text.substr(excludes_ ? 1 : 0));
    is_exact_ = text.starts_with('=');
    for (const std::string_view item : split_list(text.substr(is_exact_ ? 1 : 0), ','))
      items_.push_back(to_lower(item));
  }

  const std::vector<std::string>& items() const { return items_; }
  bool matches(std::string_view item, std::string_view name) const {
    return is_exact_ ? to_lower(name) == item : to_lower(name).starts_with(item);
  }
  // Applies the negation to whether any item satisfies `is_match`. An empty filter selects everything.
  bool selects(const std::function<bool(std::string_view item)>& is_match) const {
    return items_.empty() || excludes_ != std::any_of(items_.begin(), items_.end(), is_match);
  }

 private:
  bool excludes_;
  bool is_exact_;
  std::vector<std::string> items_;
};

}  // namespace rankfold
