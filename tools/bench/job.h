// Job startup and collective helpers shared by bench, tune and the *_perf programs.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "rankfold/rankfold.hpp"
#include "results/run.h"

namespace rankfold::bench {

using Clock = std::chrono::steady_clock;

inline double get_elapsed_us(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

// Runs `body` on the launcher's ranks or, without a launcher, on `local_ranks` new ones.
int run_job(std::optional<int> local_ranks, rankfold_dialect dialect,
            const std::function<int(const Comm&)>& body);

// Returns the index of this rank among the ranks of its host.
int get_local_rank(const Comm& comm);
// True if this rank uses transport `name` for any peer.
bool uses_transport(const Comm& comm, std::string_view name);

// all_gather_value(), all_reduce_value() and describe_job() are collective over `comm`.
template <class T>
std::vector<T> all_gather_value(const Comm& comm, const T& local_value) {
  static_assert(std::is_trivially_copyable_v<T>);
  std::vector<T> values(comm.size());
  check(rankfold_all_gather(&local_value, values.data(), sizeof local_value, RANKFOLD_UINT8, comm.get(),
                            nullptr));
  return values;
}

template <class T>
T all_reduce_value(const Comm& comm, rankfold_op op, T local_value) {
  comm.all_reduce(std::span(&local_value, 1), std::span(&local_value, 1), op);
  return local_value;
}

// Returns a Run with the ranks, hosts and transports of `comm`, and no rows.
results::Run describe_job(const Comm& comm);

// "4 rank(s) on 2 host(s), over shm+tcp"
std::string format_job(const results::Run& run);

}  // namespace rankfold::bench
