#include "bench/sweep.h"

#include <algorithm>
#include <format>
#include <print>

#include "bench/limit.h"
#include "bench/soak.h"
#include "bench/table.h"
#include "bench/timing.h"
#include "results/evaluation.h"

namespace rankfold::bench {
namespace {

// Fraction of the median CPU speed below which a rank is slow. Uneven core sharing, such as three ranks on
// two cores, stays above it.
constexpr double kSlowCpuRatio = 0.3;

class Sweep {
 public:
  Sweep(const Options& options, const Comm& comm)
      : options_(options),
        comm_(comm),
        sizes_(options, comm.size()),
        device_({options.memory, options.dialect, get_local_rank(comm)}),
        workload_(options.get_test_case(), comm, device_),
        measures_limit_(options.is_extended && !options.skips_limit && comm.size() > 1),
        run_(describe_job(comm)) {
    run_.program = options.program;
    run_.test = options.test_name;
    run_.variant = {options.type_name,
                    options.test().is_reduction() ? std::optional(options.op_name) : std::nullopt,
                    options.test().is_rooted ? std::optional(options.root) : std::nullopt};
    run_.memory = options.memory;
    run_.queued = options.queued_only == 1;
    run_.iterations = options.iterations;
    run_.warmups = options.warmups;
    if (comm.rank() == options.root) table_.emplace(options, sizes_);
  }

  bool run() {
    print_job_summary();
    try {
      if (measures_limit_) measure_hardware();
      if (table_) table_->start(run_);
      if (options_.is_soak()) soak_.emplace(options_, comm_);
      do {
        for (size_t bytes = sizes_.first(); bytes <= sizes_.last(); bytes = sizes_.get_next(bytes))
          measure(bytes);
        if (soak_ && table_) table_->show_progress(soak_->totals());
      } while (soak_ && soak_->end_round());
    } catch (const Error& error) {
      run_.findings.push_back(
          {"call", results::Severity::fault, "a call failed, which ended the run", error.what()});
      finish();
      throw;
    }
    finish();
    // A launcher kills all ranks when one exits with an error, so wait until the results are written.
    comm_.barrier();
    return !run_.has_fault();
  }

 private:
  void print_job_summary() const {
    if (comm_.rank() != 0) return;
    if (rankfold_launcher() != nullptr) {
      std::print(stderr, "joined through {}: {}\n", rankfold_launcher(), format_job(run_));
    } else if (comm_.size() == 1 && !options_.is_extended) {
      std::print(stderr, "warning: {}\n", format_job(run_));
    }
  }

  void measure_hardware() {
    if (run_.hosts > 1) {
      run_.pairs = measure_links(comm_, device_, sizes_.last());
      run_.limit = results::get_typical_link(run_.pairs);
      results::evaluate_links(run_);
    }
    const std::vector<double> speeds = measure_cpu_speeds(comm_);
    const auto slowest = static_cast<int>(std::ranges::min_element(speeds) - speeds.begin());
    // Measure twice to distinguish a slow rank from a transient interruption.
    if (speeds[slowest] >= kSlowCpuRatio || measure_cpu_speeds(comm_)[slowest] >= kSlowCpuRatio) return;
    add_rank_warning(
        slowest, "is slow",
        std::format("its CPU throughput is {:.0f}% of the median rank's", speeds[slowest] * 100));
  }

  void add_rank_warning(int rank, const char* symptom, const std::string& evidence) {
    const std::string summary = std::format("{} {}", run_.format_rank(rank), symptom);
    if (std::ranges::none_of(run_.findings,
                             [&](const results::Finding& existing) { return existing.summary == summary; })) {
      run_.findings.push_back({"rank", results::Severity::warning, summary, evidence, "rankfold doctor",
                               run_.members[rank].host});
    }
  }

