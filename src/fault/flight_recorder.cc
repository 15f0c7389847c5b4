#include "fault/flight_recorder.h"

#include <algorithm>
#include <format>

namespace rankfold {

std::vector<SequencedCall> read_recorded_calls(const shm::RankState& state) {
  std::vector<SequencedCall> calls;
  const auto append_if_valid = [&](const shm::CallRecord& record) {
    const uint64_t sequence_number = record.sequence_number;
    const std::array<uint64_t, 2> words{record.count, record.details};
    if (sequence_number != 0 && record.sequence_number == sequence_number)
      calls.push_back({sequence_number, std::bit_cast<CollectiveSignature>(words)});
  };
  for (const shm::CallRecord& record : state.collectives) append_if_valid(record);
  std::ranges::sort(calls, {}, &SequencedCall::sequence_number);
  const uint64_t oldest_index = state.transfer_count;
  for (size_t offset = 0; offset < shm::kRecordedCallCount; ++offset)
    append_if_valid(state.transfers[(oldest_index + offset) % shm::kRecordedCallCount]);
  return calls;
}

std::string to_string(const SequencedCall& call) {
  return std::format("call {}, {}", call.sequence_number, to_string(call.signature));
}

}  // namespace rankfold
