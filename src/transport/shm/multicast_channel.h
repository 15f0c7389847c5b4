#pragma once

#include "memory/heap.h"
#include "topology/copy_profile.h"
#include "transport/shm/ring.h"

namespace rankfold::shm {

// Sends one step's message to all of its receivers on this host. It is one channel, because receivers that
// use staging share a slot. The executor inlines the eager methods, and reaches the rest through the
// interface.
//
// The sender selects a protocol per receiver and writes it into the header, so ranks may mix kinds of memory.
class MulticastChannel final : public transport::SendChannel {
 public:
  // What the plan knows about a rendezvous message before the call's buffers are known.
  struct MessageShape {
    size_t bytes;  // In the call's data type, as is slot_bytes.
    size_t slot_bytes;
    uint8_t width_shift;   // See PlanStep::width_shift.
    bool is_exchange;      // The plan swaps slots with some peer.
    bool is_whole_vector;  // The schedule has one chunk.
    bool allows_cma;       // The step only sends OutgoingMessage::buffer, and the collective gains from CMA.
    bool is_oversubscribed;
  };

  MulticastChannel(std::byte* segment, const Heap& heap, const CopyProfile& profile)
      : segment_(segment), heap_(&heap), profile_(&profile) {}

  void add_receiver(RingWriter& ring, SharedSlots& shared_slots, Lane lane) {
    receivers_.push_back({&ring, lane == Lane::push});
    shared_slots_ = &shared_slots;
  }
  size_t receiver_count() const { return receivers_.size(); }
  // One of these follows each change of the message's size.
  void configure_eager(size_t bytes);
  void configure_rendezvous(const MessageShape& shape);

  // Appends what the kernel must fill, the inline payloads or one slot, to `targets`. False if a ring is
  // full.
  [[gnu::always_inline]] bool reserve_eager(size_t bytes, std::byte** targets, uint32_t& target_count) {
    const bool is_inline = bytes <= kInlineBytes;
    for (const Receiver& receiver : receivers_) {
      if (!receiver.ring->can_send()) return false;
      if (is_inline) targets[target_count++] = receiver.ring->next_header().payload.data();
    }
    if (is_inline || receivers_.empty()) return true;
    if (!acquire_slot(*receivers_[0].ring, receivers_.size())) return false;
    targets[target_count++] = slot_;
    return true;
  }
  [[gnu::always_inline]] void send_eager(transport::MessageHeader header, size_t bytes,
                                         rankfold_traffic& traffic) {
    if (bytes > kInlineBytes && !receivers_.empty()) return publish_slot(header, bytes, traffic);
    for (const Receiver& receiver : receivers_) {
      receiver.ring->publish(DataPath::inlined, header);
      traffic.inline_bytes += bytes;
    }
  }
  // Calls Slots::reclaim() on the slot that the next message would use, if that is free.
  void reclaim_slot(size_t bytes) const {
    if (receivers_.size() == 1) {
      if (RingWriter& ring = *receivers_[0].ring; ring.can_send()) ring.slots().reclaim(bytes);
    } else if (receivers_.size() > 1 && shared_slots_->find_pending_reader() == nullptr) {
      shared_slots_->slots().reclaim(bytes);
    }
  }

  void send_rts(const transport::OutgoingMessage& message) override;
  bool negotiate(rankfold_traffic& traffic) override;
  bool reserve(transport::Reservation& reservation) override;
  void add_targets(const transport::OutgoingFragment& fragment, Operands& operands) override;
  void send(const transport::OutgoingFragment& fragment, bool more_follows,
            rankfold_traffic& traffic) override;
  std::optional<size_t> poll_completion(rankfold_traffic& traffic) override;
  void add_awaited_ranks(std::set<int>& ranks) const override;

 private:
  enum class Protocol : uint8_t {
    undecided,
    staged,           // The sender copies into a slot, and the receiver copies out of it.
    zero_copy_read,   // The receiver reads the sender's heap buffer.
    cma_read,         // The receiver reads the sender's private buffer with process_vm_readv().
    zero_copy_write,  // The sender writes the receiver's heap buffer.
  };
  struct Receiver {
    bool reads_send_buffer() const {
      return protocol == Protocol::zero_copy_read || protocol == Protocol::cma_read;
    }
    bool is_reading() const { return reads_send_buffer() && !ring->has_consumed(ring->sent_count()); }

    RingWriter* ring;
    bool sends_cts;
    Protocol protocol = Protocol::staged;
    transport::Handshake handshake{};
    std::byte* buffer = nullptr;  // For zero_copy_write.
  };

  bool select_protocol(Receiver& receiver, rankfold_traffic& traffic);

  // With one reader, the slot is one of `ring`.
  [[gnu::always_inline]] bool acquire_slot(RingWriter& ring, size_t reader_count) {
    if (reader_count > 1 && shared_slots_->find_pending_reader() != nullptr) return false;
    slot_reader_count_ = reader_count;
    slots_ = reader_count > 1 ? &shared_slots_->slots() : &ring.slots();
    slot_ = slots_->acquire();
    return true;
  }
  [[gnu::always_inline]] void publish_slot(transport::MessageHeader header, size_t bytes,
                                           rankfold_traffic& traffic) {
    for (const Receiver& receiver : receivers_) {
      if (receiver.protocol != Protocol::staged) continue;
      receiver.ring->next_header().slot = {static_cast<uint64_t>(slot_ - segment_), bytes};
      receiver.ring->publish(DataPath::staged, header);
      if (slot_reader_count_ > 1) shared_slots_->add_reader(*receiver.ring);
    }
    slots_->advance();
    traffic.staged_bytes += slot_reader_count_ * bytes;
  }

  std::vector<Receiver> receivers_;
  SharedSlots* shared_slots_ = nullptr;
  std::byte* segment_;
  // The slot of the current fragment. A rendezvous fragment that is not staged has none, and slot_ is null.
  Slots* slots_ = nullptr;
  std::byte* slot_ = nullptr;
  size_t slot_reader_count_ = 0;

  const Heap* heap_;
  const CopyProfile* profile_;
  transport::OutgoingMessage message_{};
  size_t max_staged_bytes_ = 0;  // Per fragment.
  bool prefers_zero_copy_ = false;
  bool allows_cma_ = false;
  bool has_cached_slots_ = false;
  bool has_unsent_data_ = false;
};

}  // namespace rankfold::shm
