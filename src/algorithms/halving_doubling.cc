// Recursive doubling (Thakur, Rabenseifner and Gropp, 2005), whose reverse is recursive halving, as in HCCL's
// H-D_R. log2(size) rounds for a power of two. Otherwise the first odd ranks send their block to a neighbor
// and receive the result at the end, which adds two rounds and the transfer of a whole vector.
#include <bit>

#include "algorithms/algorithms.h"
#include "algorithms/all_gather_builder.h"

namespace rankfold {

Schedule halving_doubling_all_gather(const ScheduleParams& params) {
  const int active_count = static_cast<int>(std::bit_floor<unsigned>(params.size));
  const int extra_count = params.size - active_count;
  const auto get_rank = [&](int active_index) {
    return active_index < extra_count ? 2 * active_index : active_index + extra_count;
  };
  const bool is_paired = params.rank < 2 * extra_count;
  const bool is_idle = is_paired && params.rank % 2 == 1;
  const int active_index = is_paired ? params.rank / 2 : params.rank - extra_count;
  const int neighbor = params.rank ^ 1;

  AllGatherBuilder builder(params);
  if (is_paired) is_idle ? builder.send(neighbor, params.rank) : builder.receive(neighbor, neighbor);
  if (extra_count > 0) builder.end_round();
  for (int width = 1; width < active_count; width *= 2) {
    const int local_start = active_index / width * width;
    const int partner_start = local_start ^ width;
    const int partner = get_rank(active_index ^ width);
    for (int block = get_rank(local_start); !is_idle && block < get_rank(local_start + width); ++block)
      builder.send(partner, block);
    for (int block = get_rank(partner_start); !is_idle && block < get_rank(partner_start + width); ++block)
      builder.receive(partner, block);
    builder.end_round();
  }
  for (int block = 0; is_paired && block < params.size; ++block) {
    if (block != (params.rank | 1))
      is_idle ? builder.receive(neighbor, block) : builder.send(neighbor, block);
  }
  if (extra_count > 0) builder.end_round();
  return builder.finish();
}

}  // namespace rankfold
