#pragma once

#include <span>
#include <string>

#include "core/types.h"
#include "schedule/schedule.h"

namespace rankfold {

struct Postcondition {
  Collective collective;
  int root = 0;
  bool in_place = false;
  bool in_rank_order = true;  // If false, any reduction order that is the same on all ranks.
};

// Executes `schedules`, one per rank, symbolically. Returns a description of the first violation, or "".
//
// For this rank count it proves that each message has one receiver; that nothing deadlocks with one slot per
// channel; that no two steps race for memory, under any protocol; that the input is preserved; and that each
// output satisfies `postcondition`, with each input used once and rounded at most twice. Memory ordering is
// not modeled.
std::string verify_schedules(std::span<const Schedule> schedules, const Postcondition& postcondition);

}  // namespace rankfold
