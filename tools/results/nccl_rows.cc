#include "results/nccl_rows.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace rankfold::results {
namespace {

const std::set<std::string_view> kTypes{"int8", "uint8", "int32",  "uint32",   "int64",  "uint64",
                                        "half", "float", "double", "bfloat16", "f8e4m3", "f8e5m2"};
const std::set<std::string_view> kOps{"sum", "prod", "max", "min", "avg", "mulsum", "none"};

// Returns the suffix of `tokens` that starts with the size, count and type columns.
std::optional<Tokens> find_row(Tokens tokens) {
  for (size_t index = 2; index < tokens.size(); ++index) {
    if (kTypes.contains(tokens[index]) && parse_size_cell(tokens[index - 2]) &&
        parse_unsigned(tokens[index - 1]))
      return tokens.subspan(index - 2);
  }
  return std::nullopt;
}

std::optional<double> parse_cell(std::string_view token) {
  return token == "n/a" ? NAN : parse_number(token);
}

// An interleaved log line starts with "host:pid:" directly after the last cell. Only these cell values can be
// separated from a host name.
std::optional<double> parse_cell_before_log(std::string_view token) {
  for (const std::string_view cell : {"-1", "0", "n/a"}) {
    if (token.starts_with(cell) && token.contains(':')) return parse_cell(cell);
  }
  return std::nullopt;
}

}  // namespace

bool NcclRowParser::is_header(Tokens tokens) {
  return find_after(tokens, {"size", "count", "type"}) && find_after(tokens, {"algbw"});
}

bool NcclRowParser::starts_row(Tokens tokens) { return find_row(tokens).has_value(); }

void NcclRowParser::read_header(Tokens tokens) {
  const Tokens from_first = *find_after(tokens, {"algbw"});
  if (const std::optional<Tokens> from_second = find_after(from_first, {"algbw"}))
    cells_per_placement_ = std::max<size_t>(from_first.size() - from_second->size(), 4);
  has_root_ = find_after(tokens, {"root"}).has_value();
  shows_cpu_time_ = find_after(tokens, {"cputime"}).has_value();
}

void NcclRowParser::start_row(Tokens tokens) {
  tokens = *find_row(tokens);
  pending_row_ =
      Row{.bytes = *parse_size_cell(tokens[0]), .count = parse_unsigned(tokens[1]), .variant = {tokens[2]}};
  tokens = tokens.subspan(3);
  if (!tokens.empty() && kOps.contains(tokens[0])) {
    if (tokens[0] != "none") pending_row_->variant.op = tokens[0];
    tokens = tokens.subspan(1);
  }
  cells_.clear();
  for (const std::string& token : tokens) {
    const std::optional<double> cell = parse_cell(token);
    if (cell || parse_cell_before_log(token)) cells_.push_back(cell ? *cell : *parse_cell_before_log(token));
    if (!cell) break;
  }
}

void NcclRowParser::continue_row(Tokens tokens) {
  const auto last_non_cell = std::find_if_not(tokens.rbegin(), tokens.rend(), parse_cell);
  const size_t placements = (last_non_cell - tokens.rbegin()) / cells_per_placement_;
  for (const std::string& token : tokens.last(placements * cells_per_placement_))
    cells_.push_back(*parse_cell(token));
}

std::optional<Row> NcclRowParser::read_cells(size_t first, bool in_place) const {
  Row row = *pending_row_;
  row.variant.in_place = in_place;
  row.time_us.mean = cells_[first];
  row.gb_per_s = cells_[first + 1];
  row.bus_gb_per_s = cells_[first + 2];
  // Older nccl-tests print the maximum error in this column, which is far below 1 for correct results.
  if (const double wrong_count = cells_[first + 3]; !std::isnan(wrong_count)) row.set_check(wrong_count < 1);
  const auto bytes = static_cast<double>(row.bytes);
  if (shows_cpu_time_ && row.gb_per_s > 0) row.time_us.mean = bytes / row.gb_per_s / 1e3;
  if (!(row.time_us.mean > 0 && row.gb_per_s >= 0 && row.bus_gb_per_s >= 0)) return std::nullopt;
  // Detects shifted columns by checking bandwidth against size / time. hypercube may report half of that.
  const double expected = bytes / row.time_us.mean / 1e3;
  const bool is_consistent = row.gb_per_s <= expected * 1.5 + 0.01 && row.gb_per_s >= expected * 0.45 - 0.01;
  return is_consistent || shows_cpu_time_ ? std::optional(row) : std::nullopt;
}

std::vector<Row> NcclRowParser::take_rows() {
  const size_t cells = 2 * cells_per_placement_;
  if (!pending_row_ || cells_.size() < cells) return {};
  const bool has_root = has_root_.value_or(cells_.size() > cells || cells_[0] == -1);
  const size_t first = has_root ? 1 : 0;
  if (cells_.size() != first + cells) return {};
  if (has_root && cells_[0] >= 0 && cells_[0] < 1 << 30)
    pending_row_->variant.root = static_cast<int>(cells_[0]);
  const std::optional<Row> out_of_place = read_cells(first, false);
  const std::optional<Row> in_place = read_cells(first + cells_per_placement_, true);
  if (!out_of_place || !in_place) return {};
  pending_row_.reset();
  return {*out_of_place, *in_place};
}

}  // namespace rankfold::results
