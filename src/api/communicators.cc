#include <algorithm>
#include <cmath>

#include "api/arguments.h"
#include "api/boundary.h"
#include "bootstrap/launchers/launcher.h"
#include "comm/lifecycle.h"
#include "fault/explanations.h"
#include "stream/group.h"

using namespace rankfold;

namespace {

// Stores the result of `create` in `*comm`, or null if it throws.
rankfold_status create_handle(rankfold_comm** comm, auto create) {
  return translate_errors([&] {
    require_non_null(comm, "comm") = nullptr;
    *comm = to_handle(create());
  });
}

// Returns the `count` ranks of `parent` in the C array parameter `name`.
std::vector<int> read_rank_list(const int* ranks, int count, const char* name, const Communicator& parent) {
  if (count == 0) return {};
  std::vector<int> list(&require_non_null(ranks, name), ranks + count);
  for (int index = 0; index < count; ++index) {
    if (list[index] < 0 || list[index] >= parent.size())
      throw Error(RANKFOLD_INVALID_ARGUMENT,
                  format_rank_range_error(std::format("{}[{}]", name, index), list[index], parent));
  }
  return list;
}

}  // namespace

rankfold_status rankfold_unique_id_create(rankfold_unique_id* id, const rankfold_config* config) {
  return translate_errors([&] {
    require_non_null(id, "id");
    *id = UniqueId::create(load_validated_settings(config)).serialize();
  });
}

rankfold_status rankfold_comm_create(rankfold_comm** comm, const rankfold_unique_id* id, int rank, int size,
                                     const rankfold_config* config) {
  return create_handle(comm,
                       [&] { return create_communicator(require_non_null(id, "id"), rank, size, config); });
}

rankfold_status rankfold_comm_create_from_environment(rankfold_comm** comm, const rankfold_config* config) {
  return create_handle(comm, [&] { return create_from_environment(config); });
}

const char* rankfold_launcher() { return get_launcher_name(); }

rankfold_status rankfold_comm_create_from_rank_table(rankfold_comm** comm, const char* path, int rank,
                                                     const rankfold_config* config) {
  return create_handle(comm,
                       [&] { return create_from_rank_table(&require_non_null(path, "path"), rank, config); });
}

rankfold_status rankfold_comm_split(rankfold_comm** comm, rankfold_comm* parent, int color, int key,
                                    const rankfold_config* config) {
  return create_handle(comm, [&] {
    Communicator& communicator = get_communicator(parent);
    if (Group::is_open()) throw_invalid_argument("a split can't be part of a group; end the group first");
    return split_communicator(communicator, color, key, config);
  });
}

rankfold_status rankfold_comm_subset(rankfold_comm** comm, rankfold_comm* parent, const int* ranks, int size,
                                     uint64_t tag, const rankfold_config* config) {
  return create_handle(comm, [&] {
    Communicator& communicator = get_communicator(parent);
    if (size < 1 || size > communicator.size()) {
      throw_invalid_argument("size={} is out of range [1, {}] for a subset of communicator {}", size,
                             communicator.size(), communicator.name());
    }
    const std::vector<int> rank_list = read_rank_list(ranks, size, "ranks", communicator);
    std::vector<bool> is_listed(communicator.size());
    for (const int rank : rank_list) {
      if (is_listed[rank]) throw_invalid_argument("`ranks` contains rank {} twice", rank);
      is_listed[rank] = true;
    }
    return create_subset(communicator, rank_list, tag, config);
  });
}

rankfold_status rankfold_comm_shrink(rankfold_comm** comm, rankfold_comm* parent, const int* excluded_ranks,
                                     int excluded_count, const rankfold_config* config) {
  return create_handle(comm, [&] {
    Communicator& communicator = get_communicator(parent);
    if (excluded_count < 0)
      throw_invalid_argument("excluded_count={} is negative; exclude 0 or more ranks", excluded_count);
    const std::vector<int> excluded_list =
        read_rank_list(excluded_ranks, excluded_count, "excluded_ranks", communicator);
    if (std::ranges::contains(excluded_list, communicator.rank())) {
      throw_invalid_argument("cannot exclude rank {}, which is the calling rank; list only other ranks",
                             communicator.rank());
    }
    return shrink_communicator(communicator, excluded_list, config);
  });
}

