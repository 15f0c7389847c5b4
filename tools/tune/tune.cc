#include "tune/tune.h"

#include <algorithm>
#include <filesystem>
#include <format>
#include <iterator>
#include <list>
#include <print>
#include <set>
#include <sstream>
#include <utility>

#include "bench/job.h"
#include "bench/options.h"
#include "bench/timing.h"
#include "files.h"
#include "text.h"
#include "tune/tuning_file.h"

namespace rankfold::tools::tune {
namespace {

using bench::all_reduce_value, bench::Device, bench::TestCase, bench::Timing, bench::Workload;
using results::TestInfo;

// Candidates are interleaved over several rounds, so that load changes affect all of them.
constexpr int kRounds = 3;
// A smaller speedup over the automatic choice may be noise.
constexpr double kMinSpeedup = 1.05;
// A candidate this much slower at a bandwidth-bound size is dropped: it cannot win at larger sizes and would
// dominate the run time.
constexpr double kPruneFactor = 3;
constexpr double kPruneMinUs = 50'000;
constexpr size_t kPruneMinBytes = size_t{1} << 20;

Comm split_with_algorithm(const Comm& parent, const TestInfo& test, const std::string& algorithm) {
  const bool is_between_hosts = parent.cluster().hosts > 1 && !test.is_all_to_all();
  const std::string setting =
      std::format("RANKFOLD_{}={}", is_between_hosts ? "ALGO" : "HOST_ALGO", algorithm);
  const std::array<const char*, 2> settings{setting.c_str(), nullptr};
  rankfold_config config = RANKFOLD_CONFIG_INIT;
  config.settings = settings.data();
  rankfold_comm* child = nullptr;
  check(rankfold_comm_split(&child, parent.get(), 0, 0, &config));
  return Comm(child);
}

struct Candidate {
  Candidate(const Comm& parent, const TestCase& test_case, const Device& device, const std::string& algorithm)
      : name(algorithm),
        comm(split_with_algorithm(parent, *test_case.test, algorithm)),
        workload(test_case, comm, device) {}

  void run_round(size_t count, int iterations) {
    workload.reserve(count);
    workload.select(count, false);
    const Timing timing = bench::time_calls(workload, {2, iterations});
    times.insert(times.end(), timing.microseconds.begin(), timing.microseconds.end());
    const Workload::Errors errors = workload.verify_output();
    if (errors.count > 0) std::print(stderr, "rank {}: {}\n", comm.rank(), errors.first);
    if (all_reduce_value(comm, RANKFOLD_MAX, errors.count) > 0) {
      throw std::runtime_error(
          std::format("{} gave wrong results at {}, so no file is written; run `rankfold doctor`", name,
                      results::format_size(workload.payload_bytes())));
    }
    workload.reserve(0);
  }

  std::string name;
  Comm comm;
  Workload workload;
  std::vector<double> times;
};

class Tuner {
 public:
  Tuner(const Options& options, const Comm& comm)
      : options_(options), comm_(comm), device_({}), job_(bench::describe_job(comm)) {}

  void run() {
    const std::string error_message = comm_.rank() == 0 ? get_tuning_file_error(options_.output) : "";
    if (all_reduce_value(comm_, RANKFOLD_MAX, error_message.size()) > 0)
      return fail_on_root("--output: " + error_message);
    if (comm_.size() == 1) return fail_on_root("there is only 1 rank; start more, with -p or a launcher");
    print(std::format("tuning {}\n{:<15} {:>9}  {:<10} {:>12}  {:<10} {:>12}\n", bench::format_job(job_),
                      "collective", "size", "automatic", "time (us)", "chosen", "time (us)"));
    for (const std::string& name : std::set(options_.tests.begin(), options_.tests.end()))
      tune_collective({results::find_test(name), RANKFOLD_FP32, RANKFOLD_SUM, 0});
    if (measurements_.empty())
      return fail_on_root("these collectives have only one algorithm here, so no file is written");
    if (comm_.rank() != 0) return;
    const std::string text = update_tuning_file(options_.output, job_, measurements_);
    if (options_.json) write_file("", text);
    print(std::format("wrote {}; to use it, give every rank RANKFOLD_TUNING_FILE={}\n", options_.output,
                      quote_shell_word(std::filesystem::absolute(options_.output).string())));
  }

