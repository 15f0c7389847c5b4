#include "bootstrap/launchers/launcher.h"

#include <array>
#include <atomic>

#include "util/error.h"
#include "util/text.h"

namespace rankfold {
namespace {

bool is_env_set(std::string_view variable) { return !get_env(variable).empty(); }

struct LauncherKind {
  const char* name;
  bool (*is_present)();
  std::unique_ptr<Launcher> (*connect)(Clock::time_point);  // Null if it has no key-value store.
  std::string_view rank_variable;
  std::string_view size_variable;
};

// Innermost first: torchrun often runs under srun or mpirun, and mpirun in a Slurm step.
constexpr auto kLauncherKinds = std::to_array<LauncherKind>({
    {"torchrun", [] { return to_lower(get_env("TORCHELASTIC_USE_AGENT_STORE")) == "true"; },
     connect_to_torch_store, "RANK", "WORLD_SIZE"},
    {"torchrun", [] { return is_env_set("TORCHELASTIC_RUN_ID"); }, nullptr, "RANK", "WORLD_SIZE"},
    {"PMI", [] { return is_env_set("PMI_FD"); }, connect_to_pmi, "PMI_RANK", "PMI_SIZE"},
    {"PMIx", [] { return is_env_set("PMIX_RANK"); }, connect_to_pmix, "PMIX_RANK", ""},
    {"RANK and WORLD_SIZE", [] { return is_env_set("RANK") && is_env_set("WORLD_SIZE"); }, nullptr, "RANK",
     "WORLD_SIZE"},
    {"Open MPI", [] { return is_env_set("OMPI_COMM_WORLD_SIZE"); }, nullptr, "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE"},
    {"PMI", [] { return is_env_set("PMI_SIZE") || is_env_set("PMI_PORT"); }, nullptr, "PMI_RANK", "PMI_SIZE"},
    {"Slurm", [] { return is_env_set("SLURM_STEP_NUM_TASKS") && get_env("SLURM_STEP_NUM_TASKS") != "1"; },
     nullptr, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
});

const LauncherKind* detect_launcher() {
  for (const LauncherKind& kind : kLauncherKinds) {
    if (kind.is_present()) return &kind;
  }
  return nullptr;
}

// torchrun and Slurm are exempt: they nest with other launchers, and number ranks differently.
void check_for_conflicts(const LauncherKind& selected) {
  for (const LauncherKind& other : kLauncherKinds) {
    if (std::string_view(selected.name) == "torchrun" || std::string_view(other.name) == "Slurm" ||
        !other.is_present())
      continue;
    for (const auto variable : {&LauncherKind::rank_variable, &LauncherKind::size_variable}) {
      const std::string_view selected_value = get_env(selected.*variable);
      const std::string_view other_value = get_env(other.*variable);
      if (!selected_value.empty() && !other_value.empty() && selected_value != other_value) {
        throw_invalid_argument("two launchers disagree: {}={} but {}={}; unset the stale one",
                               selected.*variable, selected_value, other.*variable, other_value);
      }
    }
  }
}

Launch make_launch_without_store(const LauncherKind& kind, const Settings& settings) {
  const int rank = get_launcher_int(kind.rank_variable);
  const int size = get_launcher_int(kind.size_variable);
  if (size == 1) return {{Secret::generate()}, rank, size};
  if (!settings.rendezvous_address.empty()) return {UniqueId::create(settings), rank, size};
  if (!is_env_set("MASTER_ADDR")) {
    throw_invalid_argument(
        "{}={} shows a job of several ranks, but its launcher ({}) gives them no way to find each other. Use "
        "mpirun, srun --mpi=pmi2 or torchrun, or set RANKFOLD_COMM_ID=HOST:PORT to a free port of rank 0's "
        "host",
        kind.size_variable, size, kind.name);
  }
  return {UniqueId::make_for_address(std::string(get_env("MASTER_ADDR")), get_master_port(), settings), rank,
          size};
}

// On an error it returns a placeholder to broadcast, so that the other ranks do not wait for the id.
std::string create_hex_unique_id(const Settings& settings) try {
  return UniqueId::create(settings).format_hex();
} catch (const Error&) {
  return "failed";
}

}  // namespace

int get_launcher_int(std::string_view variable) {
  const std::optional<int> number = parse_int(get_env(variable));
  if (!number)
    throw_invalid_argument("the launcher's {} is \"{}\", but must be an integer", variable,
                           get_env(variable));
  return *number;
}

uint16_t get_master_port() {
  const int port = get_launcher_int("MASTER_PORT");
  if (port < 1 || port > 65535) throw_invalid_argument("MASTER_PORT={} is out of range [1, 65535]", port);
  return static_cast<uint16_t>(port);
}

const char* get_launcher_name() { return detect_launcher() != nullptr ? detect_launcher()->name : nullptr; }

std::string Launcher::broadcast(const std::string& text) {
  if (rank == 0) put("rankfold-id", text);
  fence();
  return get(0, "rankfold-id");
}

std::pair<int, int> get_launcher_rank_and_size() {
  if (detect_launcher() == nullptr) return {0, 1};
  const int rank = get_launcher_int(detect_launcher()->rank_variable);
  for (const LauncherKind& kind : kLauncherKinds) {
    if (kind.is_present() && is_env_set(kind.size_variable))
      return {rank, get_launcher_int(kind.size_variable)};
  }
  return {rank, rank + 1};
}

Launch connect_to_launcher(const Settings& settings) {
  const LauncherKind* kind = detect_launcher();
  if (kind == nullptr) return {{Secret::generate()}, 0, 1};
  check_for_conflicts(*kind);
  if (kind->connect == nullptr) return make_launch_without_store(*kind, settings);

  static std::atomic<bool> has_joined{false};
  if (has_joined.exchange(true))
    throw_invalid_argument(
        "this process has joined its launcher's job already; split that communicator instead");
  std::unique_ptr<Launcher> launcher = kind->connect(make_deadline(settings.connect_timeout));
  return {{Secret::generate()}, launcher->rank, launcher->size, std::move(launcher)};
}

Launch get_launch_from_environment(const Settings& settings) {
  Launch launch = connect_to_launcher(settings);
  if (!launch.launcher) return launch;
  std::unique_ptr<Launcher> launcher = std::move(launch.launcher);
  const std::string text = launcher->broadcast(launcher->rank == 0 ? create_hex_unique_id(settings) : "");
  std::optional<UniqueId> unique_id = UniqueId::parse_hex(text);
  if (!unique_id) {
    if (launcher->rank == 0) UniqueId::create(settings);  // Throws the original error.
    throw_error(RANKFOLD_PEER_LOST, "rank 0 could not create a unique id; see its error message");
  }
  return {std::move(*unique_id), launcher->rank, launcher->size, std::move(launcher)};
}

}  // namespace rankfold
