// Creates and destroys communicators. `config` may be null; a child then inherits its parent's settings.
#pragma once

#include "comm/communicator.h"

namespace rankfold {

std::unique_ptr<Communicator> create_communicator(const rankfold_unique_id& id, int rank, int size,
                                                  const rankfold_config* config);
std::unique_ptr<Communicator> create_from_environment(const rankfold_config* config);
std::unique_ptr<Communicator> create_from_rank_table(const char* path, int rank,
                                                     const rankfold_config* config);

// All ranks of `parent` call it. Returns null if `color` is negative.
std::unique_ptr<Communicator> split_communicator(Communicator& parent, int color, int key,
                                                 const rankfold_config* config);
// Only `ranks` call it. They must be distinct, and include this rank.
std::unique_ptr<Communicator> create_subset(Communicator& parent, const std::vector<int>& ranks, uint64_t tag,
                                            const rankfold_config* config);
// A child of the healthy ranks that are not in `excluded_ranks`. Retries if one of them is lost meanwhile.
//
// It needs no consensus protocol: the set of healthy ranks only shrinks, so all survivors converge on the
// same list, and only ranks with the same list can join each other.
std::unique_ptr<Communicator> shrink_communicator(Communicator& parent, std::span<const int> excluded_ranks,
                                                  const rankfold_config* config);

// Deletes `communicator`, or throws RANKFOLD_BUSY if it has unfinished calls.
void destroy_communicator(Communicator* communicator);

}  // namespace rankfold
