#pragma once

#include <bit>
#include <string>
#include <vector>

#include "core/collective_args.h"
#include "transport/shm/segment.h"

namespace rankfold {

// Records a rank's recent calls in shared memory. Peers read them to diagnose a hang or a mismatch, and so
// does `rankfold status`.
class FlightRecorder {
 public:
  explicit FlightRecorder(shm::RankState& state) : state_(state) {}

  // Each record is a seqlock: its sequence number is 0 while the other fields change.
  void record_call(const SequencedCall& call) {
    shm::CallRecord& record = is_point_to_point(call.signature.collective)
                                  ? state_.transfers[state_.transfer_count++ % shm::kRecordedCallCount]
                                  : state_.collectives[call.sequence_number % shm::kRecordedCallCount];
    const auto words = std::bit_cast<std::array<uint64_t, 2>>(call.signature);
    record.sequence_number.store(0, std::memory_order_relaxed);
    record.count.store(words[0], std::memory_order_release);
    record.details.store(words[1], std::memory_order_release);
    record.sequence_number.store(call.sequence_number, std::memory_order_release);
  }
  // Not an atomic addition: the total is only displayed, so concurrent threads may lose updates.
  void add_input_bytes(size_t bytes) {
    std::atomic<uint64_t>& total = state_.input_bytes;
    total.store(total.load(std::memory_order_relaxed) + bytes, std::memory_order_relaxed);
  }

 private:
  shm::RankState& state_;
};

// The calls recorded in `state`: collectives and then point-to-point calls, each oldest first.
std::vector<SequencedCall> read_recorded_calls(const shm::RankState& state);

// For example, "call 7, all_reduce(count 8, fp32, sum)".
std::string to_string(const SequencedCall& call);

}  // namespace rankfold
