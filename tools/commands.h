#pragma once

#include <CLI/App.hpp>
#include <functional>
#include <map>

namespace rankfold::tools {

// Maps each subcommand to its handler, which runs after parsing and returns the exit status.
using Commands = std::map<const CLI::App*, std::function<int()>>;

}  // namespace rankfold::tools
