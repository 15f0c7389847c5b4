#include "bench/perf_options.h"

#include <climits>
#include <format>
#include <print>

#include "bench/pattern.h"
#include "flags.h"

namespace rankfold::bench {
namespace {

const std::vector<Named<rankfold_type>> kPerfTypes{
    {"int8", RANKFOLD_INT8},     {"uint8", RANKFOLD_UINT8},     {"int32", RANKFOLD_INT32},
    {"uint32", RANKFOLD_UINT32}, {"int64", RANKFOLD_INT64},     {"uint64", RANKFOLD_UINT64},
    {"half", RANKFOLD_FP16},     {"float", RANKFOLD_FP32},      {"double", RANKFOLD_FP64},
    {"bfloat16", RANKFOLD_BF16}, {"f8e4m3", RANKFOLD_FP8_E4M3}, {"f8e5m2", RANKFOLD_FP8_E5M2}};

const std::vector<Named<rankfold_op>> kPerfOps{{"sum", RANKFOLD_SUM}, {"prod", RANKFOLD_PROD},
                                               {"max", RANKFOLD_MAX}, {"min", RANKFOLD_MIN},
                                               {"avg", RANKFOLD_AVG}, {"mulsum", kScaledSum}};

struct UsageError : std::runtime_error {
  UsageError(int code, const std::string& message) : runtime_error(message), status(code) {}
  int status;
};

// Flags that are parsed after CLI11, to reproduce how nccl-tests handles invalid values.
struct RawFlags {
  std::string min_bytes = "32M";
  std::string max_bytes = "32M";
  std::string step_bytes = "1M";
  std::string type = "float";
  std::string op = "sum";
  std::string output_file;
  int device_implementation = 0;
};

std::string normalize(const std::string& text) { return CLI::detail::to_lower(CLI::detail::trim_copy(text)); }

size_t parse_size(const char* flag, const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  const std::optional<size_t> unit = parse_size_suffix(normalize(end));
  const double bytes = number * static_cast<double>(unit.value_or(1));
  if (end == text.c_str() || !unit || !(bytes >= 0 && bytes <= kMaxSizeBytes)) {
    throw UsageError(
        kPerfBadSize,
        std::format("{}: \"{}\" is not a size; write a number up to 65536G, such as 8, 64K or 1.5G", flag,
                    text));
  }
  return static_cast<size_t>(bytes);
}

template <class T>
std::string list_names(const std::vector<Named<T>>& all) {
  std::string names;
  for (const Named<T>& item : all) names += item.name + ", ";
  return names + "all";
}

template <class T>
std::vector<Named<T>> select_by_name(const std::vector<Named<T>>& all, const char* flag,
                                     const std::string& name, const std::string& default_name) {
  if (normalize(name) == "all") return all;
  for (const Named<T>& item : all) {
    if (item.name == normalize(name)) return {item};
  }
  std::print(stderr, "{}: there is no \"{}\", so {} is used; the choices are {}\n", flag, name, default_name,
             list_names(all));
  return select_by_name(all, flag, default_name, default_name);
}

void add_flags(CLI::App& app, PerfOptions& options, RawFlags& raw_flags) {
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)->always_capture_default();
  const auto add_integer_flag = [&](const char* name, auto& value, int min_value, int max_value,
                                    const char* help) {
    app.add_option(name, value, help)->check(CLI::Range(min_value, max_value));
  };
  const auto add_ignored_flag = [&](const char* name, int max_value, const char* help) {
    app.add_option(name)->description(help)->check(CLI::Range(0, max_value));
  };
  app.add_option("-b,--minbytes", raw_flags.min_bytes, "Smallest size");
  app.add_option("-e,--maxbytes", raw_flags.max_bytes, "Largest size");
  app.add_option("-i,--stepbytes", raw_flags.step_bytes, "Size increment");
  add_integer_flag("-f,--stepfactor", options.step_factor, 0, 1 << 16,
                   "Size multiplier; if above 1, overrides --stepbytes");
  add_integer_flag("-t,--nthreads", options.threads, 1, kMaxRanksPerHost,
                   "Each process has -t times -g ranks");
  add_integer_flag("-g,--ngpus", options.devices_per_thread, 1, kMaxRanksPerHost, "See -t");
  add_integer_flag("-n,--iters", options.iterations, 1, kMaxIterations, "Timed iterations per size");
  add_integer_flag("-w,--warmup_iters", options.warmups, 0, kMaxIterations,
                   "Untimed calls at each doubling size");
  add_integer_flag("-m,--agg_iters", options.calls_per_group, 1, 1 << 16,
                   "Calls in an iteration, as one group");
  add_integer_flag("-N,--run_cycles", options.cycles, 0, kMaxIterations,
                   "Number of sweeps; 0 repeats indefinitely");
  add_integer_flag("-c,--check", options.checks, 0, kMaxIterations, "Checked calls per size");
  app.add_option("-o,--op", raw_flags.op, list_names(kPerfOps));
  app.add_option("-d,--datatype", raw_flags.type, list_names(kPerfTypes));
  add_integer_flag("-r,--root", options.root, -1, 1 << 20, "Root rank; -1 tests every rank");
  add_integer_flag("-a,--average", options.average, 0, 3,
                   "Time to report. 0: rank 0, 1: mean, 2: minimum, 3: maximum");
  add_integer_flag(
      "-z,--blocking", options.blocking, 0, 3,
      "1: wait and barrier after each call. 2: wait only. 3: wait and barrier after each iteration");
  add_integer_flag("-y,--stream_null", options.uses_null_stream, 0, 1, "1: use the null stream");
  add_integer_flag("-T,--timeout", options.timeout_seconds, 0, INT_MAX,
                   "Seconds that a call may wait for a rank");
  add_integer_flag("-G,--cudagraph", options.graph_launches, 0, kMaxIterations,
                   "Repeats the timed calls that often; nothing is captured");
  add_integer_flag("-C,--report_cputime", options.shows_cpu_time, 0, 1, "1: show the enqueue time per call");
  add_integer_flag("-S,--report_timestamps", options.shows_timestamps, 0, 1,
                   "1: end each row with the time of day");
  add_integer_flag("-M,--memory", options.shows_memory, 0, 1,
                   "1: show the peak memory of the largest process");
  add_integer_flag("-u,--unalign", options.misalignment, 0, 1 << 20, "Buffer misalignment in elements");
  add_integer_flag("-I,--per_iter_timing", options.times_each_iteration, 0, 1,
                   "1: wait after each iteration, and show time percentiles");
  add_integer_flag("-K,--per_iter_skip", options.skipped_iterations, 0, kMaxIterations,
                   "Initial iterations excluded from the percentiles");
  add_integer_flag("-D,--device_implementation", raw_flags.device_implementation, 0, INT_MAX,
                   "Only 0: there is no device-side API");
  add_ignored_flag("-p,--parallel_init", 1, "Accepted; ranks always initialize in parallel");
  add_ignored_flag("-R,--local_register", 2, "Accepted; the buffers need no registration");
  add_ignored_flag("-V,--device_cta_count", INT_MAX, "Accepted; it has no effect here");
  app.add_option("-x,--cta_policy", "Accepted; it has no effect here");
  app.add_option("-J,--output_file", raw_flags.output_file, "Also write the results to this JSON file");
  add_json_flag(app, options.json);
}

// Parses `text`, the value of `variable`, in `base`. Base 0 accepts C prefixes and "0b".
unsigned long parse_variable_number(const char* variable, const std::string& text, int base,
                                    const char* example) {
  const bool is_binary = base == 0 && text.starts_with("0b");
  const char* start = text.c_str() + (is_binary ? 2 : 0);
  char* end = nullptr;
  const unsigned long number = std::strtoul(start, &end, is_binary ? 2 : base);
  if (end == start || *end != '\0' || number > UINT_MAX) {
    throw UsageError(kPerfInvalidUsage, std::format("{}=\"{}\" is not allowed; write it like {}", variable,
                                                    std::getenv(variable), example));
  }
  return number;
}

void parse_split_rule(const std::string& rule, PerfOptions& options) {
  constexpr std::array<std::pair<std::string_view, char>, 4> kOperators{
      {{"and", '&'}, {"or", '|'}, {"mod", '%'}, {"div", '/'}}};
  std::string operand;
  for (const auto& [word, sign] : kOperators) {
    if (!rule.starts_with(word) && !rule.starts_with(sign)) continue;
    options.split_operator = sign;
    operand = normalize(rule.substr(rule.starts_with(sign) ? 1 : word.size()));
  }
  options.split_operand =
      parse_variable_number("NCCL_TESTS_SPLIT", operand, 0, "\"AND 0x7\", \"OR 1\", \"MOD 2\" or \"DIV 8\"");
  if (options.split_operand == 0 && (options.split_operator == '%' || options.split_operator == '/'))
    throw UsageError(kPerfInvalidUsage, "NCCL_TESTS_SPLIT divides by 0; use 1 or more");
}

void read_variables(PerfOptions& options) {
  const auto get_variable = [](const char* name) {
    const char* text = std::getenv(name);
    return normalize(text != nullptr ? text : "");
  };
  if (const std::string text = get_variable("NCCL_TESTS_DEVICE"); !text.empty())
    options.first_device =
        static_cast<int>(parse_variable_number("NCCL_TESTS_DEVICE", text, 10, "0") % (1 << 20));
  if (const std::string text = get_variable("NCCL_TESTS_MIN_BW"); !text.empty()) {
    if (!CLI::detail::lexical_cast(text, options.min_bus_bandwidth.emplace())) {
      throw UsageError(
          kPerfInvalidUsage,
          std::format("NCCL_TESTS_MIN_BW=\"{}\" is not allowed; write GB/s as a number, such as 1.5", text));
    }
  }
  if (const std::string mask = get_variable("NCCL_TESTS_SPLIT_MASK"); !mask.empty()) {
    options.split_operand = parse_variable_number("NCCL_TESTS_SPLIT_MASK", mask, 16, "0x7");
  } else if (const std::string rule = get_variable("NCCL_TESTS_SPLIT"); !rule.empty()) {
    parse_split_rule(rule, options);
  }
}

void apply_raw_flags(const RawFlags& raw_flags, PerfOptions& options) {
  options.min_bytes = parse_size("--minbytes", raw_flags.min_bytes);
  options.max_bytes = parse_size("--maxbytes", raw_flags.max_bytes);
  options.step_bytes = parse_size("--stepbytes", raw_flags.step_bytes);
  if (const std::string error_message = get_size_range_error(options.min_bytes, options.max_bytes);
      !error_message.empty())
    throw UsageError(kPerfBadSize, "--minbytes: " + error_message);
  options.types = select_by_name(kPerfTypes, "--datatype", raw_flags.type, "float");
  options.ops = select_by_name(kPerfOps, "--op", options.test->is_reduction() ? raw_flags.op : "sum", "sum");
  if (!raw_flags.output_file.empty()) options.json = raw_flags.output_file;

  const auto throw_if = [](bool condition, int status, const std::string& message) {
    if (condition) throw UsageError(status, message);
  };
  throw_if(raw_flags.device_implementation != 0, kPerfNotImplemented,
           "--device_implementation: Rankfold has no device-side API; use -D 0");
  throw_if(options.ranks_per_process() > kMaxRanksPerHost, kPerfInvalidUsage,
           std::format("--nthreads times --ngpus can be at most {}", kMaxRanksPerHost));
  throw_if(options.skipped_iterations >= options.iterations, kPerfInvalidUsage,
           "--per_iter_skip leaves no iteration; lower it or raise --iters");
  throw_if(options.json && (options.cycles == 0 || options.get_next_size(1) == 1), kPerfInvalidUsage,
           "with --run_cycles 0 or --stepbytes 0 the run never ends, so no JSON would be written");
  throw_if(!raw_flags.output_file.empty() && !tools::is_writable(raw_flags.output_file), kPerfInvalidUsage,
           std::format("--output_file: cannot write {}", raw_flags.output_file));
}

}  // namespace

