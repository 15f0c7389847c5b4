#include "algorithms/all_gather_builder.h"

#include <algorithm>

namespace rankfold {

AllGatherBuilder::AllGatherBuilder(const ScheduleParams& params)
    : params_(params),
      schedule_{params.size, {{params.rank, {kInput}, {kOutput}}}},
      send_step_by_block_{{params.rank, 0}} {}

void AllGatherBuilder::send(int to, int block) {
  if (!is_needed(block)) return;
  const auto [sender, is_new] = send_step_by_block_.try_emplace(wrap_index(block), schedule_.steps.size());
  if (is_new)
    schedule_.steps.push_back(
        {.chunk = wrap_index(block), .sources = {kOutput}, .targets = {}, .round = round_});
  schedule_.steps[sender->second].targets.push_back(make_peer_operand(wrap_index(to), Lane::push));
}

void AllGatherBuilder::receive(int from, int block) {
  if (!is_needed(block)) return;
  schedule_.steps.push_back({.chunk = wrap_index(block),
                             .sources = {make_peer_operand(wrap_index(from), Lane::push)},
                             .targets = {kOutput},
                             .round = round_});
}

void AllGatherBuilder::end_round() {
  ++round_;
  send_step_by_block_.clear();
}

Schedule AllGatherBuilder::finish() {
  schedule_.rounds = std::max(round_, 1);
  return std::move(schedule_);
}

}  // namespace rankfold
