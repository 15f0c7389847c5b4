// Times Rankfold and a baseline: the linked MPI library, or a second build of Rankfold.
// They alternate in the same processes, because a virtual machine's cores migrate during a run.
// race.py builds and starts this program, and scores its output, which is one line of JSON per cell.
#include <CLI/CLI.hpp>
#include <fstream>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <print>
#include <set>

#include "library.h"
#include "lower_bounds.h"

namespace comparison {
namespace {

using Json = nlohmann::json;

struct Options {
  std::string cells_path;
  std::string prefix;
  std::string baseline_prefix;
  std::vector<int> cpus;
  int rank_count = 2;
  double seconds = 0;
  bool use_tcp = false;
};

enum class Verification { none, warn, require };

// A library or a lower bound, as timed in one cell.
struct Implementation {
  std::string name;
  Cell cell;
  std::function<void(const Cell&)> call;
  Verification verification = Verification::require;
  bool reads_input = true;
  bool has_warned = false;
  int calls_per_sample = 1;
};

double get_median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

template <class Enum>
Enum parse_enum(const auto& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  require(found != names.end(),
          std::format("unknown name \"{}\" in a cell; expected one of {}", name, names));
  return static_cast<Enum>(found - names.begin());
}

CellSpec parse_cell(const Json& cell) {
  return {.collective = parse_enum<Collective>(kCollectiveNames, cell.at("collective")),
          .interface = parse_enum<Interface>(kInterfaceNames, cell.at("interface")),
          .type = parse_enum<rankfold_type>(kTypeNames, cell.at("type")),
          .op = cell.at("op") == "premul" ? rankfold::bench::kScaledSum
                                          : parse_enum<rankfold_op>(kOpNames, cell.at("op")),
          .bytes = cell.at("bytes"),
          .skew = cell.at("skew"),
          .has_variable_counts = cell.at("uneven"),
          .is_in_place = cell.at("in_place"),
          .times_first_read = cell.at("read")};
}

// Returns one sample: the median, over calls_per_sample calls that follow one warm-up call, of the slowest
// rank's microseconds.
double measure_sample(Implementation& implementation, FlagBarrier& barrier) {
  static size_t iteration = 0;
  const Cell& cell = implementation.cell;
  const bool has_output = implementation.verification != Verification::none;
  std::vector<double> times(implementation.calls_per_sample + 1);
  for (double& time : times) {
    if (implementation.reads_input) cell.write_input(++iteration);
    const Clock::time_point start = barrier.synchronize_start();
    implementation.call(cell);
    if (cell.times_first_read && has_output) cell.read_output();
    // The exchange is also a barrier: verification must not take a CPU from a rank that is still timed.
    time = std::chrono::duration<double, std::micro>(barrier.exchange_max(Clock::now() - start)).count();
    if (!has_output || cell.is_output_correct(iteration) || std::exchange(implementation.has_warned, true))
      continue;
    const std::string message = std::format(
        "{}: wrong result for {} of {} bytes of {} on rank {}", implementation.name,
        kCollectiveNames[std::to_underlying(cell.collective)], cell.bytes, kTypeNames[cell.type], cell.rank);
    require(implementation.verification == Verification::warn, message);
    std::println(stderr, "comparison: {}", message);
  }
  return get_median({times.begin() + 1, times.end()});
}

// Samples the implementations in turn for `seconds`. Returns the samples by implementation name.
Json measure_cell(std::vector<Implementation>& implementations, double seconds, FlagBarrier& barrier) {
  constexpr size_t kMinSampleCount = 3;
  constexpr double kMicrosecondsPerSample = 300;
  for (Implementation& implementation : implementations)
    implementation.calls_per_sample = static_cast<int>(
        std::clamp(kMicrosecondsPerSample / measure_sample(implementation, barrier), 1.0, 64.0));
  Json samples;
  const Clock::time_point start = Clock::now();
  do {
    for (Implementation& implementation : implementations)
      samples[implementation.name].push_back(measure_sample(implementation, barrier));
  } while (barrier.exchange_max(Clock::now() - start) < std::chrono::duration<double>(seconds) ||
           samples.front().size() < kMinSampleCount);
  return samples;
}

void bind_to_cpu(int cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  require(sched_setaffinity(0, sizeof cpus, &cpus) == 0, std::format("cannot bind to CPU {} of --cpus", cpu));
}

struct BufferSet {
  Buffers rankfold;
  Buffers baseline;
  Buffers lower_bound;
};

// Returns the buffers for each kind of memory, "heap" or "malloc", that `cells` use.
std::map<std::string, BufferSet> allocate_buffers(const Json& cells, int rank_count, const Library& rankfold,
                                                  const Library& baseline) {
  std::map<std::string, size_t> sizes;
  for (const Json& cell : cells)
    sizes[cell.at("memory")] =
        std::max(sizes[cell.at("memory")], parse_cell(cell).get_buffer_bytes(rank_count));
  std::map<std::string, BufferSet> buffer_sets;
  for (const auto& [memory, bytes] : sizes) {
    const auto allocate = [&](const Library& library) {
      return static_cast<std::byte*>(memory == "heap" ? library.allocate(bytes) : std::malloc(bytes));
    };
    buffer_sets[memory] = {.rankfold = {allocate(rankfold), allocate(rankfold)},
                           .baseline = {allocate(baseline), allocate(baseline)},
                           .lower_bound = {allocate(rankfold), allocate(rankfold)}};
  }
  return buffer_sets;
}

void run_rank(const Options& options, RankInfo rank_info) {
  bind_to_cpu(options.cpus[rank_info.rank % options.cpus.size()]);
  const bool is_oversubscribed = std::cmp_greater(rank_info.rank_count, options.cpus.size());
  FlagBarrier barrier(rank_info, is_oversubscribed);
  FlagBarrier timed_barrier(rank_info, is_oversubscribed);
  // Two builds each get a private namespace, so that neither has an advantage from how it was loaded.
  const bool compares_builds = !options.baseline_prefix.empty();
  const auto rankfold = load_rankfold(options.prefix, compares_builds, rank_info);
  const auto baseline =
      compares_builds ? load_rankfold(options.baseline_prefix, true, rank_info) : make_mpi_library();
  require(baseline != nullptr, "--baseline-prefix is required, because this program is not linked with MPI");
  std::optional<SocketLoop> socket_loop;
  if (options.use_tcp) socket_loop.emplace(rank_info.rank);

  const Json cells = Json::parse(std::ifstream(options.cells_path));
  const auto buffer_sets = allocate_buffers(cells, rank_info.rank_count, *rankfold, *baseline);
  std::set<Collective> skipped_collectives;
  for (const Json& json_cell : cells) {
    const CellSpec spec = parse_cell(json_cell);
    if (skipped_collectives.contains(spec.collective)) continue;
    const BufferSet& buffers = buffer_sets.at(json_cell.at("memory"));
    // Open MPI's sums of 8- and 16-bit integers saturate. Its times count regardless.
    std::vector<Implementation> implementations{
        {"rankfold", rankfold->make_cell(spec, rank_info, buffers.rankfold),
         [&](const Cell& cell) { rankfold->call(cell); }},
        {"baseline", baseline->make_cell(spec, rank_info, buffers.baseline),
         [&](const Cell& cell) { baseline->call(cell); },
         compares_builds ? Verification::require : Verification::warn}};
    if (!compares_builds) {
      implementations.push_back({"flag", Cell(spec, rank_info, buffers.rankfold),
                                 [&](const Cell&) { timed_barrier.exchange_max(); }, Verification::none,
                                 false});
      if (!socket_loop) {
        implementations.push_back(
            {"copy", Cell(spec, rank_info, buffers.lower_bound), &Cell::copy_locally, Verification::none});
      } else if (spec.collective == Collective::all_reduce) {
        implementations.push_back({"socket", Cell(spec, rank_info, buffers.baseline), [&](const Cell& cell) {
                                     socket_loop->all_reduce(reinterpret_cast<float*>(cell.input),
                                                             reinterpret_cast<float*>(cell.output),
                                                             cell.count);
                                   }});
      }
    }
    const Json samples = measure_cell(implementations, options.seconds, barrier);
    if (rank_info.rank == 0) {
      std::println("{}", Json{{"cell", json_cell}, {"samples", samples}}.dump());
      std::fflush(stdout);
    }
    // An MPI library that never yields an oversubscribed CPU needs minutes for the larger sizes, and cannot
    // be the fastest baseline there.
    const double baseline_microseconds = get_median(samples["baseline"]);
    if (!compares_builds && baseline_microseconds > 50'000 &&
        baseline_microseconds > 20 * get_median(samples["rankfold"]))
      skipped_collectives.insert(spec.collective);
  }
}

}  // namespace

void require(bool condition, std::string_view error_message) {
  if (condition) return;
  std::println(stderr, "comparison: {}", error_message);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace comparison

int main(int argc, char** argv) try {
  comparison::Options options;
  CLI::App app("Times Rankfold and a baseline; bench/race.py starts it");
  app.add_option("cells", options.cells_path, "A JSON file that lists the cells")->required();
  app.add_option("--prefix", options.prefix, "The installed tree or build tree of Rankfold")->required();
  app.add_option("--baseline-prefix", options.baseline_prefix, "A second Rankfold to use instead of MPI");
  app.add_option("--ranks", options.rank_count)->check(CLI::PositiveNumber);
  app.add_option("--cpus", options.cpus, "Ranks are bound to these in round-robin order")
      ->delimiter(',')
      ->required();
  app.add_option("--seconds", options.seconds, "Measuring time per cell");
  app.add_flag("--tcp", options.use_tcp, "Also time a bare socket loop; requires two ranks and fp32");
  CLI11_PARSE(app, argc, argv);
  comparison::run_rank(options, comparison::start_ranks(options.rank_count));
  comparison::finish_rank();
} catch (const std::exception& error) {
  std::fprintf(stderr, "comparison: %s\n", error.what());
  return EXIT_FAILURE;
}
