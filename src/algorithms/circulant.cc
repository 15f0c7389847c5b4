// Circulant all-gathers: all ranks run the same steps, rotated by their rank. Each sends size - 1 blocks.
#include <bit>

#include "algorithms/algorithms.h"
#include "algorithms/all_gather_builder.h"

namespace rankfold {
namespace {

// Each rank r sends block r + `offset` to rank r + `distance`.
void add_shift(AllGatherBuilder& builder, const ScheduleParams& params, int distance, int offset) {
  builder.send(params.rank + distance, params.rank + offset);
  builder.receive(params.rank - distance, params.rank - distance + offset);
}

// One binomial tree per block. The longest hop comes first, so most data travels between neighbors.
Schedule make_binomial_trees(const ScheduleParams& params, int direction) {
  AllGatherBuilder builder(params);
  for (int hop = static_cast<int>(std::bit_ceil<unsigned>(params.size)) / 2; hop > 0; hop /= 2) {
    for (int offset = 0; offset + hop < params.size; offset += 2 * hop)
      add_shift(builder, params, direction * hop, -direction * offset);
    builder.end_round();
  }
  return builder.finish();
}

}  // namespace

// size - 1 rounds, each sending to the next rank.
Schedule ring_all_gather(const ScheduleParams& params) {
  AllGatherBuilder builder(params);
  for (int round = 0; round + 1 < params.size; ++round) {
    add_shift(builder, params, 1, -round);
    builder.end_round();
  }
  return builder.finish();
}

// ceil(log2 size) rounds for any size. HCCL's NHR and NCCL's PAT are mirror images.
Schedule nhr_all_gather(const ScheduleParams& params) { return make_binomial_trees(params, 1); }
Schedule pat_all_gather(const ScheduleParams& params) { return make_binomial_trees(params, -1); }

// ceil(log2 size) rounds of adjacent blocks: Bruck's scheme with the halved distances of Traeff (2024).
Schedule bruck_all_gather(const ScheduleParams& params) {
  std::vector<int> block_counts{params.size};
  while (block_counts.back() > 1) block_counts.push_back((block_counts.back() + 1) / 2);
  AllGatherBuilder builder(params);
  for (size_t next = block_counts.size() - 1; next > 0; --next) {
    for (int offset = 0; offset < block_counts[next - 1] - block_counts[next]; ++offset)
      add_shift(builder, params, -block_counts[next], offset);
    builder.end_round();
  }
  return builder.finish();
}

}  // namespace rankfold
