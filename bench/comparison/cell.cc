#include "cell.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace comparison {

using enum Collective;
using rankfold::bench::Pattern;

size_t CellSpec::get_buffer_bytes(int rank_count) const {
  return bytes + (std::max<size_t>(rank_count, kCallsInFlight) + skew) * sizeof(double);
}

Cell::Cell(const CellSpec& spec, RankInfo rank_info, Buffers buffers)
    : CellSpec(spec), RankInfo(rank_info), element_bytes(rankfold_type_size(type)) {
  is_in_place = is_in_place || is_any_of(broadcast);
  const bool has_input_blocks = is_any_of(reduce_scatter, scatter, all_to_all);
  const bool has_output_blocks = is_any_of(all_gather, gather, all_to_all);
  const bool has_blocks = has_input_blocks || has_output_blocks;
  const size_t block_count = has_blocks ? rank_count : is_any_of(in_flight) ? kCallsInFlight : 1;
  count = is_any_of(barrier, split)
              ? 0
              : (bytes + block_count * element_bytes - 1) / (block_count * element_bytes);
  counts = get_counts(rank);
  displacements.resize(rank_count);
  std::exclusive_scan(counts.begin(), counts.end(), displacements.begin(), 0UZ);
  mpi_counts.assign_range(counts);
  mpi_displacements.assign_range(displacements);
  const size_t total_count = has_blocks ? displacements.back() + counts.back() : block_count * count;

  input = buffers.input + skew * element_bytes;
  output = is_in_place ? input : buffers.output + skew * element_bytes;
  if (is_in_place && has_input_blocks != has_output_blocks)
    (has_input_blocks ? output : input) += displacements[rank] * element_bytes;
  if (rank == 0 || !is_any_of(broadcast, scatter))
    input_count_ = has_output_blocks && !has_input_blocks ? counts[rank] : total_count;

  const bool is_reduction = is_any_of(all_reduce, reduce, reduce_scatter, in_flight);
  for (int source = 0; source < rank_count; ++source)
    patterns_.push_back(
        Pattern::make_input(type, is_reduction ? std::optional(op) : std::nullopt, source, rank_count));
  if (is_reduction) patterns_.push_back(Pattern::make_reduction(type, op, rank_count));
  if (rank != 0 && is_any_of(reduce, gather)) return;
  if (!has_output_blocks) {
    const int pattern_index = is_reduction ? rank_count : is_any_of(send_recv) ? get_previous_rank() : 0;
    expected_ranges_.push_back({0, has_input_blocks ? counts[rank] : total_count, pattern_index,
                                has_input_blocks ? displacements[rank] : 0});
    return;
  }
  for (int source = 0; source < rank_count; ++source) {
    const std::vector<size_t> source_counts = get_counts(source);
    expected_ranges_.push_back(
        {displacements[source], counts[source], source,
         has_input_blocks ? std::reduce(source_counts.begin(), source_counts.begin() + rank) : 0});
  }
}

void Cell::write_input(size_t iteration) const {
  patterns_[rank].fill({input, input_count_ * element_bytes}, iteration);
}

bool Cell::is_output_correct(size_t iteration) const {
  return std::ranges::all_of(expected_ranges_, [&](const ExpectedRange& range) {
    return patterns_[range.pattern_index]
               .compare(get_output_bytes(range), range.pattern_offset + iteration)
               .count == 0;
  });
}

void Cell::read_output() const {
  for (const ExpectedRange& range : expected_ranges_) {
    const volatile std::byte* const data = get_output_bytes(range).data();
    for (size_t offset = 0; offset < range.count * element_bytes; offset += 64) {
      [[maybe_unused]] const std::byte value = data[offset];
    }
  }
}

void Cell::copy_locally() const {
  for (const ExpectedRange& range : expected_ranges_) {
    const std::span<std::byte> destination = get_output_bytes(range);
    if (is_in_place) {
      // The root of a broadcast has nothing to write, so it can take over a share of the others' copies.
      const size_t root_bytes = is_any_of(broadcast) ? destination.size() / rank_count : 0;
      std::memset(destination.data(), 0, destination.size() - root_bytes);
    } else {
      std::memcpy(destination.data(), input + (is_any_of(all_to_all) ? range.offset * element_bytes : 0),
                  destination.size());
    }
  }
}

std::span<std::byte> Cell::get_output_bytes(const ExpectedRange& range) const {
  return {output + range.offset * element_bytes, range.count * element_bytes};
}

// Variable counts grow linearly with the block index. In an all-to-all they are symmetric for each rank pair.
std::vector<size_t> Cell::get_counts(int owner_rank) const {
  std::vector<size_t> block_counts(rank_count, count);
  const int rotation = is_any_of(all_to_all) ? owner_rank : 0;
  for (int block = 0; has_variable_counts && block < rank_count; ++block)
    block_counts[block] = 2 * count * (1 + (block + rotation) % rank_count) / (rank_count + 1);
  return block_counts;
}

}  // namespace comparison