 private:
  // Throws only on rank 0, so that the message is printed once and before a launcher kills the job.
  void fail_on_root(const std::string& error_message) const {
    if (comm_.rank() == 0) throw std::runtime_error(error_message);
  }

  void print(const std::string& text) const {
    if (comm_.rank() == 0 && !options_.json) write_file("", text);
  }

  rankfold_choice get_automatic_choice(const TestCase& test_case, size_t count) const {
    const rankfold_question query{test_case.test->collective, count, test_case.type, test_case.op, 0, 0};
    rankfold_choice choice;
    check(rankfold_comm_choice(comm_.get(), &query, &choice));
    return choice;
  }

  void tune_collective(const TestCase& test_case) {
    std::istringstream listed(get_automatic_choice(test_case, 1).candidates);
    const std::vector<std::string> names(std::istream_iterator<std::string>(listed), {});
    if (names.size() < 2) return;
    std::list<Candidate> candidates;
    for (const std::string& name : names) candidates.emplace_back(comm_, test_case, device_, name);
    for (size_t bytes = options_.min_bytes, last_count = 0; bytes <= options_.max_bytes;
         bytes *= options_.step_factor) {
      const size_t count = bench::get_element_count(test_case, bytes, comm_.size());
      if (std::exchange(last_count, count) != count) measure_candidates(test_case, count, candidates);
    }
  }

  // All ranks have identical timings and therefore make identical decisions.
  void measure_candidates(const TestCase& test_case, size_t count, std::list<Candidate>& candidates) {
    for (int round = 0; round < kRounds; ++round) {
      for (Candidate& candidate : candidates) candidate.run_round(count, options_.iterations);
    }
    Measurement measurement{test_case.test->collective,
                            candidates.front().workload.payload_bytes(),
                            get_automatic_choice(test_case, count).algorithm,
                            "",
                            {}};
    std::map<std::string, double>& times = measurement.median_us;
    for (Candidate& candidate : candidates)
      times[candidate.name] = *results::Times::from_samples(std::exchange(candidate.times, {})).p50;
    const auto best =
        *std::ranges::min_element(times, [](const auto& a, const auto& b) { return a.second < b.second; });
    const bool has_run = times.contains(measurement.automatic);
    measurement.selected = has_run && times[measurement.automatic] <= best.second * kMinSpeedup
                               ? measurement.automatic
                               : best.first;
    print(std::format("{:<15} {:>9}  {:<10} {:>12}  {:<10} {:>12.1f}\n", measurement.collective,
                      results::format_size(measurement.bytes), measurement.automatic,
                      has_run ? std::format("{:.1f}", times[measurement.automatic]) : "-",
                      measurement.selected, times[measurement.selected]));
    candidates.remove_if([&](const Candidate& candidate) {
      return times[candidate.name] > std::max(kPruneFactor * best.second, kPruneMinUs) &&
             measurement.bytes >= kPruneMinBytes;
    });
    measurements_.push_back(std::move(measurement));
  }

  const Options& options_;
  const Comm& comm_;
  Device device_;
  results::Run job_;
  std::vector<Measurement> measurements_;
};

}  // namespace

int run(const Options& options) {
  // Overrides would mask the automatic choice, and the tuning file may not exist yet.
  for (const char* name : {"RANKFOLD_TUNING_FILE", "RANKFOLD_ALGO", "RANKFOLD_HOST_ALGO"}) unsetenv(name);
  return bench::run_job(options.local_ranks, RANKFOLD_DIALECT_NATIVE, [&](const Comm& comm) {
    Tuner(options, comm).run();
    return EXIT_SUCCESS;
  });
}

}  // namespace rankfold::tools::tune
