#include "bench/options.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <format>
#include <print>

#include "flags.h"

namespace rankfold::bench {
namespace {

size_t divide_round_up(size_t value, size_t divisor) { return (value + divisor - 1) / divisor; }

void validate_flag_combinations(const CLI::App& app, const Options& options) {
  if (const std::string error_message = get_size_range_error(options.min_bytes, options.max_bytes);
      !error_message.empty())
    throw CLI::ValidationError("--minbytes", error_message);
  if (options.step_factor && !(*options.step_factor > 1)) {
    throw CLI::ValidationError("--stepfactor", "the size multiplier must be greater than 1");
  }
  if (options.test().is_reduction() && options.get_test_case().type >= RANKFOLD_OPAQUE8) {
    throw CLI::ValidationError("--datatype",
                               std::format("{} can be copied but not reduced", options.type_name));
  }
  if (app["-z"]->as<int>() == 1 && app["-m"]->as<int>() == 1) {
    throw CLI::ValidationError("--zero_copy", "conflicts with --symmetric_memory; set only one to 1");
  }
  if ((options.json || options.is_soak()) && options.step_bytes == 0 && !options.step_factor) {
    throw CLI::ValidationError(options.json ? "--json" : "--soak",
                               "with --stepbytes 0 the sweep never ends, so nothing would be reported");
  }
  if (options.step_factor && options.step_bytes)
    std::print(stderr, "warning: --stepfactor overrides --stepbytes\n");
  if (!options.test().is_reduction() && app.count("-o") > 0)
    std::print(stderr, "warning: {} ignores --op\n", options.test_name);
}

void parse_soak_flag(std::string text, Options& options) {
  if (size_t rounds = 0; text.find_first_not_of("0123456789") == std::string::npos &&
                         CLI::detail::lexical_cast(text, rounds) && rounds > 0) {
    options.soak_rounds = rounds;
    return;
  }
  const CLI::Validator to_seconds =
      make_unit_validator({{"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}}, "");
  if (!to_seconds(text).empty() || !(std::stod(text) > 0))
    throw CLI::ValidationError("--soak", "write a number of rounds or a time, such as 100, 30s, 10m or 8h");
  options.soak_seconds = std::stod(text);
}

void add_extended_flags(CLI::App& app, Options& options) {
  app.add_option("test", options.test_name)->transform(make_test_name_validator());
  CLI::Option* no_limit =
      app.add_flag("--no-limit", options.skips_limit, "Don't measure the links and ranks before the sweep");
  app.add_option("--min-share", options.min_share,
                 "Fail if the largest size reaches less than this percentage of the limit")
      ->transform(make_percentage_validator())
      ->excludes(no_limit);
  app.add_option_function<std::string>(
         "--soak", [&options](const std::string& text) { parse_soak_flag(text, options); },
         "Repeat the sweep, and report failures, outliers and memory growth")
      ->type_name("ROUNDS|TIME");
}

}  // namespace

TestCase Options::get_test_case() const { return {&test(), kTypes.at(type_name), kOps.at(op_name), root}; }

size_t get_element_count(const TestCase& test_case, size_t bytes, size_t ranks) {
  const size_t blocks = test_case.test->has_blocks() ? ranks : 1;
  const size_t elements = divide_round_up(bytes, rankfold_type_size(test_case.type));
  const size_t unit = test_case.test->is_all_to_all() && elements >= 128 * blocks ? 128 : 1;
  return divide_round_up(elements, unit * blocks) * unit;
}

void add_flags(CLI::App& app, Options& options) {
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)->always_capture_default();
  const CLI::Range boolean_range(0, 1);
  app.add_option("-b,--minbytes", options.min_bytes, "Smallest size")->transform(make_size_validator(1));
  app.add_option("-e,--maxbytes", options.max_bytes, "Largest size")->transform(make_size_validator(1));
  app.add_option("-i,--stepbytes", options.step_bytes,
                 "Size increment; default a tenth of the range. 0 repeats indefinitely")
      ->transform(make_size_validator(0));
  app.add_option("-f,--stepfactor", options.step_factor, "Size multiplier; overrides --stepbytes");
  app.add_option("-n,--iters", options.iterations, "Timed calls per size")
      ->check(CLI::Range(1, kMaxIterations));
  app.add_option("-w,--warmup_iters", options.warmups, "Untimed warmup calls per size")
      ->check(CLI::Range(0, kMaxIterations));
  app.add_option("-o,--op", options.op_name)->transform(CLI::IsMember(kOps, CLI::ignore_case));
  app.add_option("-d,--datatype", options.type_name)->transform(CLI::IsMember(kTypes, CLI::ignore_case));
  app.add_option("-r,--root", options.root, "The root, and the rank that prints")
      ->check(CLI::Range(0, 1 << 20));
  app.add_option("-c,--check", options.check,
                 "0: no check. 1: check every rank. 2: also show the first wrong element")
      ->check(CLI::Range(0, 2));
  app.add_option("-p,--npus", options.local_ranks,
                 "Local ranks to start; default one per core. Ignored under a launcher")
      ->check(CLI::Range(1, kMaxRanksPerHost));
  app.add_option("-t,--onlydevicetime", options.queued_only,
                 "1: queue all calls first, and time them with events")
      ->check(boolean_range);
  app.add_option("-z,--zero_copy", "Accepted; heap buffers are always zero-copy")
      ->check(boolean_range)
      ->default_val(0);
  app.add_option("-m,--symmetric_memory", "Accepted; heap buffers are always shared")
      ->check(boolean_range)
      ->default_val(0);
  app.add_option("-s,--nslb", "Accepted; it has no effect here");
  app.add_option("--memory", options.memory, "Buffer allocator")
      ->transform(CLI::IsMember({"heap", "malloc", "gpu"}, CLI::ignore_case));
  add_json_flag(app, options.json);
  if (options.is_extended) add_extended_flags(app, options);
  app.callback([&app, &options] { validate_flag_combinations(app, options); });
}

SizeSweep::SizeSweep(const Options& options, size_t ranks) : factor_(options.step_factor) {
  const size_t blocks = options.test().has_blocks() ? ranks : 1;
  const auto round_size = [&](size_t bytes) {
    const size_t unit = options.test().has_blocks() && bytes > size_t{16} << 20 ? 512 * blocks : blocks;
    return std::max(bytes / unit * unit, blocks);
  };
  first_ = round_size(options.min_bytes);
  last_ = std::max(round_size(options.max_bytes), first_);
  step_ = (options.step_bytes.value_or(std::max<size_t>((last_ - first_) / 10, 1)) + blocks - 1) / blocks *
          blocks;
}

size_t SizeSweep::get_next(size_t bytes) const {
  if (!factor_) return bytes + step_;
  const double next = std::min(static_cast<double>(bytes) * *factor_, 2.0 * kMaxSizeBytes);
  return std::max(static_cast<size_t>(next), bytes + 1);
}

}  // namespace rankfold::bench
