#include "bench/perf.h"

#include <sys/resource.h>
#include <unistd.h>

#include <format>
#include <future>
#include <numeric>
#include <print>

#include "bench/job.h"
#include "bench/perf_table.h"
#include "bench/workload.h"
#include "files.h"
#include "results/json.h"

namespace rankfold::bench {
namespace {

// Well below the capacity of a stream's queue.
constexpr size_t kMaxCallsBetweenWaits = size_t{1} << 16;

// Runs the nccl-tests measurement on one rank: back-to-back calls, each at the next offset in the buffers.
class PerfSweep {
 public:
  PerfSweep(const PerfOptions& options, const Comm& world, int device_index)
      : options_(options),
        test_(*options.test),
        world_(world),
        group_index_(options.get_group_index(world.rank() / options.ranks_per_process())),
        split_(options.is_split() ? world.split(group_index_) : Comm()),
        group_(split_ ? split_ : world),
        device_({Device::get_default_memory(), RANKFOLD_DIALECT_NCCL, device_index,
                 options.uses_null_stream == 1}),
        run_(describe_job(world)) {
    for (const Comm* comm : {&world_, &group_}) {
      if (options.timeout_seconds > 0) check(rankfold_comm_set_timeout(comm->get(), options.timeout_seconds));
    }
  }

  int run() {
    const std::vector<int> roots = list_roots();
    print_header();
    for (const auto& type : options_.types) {
      for (const auto& op : options_.ops) {
        for (const int root : roots) {
          sweep({&test_, type.value, op.value, root},
                {type.name, test_.is_reduction() ? std::optional(op.name) : std::nullopt,
                 test_.is_rooted ? std::optional(root) : std::nullopt});
        }
      }
    }
    return finish();
  }

 private:
  std::vector<int> list_roots() const {
    if (!test_.is_rooted) return {0};
    const int ranks = all_reduce_value(world_, RANKFOLD_MIN, group_.size());
    if (options_.root >= ranks) {
      throw std::invalid_argument(
          std::format("--root={} is out of range; use 0 to {}, or -1 for each", options_.root, ranks - 1));
    }
    if (options_.root >= 0) return {options_.root};
    std::vector<int> roots(ranks);
    std::iota(roots.begin(), roots.end(), 0);
    return roots;
  }

  void print(const std::string& text) const {
    if (world_.rank() == 0 && options_.json != "") tools::write_file("", text);
  }

  void print_header() const {
    PerfRank local_value{group_index_, getpid(), device_.index(), {}, {}};
    device_.pci_address().copy(local_value.pci_address.data(), local_value.pci_address.size() - 1);
    device_.name().copy(local_value.device_name.data(), local_value.device_name.size() - 1);
    print(format_perf_header(options_, run_, all_gather_value(world_, local_value)));
  }

  // A rank's block is a multiple of 16 bytes.
  size_t get_element_count(size_t bytes, rankfold_type type) const {
    return (test_.has_blocks() ? bytes / group_.size() / 16 * 16 : bytes) / rankfold_type_size(type);
  }

  void sweep(const TestCase& test_case, const results::Variant& variant) {
    Workload workload(test_case, group_, device_);
    const size_t capacity = get_element_count(options_.max_bytes, test_case.type);
    workload.reserve(capacity, options_.misalignment);
    for (const bool in_place : {false, true}) {
      workload.select(capacity, in_place);
      workload.write_input();
    }
    for (size_t bytes = options_.min_bytes; bytes <= options_.max_bytes;
         bytes = std::max<size_t>(2 * bytes, 1)) {
      workload.select(get_element_count(bytes, test_case.type), false);
      for (int call = 0; call < options_.warmups; ++call) call_and_wait(workload);
    }
    for (int cycle = 0; options_.cycles == 0 || cycle++ < options_.cycles;) {
      for (size_t bytes = options_.min_bytes; bytes <= options_.max_bytes;
           bytes = options_.get_next_size(bytes)) {
        const size_t count = get_element_count(bytes, test_case.type);
        const std::array cells{measure(workload, count, variant, false),
                               measure(workload, count, variant, true)};
        print(format_perf_row(options_, cells));
      }
    }
  }

  void call_and_wait(const Workload& workload) const {
    workload.call();
    device_.synchronize();
  }

