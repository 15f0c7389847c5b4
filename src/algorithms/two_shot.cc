// Two-shot, named "sliced" in settings: rank r reads slice r of every input and writes it to every output, in
// one pass. Two hops, with balanced work, and each byte is read and written once. For large messages. This is
// reduce-scatter (or scatter) followed by all-gather, as in Thakur, Rabenseifner and Gropp (2005).
#include "algorithms/algorithms.h"

namespace rankfold {

Schedule two_shot_all_reduce(const ScheduleParams& params) {
  return fuse_schedules(direct_reduce_scatter(params), direct_all_gather(params));
}

Schedule two_shot_reduce(const ScheduleParams& params) {
  return fuse_schedules(direct_reduce_scatter(params), direct_gather(params));
}

Schedule two_shot_broadcast(const ScheduleParams& params) {
  Schedule schedule = fuse_schedules(direct_scatter(params), direct_all_gather(params));
  // The root already has all chunks, so it copies them locally and receives none.
  for (Step& step : schedule.steps) {
    std::erase(step.targets, make_peer_operand(params.root, Lane::push));
    if (params.rank == params.root && step.is_plain_send() && step.chunk != params.root) {
      step.targets.push_back(kOutput);
    }
  }
  if (params.rank == params.root) {
    std::erase_if(schedule.steps, [](const Step& step) { return step.is_plain_receive(); });
  }
  return schedule;
}

}  // namespace rankfold
