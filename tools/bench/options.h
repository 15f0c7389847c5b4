// The command line of `rankfold bench` and the *_test programs: a superset of HCCL Test's.
#pragma once

#include <optional>
#include <string>

#include "bench/workload.h"

namespace CLI {
class App;
}

namespace rankfold::bench {

inline constexpr int kExitBadFlags = 255;

struct Options {
  std::string test_name = "all_reduce";
  size_t min_bytes = size_t{64} << 20;
  size_t max_bytes = size_t{64} << 20;
  std::optional<size_t> step_bytes;
  std::optional<double> step_factor;
  int iterations = 20;
  int warmups = 5;
  std::string op_name = "sum";
  std::string type_name = "fp32";
  int root = 0;
  int check = 1;
  std::optional<int> local_ranks;
  int queued_only = 0;
  std::string memory = "heap";
  std::optional<std::string> json;  // Empty: standard output.
  rankfold_dialect dialect = RANKFOLD_DIALECT_NATIVE;
  std::string program = "rankfold bench";

  // The remaining fields apply only to `rankfold bench`.
  bool is_extended = false;
  bool skips_limit = false;
  double min_share = 0;
  std::optional<size_t> soak_rounds;
  std::optional<double> soak_seconds;

  const TestInfo& test() const { return *results::find_test(test_name); }
  TestCase get_test_case() const;
  bool is_soak() const { return soak_rounds || soak_seconds; }
};

// Adds the flags to `app`, with a callback that validates their combinations.
void add_flags(CLI::App& app, Options& options);

// Returns the element count that HCCL Test uses for a size of `bytes`.
size_t get_element_count(const TestCase& test_case, size_t bytes, size_t ranks);

// The sequence of sizes in a sweep, rounded as in HCCL Test.
class SizeSweep {
 public:
  SizeSweep(const Options& options, size_t ranks);
  size_t first() const { return first_; }
  size_t last() const { return last_; }
  size_t get_next(size_t bytes) const;

 private:
  size_t first_;
  size_t last_;
  size_t step_;
  std::optional<double> factor_;
};

}  // namespace rankfold::bench
