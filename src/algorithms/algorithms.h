// Each algorithm returns the schedule of `params.rank`. The registry in src/selection lists them.
#pragma once

#include "schedule/schedule.h"

namespace rankfold {

// Operands in rank order: this rank's output, and each other rank for which `is_included` is true.
template <class Predicate>
OperandList make_fan_out(const ScheduleParams& params, Lane lane, Predicate is_included) {
  OperandList operands;
  for (int rank = 0; rank < params.size; ++rank) {
    if (rank == params.rank) {
      operands.push_back(kOutput);
    } else if (is_included(rank)) {
      operands.push_back(make_peer_operand(rank, lane));
    }
  }
  return operands;
}

inline OperandList make_fan_out(const ScheduleParams& params, Lane lane) {
  return make_fan_out(params, lane, [](int) { return true; });
}

// Every rank's input as the sources of a reduction, in rank order.
OperandList make_all_inputs(const ScheduleParams& params);

Schedule one_shot_all_reduce(const ScheduleParams& params);
Schedule one_shot_broadcast(const ScheduleParams& params);
Schedule one_shot_reduce(const ScheduleParams& params);

Schedule direct_all_gather(const ScheduleParams& params);
Schedule direct_all_to_all(const ScheduleParams& params);
Schedule pairwise_all_to_all(const ScheduleParams& params);
Schedule direct_scatter(const ScheduleParams& params);
Schedule direct_gather(const ScheduleParams& params);
Schedule direct_reduce_scatter(const ScheduleParams& params);
Schedule direct_send(const ScheduleParams& params);
Schedule direct_recv(const ScheduleParams& params);

Schedule two_shot_all_reduce(const ScheduleParams& params);
Schedule two_shot_broadcast(const ScheduleParams& params);
Schedule two_shot_reduce(const ScheduleParams& params);

Schedule leaders_all_reduce(const ScheduleParams& params);
Schedule leaders_broadcast(const ScheduleParams& params);

// Inter-host algorithms. The registry derives the reducing collectives and a broadcast from each all-gather.
Schedule ring_all_gather(const ScheduleParams& params);
Schedule nhr_all_gather(const ScheduleParams& params);
Schedule pat_all_gather(const ScheduleParams& params);
Schedule bruck_all_gather(const ScheduleParams& params);
Schedule halving_doubling_all_gather(const ScheduleParams& params);
Schedule grid_all_gather(const ScheduleParams& params);
Schedule double_tree_broadcast(const ScheduleParams& params);

}  // namespace rankfold
