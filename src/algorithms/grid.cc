// Two-dimensional ring, as in HCCL's NHR_V1: ranks form a square grid, and run a ring in each column and then
// in each row. About 2 * sqrt(size) rounds. If the last row is incomplete, the last rank also handles its
// missing columns.
#include <algorithm>
#include <cmath>

#include "algorithms/algorithms.h"
#include "algorithms/all_gather_builder.h"

namespace rankfold {

Schedule grid_all_gather(const ScheduleParams& params) {
  const int width = static_cast<int>(std::ceil(std::sqrt(params.size)));
  const int rows = (params.size + width - 1) / width;
  const int last = params.size - 1;
  const int row = params.rank / width;
  const int column = params.rank % width;
  const auto get_height = [&](int column_index) { return (last - column_index) / width + 1; };
  const auto for_each_block = [&](int first_column, int end_column, auto visit) {
    for (int column_index = first_column; column_index < end_column; ++column_index) {
      for (int block = column_index; block < params.size; block += width) visit(block);
    }
  };
  AllGatherBuilder builder(params);

  const int height = get_height(column);
  const auto get_rank_above = [&](int distance) {
    return (row - distance + height) % height * width + column;
  };
  for (int round = 0; round + 1 < rows; ++round, builder.end_round()) {
    if (round + 1 >= height) continue;
    builder.send(get_rank_above(-1), get_rank_above(round));
    builder.receive(get_rank_above(1), get_rank_above(round + 1));
  }

  for (int missing = last % width + 1; missing < width; ++missing) {
    const int lowest = (get_height(missing) - 1) * width + missing;
    if (params.rank == lowest)
      for_each_block(missing, missing + 1, [&](int block) { builder.send(last, block); });
    if (params.rank == last)
      for_each_block(missing, missing + 1, [&](int block) { builder.receive(lowest, block); });
  }
  if (params.size % width != 0) builder.end_round();

  const int length = std::min(width, params.size - row * width);
  const auto get_column_left = [&](int distance) { return (column - distance + length) % length; };
  const auto for_each_member_block = [&](int rank_info, auto visit) {
    for_each_block(rank_info, rank_info + 1 == length ? width : rank_info + 1, visit);
  };
  for (int round = 0; round + 1 < width; ++round, builder.end_round()) {
    if (round + 1 >= length) continue;
    for_each_member_block(get_column_left(round),
                          [&](int block) { builder.send(row * width + get_column_left(-1), block); });
    for_each_member_block(get_column_left(round + 1),
                          [&](int block) { builder.receive(row * width + get_column_left(1), block); });
  }
  return builder.finish();
}

}  // namespace rankfold
