// Direct algorithms: each block goes from its owner to the ranks that need it, in one hop.
#include "algorithms/algorithms.h"

namespace rankfold {

// The push lane reads each block once, from the cache of the core that wrote it.
Schedule direct_all_gather(const ScheduleParams& params) {
  Schedule schedule{params.size, {{params.rank, {kInput}, make_fan_out(params, Lane::push)}}};
  // Each rank starts with a different owner, so that they do not all read the same memory at once.
  for (int distance = 1; distance < params.size; ++distance) {
    const int owner = (params.rank + distance) % params.size;
    schedule.steps.push_back({owner, {make_peer_operand(owner, Lane::push)}, {kOutput}});
  }
  return schedule;
}

Schedule direct_reduce_scatter(const ScheduleParams& params) {
  return reverse_schedule(direct_all_gather(params));
}

// One partner per round, which avoids incast.
Schedule pairwise_all_to_all(const ScheduleParams& params) {
  Schedule schedule{params.size, {}, params.size};
  for (int round = 0; round < params.size; ++round) {
    const int partner = (round - params.rank + params.size) % params.size;
    const bool is_self = partner == params.rank;
    const Operand partner_operand = make_peer_operand(partner, Lane::push);
    schedule.steps.push_back({.chunk = partner,
                              .sources = {kInput},
                              .targets = {is_self ? kOutput : partner_operand},
                              .round = round});
    if (is_self) continue;
    schedule.steps.push_back({.chunk = partner,
                              .sources = {partner_operand},
                              .targets = {kOutput},
                              .follows_send = true,
                              .round = round});
  }
  return schedule;
}

Schedule direct_all_to_all(const ScheduleParams& params) {
  Schedule schedule{params.size};
  for (int distance = 1; distance < params.size; ++distance) {
    const int to = (params.rank + distance) % params.size;
    const int from = (params.rank - distance + params.size) % params.size;
    schedule.steps.push_back({to, {kInput}, {make_peer_operand(to, Lane::push)}});
    schedule.steps.push_back({.chunk = from,
                              .sources = {make_peer_operand(from, Lane::push)},
                              .targets = {kOutput},
                              .follows_send = true});
  }
  schedule.steps.push_back({params.rank, {kInput}, {kOutput}});
  return schedule;
}

// In scatter and gather, the non-root ranks do the copying, which spreads the work.
Schedule direct_scatter(const ScheduleParams& params) {
  if (params.rank != params.root)
    return {params.size, {{params.rank, {make_peer_operand(params.root, Lane::pull)}, {kOutput}}}};
  Schedule schedule{params.size};
  int chunk = 0;
  for (const Operand& target : make_fan_out(params, Lane::pull)) {
    schedule.steps.push_back({chunk++, {kInput}, {target}});
  }
  return schedule;
}

Schedule direct_gather(const ScheduleParams& params) {
  if (params.rank != params.root)
    return {params.size, {{params.rank, {kInput}, {make_peer_operand(params.root, Lane::push)}}}};
  Schedule schedule{params.size};
  for (int rank = 0; rank < params.size; ++rank) {
    schedule.steps.push_back(
        {rank, {rank == params.root ? kInput : make_peer_operand(rank, Lane::push)}, {kOutput}});
  }
  return schedule;
}

// For send and recv, `params.root` is the peer.
Schedule direct_send(const ScheduleParams& params) {
  return {1, {{0, {kInput}, {make_peer_operand(params.root, Lane::point_to_point)}}}};
}

Schedule direct_recv(const ScheduleParams& params) {
  return {1, {{0, {make_peer_operand(params.root, Lane::point_to_point)}, {kOutput}}}};
}

}  // namespace rankfold
