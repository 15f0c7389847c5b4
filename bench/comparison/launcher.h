// Process startup and the out-of-band broadcast. A program links mpi_launcher.cc or fork_launcher.cc.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

namespace comparison {

class Library;

struct RankInfo {
  int rank;
  int rank_count;
};

// Returns in each of the `rank_count` rank processes.
RankInfo start_ranks(int rank_count);
void finish_rank();

// Copies `data` from rank 0 to all ranks.
void broadcast_bytes(void* data, size_t bytes);

// Returns the MPI library that this program is linked with, or null if there is none.
std::unique_ptr<Library> make_mpi_library();

// Unless `condition` holds, prints `error_message` and exits. The launcher then kills the other ranks.
void require(bool condition, std::string_view error_message);

}  // namespace comparison
