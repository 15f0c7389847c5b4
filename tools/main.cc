// The `rankfold` command. If argv[0] is the name of an HCCL Test or nccl-tests program, it emulates that
// program.

#include <CLI/CLI.hpp>
#include <filesystem>
#include <format>

#include "analysis_commands.h"
#include "bench/perf.h"
#include "bench/sweep.h"
#include "diagnosis_commands.h"
#include "env.h"
#include "explain.h"

namespace {

using namespace rankfold;

// Returns the exit status if parsing ends the program (--help, --version or a usage error).
std::optional<int> parse_arguments(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : bench::kExitBadFlags;
  }
}

int run_hccl_test(const std::string& test, int argc, char** argv) {
  bench::Options options;
  options.test_name = test;
  options.program = test + "_test";
  options.dialect = RANKFOLD_DIALECT_HCCL;
  CLI::App app(std::format("Times and checks {} on Rankfold", test));
  bench::add_flags(app, options);
  const std::optional<int> status = parse_arguments(app, argc, argv);
  return status ? *status : bench::run(options);
}

void add_bench(CLI::App& app, tools::Commands& commands) {
  const auto options = std::make_shared<bench::Options>();
  options->is_extended = true;
  CLI::App* command = app.add_subcommand("bench", "Time and check a collective over a range of sizes");
  bench::add_flags(*command, *options);
  commands[command] = [=] { return bench::run(*options); };
}

void add_env(CLI::App& app, tools::Commands& commands) {
  using tools::EnvFormat;
  const auto dialect = std::make_shared<rankfold_dialect>(RANKFOLD_DIALECT_HCCL);
  CLI::App* command = app.add_subcommand("env", "Show every setting, its value and where that comes from");
  command->add_flag_callback(
      "--native", [=] { *dialect = RANKFOLD_DIALECT_NATIVE; },
      "Resolve settings as the C API does, not as the HCCL library");
  command->add_flag_callback("--nccl", [=] { *dialect = RANKFOLD_DIALECT_NCCL; }, "With the NCCL_* aliases");
  CLI::Option* json = command->add_flag("--json")->description("Print JSON");
  const CLI::Option* markdown = command->add_flag("--markdown")
                                    ->description("Print the Markdown table of the settings reference")
                                    ->excludes(json);
  commands[command] = [=] {
    return tools::show_settings(*dialect, *json       ? EnvFormat::json
                                          : *markdown ? EnvFormat::markdown
                                                      : EnvFormat::text);
  };
}

void add_explain(CLI::App& app, tools::Commands& commands) {
  CLI::App* command =
      app.add_subcommand("explain", "Show the schedule that a call would get on a cluster, and why");
  commands[command] = [explain = std::make_shared<tools::Explain>(*command)] { return explain->run(); };
}

int run_rankfold(int argc, char** argv) {
  CLI::App app("Collective communication on ordinary Linux hosts", "rankfold");
  app.set_version_flag("--version", rankfold_version());
  app.require_subcommand(1);
  tools::Commands commands;
  add_bench(app, commands);
  add_env(app, commands);
  add_explain(app, commands);
  tools::add_analysis_commands(app, commands);
  tools::add_diagnosis_commands(app, commands);
  const std::optional<int> status = parse_arguments(app, argc, argv);
  return status ? *status : commands.at(app.get_subcommands().front())();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string program = std::filesystem::path(argv[0]).filename();
  for (const results::TestInfo& test : results::get_tests()) {
    const std::string name(test.name);
    if (test.is_in_hccl_test && program == name + "_test") return run_hccl_test(name, argc, argv);
    if (test.is_in_nccl_tests && program == name + "_perf") return bench::run_perf(test, argc, argv);
  }
  return run_rankfold(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return EXIT_FAILURE;
}
