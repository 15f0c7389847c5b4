#include "results/tokens.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace rankfold::results {
namespace {

// No-break, ideographic and zero-width spaces, a byte order mark, and the full-width bar.
constexpr std::array<std::string_view, 11> kSeparators{
    " ",           "\t", "|", "`", "\"", "&nbsp;", "\xc2\xa0", "\xe3\x80\x80", "\xe2\x80\x8b", "\xef\xbb\xbf",
    "\xef\xbd\x9c"};

size_t get_separator_length(std::string_view text) {
  if (text.starts_with("\x1b["))
    return std::min(text.find_first_not_of("0123456789;", 2), text.size() - 1) + 1;
  if (text.starts_with('\0')) return 1;
  for (const std::string_view separator : kSeparators) {
    if (text.starts_with(separator)) return separator.size();
  }
  return 0;
}

template <class Number>
std::optional<Number> parse_exact(std::string_view token) {
  Number number{};
  const auto [end, error] = std::from_chars(token.begin(), token.end(), number);
  return error == std::errc() && end == token.end() ? std::optional(number) : std::nullopt;
}

}  // namespace

std::vector<std::string> tokenize(std::string_view line) {
  std::vector<std::string> tokens;
  for (bool is_in_token = false; !line.empty();) {
    const size_t skipped = get_separator_length(line);
    if (skipped == 0 && !is_in_token) tokens.emplace_back();
    is_in_token = skipped == 0;
    if (is_in_token) tokens.back() += static_cast<char>(std::tolower(static_cast<unsigned char>(line[0])));
    line.remove_prefix(std::max<size_t>(skipped, 1));
  }
  return tokens;
}

std::optional<Tokens> find_after(Tokens tokens, std::initializer_list<std::string_view> phrase) {
  const auto match = std::search(tokens.begin(), tokens.end(), phrase.begin(), phrase.end());
  if (match == tokens.end()) return std::nullopt;
  return tokens.subspan(match - tokens.begin() + phrase.size());
}

std::string get_token_after(Tokens tokens, std::initializer_list<std::string_view> phrase) {
  const Tokens rest = find_after(tokens, phrase).value_or(Tokens());
  return rest.empty() ? "" : rest[0].substr(0, rest[0].find(','));
}

std::optional<double> parse_number(std::string_view token) {
  const std::optional<double> number = parse_exact<double>(token);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::optional<size_t> parse_unsigned(std::string_view token) { return parse_exact<size_t>(token); }

std::optional<size_t> parse_size_cell(std::string_view token) {
  return parse_unsigned(token.substr(token.find_last_of(":]>") + 1));
}

}  // namespace rankfold::results
