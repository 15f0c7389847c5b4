#include "results/test_info.h"

#include <algorithm>
#include <array>

namespace rankfold::results {
namespace {

constexpr auto kTests = std::to_array<TestInfo>({
    {.test = Test::all_reduce, .name = "all_reduce", .collective = "all_reduce"},
    {.test = Test::reduce, .name = "reduce", .collective = "reduce", .is_rooted = true},
    {.test = Test::broadcast, .name = "broadcast", .collective = "broadcast", .is_rooted = true},
    {.test = Test::all_gather, .name = "all_gather", .collective = "all_gather", .output_has_blocks = true},
    {.test = Test::all_gatherv,
     .name = "all_gatherv",
     .collective = "all_gather",
     .output_has_blocks = true,
     .has_variable_counts = true,
     .is_in_nccl_tests = false},
    {.test = Test::reduce_scatter,
     .name = "reduce_scatter",
     .collective = "reduce_scatter",
     .input_has_blocks = true},
    {.test = Test::reduce_scatterv,
     .name = "reduce_scatterv",
     .collective = "reduce_scatter",
     .input_has_blocks = true,
     .has_variable_counts = true,
     .is_in_nccl_tests = false},
    {.test = Test::scatter,
     .name = "scatter",
     .collective = "scatter",
     .input_has_blocks = true,
     .is_rooted = true},
    {.test = Test::alltoall,
     .name = "alltoall",
     .collective = "all_to_all",
     .input_has_blocks = true,
     .output_has_blocks = true},
    {.test = Test::alltoallv,
     .name = "alltoallv",
     .collective = "all_to_all",
     .input_has_blocks = true,
     .output_has_blocks = true,
     .has_variable_counts = true},
    {.test = Test::alltoallvc,
     .name = "alltoallvc",
     .collective = "all_to_all",
     .input_has_blocks = true,
     .output_has_blocks = true,
     .has_variable_counts = true,
     .is_in_nccl_tests = false},
    {.test = Test::gather,
     .name = "gather",
     .collective = "gather",
     .output_has_blocks = true,
     .is_rooted = true,
     .is_in_hccl_test = false},
    {.test = Test::sendrecv, .name = "sendrecv", .collective = "send", .is_in_hccl_test = false},
    {.test = Test::hypercube,
     .name = "hypercube",
     .collective = "send",
     .output_has_blocks = true,
     .is_in_hccl_test = false},
});

}  // namespace

std::span<const TestInfo> get_tests() { return kTests; }

const TestInfo* find_test(std::string_view name) {
  const auto* match = std::ranges::find_if(kTests, [&](const TestInfo& row) { return row.name == name; });
  return match != kTests.end() ? match : nullptr;
}

const TestInfo* find_test_named_in(std::string_view text) {
  const TestInfo* match = nullptr;
  for (const TestInfo& row : kTests) {
    if (text.contains(row.name) && (match == nullptr || row.name.size() > match->name.size())) match = &row;
  }
  return match;
}

double TestInfo::get_bus_factor(int rank_count) const {
  const double peer_fraction = (rank_count - 1.0) / rank_count;
  if (test == Test::all_reduce) return 2 * peer_fraction;
  return has_blocks() ? peer_fraction : 1;
}

double TestInfo::get_link_factor(int rank_count, int host_count) const {
  if (host_count <= 1) return get_bus_factor(rank_count);
  return get_bus_factor(host_count) * (is_all_to_all() ? static_cast<double>(rank_count) / host_count : 1);
}

double TestInfo::get_copy_factor(int rank_count) const {
  if (is_rooted && has_blocks()) return 1.0 / rank_count;
  return is_rooted || input_has_blocks != output_has_blocks ? (1 + 1.0 / rank_count) / 2 : 1;
}

}  // namespace rankfold::results
