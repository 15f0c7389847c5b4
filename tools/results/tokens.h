// Tokenizer for log lines that were copied through terminals, chat programs or spreadsheets.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace rankfold::results {

using Tokens = std::span<const std::string>;

// Splits `line` at whitespace and '|' into lower-case tokens. ANSI color codes are dropped.
std::vector<std::string> tokenize(std::string_view line);

// Returns the tokens after the first occurrence of `phrase`.
std::optional<Tokens> find_after(Tokens tokens, std::initializer_list<std::string_view> phrase);
// Returns the token after `phrase`, up to any comma, or "".
std::string get_token_after(Tokens tokens, std::initializer_list<std::string_view> phrase);

std::optional<double> parse_number(std::string_view token);
std::optional<size_t> parse_unsigned(std::string_view token);
// Parses the first cell of a row, which may be attached to a prefix such as "[1,0]<stdout>:".
std::optional<size_t> parse_size_cell(std::string_view token);

}  // namespace rankfold::results
