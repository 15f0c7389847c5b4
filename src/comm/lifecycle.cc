#include "comm/lifecycle.h"

#include <algorithm>
#include <format>
#include <thread>

#include "bootstrap/launchers/launcher.h"
#include "bootstrap/rank_table.h"
#include "comm/network_probe.h"
#include "comm/request.h"
#include "util/interruption.h"
#include "util/text.h"

namespace rankfold {
namespace {

using namespace std::chrono_literals;

std::string get_configured_name(const rankfold_config* config) {
  return config != nullptr && config->name != nullptr ? config->name : "";
}

std::unique_ptr<Communicator> create_top_level(const UniqueId& unique_id, int rank, int size,
                                               const Settings& settings, const rankfold_config* config) {
  auto communicator =
      std::make_unique<Communicator>(unique_id, rank, size, settings, get_configured_name(config));
  measure_network(*communicator);
  return communicator;
}

Settings load_child_settings(const Communicator& parent, const rankfold_config* config) {
  Settings settings = config != nullptr ? load_validated_settings(config) : parent.settings();
  settings.global_rank = parent.get_global_rank(parent.rank());
  return settings;
}

// `label` is an input of the child's secret, so it is part of the protocol.
std::unique_ptr<Communicator> create_child(Communicator& parent, const std::vector<int>& ranks,
                                           std::string_view label, const Settings& settings,
                                           const rankfold_config* config) {
  if (!std::ranges::contains(ranks, parent.rank())) {
    throw_invalid_argument("rank {} is not in ranks=[{}]; only the listed ranks may make this call",
                           parent.rank(), join(ranks, ", "));
  }
  return std::make_unique<Communicator>(
      parent, ranks, parent.make_child_id(std::format("{} of {}", label, join(ranks, ","))), settings,
      get_configured_name(config));
}

// Returns true if it removed any.
bool remove_unhealthy_ranks(FailureDetector& detector, std::vector<int>& ranks) {
  detector.query_peer_status(ranks, 2s);
  return std::erase_if(ranks, [&](int rank) { return !detector.is_healthy(rank); }) > 0;
}

}  // namespace

std::unique_ptr<Communicator> create_communicator(const rankfold_unique_id& id, int rank, int size,
                                                  const rankfold_config* config) {
  const Settings settings = load_validated_settings(config);
  return create_top_level(UniqueId::deserialize(id), rank, size, settings, config);
}

std::unique_ptr<Communicator> create_from_environment(const rankfold_config* config) {
  const Settings settings = load_validated_settings(config);
  const Launch launch = get_launch_from_environment(settings);
  auto communicator = create_top_level(launch.unique_id, launch.rank, launch.size, settings, config);
  if (launch.launcher) launch.launcher->finish();
  return communicator;
}

std::unique_ptr<Communicator> create_from_rank_table(const char* path, int rank,
                                                     const rankfold_config* config) {
  const Settings settings = load_validated_settings(config);
  const RankTable table = RankTable::read(path, settings);
  return create_top_level(table.unique_id, rank, table.size, settings, config);
}

std::unique_ptr<Communicator> split_communicator(Communicator& parent, int color, int key,
                                                 const rankfold_config* config) {
  struct SplitEntry {
    int32_t color;
    int32_t key;
  };
  const Settings settings = load_child_settings(parent, config);
  const SplitEntry local_entry{color, key};
  std::vector<SplitEntry> entries(parent.size());
  Request(parent, {.signature = {.count = 2, .collective = Collective::all_gather, .type = RANKFOLD_INT32},
                   .input = reinterpret_cast<const std::byte*>(&local_entry),
                   .output = reinterpret_cast<std::byte*>(entries.data()),
                   .input_bytes = sizeof(SplitEntry),
                   .output_bytes = sizeof(SplitEntry) * entries.size()})
      .run();
  if (color < 0) return nullptr;
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (entries[rank].color == color) ranks.push_back(rank);
  }
  std::ranges::stable_sort(ranks, {}, [&](int rank) { return entries[rank].key; });
  return create_child(parent, ranks, "split", settings, config);
}

std::unique_ptr<Communicator> create_subset(Communicator& parent, const std::vector<int>& ranks, uint64_t tag,
                                            const rankfold_config* config) {
  return create_child(parent, ranks, std::format("subset {}", tag), load_child_settings(parent, config),
                      config);
}

std::unique_ptr<Communicator> shrink_communicator(Communicator& parent, std::span<const int> excluded_ranks,
                                                  const rankfold_config* config) {
  constexpr auto kQueryInterval = 500ms;
  constexpr int kMaxQueriesAfterError = 4;
  const Settings settings = load_child_settings(parent, config);
  FailureDetector& detector = parent.failure_detector();
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (!std::ranges::contains(excluded_ranks, rank)) ranks.push_back(rank);
  }
  remove_unhealthy_ranks(detector, ranks);
  while (true) {
    const std::vector<int> attempted_ranks = ranks;
    Clock::time_point next_query_time = Clock::now() + kQueryInterval;
    try {
      const InterruptScope scope([&] {
        if (is_interrupt_requested()) return true;
        if (Clock::now() < next_query_time) return false;
        const bool has_removed_rank = remove_unhealthy_ranks(detector, ranks);
        next_query_time = Clock::now() + kQueryInterval;
        return has_removed_rank;
      });
      return create_child(parent, attempted_ranks, "survivors", settings, config);
    } catch (const Error& error) {
      // A peer that abandoned this attempt may have detected a lost rank before this rank does.
      const int max_query_count = error.status() == RANKFOLD_PEER_LOST ? kMaxQueriesAfterError : 0;
      for (int query_count = 0; query_count < max_query_count && ranks == attempted_ranks; ++query_count) {
        if (!remove_unhealthy_ranks(detector, ranks)) std::this_thread::sleep_for(kQueryInterval);
      }
      if (ranks == attempted_ranks) throw;
    }
  }
}

void destroy_communicator(Communicator* communicator) {
  // The calls of a failed communicator end as soon as their streams reach them, so they are worth waiting
  // for.
  constexpr double kDrainTimeoutSeconds = 5;
  if (communicator->is_inherited()) return;  // Its threads and connections belong to the parent process.
  FutexEvent unused_event;
  Backoff backoff(make_deadline(communicator->error_state().has_failed() ? kDrainTimeoutSeconds : 0));
  while (!communicator->is_idle()) {
    if (backoff.is_expired()) {
      throw_error(RANKFOLD_BUSY, "{} has unfinished calls; synchronize their streams, or abort it",
                  communicator->name());
    }
    backoff.pause(unused_event, true);
  }
  delete communicator;
}

}  // namespace rankfold
