#pragma once

#include <vector>

#include "executor/plan.h"
#include "fault/error_state.h"
#include "kernels/thread_pool.h"

namespace rankfold {

enum class Progress : uint8_t { none, some, finished };

// Runs one call at a time, and never blocks. executor.cc drives the rounds; eager.cc and rendezvous.cc run
// steps.
class Executor {
 public:
  Executor(const PlanContext& plan_context, ErrorState& error_state, ThreadPool& thread_pool);

  [[gnu::always_inline]] void start(const CollectiveArgs& call, uint64_t sequence_number) {
    shares_buffers_ = false;
    plan_ = &plan_cache_.get_plan(call);
    buffers_[kInputBuffer] =
        const_cast<std::byte*>(call.overlap == Overlap::partial ? copy_input(call) : call.input);
    buffers_[kOutputBuffer] = call.output;
    factor_ = call.factor;
    sequence_hash_ = hash_sequence(sequence_number, previous_call_hash_);
    previous_call_hash_ = plan_->signature_hash;
    position_ = preposted_count_ > 0 ? 1 : 0;
    preposted_count_ -= position_;
    if (!plan_->is_single_round_eager) start_rounds(call);
  }
  // Makes all the progress that needs no waiting, except that it polls `poll_count` times for an eager
  // message.
  Progress poll(uint32_t poll_count = 0) {
    return plan_->is_single_round_eager ? poll_single_round(poll_count) : poll_rounds();
  }
  // While the current call waits, sends the message of `call`, which follows those in preposted_count().
  bool prepost_send(const CollectiveArgs& call, uint64_t sequence_number);
  size_t preposted_count() const { return preposted_count_; }
  // For tracing: returns after each pass over a round. position() and slice() then give the call's progress.
  Progress poll_once() { return plan_->is_single_round_eager ? poll_single_round(0) : poll_rounds<true>(); }
  size_t position() const { return position_; }
  size_t slice() const { return slice_; }

  const Plan& plan() const { return *plan_; }
  // The ranks that the current call is waiting for.
  std::vector<int> get_awaited_ranks() const;
  // Whether the current call has read a buffer of a peer process, or has let one write its output.
  bool shares_buffers() const { return shares_buffers_; }
  const rankfold_traffic& traffic() const { return traffic_; }

 private:
  using Stage = PlanStep::Stage;

  const std::byte* copy_input(const CollectiveArgs& call);
  void start_rounds(const CollectiveArgs& call);
  void start_round();
  bool start_next_round();
  template <bool kOnePass = false>
  Progress poll_rounds();
  bool advance_step(PlanStep& step);

  Progress poll_single_round(uint32_t poll_count);
  bool advance_eager(PlanStep& step);
  // kSingleRound omits what a single-round eager plan never uses: the network, scratch and fp32 partial sums.
  template <bool kSingleRound>
  bool run_eager_step(PlanStep& step, uint32_t poll_count);
  template <bool kSingleRound>
  bool poll_eager_sources(const PlanStep& step, uint32_t poll_count);
  void run_eager_kernel(const PlanStep& step, size_t bytes);

  bool advance_rendezvous(PlanStep& step);
  void start_rendezvous(const PlanStep& step);
  bool transfer_fragment(PlanStep& step);
  bool peek_sources(const PlanStep& step, size_t& bytes, bool& is_delivered);
  bool write_fragment(const PlanStep& step, size_t& bytes);
  bool select_targets(const PlanStep& step, const transport::Reservation& reservation,
                      std::byte* local_target, transport::OutgoingFragment& fragment);
  bool poll_completion(PlanStep& step);

  // The target of a reduction that has no local target, but that a channel must read.
  std::byte* get_bounce_buffer(const transport::Reservation& reservation, size_t bytes);
  void swap_slot_ownership() const {
    for (const auto& [recv_channel, ring_writer] : plan_->exchanges)
      recv_channel->swap_slot_ownership(*ring_writer);
  }
  std::byte* get_address(const PlanStep& step, Buffer buffer) const {
    return buffers_[buffer] + step.offsets[buffer];
  }
  static uint64_t hash_sequence(uint64_t sequence_number, uint64_t previous_call_hash) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return (sequence_number + previous_call_hash) * kGoldenRatio;
  }
  uint64_t get_signature(const PlanStep& step) const { return step.signature + sequence_hash_; }
  // A partial sum has been scaled already.
  uint64_t get_factor(bool is_partial) const { return is_partial ? plan_->unit_factor : factor_; }
  transport::MessageHeader make_header(const PlanStep& step) const {
    return {get_signature(step), get_factor(step.is_partial)};
  }

  Plan* plan_ = nullptr;
  std::array<std::byte*, kNoBuffer> buffers_{};
  uint64_t factor_ = 0;
  // Includes the previous call's signature, which may have differed between ranks without being detected.
  uint64_t sequence_hash_ = 0;
  uint64_t previous_call_hash_ = 0;
  size_t position_ = 0;  // The current step of a single-round eager plan; otherwise the current round.
  size_t preposted_count_ = 0;
  uint64_t preposted_call_hash_ = 0;  // Of the last preposted call.
  bool shares_buffers_ = false;
  Operands operands_;
  rankfold_traffic traffic_{};
  CollectiveArgs call_;
  size_t slice_ = 0;
  size_t unfinished_step_count_ = 0;  // In the current round.

  PlanCache plan_cache_;
  ErrorState& error_state_;
  ThreadPool& thread_pool_;
  const CopyProfile& copy_profile_;
  std::vector<const std::byte*> sources_;
  std::vector<uint64_t> factors_;
  std::vector<std::byte*> targets_;
  std::vector<std::byte> input_copy_;
  std::vector<std::byte> scratch_;
  std::vector<std::byte> bounce_buffer_;
};

}  // namespace rankfold
