// The eager protocol: a message is one fragment, copied at once. The shared-memory channels are inlined here.
#include <cstring>

#include "executor/executor.h"

namespace rankfold {
namespace {

constexpr size_t kMaxPrefetchBytes = kKiB;      // As much of an expected message as can be in flight at once.
constexpr size_t kMinLineCopyBytes = 2 * kKiB;  // From this size on, memmove may select `rep movsb` itself.

}  // namespace

// Fills the sources of operands_. False if a message has not arrived.
template <bool kSingleRound>
[[gnu::always_inline]] inline bool Executor::poll_eager_sources(const PlanStep& step, uint32_t poll_count) {
  uint32_t source_count = 0;
  for (const PlanStep::Source& source : step.sources) {
    const size_t bytes = kSingleRound ? step.bytes : step.bytes << source.width_shift;
    const std::byte*& data = operands_.sources[source_count];
    uint64_t& factor = operands_.factors[source_count++];
    if (source.shm_channel != nullptr) {
      if (bytes > shm::kInlineBytes && (bytes <= kMaxUnswappedBytes || !plan_->exchanges.empty()))
        source.shm_channel->prefetch_slot(std::min(bytes, kMaxPrefetchBytes));
      const shm::Header* header = source.shm_channel->poll_header(get_signature(step), poll_count);
      if (header == nullptr) return false;
      data = source.shm_channel->get_eager_data(*header, bytes);
      factor = header->factor;
    } else if (!kSingleRound && source.channel != nullptr) {
      const auto fragment = source.channel->peek({get_signature(step), bytes, bytes});
      if (!fragment) return false;
      data = fragment->data;
      factor = fragment->factor;
    } else {
      data = get_address(step, source.buffer);
      factor = get_factor(!kSingleRound && source.buffer == kScratchBuffer);
    }
  }
  operands_.source_count = source_count;
  return true;
}

[[gnu::always_inline]] inline void Executor::run_eager_kernel(const PlanStep& step, size_t bytes) {
  if (step.reduces) {
    operands_.non_temporal_count = 0;
    return step.kernel(operands_, 0, bytes);
  }
  for (std::byte* target : std::span(operands_.temporal_targets, operands_.temporal_count)) {
    bytes < kMinLineCopyBytes ? void(std::memmove(target, operands_.sources[0], bytes))
                              : copy_lines(target, operands_.sources[0], bytes, operands_.uses_rep_movsb);
  }
}

// Runs all of `step`, or none of it and returns false.
template <bool kSingleRound>
[[gnu::always_inline]] inline bool Executor::run_eager_step(PlanStep& step, uint32_t poll_count) {
  std::optional<StandardFloatMode> float_mode;
  if (step.reduces) float_mode.emplace();  // Before the wait, which hides its cost.
  if (!poll_eager_sources<kSingleRound>(step, poll_count)) return false;
  const auto network_sinks = kSingleRound ? std::span<const PlanStep::Sink>() : step.get_network_sinks();
  transport::Reservation reservation;
  for (const PlanStep::Sink& sink : network_sinks) {
    if (!sink.channel->reserve(reservation)) return false;
  }

  const size_t bytes = kSingleRound ? step.bytes : step.bytes << step.width_shift;
  uint32_t target_count = 0;
  if (!step.shm_channel.reserve_eager(bytes, operands_.temporal_targets, target_count)) return false;
  if (step.target != kNoBuffer) {
    operands_.temporal_targets[target_count++] = get_address(step, step.target);
  } else if (!kSingleRound && step.reduces && reservation.reads_result) {
    operands_.temporal_targets[target_count++] = get_bounce_buffer(reservation, bytes);
  }
  operands_.temporal_count = target_count;
  if (!kSingleRound && step.mixed_reduction) {
    operands_.non_temporal_count = operands_.copy_count = 0;
    step.mixed_reduction->run(operands_, step.bytes);
  } else if (bytes > 0 && target_count > 0) {
    run_eager_kernel(step, bytes);
  }

  const transport::MessageHeader header{get_signature(step), get_factor(!kSingleRound && step.is_partial)};
  step.shm_channel.send_eager(header, bytes, traffic_);
  for (const PlanStep::Sink& sink : network_sinks) {
    const std::byte* const result =
        step.reduces ? operands_.temporal_targets[target_count - 1] : operands_.sources[0];
    sink.channel->send({header, result, bytes}, sink.more_follows, traffic_);
  }
  const std::byte* const* source_data = operands_.sources;
  for (const PlanStep::Source& source : step.sources) {
    const std::byte* const data = *source_data++;
    if (source.shm_channel != nullptr) {
      source.shm_channel->release();
      if (bytes > shm::kInlineBytes) source.shm_channel->record_slot(data);
    } else if (!kSingleRound && source.channel != nullptr) {
      source.channel->consume(step.bytes << source.width_shift, true);
    }
  }
  return true;
}

bool Executor::advance_eager(PlanStep& step) { return run_eager_step<false>(step, 0); }

bool Executor::prepost_send(const CollectiveArgs& call, uint64_t sequence_number) {
  Plan* const plan = plan_->can_prepost_send && position_ > 0 ? plan_cache_.find_plan(call) : nullptr;
  if (plan == nullptr || !plan->can_prepost_send) return false;
  const std::tuple saved(buffers_[kInputBuffer], factor_, sequence_hash_);
  buffers_[kInputBuffer] = const_cast<std::byte*>(call.input);
  factor_ = call.factor;
  sequence_hash_ =
      hash_sequence(sequence_number, preposted_count_ > 0 ? preposted_call_hash_ : previous_call_hash_);
  const bool is_sent = advance_eager(plan->plan_steps.front());
  std::tie(buffers_[kInputBuffer], factor_, sequence_hash_) = saved;
  if (!is_sent) return false;
  preposted_call_hash_ = plan->signature_hash;
  ++preposted_count_;
  return true;
}

Progress Executor::poll_single_round(uint32_t poll_count) {
  PlanStep* const first = plan_->plan_steps.data() + position_;
  const PlanStep* const end = plan_->plan_steps.data() + plan_->plan_steps.size();
  for (PlanStep* step = first; step != end; ++step, ++position_) {
    if (run_eager_step<true>(*step, poll_count)) continue;
    error_state_.throw_if_failed();
    return step == first ? Progress::none : Progress::some;
  }
  swap_slot_ownership();
  // The next call is likely to resemble this one, and is much faster if its slot is in this core's cache.
  if (const PlanStep& send = plan_->plan_steps.front();
      send.bytes > shm::kInlineBytes && plan_->exchanges.empty())
    send.shm_channel.reclaim_slot(send.bytes);
  return Progress::finished;
}

}  // namespace rankfold
