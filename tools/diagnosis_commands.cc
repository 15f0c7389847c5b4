#include "diagnosis_commands.h"

#include <CLI/CLI.hpp>

#include "doctor/doctor.h"
#include "flags.h"
#include "status/status.h"
#include "trace/trace.h"

namespace rankfold::tools {
namespace {

// Like CLI::Range, but rejects NaN.
CLI::Validator make_range_validator(double min_value, double max_value) {
  const std::string range = CLI::detail::to_string(min_value) + " to " + CLI::detail::to_string(max_value);
  const auto validate = [=](const std::string& text) -> std::string {
    double number = 0;
    const bool is_valid =
        CLI::detail::lexical_cast(text, number) && number >= min_value && number <= max_value;
    return is_valid ? "" : "\"" + text + "\" is not allowed; use a number from " + range;
  };
  return {validate, range};
}

void add_doctor(CLI::App& app, Commands& commands) {
  const auto options = std::make_shared<doctor::Options>();
  CLI::App* command = app.add_subcommand(
      "doctor", "Check this host or, under a launcher, all hosts and the links between them");
  command->add_flag("--json", options->json, "Print JSON");
  command->add_flag("-v,--verbose", options->verbose, "Show the checks that pass too");
  CLI::Option* native = command->add_flag_callback(
      "--native", [=] { options->dialect = RANKFOLD_DIALECT_NATIVE; },
      "Read settings as the C API does, not as the HCCL library");
  command
      ->add_flag_callback(
          "--nccl", [=] { options->dialect = RANKFOLD_DIALECT_NCCL; },
          "Read settings with the NCCL_* aliases")
      ->excludes(native);
  command->add_option("--ranks", options->ranks, "Check limits for a job with this many ranks")
      ->check(CLI::Range(1, doctor::kMaxRanks));
  command
      ->add_option("--ranks-per-host", options->ranks_per_host, "Check limits for this many ranks per host")
      ->check(CLI::Range(1, doctor::kMaxRanks));
  command->add_option("-f,--hostfile", options->hostfile,
                      "Hostfile to check; without a launcher, default ./hostfile if it exists");
  command->add_option("--mpirun", options->mpirun, "The mpirun that will read the hostfile")
      ->capture_default_str();
  command
      ->add_option("--link-rate", options->link_bytes_per_second,
                   "Expected link bandwidth; default the NIC's speed")
      ->transform(make_data_rate_validator())
      ->check(make_positive_validator());
  command->add_option("--timeout", options->timeout_seconds, "Seconds to wait for all ranks")
      ->check(make_range_validator(0.1, 86400))
      ->capture_default_str();
  commands[command] = [=] { return doctor::run(*options); };
}

void add_status(CLI::App& app, Commands& commands) {
  const auto options = std::make_shared<status::Options>();
  CLI::App* command =
      app.add_subcommand("status", "Show your jobs on this host and the ranks that block them");
  command->add_flag("--json", options->json, "Print JSON; with --watch, a line for each refresh");
  CLI::Option* watch = command->add_flag("-w,--watch", options->watch, "Refresh until interrupted");
  command->add_option("--count", options->count, "Exit after this many refreshes")
      ->check(CLI::PositiveNumber)
      ->needs(watch);
  command->add_option("--interval", options->interval_seconds, "Seconds over which rates are measured")
      ->check(make_range_validator(0.01, 3600))
      ->capture_default_str();
  command
      ->add_option("--patience", options->stall_timeout_seconds,
                   "Seconds after which a waiting call is reported as stuck")
      ->check(make_range_validator(0, 1e9))
      ->capture_default_str();
  command->add_option("--pid", options->pid, "Only the job that this process is a rank of")
      ->check(CLI::PositiveNumber);
  commands[command] = [=] { return status::run(*options); };
}

void add_trace(CLI::App& app, Commands& commands) {
  const auto options = std::make_shared<trace::Options>();
  CLI::App* command =
      app.add_subcommand("trace", "Run a command, and merge its ranks' calls into a file for Perfetto");
  command->add_flag("--json", options->json,
                    "Print the summary as JSON; the command's output goes to standard error");
  command->add_option("-o,--output", options->output, "Output file for the merged trace")
      ->capture_default_str();
  CLI::Option* from = command
                          ->add_option("--from", options->input_directory,
                                       "Merge the rank traces in this directory instead of running a command")
                          ->check(CLI::ExistingDirectory);
  command->add_option("command", options->command, "The command to trace, after --")->excludes(from);
  command->positionals_at_end();
  command->callback([=] {
    if (options->command.empty() && options->input_directory.empty())
      throw CLI::ValidationError("trace", "write `rankfold trace -- COMMAND`, or --from DIRECTORY");
  });
  commands[command] = [=] { return trace::run(*options); };
}

}  // namespace

void add_diagnosis_commands(CLI::App& app, Commands& commands) {
  add_doctor(app, commands);
  add_status(app, commands);
  add_trace(app, commands);
}

}  // namespace rankfold::tools
