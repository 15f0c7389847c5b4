// JSON serialization of runs: reads and writes rankfold-bench, and reads rankfold-doctor and rankfold-report.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "results/run.h"

namespace rankfold::results {

using Json = nlohmann::ordered_json;

Json to_document(const Run& run);
// A rankfold-report document yields several runs; the other formats yield one.
std::vector<Run> parse_json_runs(std::string_view text);

// Returns indented JSON with a final newline. Invalid UTF-8 is replaced.
std::string format_document(const Json& document);
std::string format_json(const Run& run);

}  // namespace rankfold::results