  PerfCell measure(Workload& workload, size_t count, const results::Variant& variant, bool in_place) {
    workload.select(count, in_place);
    call_and_wait(workload);
    PerfCell cell{{.bytes = workload.payload_bytes(), .count = count, .variant = variant}, 0, {}};
    results::Row& row = cell.row;
    row.variant.in_place = in_place;
    if (options_.json && world_.rank() == 0) row.algorithm = workload.get_choice().algorithm;
    row.set_time(time_calls(workload, count, in_place, cell.cpu_microseconds), row.bytes);
    row.bus_gb_per_s = row.gb_per_s * test_.get_bus_factor(group_.size());
    if (test_.test == Test::hypercube) row.gb_per_s = *row.bus_gb_per_s;

    const bool has_no_defined_result = in_place && (test_.is_all_to_all() || test_.test == Test::sendrecv);
    if (options_.checks > 0 && !has_no_defined_result) {
      cell.wrong_count = count_wrong_elements(workload, count, in_place);
      row.set_check(cell.wrong_count == 0U);
    }
    failed_cell_count_ += row.has_failed() ? 1 : 0;
    total_bus_bandwidth_ += *row.bus_gb_per_s;
    ++cell_count_;
    if (options_.json && world_.rank() == 0) run_.rows.push_back(row);
    return cell;
  }

  void run_iteration(Workload& workload, size_t count, bool in_place, size_t first_slot) const {
    const bool waits =
        options_.blocking == PerfOptions::kWaitAndBarrier || options_.blocking == PerfOptions::kWait;
    const auto calls = [&] {
      for (int call = 0; call < options_.calls_per_group; ++call) {
        workload.select(count, in_place, first_slot + call);
        workload.call();
        if (waits) device_.synchronize();
        if (options_.blocking == PerfOptions::kWaitAndBarrier) world_.barrier();
      }
    };
    // The steps of a hypercube depend on each other, so they can't share a group.
    const bool is_group = options_.calls_per_group > 1 && !waits && test_.test != Test::hypercube;
    is_group ? grouped(calls) : calls();
    if (options_.blocking != PerfOptions::kWaitAndBarrierPerIteration) return;
    device_.synchronize();
    world_.barrier();
  }

  results::Times time_calls(Workload& workload, size_t count, bool in_place, double& cpu_microseconds) const {
    const size_t iterations = size_t{1} * options_.iterations * std::max(options_.graph_launches, 1);
    const size_t iterations_per_wait =
        options_.times_each_iteration == 1 ? 1 : kMaxCallsBetweenWaits / options_.calls_per_group;
    std::vector<double> iteration_times_us;
    world_.barrier();
    const Clock::time_point start = Clock::now();
    for (size_t done = 0; done < iterations;) {
      const Clock::time_point batch_start = Clock::now();
      for (const size_t end = std::min(done + iterations_per_wait, iterations); done < end; ++done)
        run_iteration(workload, count, in_place, done * options_.calls_per_group);
      cpu_microseconds += get_elapsed_us(batch_start);
      device_.synchronize();
      if (options_.times_each_iteration == 1 && done > static_cast<size_t>(options_.skipped_iterations))
        iteration_times_us.push_back(get_elapsed_us(batch_start) / options_.calls_per_group);
    }
    const double calls = static_cast<double>(iterations) * options_.calls_per_group;
    const double mean = reduce_time(get_elapsed_us(start) / calls);
    cpu_microseconds = reduce_time(cpu_microseconds / calls);
    if (iteration_times_us.empty()) return {mean};
    world_.all_reduce(iteration_times_us, iteration_times_us, RANKFOLD_MAX);
    results::Times times = results::Times::from_samples(iteration_times_us);
    times.mean = mean;
    return times;
  }

  double reduce_time(double local_value) const {
    constexpr std::array<rankfold_op, 4> kOps{RANKFOLD_SUM, RANKFOLD_AVG, RANKFOLD_MIN, RANKFOLD_MAX};
    const bool contributes = options_.average != PerfOptions::kRankZero || world_.rank() == 0;
    return all_reduce_value(world_, kOps[options_.average], contributes ? local_value : 0);
  }

  size_t count_wrong_elements(Workload& workload, size_t count, bool in_place) const {
    size_t wrong_count = 0;
    workload.select(count, in_place);
    for (int attempt = 0; attempt < options_.checks && wrong_count == 0; ++attempt) {
      workload.write_input();
      call_and_wait(workload);
      wrong_count = all_reduce_value(world_, RANKFOLD_SUM, workload.verify_output().count);
    }
    return wrong_count;
  }

