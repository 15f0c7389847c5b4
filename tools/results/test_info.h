// Static properties of the benchmark tests.
#pragma once

#include <span>
#include <string_view>

namespace rankfold::results {

enum class Test {
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  all_gatherv,
  reduce_scatter,
  reduce_scatterv,
  scatter,
  alltoall,
  alltoallv,
  alltoallvc,
  gather,
  sendrecv,
  hypercube,
};

struct TestInfo {
  Test test;
  std::string_view name;
  const char* collective;  // Collective name in the C API.
  bool input_has_blocks = false;
  bool output_has_blocks = false;
  bool is_rooted = false;
  bool has_variable_counts = false;  // Uses the _v function, with per-rank counts.
  bool is_in_hccl_test = true;
  bool is_in_nccl_tests = true;

  bool has_blocks() const { return input_has_blocks || output_has_blocks; }
  bool is_all_to_all() const { return input_has_blocks && output_has_blocks; }
  bool is_reduction() const { return name.contains("reduce"); }

  // These factors multiply the size of the larger buffer.
  // Bytes that each rank sends or receives: the bus bandwidth factor of nccl-tests.
  double get_bus_factor(int rank_count) const;
  // Bytes per direction on the busiest host's link, with ranks evenly distributed. For one host, per rank.
  double get_link_factor(int rank_count, int host_count) const;
  // Size of a per-rank memcpy with the same memory traffic as the collective.
  double get_copy_factor(int rank_count) const;
};

std::span<const TestInfo> get_tests();
// Returns nullptr if no test has this `name`.
const TestInfo* find_test(std::string_view name);
// Returns the test with the longest name that is a substring of `text`, or nullptr.
const TestInfo* find_test_named_in(std::string_view text);

}  // namespace rankfold::results
