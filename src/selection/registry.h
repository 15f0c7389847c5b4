// The table of all algorithms.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/types.h"
#include "schedule/schedule.h"

namespace rankfold {

// The inputs to the selection of a flat algorithm. They must be equal on all ranks.
struct SelectionContext {
  size_t bytes = 0;  // Of the vector or of one block, weighted by the work per byte; 0 for variable counts.
  int rank_count = 1;
  int group_count = 1;  // Groups of ranks that share a last-level cache or a NUMA node.
  bool is_oversubscribed = false;
};

enum class AlgorithmScope : uint8_t {
  flat,        // Runs directly on the ranks.
  inter_host,  // Treats each host as one rank; make_hierarchical_schedule() maps it to the host's ranks.
};

struct Algorithm {
  using Generator = Schedule (*)(const ScheduleParams&);

  bool supports(Collective collective) const;
  Schedule generate(Collective collective, const ScheduleParams& params) const;

  std::string_view name;
  AlgorithmScope scope;
  std::string_view aliases{};  // Separated by spaces.

  // An inter-host algorithm derives the collectives that it omits from its all-gather or its broadcast.
  Generator all_reduce = nullptr;
  Generator reduce = nullptr;
  Generator broadcast = nullptr;
  Generator all_gather = nullptr;
  Generator reduce_scatter = nullptr;
  Generator all_to_all = nullptr;
  Generator gather = nullptr;
  Generator scatter = nullptr;
  Generator barrier = nullptr;
  Generator send = nullptr;
  Generator recv = nullptr;

  // Flat only: whether it may be selected automatically. Null: always.
  bool (*is_applicable)(Collective, const SelectionContext&) = nullptr;

  // Inter-host only. Each host's partial sum goes directly into the final sum. All such algorithms give
  // bitwise identical results.
  bool sums_in_one_hop = false;
  // Inter-host only. The ranks of a host form a chain instead of a star.
  bool chains_inside_hosts = false;
  // Inter-host only. The cost model may select it. The others are never faster in the model, and run on
  // request.
  bool is_automatic = false;
};

// The algorithms of `scope`, in order of preference.
std::span<const Algorithm> get_algorithms(AlgorithmScope scope);

bool has_inter_host_algorithm(Collective collective);

// The names of the algorithms that can run `collective` on `host_count` hosts.
std::vector<std::string_view> get_algorithm_names(Collective collective, int host_count);

// The flat algorithm named `forced_name` if it supports `collective`, otherwise the first applicable one.
const Algorithm& select_flat_algorithm(Collective collective, const SelectionContext& context,
                                       std::string_view forced_name);

// Throws unless `name` is "auto" or the name of a flat algorithm.
void check_algorithm_name(std::string_view name);

}  // namespace rankfold
