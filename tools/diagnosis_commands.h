#pragma once

#include "commands.h"

namespace rankfold::tools {

// Adds the subcommands doctor, status and trace to `app`, and their handlers to `commands`.
void add_diagnosis_commands(CLI::App& app, Commands& commands);

}  // namespace rankfold::tools
