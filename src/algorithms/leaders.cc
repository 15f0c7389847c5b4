// One leader per last-level cache or NUMA node communicates with the other groups, and forwards the result to
// its group. Two hops, but each cache line enters a cache once instead of once per rank. For small messages
// on many cores. Leaders reduce the original inputs in rank order, so results are bitwise identical to the
// other flat algorithms'.
#include "algorithms/algorithms.h"

namespace rankfold {

Schedule leaders_all_reduce(const ScheduleParams& params) {
  Schedule schedule;
  const int leader = params.leaders[params.rank];
  OperandList leaders =
      make_fan_out(params, Lane::pull, [&](int rank) { return params.leaders[rank] == rank; });
  std::erase(leaders, kOutput);
  if (!leaders.empty()) schedule.steps.push_back({0, {kInput}, leaders});
  if (params.rank == leader) {
    const auto is_follower = [&](int rank) { return params.leaders[rank] == leader; };
    schedule.steps.push_back({.sources = make_all_inputs(params),
                              .targets = make_fan_out(params, Lane::push, is_follower),
                              .reduces = true,
                              .follows_send = true});
  } else {
    schedule.steps.push_back(
        {.sources = {make_peer_operand(leader, Lane::push)}, .targets = {kOutput}, .follows_send = true});
  }
  return schedule;
}

Schedule leaders_broadcast(const ScheduleParams& params) {
  // The root replaces the leader of its group.
  const auto get_parent = [&](int rank) {
    const int leader = params.leaders[rank];
    return leader == rank || leader == params.leaders[params.root] ? params.root : leader;
  };
  const Operand source =
      params.rank == params.root ? kInput : make_peer_operand(get_parent(params.rank), Lane::pull);
  const auto is_child = [&](int rank) { return get_parent(rank) == params.rank; };
  return {1, {{0, {source}, make_fan_out(params, Lane::pull, is_child)}}};
}

}  // namespace rankfold
