#include "analysis_commands.h"

#include <print>

#include "compare/compare.h"
#include "flags.h"
#include "launcher_rank.h"
#include "report/report.h"
#include "tune/tune.h"

namespace rankfold::tools {
namespace {

constexpr int kExitBadInput = 2;

// Wraps `tool` so that invalid input (kExitBadInput) and a failing result (EXIT_FAILURE) have distinct exit
// statuses.
template <class Options>
std::function<int()> wrap_file_command(bool (*tool)(const Options&),
                                       const std::shared_ptr<Options>& options) {
  return [=] {
    try {
      return is_nonzero_launcher_rank() || tool(*options) ? EXIT_SUCCESS : EXIT_FAILURE;
    } catch (const std::exception& error) {
      std::print(stderr, "error: {}\n", error.what());
      return kExitBadInput;
    }
  };
}

void add_compare(CLI::App& app, Commands& commands) {
  const auto options = std::make_shared<compare::Options>();
  CLI::App* command = app.add_subcommand("compare", "Flag regressions between two result files");
  command->add_option("before", options->before, "JSON, or the table of hccl_test or nccl-tests")->required();
  command->add_option("after", options->after, "Results of the later run, in one of the same formats")
      ->required();
  command
      ->add_option("--threshold", options->threshold,
                   "Slowdown in percent that counts as a regression; default 10")
      ->transform(make_percentage_validator())
      ->check(make_positive_validator());
  command->add_flag("--json", options->json, "Print JSON");
  commands[command] = wrap_file_command(compare::run, options);
}

void add_report(CLI::App& app, Commands& commands) {
  const auto options = std::make_shared<report::Options>();
  CLI::App* command = app.add_subcommand("report", "Make one HTML page from result files");
  command
      ->add_option(
          "files", options->files,
          "JSON from bench or doctor, or the output of hccl_test or nccl-tests; - for standard input")
      ->required();
  command->add_option("-o,--output", options->output, "Output HTML file; default report.html")
      ->check(make_writable_file_validator());
  command->add_option("--title", options->title);
  command->add_option("--link-rate", options->link_bytes_per_second, "Link bandwidth per direction")
      ->transform(make_data_rate_validator())
      ->check(make_positive_validator());
  command->add_option("--test", options->test, "Test name, for text input that omits it")
      ->transform(make_test_name_validator());
  command->add_option("--ranks", options->ranks, "Rank count, for text input that omits it")
      ->check(CLI::Range(1, 1 << 24));
  command->add_flag("--json", options->json,
                    "Print the report data as JSON; the HTML file is then written only with -o");
  commands[command] = wrap_file_command(report::run, options);
}

void add_tune(CLI::App& app, Commands& commands) {
  const auto options = std::make_shared<tune::Options>();
  CLI::App* command =
      app.add_subcommand("tune", "Measure the algorithms on this cluster, and write a tuning file");
  command->add_option("collectives", options->tests, "Collectives to tune; default all")
      ->transform(CLI::IsMember(options->tests, CLI::ignore_case, CLI::ignore_underscore));
  command->option_defaults()->always_capture_default();
  command->add_option("-b,--minbytes", options->min_bytes, "Smallest size")
      ->transform(make_size_validator(1));
  command->add_option("-e,--maxbytes", options->max_bytes, "Largest size")->transform(make_size_validator(1));
  command->add_option("-f,--stepfactor", options->step_factor, "Size multiplier per step")
      ->check(CLI::Range(2, 1 << 16));
  command->add_option("-n,--iters", options->iterations, "Timed calls per algorithm in each of three rounds")
      ->check(CLI::Range(1, kMaxIterations));
  command->add_option("-p,--npus", options->local_ranks, "Local ranks to start when there is no launcher")
      ->check(CLI::Range(1, kMaxRanksPerHost));
  command->add_option("-o,--output", options->output,
                      "Tuning file; its entries for other clusters and collectives are kept");
  command->add_flag("--json", options->json, "Print the tuning file instead of the table");
  command->callback([options] {
    if (const std::string error_message = get_size_range_error(options->min_bytes, options->max_bytes);
        !error_message.empty())
      throw CLI::ValidationError("--minbytes", error_message);
  });
  commands[command] = [options] { return tune::run(*options); };
}

}  // namespace

void add_analysis_commands(CLI::App& app, Commands& commands) {
  add_compare(app, commands);
  add_report(app, commands);
  add_tune(app, commands);
}

}  // namespace rankfold::tools