  double get_limit_us(size_t count) {
    const TestInfo& test = options_.test();
    const auto bytes = static_cast<double>(count * rankfold_type_size(options_.get_test_case().type) *
                                           (test.has_blocks() ? comm_.size() : 1));
    if (run_.limit)
      return results::get_time_at_limit(*run_.limit, bytes * test.get_link_factor(comm_.size(), *run_.hosts));
    const auto [existing, is_new] = copy_times_.try_emplace(count);
    if (is_new)
      existing->second =
          measure_copy(comm_, device_, static_cast<size_t>(bytes * test.get_copy_factor(comm_.size())));
    return existing->second;
  }

  void measure(size_t bytes) {
    const size_t count = get_element_count(options_.get_test_case(), bytes, comm_.size());
    workload_.reserve(count);
    const double limit_us = measures_limit_ ? get_limit_us(count) : 0;
    workload_.select(count, options_.test().test == Test::broadcast);
    const Timing timing = time_calls(
        workload_, {options_.warmups, options_.iterations, options_.queued_only == 1, options_.is_extended},
        [&](int call) {
          if (table_) table_->show_progress(bytes, call);
        });
    results::Row row{
        .bytes = bytes, .count = count, .slowest_rank = timing.slowest_rank, .sent_bytes = timing.sent_bytes};
    row.set_time(results::Times::from_samples(timing.microseconds), workload_.payload_bytes());
    row.bus_gb_per_s = row.gb_per_s * options_.test().get_bus_factor(comm_.size());
    row.set_limit(limit_us);
    if (table_) row.algorithm = workload_.get_choice().algorithm;
    if (options_.check != 0) check_output(row);
    if (timing.enqueue_delay_us > 0) {
      add_rank_warning(timing.slowest_rank, "is a straggler",
                       std::format("it takes {:.0f} us to enqueue a call of {}", timing.enqueue_delay_us,
                                   results::format_size(bytes)));
    }
    if (soak_) return soak_->add(row, workload_.payload_bytes(), timing.microseconds);
    if (table_) table_->add(run_, row);
    // --stepbytes 0 repeats one size indefinitely, so store only its first row.
    if (run_.rows.empty() || run_.rows.back().bytes != bytes) run_.rows.push_back(row);
  }

  void check_output(results::Row& row) const {
    const Workload::Errors errors = workload_.verify_output();
    row.set_check(errors.count == 0);
    if (row.has_failed()) {
      std::FILE* const log = options_.json == "" ? stderr : stdout;
      std::print(log, "local rank_id {}, check result failed, {}\n", comm_.rank(), format_hccl_row(row));
      if (options_.check == 2) std::print(log, "rank {}: {}\n", comm_.rank(), errors.first);
      std::fflush(log);
    }
    row.set_check(all_reduce_value(comm_, RANKFOLD_MAX, errors.count) == 0);
  }

  void finish() {
    if (soak_) {
      run_.rows = soak_->rows();
      run_.soak = soak_->totals();
      results::evaluate_soak(run_);
    }
    results::evaluate_results(run_);
    results::evaluate_share_of_limit(run_, options_.min_share);
    if (!table_) return;
    for (const results::Row& row : run_.rows) {
      if (soak_) table_->add(run_, row);
    }
    table_->finish(run_);
  }

  const Options& options_;
  const Comm& comm_;
  SizeSweep sizes_;
  Device device_;
  Workload workload_;
  bool measures_limit_;
  results::Run run_;
  std::map<size_t, double> copy_times_;  // Keyed by element count.
  std::optional<Soak> soak_;
  std::optional<Table> table_;
};

}  // namespace

int run(const Options& options) {
  return run_job(options.local_ranks, options.dialect, [&](const Comm& comm) {
    if (options.root >= comm.size()) {
      if (comm.rank() == 0)
        std::print(stderr, "--root={} is out of range; use 0 to {}\n", options.root, comm.size() - 1);
      return kExitBadFlags;
    }
    return Sweep(options, comm).run() ? EXIT_SUCCESS : EXIT_FAILURE;
  });
}

}  // namespace rankfold::bench
