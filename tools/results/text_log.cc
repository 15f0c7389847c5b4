#include "results/text_log.h"

#include <algorithm>
#include <format>
#include <map>
#include <set>
#include <utility>

#include "results/nccl_rows.h"
#include "results/test_info.h"
#include "text.h"

namespace rankfold::results {
namespace {

// Longer lines are log output, not table rows.
constexpr size_t kMaxLineBytes = 4096;
constexpr size_t kMaxLines = 1'000'000;
constexpr size_t kMaxReportedLines = 10;
constexpr size_t kMaxRanks = 1 << 24;

std::optional<int> parse_count(const std::string& token) {
  const std::optional<size_t> number = parse_unsigned(token);
  return number && *number <= kMaxRanks ? std::optional(static_cast<int>(*number)) : std::nullopt;
}

std::optional<int> parse_positive_count(const std::string& token) {
  return parse_count(token) > 0 ? parse_count(token) : std::nullopt;
}

// Returns the test for a program path such as ./build/all_reduce_perf, or nullptr.
const TestInfo* find_test_by_program(std::string_view token) {
  if (!token.ends_with("_perf") && !token.ends_with("_test")) return nullptr;
  token.remove_suffix(5);
  return find_test(token.substr(token.rfind('/') + 1));
}

std::optional<Row> parse_hccl_row(Tokens tokens) {
  for (size_t index = 3; index < tokens.size(); ++index) {
    const std::string_view check_result = tokens[index];
    const bool is_checked = check_result.starts_with("success") || check_result.starts_with("failed");
    const std::optional<size_t> bytes = parse_size_cell(tokens[index - 3]);
    const std::optional<double> time = parse_number(tokens[index - 2]);
    const std::optional<double> bandwidth = parse_number(tokens[index - 1]);
    if ((!is_checked && !check_result.starts_with("null")) || !bytes || !(time > 0) || !(bandwidth >= 0))
      continue;
    Row row{.bytes = *bytes, .time_us = {*time}, .gb_per_s = *bandwidth};
    if (is_checked) row.set_check(check_result.starts_with("success"));
    return row;
  }
  return std::nullopt;
}

// True if `line` contains a '|' between two digits, ignoring whitespace.
bool resembles_hccl_row(std::string_view line) {
  for (size_t bar = line.find('|'); bar != std::string_view::npos; bar = line.find('|', bar + 1)) {
    const size_t before = line.substr(0, bar).find_last_not_of(" \t");
    const size_t next = line.find_first_not_of(" \t", bar + 1);
    const auto is_digit = [&](size_t index) {
      return index < line.size() && line[index] >= '0' && line[index] <= '9';
    };
    if (is_digit(before) && is_digit(next)) return true;
  }
  return false;
}

// Parser state for one table.
struct Section {
  Run run;
  NcclRowParser nccl;
  size_t row_line = 0;  // Line number at which the pending nccl-tests row started.
  std::vector<size_t> unparsed_lines;
  std::set<size_t> failed_sizes;
  std::map<int, std::string> host_of_rank;
  bool is_split = false;
};

class TextLogParser {
 public:
  void read_line(std::string_view line) {
    if (++line_number_ > kMaxLines)
      throw std::runtime_error(
          std::format("the file has more than {} lines; keep only the tables", kMaxLines));
    if (line.empty() || line.size() > kMaxLineBytes) return;
    const std::vector<std::string> tokens = tokenize(line);
    if (read_failure(line, tokens) || read_row(tokens) || read_header_line(tokens)) return;
    if (resembles_hccl_row(line)) section_.unparsed_lines.push_back(line_number_);
  }

  std::vector<Run> finish() {
    close_section();
    return std::move(runs_);
  }

 private:
  bool read_failure(std::string_view line, Tokens tokens) {
    const char* summary = nullptr;
    if (find_after(tokens, {"check", "result", "failed,"})) {
      // The table shows only the root's check result. Any other rank that fails prints a separate row.
      if (const std::optional<Row> row = parse_hccl_row(tokens)) section_.failed_sizes.insert(row->bytes);
      summary = "a rank found wrong results";
    } else if (find_after(tokens, {"failed"}) && find_after(tokens, {"out", "of", "bounds", "values"})) {
      summary = "nccl-tests found wrong values";
    } else if (find_after(tokens, {"failed"}) && find_after(tokens, {"avg", "bus", "bandwidth"})) {
      summary = "the mean bus bandwidth is below NCCL_TESTS_MIN_BW";
    } else if (find_after(tokens, {"test", "nccl", "failure"}) ||
               find_after(tokens, {"test", "cuda", "failure"}) || find_after(tokens, {"test", "failure"}) ||
               find_after(tokens, {"test", "timeout"}) || find_after(tokens, {"return", "err"}) ||
               find_after(tokens, {"return", "err:"})) {
      summary = "a call failed";
    } else {
      return false;
    }
    std::vector<Finding>& findings = section_.run.findings;
    if (std::ranges::none_of(findings, [&](const Finding& other) { return other.summary == summary; }))
      findings.push_back({"log", Severity::fault, summary, std::format("line {}: {}", line_number_, line)});
    return true;
  }

  bool read_row(Tokens tokens) {
    if (const std::optional<Row> row = parse_hccl_row(tokens)) {
      add_rows("hccl_test", {*row});
      return true;
    }
    const bool starts = NcclRowParser::starts_row(tokens);
    if (starts) {
      discard_pending_row();
      section_.row_line = line_number_;
      section_.nccl.start_row(tokens);
    } else if (section_.nccl.is_in_row()) {
      section_.nccl.continue_row(tokens);
    }
    add_rows("nccl-tests", section_.nccl.take_rows());
    return starts;
  }