int rankfold_comm_global_rank(const rankfold_comm* comm, int rank) {
  return is_valid_rank(comm, rank) ? from_handle(comm)->get_global_rank(rank) : -1;
}

rankfold_status rankfold_comm_destroy(rankfold_comm* comm) {
  return translate_errors([&] {
    if (comm != nullptr) destroy_communicator(from_handle(comm));
  });
}

rankfold_status rankfold_comm_abort(rankfold_comm* comm) {
  return translate_errors([&] { get_communicator(comm).abort(); });
}

rankfold_status rankfold_comm_set_timeout(rankfold_comm* comm, double timeout_seconds) {
  return translate_errors([&] {
    check_timeout(timeout_seconds);
    get_communicator(comm).set_timeout(timeout_seconds);
  });
}

double rankfold_comm_timeout(const rankfold_comm* comm) {
  return comm != nullptr ? from_handle(comm)->watchdog_config().timeout.load() : -1;
}

rankfold_status rankfold_comm_explain_wait(rankfold_comm* comm, const char** message, int* is_absent) {
  return translate_errors([&] {
    FailureDetector& detector = get_communicator(comm).failure_detector();
    const SequencedCall latest = detector.get_latest_collective(detector.rank());
    detector.query_all_peers();
    require_non_null(message, "message") =
        store_string(latest.sequence_number == 0 ? "this rank has made no collective call"
                                                 : explain_delay(detector, latest, {}),
                     "wait");
    for (int rank = 0; is_absent != nullptr && rank < detector.size(); ++rank)
      is_absent[rank] = detector.has_started(rank, latest) ? 0 : 1;
  });
}

rankfold_status rankfold_comm_status(rankfold_comm* comm) {
  return translate_errors([&] { get_communicator(comm).error_state().throw_if_failed(); });
}

int rankfold_comm_rank(const rankfold_comm* comm) { return comm != nullptr ? from_handle(comm)->rank() : -1; }

int rankfold_comm_size(const rankfold_comm* comm) { return comm != nullptr ? from_handle(comm)->size() : -1; }

const char* rankfold_comm_name(const rankfold_comm* comm) {
  return comm != nullptr ? from_handle(comm)->name().c_str() : "";
}

const char* rankfold_comm_transport(const rankfold_comm* comm, int peer) {
  return is_valid_rank(comm, peer) ? from_handle(comm)->get_transport_name(peer) : "";
}

rankfold_status rankfold_comm_traffic(const rankfold_comm* comm, rankfold_traffic* traffic) {
  return translate_errors(
      [&] { require_non_null(traffic, "traffic") = get_communicator(comm).get_traffic(); });
}

rankfold_status rankfold_comm_cluster(const rankfold_comm* comm, rankfold_cluster* cluster) {
  return translate_errors([&] {
    const Planner& planner = get_communicator(comm).planner();
    require_non_null(cluster, "cluster") = {planner.topology().host_count(),
                                            planner.topology().max_ranks_per_host(),
                                            planner.network().latency, planner.network().bytes_per_second};
  });
}

rankfold_status rankfold_op_create_premul_sum(rankfold_op* op, double factor, rankfold_comm* comm) {
  return translate_errors([&] {
    const bool is_integer = factor == std::trunc(factor) && std::abs(factor) < 0x1p63;
    require_non_null(op, "op") = get_communicator(comm).create_premul_op(
        {factor, is_integer ? std::optional(static_cast<int64_t>(factor)) : std::nullopt});
  });
}

rankfold_status rankfold_op_create_premul_sum_int64(rankfold_op* op, int64_t factor, rankfold_comm* comm) {
  return translate_errors([&] {
    require_non_null(op, "op") =
        get_communicator(comm).create_premul_op({static_cast<double>(factor), factor});
  });
}

rankfold_status rankfold_op_destroy(rankfold_op op, rankfold_comm* comm) {
  return translate_errors([&] { get_communicator(comm).destroy_premul_op(op); });
}
