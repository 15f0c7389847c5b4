// One-shot: the whole vector goes directly to every rank that needs it.
// One hop, but a reducing rank reads `size` vectors. For small messages.
#include <algorithm>

#include "algorithms/algorithms.h"

namespace rankfold {

OperandList make_all_inputs(const ScheduleParams& params) {
  OperandList sources = make_fan_out(params, Lane::pull);
  sources[params.rank] = kInput;
  return sources;
}

Schedule one_shot_all_reduce(const ScheduleParams& params) {
  Schedule schedule;
  OperandList peers = make_all_inputs(params);
  std::erase(peers, kInput);
  if (!peers.empty()) schedule.steps.push_back({0, {kInput}, peers});
  schedule.steps.push_back(
      {.sources = make_all_inputs(params), .targets = {kOutput}, .reduces = true, .follows_send = true});
  return schedule;
}

Schedule one_shot_broadcast(const ScheduleParams& params) {
  if (params.rank == params.root) return {1, {{0, {kInput}, make_fan_out(params, Lane::pull)}}};
  return {1, {{0, {make_peer_operand(params.root, Lane::pull)}, {kOutput}}}};
}

Schedule one_shot_reduce(const ScheduleParams& params) {
  return reverse_schedule(one_shot_broadcast(params));
}

}  // namespace rankfold
