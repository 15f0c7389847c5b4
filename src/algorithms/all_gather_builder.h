#pragma once

#include <map>

#include "schedule/schedule.h"

namespace rankfold {

// Builds an all-gather as rounds of messages. Sender and receiver must list the blocks of a message in the
// same order. Rank and block indices are taken modulo the size.
class AllGatherBuilder {
 public:
  explicit AllGatherBuilder(const ScheduleParams& params);

  void send(int to, int block);
  void receive(int from, int block);
  void end_round();
  Schedule finish();

 private:
  int wrap_index(int index) const { return (index % params_.size + params_.size) % params_.size; }
  bool is_needed(int block) const {
    return params_.only_chunk < 0 || wrap_index(block) == params_.only_chunk;
  }

  const ScheduleParams& params_;
  Schedule schedule_;
  int round_ = 0;
  std::map<int, size_t> send_step_by_block_;  // For the current round.
};

}  // namespace rankfold