int PerfOptions::get_group_index(int process) const {
  const auto rank = static_cast<unsigned long>(process);
  const unsigned long group = split_operator == '&'   ? rank & split_operand
                              : split_operator == '|' ? rank | split_operand
                              : split_operator == '%' ? rank % split_operand
                                                      : rank / split_operand;
  return static_cast<int>(group & INT_MAX);
}

size_t PerfOptions::get_next_size(size_t bytes) const {
  return step_factor > 1 ? std::max<size_t>(bytes * step_factor, 1) : bytes + step_bytes;
}

std::variant<PerfOptions, int> parse_perf_options(const results::TestInfo& test, int argc, char** argv) {
  PerfOptions options;
  options.test = &test;
  RawFlags raw_flags;
  CLI::App app(std::format("Times and checks {} on Rankfold, as nccl-tests does", test.name),
               options.program());
  add_flags(app, options, raw_flags);
  try {
    app.parse(argc, argv);
    apply_raw_flags(raw_flags, options);
    read_variables(options);
    return options;
  } catch (const CLI::ExtrasError& error) {
    std::print(stderr, "{}\nNothing was run.\n", error.what());
    std::print("{}", app.help());
    return kPerfSuccess;  // As in nccl-tests.
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kPerfSuccess : kPerfInvalidUsage;
  } catch (const UsageError& usage_error) {
    std::print(stderr, "{}\n", usage_error.what());
    return usage_error.status;
  }
}

}  // namespace rankfold::bench
