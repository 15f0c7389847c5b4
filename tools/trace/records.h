// Per-rank trace files. Times are in nanoseconds, on each rank's local clock until align_clocks() converts
// them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace rankfold::tools::trace {

inline constexpr int kNoRank = -1;
inline constexpr int kAllRanks = -2;

struct CallDescriptor {
  std::string call;
  std::string collective;
  std::string algorithm;
  int peer = kNoRank;           // Set for send and recv only.
  int required_rank = kNoRank;  // The rank that must start the call before it can end, or kAllRanks.
  std::vector<std::string> steps{};
};

struct Call {
  enum class Outcome : uint8_t { unfinished, done, failed };
  uint64_t number = 0;
  uint64_t bytes = 0;
  int64_t start = 0;
  int64_t end = 0;
  uint32_t descriptor = 0;
  Outcome outcome = Outcome::unfinished;
  int waited_for = kNoRank;
  int64_t waited = 0;
};

struct Step {
  uint32_t call;
  uint32_t index;
  int64_t start;
  int64_t end;
  uint64_t bytes;
};

// One rank's file for one communicator.
struct RankTrace {
  std::string id;
  std::string name;
  int size = 0;
  int rank = 0;
  int global_rank = 0;
  std::string host;
  int pid = 0;
  std::string clock;
  int64_t wall_clock_offset = 0;  // Wall clock minus local clock.
  bool is_truncated = false;
  std::vector<CallDescriptor> descriptors;
  std::vector<Call> calls;
  std::vector<Step> steps;
};

// One rank's record of a call. A MatchedCall has one for each rank that traced the call.
struct RankCall {
  RankTrace* trace;
  Call* call;
  const CallDescriptor& descriptor() const { return trace->descriptors[call->descriptor]; }
};
using MatchedCall = std::vector<RankCall>;

// Returns the sorted *.rftrace files under `directory`, recursively.
std::vector<std::filesystem::path> find_trace_files(const std::filesystem::path& directory);
// Returns the traces sorted by global rank. Throws on a corrupt file or a duplicate rank.
std::vector<RankTrace> read_traces(const std::vector<std::filesystem::path>& files);
std::vector<MatchedCall> match_calls(std::vector<RankTrace>& traces);

}  // namespace rankfold::tools::trace
