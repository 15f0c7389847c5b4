// Writes a rank's shm::StatusBlock, which `rankfold status` reads. A call that does not block writes nothing.
#pragma once

#include "fault/failure_detector.h"

namespace rankfold {

// Writes this rank's identity to its status block, and returns the copy there.
const shm::RankIdentity& publish_identity(const ErrorState& error_state, const BootstrapState& bootstrap);

// Publishes one blocked call until clear() or destruction. If all of the rank's wait records are in use, the
// call is not published.
class WaitPublisher {
 public:
  explicit WaitPublisher(const FailureDetector& detector) : detector_(detector) {}
  WaitPublisher(const WaitPublisher&) = delete;
  WaitPublisher& operator=(const WaitPublisher&) = delete;
  ~WaitPublisher() { clear(); }

  // `missing_ranks` have not started `call`. `awaited_ranks` are those whose data or buffer space this rank
  // needs next.
  void publish(const SequencedCall& call, double elapsed_seconds, std::span<const int> missing_ranks,
               std::span<const int> awaited_ranks);
  void clear();

 private:
  const FailureDetector& detector_;
  shm::StatusBlock::WaitRecord* record_ = nullptr;
};

}  // namespace rankfold