  int finish() {
    const double mean = all_gather_value(world_, total_bus_bandwidth_ / static_cast<double>(cell_count_))[0];
    const bool is_too_slow = mean < 0.9 * options_.min_bus_bandwidth.value_or(0);
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    print(format_perf_footer(options_, failed_cell_count_, mean, is_too_slow,
                             all_reduce_value(world_, RANKFOLD_MAX, usage.ru_maxrss)));
    if (options_.json && world_.rank() == 0) {
      run_.program = options_.program();
      run_.test = test_.name;
      run_.memory = Device::get_default_memory();
      run_.ranks = group_.size();
      run_.hosts = group_.cluster().hosts;
      run_.iterations = options_.iterations;
      run_.warmups = options_.warmups;
      run_.queued = options_.blocking == PerfOptions::kNever;
      if (is_too_slow) {
        run_.findings.push_back({"bandwidth", results::Severity::fault,
                                 "the mean bus bandwidth is below NCCL_TESTS_MIN_BW",
                                 std::format("{:g} GB/s against {:g}", mean, *options_.min_bus_bandwidth)});
      }
      tools::write_file(*options_.json, results::format_json(run_));
    }
    // A launcher kills all ranks when one exits with an error, so wait until the results are written.
    world_.barrier();
    return failed_cell_count_ > 0 || is_too_slow ? kPerfBadResults : kPerfSuccess;
  }

  const PerfOptions& options_;
  const TestInfo& test_;
  const Comm& world_;
  int group_index_;
  Comm split_;
  const Comm& group_;
  Device device_;
  results::Run run_;
  size_t cell_count_ = 0;
  size_t failed_cell_count_ = 0;
  double total_bus_bandwidth_ = 0;
};

int run_with_exit_status(const std::function<int()>& body) {
  const auto report = [](const std::exception& error, int status) {
    std::print(stderr, "error: {}\n", error.what());
    return status;
  };
  try {
    return body();
  } catch (const Error& error) {
    return report(error, error.status() == RANKFOLD_TIMEOUT ? kPerfTimeout : kPerfLibraryError);
  } catch (const std::invalid_argument& error) {
    return report(error, kPerfInvalidUsage);
  } catch (const std::exception& error) {
    return report(error, kPerfInternalError);
  }
}

// Runs each rank of this process on a separate thread.
int run_process(const PerfOptions& options) {
  rankfold_config config = RANKFOLD_CONFIG_INIT;
  config.dialect = RANKFOLD_DIALECT_NCCL;
  const Comm processes = Comm::from_environment(&config);
  const int first_device =
      options.first_device.value_or(get_local_rank(processes) * options.ranks_per_process());
  const int local_ranks = options.ranks_per_process();
  if (all_reduce_value(processes, RANKFOLD_MAX, local_ranks) == 1)
    return PerfSweep(options, processes, first_device).run();

  const std::array<const char*, 2> single_host_settings{"RANKFOLD_SINGLE_HOST=1", nullptr};
  if (processes.cluster().hosts == 1) config.settings = single_host_settings.data();
  rankfold_unique_id id = processes.rank() == 0 ? unique_id(&config) : rankfold_unique_id{};
  processes.broadcast(id.bytes, 0);
  const auto run_rank = [&](int thread_index) {
    return run_with_exit_status([&] {
      const Comm world(id, processes.rank() * local_ranks + thread_index, processes.size() * local_ranks,
                       &config);
      return PerfSweep(options, world, first_device + thread_index).run();
    });
  };
  std::vector<std::future<int>> ranks(local_ranks);
  for (int thread_index = 0; thread_index < local_ranks; ++thread_index)
    ranks[thread_index] = std::async(std::launch::async, run_rank, thread_index);
  // The rank that fails first has the root cause. Its peers report a library error, which has a lower status.
  int status = kPerfSuccess;
  for (std::future<int>& rank : ranks) status = std::max(status, rank.get());
  return status;
}

}  // namespace

int run_perf(const TestInfo& test, int argc, char** argv) {
  const std::variant<PerfOptions, int> parsed = parse_perf_options(test, argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  return run_with_exit_status([&] { return run_process(std::get<PerfOptions>(parsed)); });
}

}  // namespace rankfold::bench
