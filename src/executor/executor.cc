#include "executor/executor.h"

#include <algorithm>
#include <set>

namespace rankfold {
namespace {

bool is_unfinished(const PlanStep* step) { return step->stage != PlanStep::Stage::finished; }

bool is_blocked(const PlanStep& step) { return std::ranges::any_of(step.dependencies, is_unfinished); }

}  // namespace

Executor::Executor(const PlanContext& plan_context, ErrorState& error_state, ThreadPool& thread_pool)
    : plan_cache_(plan_context),
      error_state_(error_state),
      thread_pool_(thread_pool),
      copy_profile_(plan_context.copy_profile),
      sources_(plan_context.planner.topology().rank_count() + 1),
      factors_(sources_.size()),
      targets_(3 * (plan_context.local.ranks().size() + 2)) {
  operands_.sources = sources_.data();
  operands_.factors = factors_.data();
  operands_.temporal_targets = targets_.data();
  operands_.non_temporal_targets = operands_.temporal_targets + targets_.size() / 3;
  operands_.copy_targets = operands_.non_temporal_targets + targets_.size() / 3;
  operands_.uses_rep_movsb = copy_profile_.uses_rep_movsb;
  operands_.divisor = plan_context.planner.topology().rank_count();
}

const std::byte* Executor::copy_input(const CollectiveArgs& call) {
  input_copy_.assign(call.input, call.input + call.input_bytes);
  return input_copy_.data();
}

std::byte* Executor::get_bounce_buffer(const transport::Reservation& reservation, size_t bytes) {
  if (reservation.send_buffer != nullptr) return reservation.send_buffer;
  if (bounce_buffer_.size() < bytes) bounce_buffer_.resize(bytes);
  return bounce_buffer_.data();
}

void Executor::start_rounds(const CollectiveArgs& call) {
  if (plan_->slice_count > 1) call_ = call;
  slice_ = 0;
  if (scratch_.size() < plan_->scratch_bytes) scratch_.resize(plan_->scratch_bytes);
  buffers_[kScratchBuffer] = scratch_.data();
  start_round();
}

void Executor::start_round() {
  for (PlanStep& step : plan_->rounds[position_]) {
    step.stage = Stage::queued;
    step.completed_bytes = 0;
  }
  unfinished_step_count_ = plan_->rounds[position_].size();
}

// False after the last round of the last slice.
bool Executor::start_next_round() {
  if (position_ + 1 < plan_->rounds.size()) {
    ++position_;
  } else if (slice_ + 1 < plan_->slice_count) {
    position_ = 0;
    plan_->bind(call_, ++slice_);
  } else {
    return false;
  }
  start_round();
  return true;
}

// True if `step` made progress.
bool Executor::advance_step(PlanStep& step) {
  if (step.stage == Stage::queued && is_blocked(step)) return false;
  if (step.is_rendezvous) return advance_rendezvous(step);
  if ((step.streaming_dependency != nullptr && is_unfinished(step.streaming_dependency)) ||
      !advance_eager(step))
    return false;
  step.stage = Stage::finished;
  return true;
}

template <bool kOnePass>
Progress Executor::poll_rounds() {
  for (Progress progress = Progress::none;; progress = Progress::some) {
    error_state_.throw_if_failed();
    // The connections of all rounds are established in parallel.
    bool has_progressed = std::erase_if(plan_->pending_connections, [](transport::Connection* connection) {
                            return connection->is_ready();
                          }) > 0;
    for (PlanStep& step : plan_->rounds[position_]) {
      if (!is_unfinished(&step) || !advance_step(step)) continue;
      has_progressed = true;
      if (!is_unfinished(&step)) --unfinished_step_count_;
    }
    bool is_flushed = true;
    for (transport::SendChannel* channel : plan_->network_send_channels) {
      if (!channel->is_flushed()) has_progressed |= channel->flush();
      is_flushed &= channel->is_flushed();
    }
    if (unfinished_step_count_ == 0 &&
        std::ranges::all_of(plan_->network_send_channels, &transport::SendChannel::release_user_buffers)) {
      if (start_next_round()) continue;
      if (is_flushed) break;
    }
    if (!has_progressed) return progress;
    if (kOnePass) return Progress::some;
  }
  swap_slot_ownership();
  // A peer that has failed may have reused a buffer while this rank was still reading it.
  if (shares_buffers_) error_state_.throw_if_failed();
  if (input_copy_.size() > kMiB) input_copy_ = std::vector<std::byte>();
  return Progress::finished;
}
template Progress Executor::poll_rounds<false>();
template Progress Executor::poll_rounds<true>();

std::vector<int> Executor::get_awaited_ranks() const {
  std::set<int> ranks;
  for (const transport::SendChannel* channel : plan_->network_send_channels)
    channel->add_awaited_ranks(ranks);
  for (const PlanStep& step : plan_->is_single_round_eager ? std::span(&plan_->plan_steps[position_], 1)
                                                           : plan_->rounds[position_]) {
    const Stage stage = plan_->is_single_round_eager ? Stage::transferring : step.stage;
    if (stage == Stage::finished || is_blocked(step)) continue;
    for (const PlanStep::Source& source : step.sources) {
      if (stage != Stage::waiting_for_ack && source.channel != nullptr &&
          source.channel->is_starved(get_signature(step)))
        ranks.insert(source.channel->peer());
    }
    for (const PlanStep::Sink& sink : step.sinks) sink.channel->add_awaited_ranks(ranks);
  }
  return {ranks.begin(), ranks.end()};
}

}  // namespace rankfold
