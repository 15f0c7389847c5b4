#pragma once

#include "commands.h"

namespace rankfold::tools {

// Adds the subcommands compare, report and tune to `app`, and their handlers to `commands`.
void add_analysis_commands(CLI::App& app, Commands& commands);

}  // namespace rankfold::tools
