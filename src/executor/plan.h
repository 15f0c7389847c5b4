// A plan is a schedule lowered for one call signature: channels, kernels and offsets are resolved, addresses
// are not.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "core/collective_args.h"
#include "kernels/mixed_precision.h"
#include "selection/planner.h"
#include "transport/connection_table.h"
#include "transport/shm/connection_table.h"
#include "transport/shm/multicast_channel.h"

namespace rankfold {

// Up to this call size, slots are not swapped, and a message is written before the receiver's prefetch can
// arrive. Both ends of a ring must use the same value, so it is not in CopyProfile.
inline constexpr size_t kMaxUnswappedBytes = 2 * kKiB;

struct PlanContext {
  int rank;
  const Planner& planner;
  shm::ConnectionTable& local;
  transport::ConnectionTable* remote;  // Null if all ranks are on one host.
  size_t scratch_limit;
  const CopyProfile& copy_profile;
};

// In the order of Operand::Kind.
enum Buffer : uint8_t { kInputBuffer, kOutputBuffer, kScratchBuffer, kNoBuffer };

// A lowered step, and its progress in the current call. Sizes are in the call's data type.
struct PlanStep {
  struct Source {
    // Equal to `channel` for a peer on this host. The eager path calls it directly.
    shm::RecvChannel* shm_channel = nullptr;
    transport::RecvChannel* channel = nullptr;
    Buffer buffer = kInputBuffer;  // Used if `channel` is null.
    uint8_t width_shift = 0;       // As PlanStep::width_shift, for this source.
  };
  struct Sink {
    transport::SendChannel* channel;
    bool more_follows = false;  // A later step of the round sends on the same channel.
  };
  enum class Stage : uint8_t { queued, negotiating, transferring, waiting_for_ack, finished };

  std::span<const Sink> get_network_sinks() const {
    return std::span(sinks).subspan(shm_channel.receiver_count() > 0 ? 1 : 0);
  }

  Stage stage = Stage::queued;
  Buffer target = kNoBuffer;
  // If the result is fp32 in place of a narrower type, its size is bytes << width_shift.
  uint8_t width_shift = 0;
  bool is_rendezvous = false;
  bool reduces = false;  // If false, the result is the only source, unchanged.
  bool is_partial = false;
  bool has_stable_source = false;  // The message is a local buffer that receivers may read directly.
  bool has_stable_result = false;  // The data that is sent stays in place, unchanged, until the round ends.
  bool exceeds_cache = false;      // The call is larger than the last-level cache.
  size_t bytes = 0;
  size_t completed_bytes = 0;
  std::array<size_t, kNoBuffer> offsets{};
  uint64_t signature = 0;
  Kernel kernel = nullptr;
  std::vector<Source> sources{};
  shm::MulticastChannel shm_channel;

  std::vector<Sink>
      sinks{};  // shm_channel first, if it has receivers; then one per receiver on another host.
  const PlanStep* streaming_dependency = nullptr;  // This step's completed_bytes never exceeds that step's.
  std::vector<const PlanStep*> dependencies{};     // They must finish before this step starts.
  std::unique_ptr<MixedReduction> mixed_reduction{};  // If set, it replaces `kernel`.
  size_t scratch_index = 0;
  const Step* step = nullptr;
};

class Plan {
 public:
  Plan(const PlanContext& plan_context, const CollectiveArgs& call);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  // Sets sizes and offsets, without allocating. It runs for every call that has variable counts or several
  // slices.
  void bind(const CollectiveArgs& call, size_t slice);
  std::string_view algorithm() const { return selection_.algorithm; }

  // One round of eager steps on one host, which can run in order without per-step state.
  bool is_single_round_eager = false;
  // The plan is single-round eager, and only its first step sends, from the input alone. False for a barrier,
  // whose message implies that all earlier calls have completed.
  bool can_prepost_send = false;
  // The schedule runs once per slice of the chunks, which bounds the scratch buffer.
  size_t slice_count = 1;
  std::vector<PlanStep> plan_steps;
  // The pairs of rings that the plan uses in both directions; see RecvChannel::swap_slot_ownership().
  std::vector<std::pair<shm::RecvChannel*, shm::RingWriter*>> exchanges;
  std::vector<std::span<PlanStep>> rounds;
  std::vector<transport::SendChannel*> network_send_channels;
  std::vector<transport::Connection*> pending_connections;
  size_t scratch_bytes = 0;
  uint64_t signature_hash = 0;
  size_t element_bytes;
  uint64_t unit_factor;  // The value 1, encoded as in Operands::factors.

 private:
  PlanStep lower_step(const Step& step, const CollectiveArgs& call) const;
  void link_steps(const std::vector<PlanStep*>& by_step_index, const CollectiveArgs& call);
  void collect_channels();

  const PlanContext& plan_context_;
  Planner::Selection selection_;
  uint8_t partial_width_shift_;
  size_t scratch_chunk_count_ = 0;
  bool is_single_local_round_ = false;
};

class PlanCache {
 public:
  explicit PlanCache(const PlanContext& plan_context) : plan_context_(plan_context) {}

  // Creates the plan if necessary, which may evict all others, and binds it to `call`.
  Plan& get_plan(const CollectiveArgs& call) {
    Key key{call.signature, call.overlap == Overlap::in_place};
    if (call.signature.has_variable_counts) key.signature.count = 0;
    if (last_plan_ == nullptr || !(key == last_key_)) load_plan(key, call);
    if (call.signature.has_variable_counts || last_plan_->slice_count > 1) last_plan_->bind(call, 0);
    return *last_plan_;
  }
  // Null if the plan is not cached or has variable counts. Changes no plan.
  Plan* find_plan(const CollectiveArgs& call) {
    const auto entry = plans_.find({call.signature, call.overlap == Overlap::in_place});
    return entry != plans_.end() && !call.signature.has_variable_counts ? &entry->second : nullptr;
  }

 private:
  struct Key {
    CollectiveSignature signature;
    bool in_place = false;
    bool operator==(const Key&) const = default;
  };
  struct Hash {
    size_t operator()(const Key& key) const;
  };
  void load_plan(const Key& key, const CollectiveArgs& call);

  const PlanContext& plan_context_;
  Key last_key_;
  Plan* last_plan_ = nullptr;
  std::unordered_map<Key, Plan, Hash> plans_;
  size_t cached_step_count_ = 0;
};

}  // namespace rankfold
