// A cell is one measured call. This file computes its buffer layout and expected result on one rank.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "bench/pattern.h"
#include "launcher.h"

namespace comparison {

enum class Collective {
  all_reduce,
  reduce,
  broadcast,
  reduce_scatter,
  all_gather,
  all_to_all,
  gather,
  scatter,
  send_recv,
  in_flight,  // kCallsInFlight all-reduces of disjoint blocks, followed by one wait.
  barrier,
  split,  // Creates a communicator, runs a barrier on it and destroys it.
};
inline constexpr std::array kCollectiveNames{"all_reduce", "reduce",     "broadcast", "reduce_scatter",
                                             "all_gather", "all_to_all", "gather",    "scatter",
                                             "send_recv",  "in_flight",  "barrier",   "split"};
inline constexpr size_t kCallsInFlight = 100;

enum class Interface { c, hccl, nccl };
inline constexpr std::array kInterfaceNames{"c", "hccl", "nccl"};
// Indexed by rankfold_type and rankfold_op.
inline constexpr std::array kTypeNames{"int8",   "uint8",   "int16",   "uint16", "int32", "uint32", "int64",
                                       "uint64", "fp8e4m3", "fp8e5m2", "fp16",   "bf16",  "fp32",   "fp64"};
inline constexpr std::array kOpNames{"sum", "prod", "min", "max", "avg", "and", "or", "xor"};

// The parsed form of cells.py's Cell. Rank 0 is the root.
struct CellSpec {
  Collective collective;
  Interface interface;
  rankfold_type type;
  rankfold_op op;
  size_t bytes;  // Of the larger buffer.
  size_t skew;   // Offset of both buffers, in elements.
  bool has_variable_counts;
  bool is_in_place;
  bool times_first_read;

  bool is_any_of(auto... collectives) const { return ((collective == collectives) || ...); }
  // The size that each buffer needs, including `skew` and the rounding of blocks.
  size_t get_buffer_bytes(int rank_count) const;
};

struct Buffers {
  std::byte* input;
  std::byte* output;
};

class Cell : public CellSpec, public RankInfo {
 public:
  Cell(const CellSpec& spec, RankInfo rank_info, Buffers buffers);

  // `iteration` shifts the pattern, so that the result of an earlier call fails the check.
  void write_input(size_t iteration) const;
  bool is_output_correct(size_t iteration) const;
  // Loads one byte of each cache line of the output.
  void read_output() const;
  // A lower bound: writes the bytes that this rank must write, with no other core involved.
  void copy_locally() const;

  int get_next_rank() const { return (rank + 1) % rank_count; }
  int get_previous_rank() const { return (rank + rank_count - 1) % rank_count; }

  size_t element_bytes;
  size_t count;  // Elements per block, if the collective has blocks.
  std::vector<size_t> counts;
  std::vector<size_t> displacements;
  std::vector<int> mpi_counts;
  std::vector<int> mpi_displacements;
  std::byte* input;
  std::byte* output;

 private:
  // Output elements [offset, offset + count) must equal patterns_[pattern_index] from `pattern_offset`.
  struct ExpectedRange {
    size_t offset;
    size_t count;
    int pattern_index;
    size_t pattern_offset;
  };

  std::span<std::byte> get_output_bytes(const ExpectedRange& range) const;
  std::vector<size_t> get_counts(int owner_rank) const;

  size_t input_count_ = 0;
  std::vector<rankfold::bench::Pattern> patterns_;  // Each rank's input, followed by their reduction.
  std::vector<ExpectedRange> expected_ranges_;
};

}  // namespace comparison