  void add_rows(const char* program, const std::vector<Row>& rows) {
    if (rows.empty()) return;
    if (!section_.run.rows.empty() && section_.run.program != program) close_section();
    section_.run.program = program;
    section_.run.rows.insert(section_.run.rows.end(), rows.begin(), rows.end());
    row_count_ += rows.size();
    if (row_count_ > kMaxRows)
      throw std::runtime_error(std::format("the file has more than {} results; split it", kMaxRows));
  }

  void discard_pending_row() {
    if (section_.nccl.is_in_row()) section_.unparsed_lines.push_back(section_.row_line);
  }

  // A header line after table rows starts a new section.
  Run& get_next_run() {
    if (!section_.run.rows.empty()) close_section();
    return section_.run;
  }

  bool read_header_line(Tokens tokens) {
    const auto program = std::ranges::find_if(tokens, find_test_by_program);
    if (program != tokens.end() && !find_after(tokens, {"concluded:"})) {
      read_command({tokens.begin(), program}, {program, tokens.end()});
    } else if (NcclRowParser::is_header(tokens)) {
      get_next_run();
      section_.nccl.read_header(tokens);
    } else if (find_after(tokens, {"rank"}) && find_after(tokens, {"pid"}) &&
               find_after(tokens, {"device"})) {
      read_rank(tokens);
    } else if (find_after(tokens, {"nthread"}) && find_after(tokens, {"ngpus"})) {
      const Tokens rest = find_after(tokens, {"warmup", "iters:"}).value_or(Tokens());
      get_next_run().warmups = parse_count(get_token_after(tokens, {"warmup", "iters:"}));
      section_.run.iterations = parse_count(get_token_after(rest, {"iters:"}));
    } else if (find_after(tokens, {"minbytes", "is"})) {
      get_next_run().iterations = parse_count(get_token_after(tokens, {"iters", "is"}));
      section_.run.warmups = parse_count(get_token_after(tokens, {"warmup_iters", "is"}));
    } else if (find_after(tokens, {"data_size(bytes):"})) {
      get_next_run();
    } else if (const std::optional<Tokens> rest = find_after(tokens, {"rank(s)", "on"});
               rest && tokens[0] != "rank(s)") {
      // The header line of `rankfold bench`.
      get_next_run().ranks = parse_positive_count(tokens[tokens.size() - rest->size() - 3]);
      section_.run.hosts = parse_positive_count(get_token_after(tokens, {"rank(s)", "on"}));
      if (const TestInfo* test = find_test(get_token_after(tokens, {"rankfold", "bench"})))
        section_.run.test = test->name;
    } else {
      return false;
    }
    return true;
  }

  // Parses a command line, split into `launcher` ("mpirun -n 16") and `program` ("all_reduce_test -p 8 -d
  // fp32").
  void read_command(Tokens launcher, Tokens program) {
    Run& run = get_next_run();
    run.test = find_test_by_program(program[0])->name;
    if (program[0].ends_with("_perf")) return;  // The nccl-tests header lists the ranks.
    const std::optional<int> launched =
        parse_positive_count(get_token_after(launcher, {find_after(launcher, {"-np"}) ? "-np" : "-n"}));
    run.ranks = launched ? launched : parse_positive_count(get_token_after(program, {"-p"}));
    if (const std::string type = get_token_after(program, {"-d"}); !type.empty()) run.variant.datatype = type;
    if (const std::string op = get_token_after(program, {"-o"}); !op.empty()) run.variant.op = op;
  }

  void read_rank(Tokens tokens) {
    const std::optional<int> rank = parse_count(get_token_after(tokens, {"rank"}));
    if (!rank) return;
    get_next_run();
    // With NCCL_TESTS_SPLIT, the table is that of group 0.
    if (parse_count(get_token_after(tokens, {"group"})) > 0) {
      section_.is_split = true;
    } else {
      section_.host_of_rank[*rank] = get_token_after(tokens, {"on"});
    }
  }

  void close_section() {
    discard_pending_row();
    Section section = std::exchange(section_, {});
    Run& run = section.run;
    for (Row& row : run.rows) {
      if (section.failed_sizes.contains(row.bytes)) row.set_check(false);
    }
    std::set<std::string> hosts;
    for (const auto& [rank, host] : section.host_of_rank) {
      run.members.push_back({rank, host});
      hosts.insert(host);
    }
    if (!hosts.empty()) {
      // The middle of a long rank list may have been removed, so the count comes from the last rank.
      run.ranks = section.is_split ? static_cast<int>(run.members.size()) : run.members.back().rank + 1;
      if (run.ranks == std::ssize(run.members) && !run.hosts) run.hosts = static_cast<int>(hosts.size());
    }
    if (const std::vector<size_t>& lines = section.unparsed_lines; !lines.empty()) {
      run.findings.push_back(
          {"input", Severity::warning,
           std::format("{} row(s) are truncated or malformed, and were skipped", lines.size()),
           std::format("line {:n:}", std::span(lines).first(std::min(lines.size(), kMaxReportedLines))),
           "paste the output again, with the library's log sent elsewhere"});
    }
    if (!run.rows.empty() || run.has_fault()) runs_.push_back(std::move(run));
  }

  size_t line_number_ = 0;
  size_t row_count_ = 0;
  Section section_;
  std::vector<Run> runs_;
};

}  // namespace

std::vector<Run> parse_text_runs(std::string_view text) {
  TextLogParser reader;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    reader.read_line(text.substr(0, end));
    text.remove_prefix(std::min(end + (text.substr(end, 2) == "\r\n" ? 2 : 1), text.size()));
  }
  return reader.finish();
}

}  // namespace rankfold::results
