// The rendezvous protocol: a step streams its chunk in fragments, through the channels of any transport.
#include <algorithm>

#include "executor/executor.h"

namespace rankfold {

void Executor::start_rendezvous(const PlanStep& step) {
  // The sender may write the output only if no other step still needs its present contents.
  const bool stores_message = !step.reduces && step.target == kOutputBuffer &&
                              step.streaming_dependency == nullptr && !step.is_partial;
  for (const PlanStep::Source& source : step.sources) {
    if (source.channel == nullptr) continue;
    shares_buffers_ |= source.channel->send_cts({get_signature(step), step.bytes,
                                                 stores_message ? get_address(step, kOutputBuffer) : nullptr,
                                                 !step.sinks.empty()});
  }
  const std::byte* const buffer =
      step.has_stable_source ? get_address(step, step.sources[0].buffer) : nullptr;
  for (const PlanStep::Sink& sink : step.sinks)
    sink.channel->send_rts({make_header(step), step.bytes, buffer});
}

// Fills the sources of operands_, and reduces `bytes` to what all of them have. False if one has nothing.
// Sets `is_delivered` if the data is in the step's target already.
bool Executor::peek_sources(const PlanStep& step, size_t& bytes, bool& is_delivered) {
  // Such a read may end inside an element. That is harmless, as a step that depends on this one only copies.
  std::span<std::byte> destination;
  if (!step.reduces && step.target == kOutputBuffer && step.sinks.empty())
    destination = {get_address(step, kOutputBuffer) + step.completed_bytes, bytes};
  bool has_all = true;  // Polling every channel in each pass overlaps their cache misses.
  uint32_t source_count = 0;
  for (const PlanStep::Source& source : step.sources) {
    const std::byte*& data = operands_.sources[source_count];
    uint64_t& factor = operands_.factors[source_count++];
    const uint8_t shift = source.width_shift;
    if (source.channel == nullptr) {
      data = get_address(step, source.buffer) + (step.completed_bytes << shift);
      factor = get_factor(source.buffer == kScratchBuffer);
    } else if (const auto fragment =
                   source.channel->peek({get_signature(step), (step.bytes - step.completed_bytes) << shift,
                                         plan_->element_bytes << shift, destination})) {
      data = fragment->data;
      factor = fragment->factor;
      bytes = std::min(bytes, fragment->bytes >> shift);
      is_delivered = fragment->is_delivered;
      shares_buffers_ |= fragment->is_peer_memory;
    } else {
      has_all = false;
    }
  }
  operands_.source_count = source_count;
  return has_all;
}

// Fills the targets of operands_, by kind of store. True if the caller must copy to `local_target` itself.
bool Executor::select_targets(const PlanStep& step, const transport::Reservation& reservation,
                              std::byte* local_target, transport::OutgoingFragment& fragment) {
  operands_.reduces = step.reduces;
  operands_.temporal_count = operands_.non_temporal_count = operands_.copy_count = 0;
  const bool needs_cached_result =
      step.reduces && (reservation.is_staged || reservation.reads_result ||
                       reservation.peer_target_count + 1 > copy_profile_.max_non_temporal_targets);
  const bool is_local_non_temporal =
      step.exceeds_cache && step.target == kOutputBuffer && !needs_cached_result;
  fragment.is_cached = !step.reduces || (local_target != nullptr && !is_local_non_temporal);
  for (const PlanStep::Sink& sink : step.sinks) sink.channel->add_targets(fragment, operands_);
  if (local_target == nullptr) return false;
  if (step.reduces && !is_local_non_temporal) {
    operands_.temporal_targets[operands_.temporal_count++] = local_target;
    return false;
  }
  // A short local copy comes last, so that it overlaps with the peers' fetch of the fragment.
  const bool is_deferred = !is_local_non_temporal &&
                           fragment.bytes <= copy_profile_.max_deferred_copy_bytes &&
                           !operands_.is_single_pass();
  if (!is_deferred) operands_.add_target(local_target, is_local_non_temporal);
  return is_deferred;
}

// Computes up to `bytes` of the result into all targets in one pass, sends it, and sets `bytes` to that
// amount. False if a channel is full.
bool Executor::write_fragment(const PlanStep& step, size_t& bytes) {
  transport::Reservation reservation;
  for (const PlanStep::Sink& sink : step.sinks) {
    if (!sink.channel->reserve(reservation)) return false;
  }
  std::optional<ErrorState::PeerWriteGuard> peer_write_guard;
  if (reservation.peer_target_count > 0) {
    peer_write_guard.emplace(error_state_);
  } else if (!reservation.is_staged && !reservation.reads_result && step.target == kNoBuffer) {
    return true;  // Every receiver reads the send buffer.
  }
  bytes = std::min({bytes, reservation.max_bytes >> step.width_shift,
                    transport::kMaxFragmentBytes * thread_pool_.thread_count()});
  const size_t result_bytes = bytes << step.width_shift;
  const size_t offset = step.completed_bytes << step.width_shift;

  std::byte* local_target = step.target != kNoBuffer ? get_address(step, step.target) + offset : nullptr;
  const bool is_in_target = step.sources[0].channel != nullptr && operands_.sources[0] == local_target;
  if (is_in_target) local_target = nullptr;
  if (local_target == nullptr && reservation.reads_result && step.reduces)
    local_target = get_bounce_buffer(reservation, result_bytes);
  transport::OutgoingFragment fragment{.header = make_header(step),
                                       .data = step.reduces ? local_target : operands_.sources[0],
                                       .bytes = result_bytes,
                                       .offset = offset,
                                       .is_last = step.completed_bytes + bytes == step.bytes,
                                       .is_buffer_stable = step.has_stable_result || is_in_target,
                                       .exceeds_cache = step.exceeds_cache};
  const bool is_local_copy_deferred = select_targets(step, reservation, local_target, fragment);
  if (step.mixed_reduction) {
    step.mixed_reduction->run(operands_, bytes);
  } else if (operands_.temporal_count + operands_.non_temporal_count + operands_.copy_count > 0) {
    thread_pool_.run(step.kernel, operands_, result_bytes);
  }
  for (const PlanStep::Sink& sink : step.sinks) sink.channel->send(fragment, sink.more_follows, traffic_);
  if (is_local_copy_deferred) copy_lines(local_target, fragment.data, result_bytes, operands_.uses_rep_movsb);
  return true;
}

bool Executor::transfer_fragment(PlanStep& step) {
  size_t bytes =
      (step.streaming_dependency != nullptr ? step.streaming_dependency->completed_bytes : step.bytes) -
      step.completed_bytes;
  bool is_delivered = false;
  if (bytes == 0 || !peek_sources(step, bytes, is_delivered) ||
      (!is_delivered && !write_fragment(step, bytes)))
    return false;
  step.completed_bytes += bytes;
  for (const PlanStep::Source& source : step.sources) {
    if (source.channel != nullptr)
      source.channel->consume(bytes << source.width_shift, step.completed_bytes == step.bytes);
  }
  return true;
}

// True once `step` has finished, or has returned to sending the bytes that a receiver could not read.
bool Executor::poll_completion(PlanStep& step) {
  for (const PlanStep::Sink& sink : step.sinks) {
    const std::optional<size_t> unread_bytes = sink.channel->poll_completion(traffic_);
    if (!unread_bytes) return false;
    step.completed_bytes -= *unread_bytes;
  }
  step.stage = step.completed_bytes == step.bytes ? Stage::finished : Stage::transferring;
  return true;
}

bool Executor::advance_rendezvous(PlanStep& step) {
  const Stage initial_stage = step.stage;
  if (step.stage == Stage::queued) {
    start_rendezvous(step);
    step.stage = Stage::negotiating;
  }
  if (step.stage == Stage::negotiating) {
    bool is_negotiated = true;
    for (const PlanStep::Sink& sink : step.sinks) is_negotiated &= sink.channel->negotiate(traffic_);
    if (is_negotiated) step.stage = Stage::transferring;
  }
  // The round's other steps send their RTS and CTS before any long copy starts.
  if (initial_stage == Stage::queued) return true;
  if (step.stage == Stage::transferring && transfer_fragment(step)) {
    if (step.completed_bytes < step.bytes) return true;
    step.stage = Stage::waiting_for_ack;
  }
  return (step.stage == Stage::waiting_for_ack && poll_completion(step)) || step.stage != initial_stage;
}

}  // namespace rankfold
