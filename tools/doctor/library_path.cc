// Checks which libhccl and libnccl the dynamic loader would select, without loading them.
#include <dlfcn.h>

#include <algorithm>
#include <format>
#include <sstream>

#include "doctor/host_checks.h"

namespace rankfold::tools::doctor {
namespace {

struct Library {
  const char* stem;
  const char* file;
  const char* directory;  // Relative to Rankfold's install prefix.
  const char* option;     // The set_env.sh option that selects it.
};

struct Candidate {
  Path file;
  const char* source;
};

Path get_install_prefix() {
  Dl_info library{};
  dladdr(rankfold_version(), &library);  // The version string is stored in librankfold.
  return std::filesystem::weakly_canonical(library.dli_fname).parent_path().parent_path();
}

std::vector<std::string> split_path_variable(const char* name, char other_separator) {
  std::string list = get_variable(name);
  std::ranges::replace(list, other_separator, ':');
  std::istringstream text(list);
  std::vector<std::string> items;
  for (std::string item; std::getline(text, item, ':');) items.push_back(item);
  return items;
}

std::vector<Candidate> find_in_search_order(const Library& library) {
  std::vector<Candidate> candidates;
  for (const Path file : split_path_variable("LD_PRELOAD", ' ')) {
    if (file.filename().string().starts_with(std::string(library.stem) + ".so"))
      candidates.push_back({file, "LD_PRELOAD"});
  }
  for (const Path directory : split_path_variable("LD_LIBRARY_PATH", ';')) {
    if (path_exists(directory / library.file))
      candidates.push_back({directory / library.file, "LD_LIBRARY_PATH"});
  }
  return candidates;
}

}  // namespace

void check_library_path(const HostInfo& /*host*/, Findings& findings) {
  Check check(findings, "library_path");
  const Path prefix = get_install_prefix();
  for (const Library& library : {Library{"libhccl", "libhccl.so", "lib/rankfold/hccl/lib64", "--hccl"},
                                 Library{"libnccl", "libnccl.so.2", "lib/rankfold/nccl/lib", "--nccl"}}) {
    const Path rankfold_library = prefix / library.directory / library.file;
    const auto is_rankfold_library = [&](const Candidate& candidate) {
      std::error_code ignored_error;
      return std::filesystem::equivalent(candidate.file, rankfold_library, ignored_error);
    };
    const std::vector<Candidate> candidates = find_in_search_order(library);
    if (candidates.empty() || is_rankfold_library(candidates[0])) continue;
    // Rankfold's library is on the search path only if the user requested it.
    const bool is_requested = std::ranges::any_of(candidates, is_rankfold_library);
    const bool is_preloaded = candidates[0].source == std::string_view("LD_PRELOAD");
    check.add(is_requested ? Severity::fault : Severity::note,
              std::format("programs load a {} that is not from this Rankfold installation", library.stem),
              std::format("{} gives {}{}", candidates[0].source, candidates[0].file.string(),
                          is_requested ? " before " + rankfold_library.string() : ""),
              std::format("{}source {} {}", is_preloaded ? "unset LD_PRELOAD; " : "",
                          quote_shell_word((prefix / "set_env.sh").string()), library.option));
  }
  check.pass_if_no_findings("no other libhccl or libnccl comes first on the library path");
}

}  // namespace rankfold::tools::doctor
