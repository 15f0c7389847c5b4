#include "results/input.h"

#include <filesystem>
#include <format>

#include "files.h"
#include "results/json.h"
#include "results/test_info.h"
#include "results/text_log.h"

namespace rankfold::results {
namespace {

constexpr size_t kMaxFileMebibytes = 64;

std::vector<Run> parse_runs(std::string_view text) {
  const size_t start = text.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (start != std::string_view::npos && text[start] == '{') return parse_json_runs(text.substr(start));
  // Launcher output may precede the JSON document.
  if (const size_t line = text.find("\n{");
      line != std::string_view::npos && text.find("\"rankfold-", line) != std::string_view::npos)
    return parse_json_runs(text.substr(line));
  return parse_text_runs(text);
}

}  // namespace

std::vector<Run> read_runs(const std::string& path) try {
  std::vector<Run> runs = parse_runs(tools::read_file(path, kMaxFileMebibytes));
  if (runs.empty()) {
    throw std::runtime_error(
        "the file has no results; pass the JSON of `rankfold bench` or `rankfold doctor`, or the table of "
        "hccl_test or nccl-tests, saved as UTF-8");
  }
  const std::string stem = path == "-" ? "standard input" : std::filesystem::path(path).stem().string();
  for (size_t index = 0; index < runs.size(); ++index) {
    Run& run = runs[index];
    if (!run.name) run.name = runs.size() == 1 ? stem : std::format("{} #{}", stem, index + 1);
    if (const TestInfo* test = find_test_named_in(stem);
        test != nullptr && !run.test && runs.size() == 1 && !run.rows.empty())
      run.test = test->name;
  }
  return runs;
} catch (const std::runtime_error& error) {
  throw std::runtime_error(std::format("cannot read {}: {}", path, error.what()));
}

}  // namespace rankfold::results
