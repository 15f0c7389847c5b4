// Builds the errors and messages that say why this rank's `call` failed or is blocked, and name the cause.
#pragma once

#include "fault/failure_detector.h"

namespace rankfold {

// `lost_rank` has left or died, and `call` needs it.
Error explain_lost_rank(const FailureDetector& detector, const SequencedCall& call, int lost_rank);
Error explain_lost_connection(FailureDetector& detector, const SequencedCall& call,
                              const transport::PeerUnreachable& unreachable);
// A message from `sender` does not have the signature of `call`.
Error explain_signature_mismatch(FailureDetector& detector, const SequencedCall& call, int sender);
// Names the ranks that have not started `call` or, if all have, `awaited_ranks`.
std::string explain_delay(const FailureDetector& detector, const SequencedCall& call,
                          std::span<const int> awaited_ranks);

// The earliest recorded call in which a peer's arguments differ from this rank's, if any. It compares
// collectives or point-to-point calls, whichever `call` is.
std::optional<Error> find_call_mismatch(const FailureDetector& detector, const SequencedCall& call);
// An error if one of `ranks`, which are creating a child communicator, is lost.
std::optional<Error> find_lost_child_rank(FailureDetector& detector, std::span<const int> ranks);

// Whether two ranks' calls are compatible. A send and a receive need only the same count and type.
bool signatures_match(CollectiveSignature local, CollectiveSignature remote);
// "<rank> made <signature>, but <peer> made <peer_signature>"
std::string format_mismatch(const ErrorState& error_state, int rank, CollectiveSignature signature, int peer,
                            CollectiveSignature peer_signature);

}  // namespace rankfold
