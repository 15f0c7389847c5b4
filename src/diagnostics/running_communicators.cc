#include "diagnostics/running_communicators.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "fault/status_block.h"
#include "util/glob.h"
#include "util/json.h"

namespace rankfold {
namespace {

struct MappedArena {
  Mapping mapping;
  // The processes that have it open. Maps (pid namespace, pid in it) to the pid in this namespace.
  std::map<std::pair<uint64_t, int>, int> pids;
};

std::pair<uint64_t, int> get_namespaced_pid(const std::filesystem::path& process) {
  struct stat info{};
  stat((process / "ns/pid").c_str(), &info);
  std::ifstream status(process / "status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("NSpid:")) return {info.st_ino, parse_int(split(line, '\t').back()).value_or(0)};
  }
  return {info.st_ino, parse_int(process.filename().string()).value_or(0)};
}

std::map<ino_t, MappedArena> find_arenas() {
  std::map<ino_t, MappedArena> arenas;
  for (const std::filesystem::path& process : expand_glob("/proc/[0-9]*")) {
    struct stat info{};
    if (stat(process.c_str(), &info) != 0 || info.st_uid != geteuid()) continue;
    for (const std::filesystem::path& link : expand_glob(process / "fd/*")) {
      std::error_code ignored_error;
      if (!std::filesystem::read_symlink(link, ignored_error).string().starts_with("/memfd:rankfold-segment"))
        continue;
      const UniqueFd file(open(link.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
      if (!file || fstat(file.get(), &info) != 0 || static_cast<size_t>(info.st_size) < kHugePage) continue;
      MappedArena& arena = arenas[info.st_ino];
      if (arena.pids.empty()) arena.mapping = Mapping(file, 0, info.st_size, Mapping::Access::read_only);
      arena.pids[get_namespaced_pid(process)] = std::stoi(process.filename());
    }
  }
  return arenas;
}

// Retries, since the rank may be writing `text` concurrently. Returns null if it is empty.
Json parse_wait_record(const auto& text) {
  for (int attempt = 0; attempt < 3; ++attempt) {
    Json record = Json::parse(std::string(text.view()), nullptr, false);
    if (record.is_object()) return record;
  }
  return nullptr;
}

Json describe_rank(const shm::RankState& state, const MappedArena& arena) {
  const shm::RankIdentity& identity = state.status_block.identity;
  const auto process = arena.pids.find({identity.pid_namespace, identity.pid});
  const bool is_alive = process != arena.pids.end();
  const uint64_t pid_namespace = identity.pid_namespace;
  const bool is_namespace_visible =
      pid_namespace == get_namespaced_pid("/proc/self").first ||
      std::ranges::any_of(arena.pids, [&](const auto& other) { return other.first.first == pid_namespace; });
  Json rank{{"rank", identity.rank},
            {"global_rank", identity.global_rank},
            {"host", identity.host.view()},
            {"pid", is_alive ? process->second : identity.pid},
            {"process", state.has_left                        ? "left"
                        : !is_alive                           ? (is_namespace_visible ? "dead" : "unseen")
                        : is_process_stopped(process->second) ? "stopped"
                                                              : "alive"},
            {"input_bytes", state.input_bytes.load()},
            {"collectives", 0},
            {"transfers", state.transfer_count.load()},
            {"collective", ""},
            {"transfer", ""},
            {"waits", Json::array()}};
  for (const SequencedCall& call : read_recorded_calls(state)) {
    const bool is_transfer = is_point_to_point(call.signature.collective);
    rank[is_transfer ? "transfer" : "collective"] = to_string(call);
    if (!is_transfer) rank["collectives"] = call.sequence_number;
  }
  for (const shm::StatusBlock::WaitRecord& wait : state.status_block.waits) {
    if (Json record = parse_wait_record(wait.text); !record.is_null())
      rank["waits"].push_back(std::move(record));
  }
  return rank;
}

// Returns null during bootstrap and after all ranks have left. `mapped_bytes` counts from `header`.
Json describe_communicator(const shm::SegmentHeader& header, size_t mapped_bytes, const MappedArena& arena) {
  if (header.allocation.reference_count <= 0) return nullptr;
  const size_t count =
      std::min<size_t>(header.allocation.rank_count, (mapped_bytes - sizeof header) / sizeof(shm::RankState));
  Json communicator;
  for (const shm::RankState& state : std::span(reinterpret_cast<const shm::RankState*>(&header + 1), count)) {
    if (!state.status_block.has_identity) continue;
    communicator["id"] = state.status_block.identity.id.view();
    if (!communicator.contains("name")) communicator["name"] = state.status_block.identity.name.view();
    communicator["size"] = state.status_block.identity.size;
    communicator["failure"] =
        header.error_state.state == shm::SharedErrorState::written ? header.error_state.message.view() : "";
    communicator["ranks"].push_back(describe_rank(state, arena));
  }
  return communicator;
}

}  // namespace

Json list_running_communicators() {
  Json communicators = Json::array();
  std::set<int> unreadable_pids;
  for (const auto& [inode, arena] : find_arenas()) {
    const auto& arena_header = *reinterpret_cast<const shm::Arena::ArenaHeader*>(arena.mapping.data());
    if (arena_header.layout_version != shm::kLayoutVersion) {
      for (const auto& [namespaced_pid, pid] : arena.pids) unreadable_pids.insert(pid);
      continue;
    }
    // A segment that is being allocated has no length yet, and is all zeros.
    for (size_t offset = arena_header.bytes; offset + kHugePage <= arena.mapping.size();) {
      const auto& header = *reinterpret_cast<const shm::SegmentHeader*>(arena.mapping.data() + offset);
      if (Json communicator = describe_communicator(header, arena.mapping.size() - offset, arena);
          !communicator.is_null()) {
        communicator["segment"] = inode;
        communicators.push_back(std::move(communicator));
      }
      offset += std::max<size_t>(header.allocation.bytes, kHugePage);
    }
  }
  return {{"format", "rankfold-running"},
          {"version", 1},
          {"seconds", Seconds(Clock::now().time_since_epoch()).count()},
          {"communicators", communicators},
          {"unreadable_pids", unreadable_pids}};
}

}  // namespace rankfold
